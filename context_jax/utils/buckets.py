"""What epath's paths do not offer of a bucket: flat listings, and objects' versions and notes."""

import base64
import contextlib
import io
import mmap
import os
from typing import IO, Any

import google_crc32c
from etils.epath import backend

Url = str | os.PathLike[str]


def names_below(folder: Url, prefix: str = "") -> list[str]:
    """At any depth, and relative to `folder`."""
    client, start = _client(), os.fspath(folder).removeprefix("gs://") + "/"
    found = client.find(start, prefix=prefix)
    client.invalidate_cache()  # Or gcsfs would search this listing for each object that it opens.
    return [x.removeprefix(start) for x in found if x.startswith(start) and not x.endswith("/")]


def describe(url: Url) -> dict[str, Any]:
    """Empty if there is no such object. Its "generation" changes with each write."""
    client = _client()
    with contextlib.suppress(FileNotFoundError):
        return client.call("GET", "b/{}/o/{}", *client.split_path(url)[:2], json_out=True)
    return {}


def checksum(content: IO[bytes]) -> str:
    """The "crc32c" of an object with this content."""
    content.seek(0)
    crc = google_crc32c.Checksum()
    while block := content.read(2**20):
        crc.update(block)
    return base64.b64encode(crc.digest()).decode()


def upload(url: Url, content: IO[bytes], **options: Any) -> None:
    """All or nothing. An object opened for writing would, if interrupted, keep its start."""
    is_on_disk = content.seek(0, os.SEEK_END) and not isinstance(content, io.BytesIO)
    content.seek(0)
    content.flush()
    whole = (
        mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ) if is_on_disk else content.read()
    )
    _client().pipe_file(os.fspath(url), whole, **options)


def delete(url: Url) -> None:
    """`unlink` would take a name with brackets or stars for a pattern."""
    with contextlib.suppress(FileNotFoundError):
        _client().rm_file(os.fspath(url))


def _client() -> Any:
    return backend.fsspec_backend.fs("gs://")
