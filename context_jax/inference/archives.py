"""WebDataset's tars, streamed. A sample is the neighbouring members that share a key."""

import contextlib
import copy
import io
import itertools
import posixpath
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from context_jax.imaging.contents import Contents
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_sidecar, refuse_stream

_PICTURES = re.compile(
    r"(?i).*\.(jpe?g|jfif|mpo|jp2|jxl|a?png|webp|avif|gif|bmp|tiff?|hei[cf]|p[bgp]m|pdf)"
)
_MOST_BYTES = 2**30  # Of one member, which is held in memory.


class Member(NamedTuple):
    header: tarfile.TarInfo
    content: bytes

    @property
    def is_picture(self) -> bool:
        """One with a picture's extension counts even if it is damaged."""
        if _PICTURES.fullmatch(self.header.name):
            return True
        if not is_sidecar(self.header.name):
            with contextlib.suppress(InputError):
                return bool(Contents.within(io.BytesIO(self.content), ""))
        return False

    def check(self) -> None:
        """Nothing is unpacked here, but someone will unpack the result."""
        name = self.header.name.replace("\\", "/")
        if name.startswith("/") or ".." in name.split("/") or not self.header.isfile():
            raise InputError(f"{name} is a link or a device, or would lie outside its folder.")

    def holding(self, content: bytes, name: str = "") -> Member:
        header = copy.copy(self.header)
        header.size, header.name, header.pax_headers = len(content), name or header.name, {}
        return Member(header, content)

    def add_to(self, archive: tarfile.TarFile) -> None:
        archive.addfile(self.header, io.BytesIO(self.content))


def samples(path: Path) -> Iterator[list[Member]]:
    def key(member: Member) -> tuple[str, str]:
        folder, name = posixpath.split(member.header.name)
        return folder, name.partition(".")[0]

    return (list(members) for _, members in itertools.groupby(_members(path), key))


def _members(path: Path) -> Iterator[Member]:
    refuse_stream(path)
    try:
        with path.open("rb") as file, tarfile.TarFile(fileobj=file, stream=True) as archive:
            while header := archive.next():
                if header.size > _MOST_BYTES:
                    raise InputError(f"{path}/{header.name} is over {_MOST_BYTES:,} bytes.")
                # A Mac adds a hidden twin for each file, which may hold a preview of it.
                if not (header.isdir() or posixpath.basename(header.name).startswith("._")):
                    data = archive.extractfile(header) if header.isfile() else None
                    with data or contextlib.nullcontext():
                        yield Member(header, data.read() if data else b"")
            file.seek(archive.offset)  # `tarfile` takes a damaged header, or none, for the end.
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short or damaged")
    except (tarfile.TarError, OSError) as error:
        raise InputError(f"{path} cannot be read as a tar: {error}.") from error
