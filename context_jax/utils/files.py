"""Finds, reads and writes the user's files."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from context_jax.utils import buckets
from context_jax.utils.errors import InputError

PACKAGE = Path(__file__).parents[1]
ASSETS = PACKAGE / "assets"  # The shipped weights and pictures.
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir"}
_CLUTTER |= {"lost+found", "$recycle.bin", "system volume information"}
# What sits beside pictures. Other files are kept, so that a picture we cannot read gets named.
_SIDECARS = {".txt", ".md", ".json", ".jsonl", ".xml", ".xmp", ".aae", ".csv", ".yaml", ".yml"}
_SIDECARS |= {".tsv", ".parquet", ".cls", ".caption", ".npy", ".npz", ".idx"}


def is_url(name: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(name)


def location(name: str | os.PathLike[str]) -> Any:
    """A path on this machine or in a bucket. Either kind has the methods of `Path` that we use."""
    if not is_url(name):
        return Path(os.path.expanduser(name))
    if not os.fspath(name).startswith("gs://"):
        raise InputError(f"{name} must be on this machine, or start with gs://.")
    return epath.Path(name)


def absolute(name: str | os.PathLike[str]) -> epath.Path:
    """As Orbax needs it."""
    path = location(name)
    return path if is_url(name) else epath.Path(os.path.abspath(path))


def unused(name: str | os.PathLike[str]) -> epath.Path:
    """A path that is safe to write: nothing is there, or an empty folder."""
    path = absolute(name)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{name} already exists. Choose another --output.")
    return path


def make_folder(path: Any) -> None:
    """A bucket needs none."""
    if not is_url(path):
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)


def is_sidecar(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in _SIDECARS


def list_files(folder: Path, with_sidecars: bool = False) -> list[Path]:
    return [folder / name for name in list_names(folder, with_sidecars)]


def list_names(folder: Path, with_sidecars: bool = False) -> list[str]:
    """Every file below `folder`, in order, less hidden files, system clutter and text sidecars."""
    try:
        names = _names_in_bucket(folder) if is_url(folder) else _names_on_disk(folder)
        kept = (name for name in names if with_sidecars or not is_sidecar(name))
        return sorted(kept, key=lambda name: name.split("/"))
    except OSError as error:
        place, reason = error.filename or folder, error.strerror or error
        raise InputError(f"{place} cannot be listed: {reason}.") from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _names_in_bucket(folder: Path) -> Iterator[str]:
    for name in buckets.names_below(folder):
        if not any(map(_is_hidden, name.split("/"))):
            yield name.lstrip("/")  # An object may have any name, but a result must stay inside.


def _names_on_disk(folder: Path) -> Iterator[str]:
    # Links wait their turn, so that a folder is listed once, under its own name if it has one here.
    waiting, seen = collections.deque([""]), set()
    while waiting:
        prefix = waiting.popleft()
        if (real := os.path.realpath(folder / prefix)) in seen:
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder / prefix), key=lambda x: x.name):
            if _is_hidden(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft(f"{prefix}{entry.name}/")
            elif entry.is_symlink() and os.path.isdir(entry):
                waiting.append(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "context_jax"


def read_bytes(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


def refuse_stream(path: str | os.PathLike[str]) -> None:
    """Opening a pipe would wait for ever, and a device may never end."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    refuse_stream(path)
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def write_file(path: Any, content: str | bytes) -> None:
    """Replaces a file in one go, here or in a bucket."""
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    safely = contextlib.nullcontext(path) if is_url(path) else replacing(Path(path))
    with writing(path), safely as target:
        target.write_bytes(content)


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def signature(path: str | os.PathLike[str]) -> object:
    """Changes whenever a file does, and also when it is only touched or copied. None if absent."""
    try:
        if is_url(path):
            return buckets.describe(path).get("generation")
        status = os.stat(path)
    except OSError:
        return None
    # An edit can restore the size and the time of modification, but not that of change.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def digest(path: Any) -> str:
    """Of a file's content. Its size and time can stay the same through an edit."""
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Always the same name, so that what a killed process left behind is reused.
    partial = path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
