"""Finds the user's files in a folder tree."""

from pathlib import Path

from context_jax.errors import InputError

_CLUTTER = ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r")
# What sits beside pictures. Other files are kept, so that a picture we cannot read gets named.
_SIDECARS = (".txt", ".md", ".json", ".jsonl", ".xml", ".xmp", ".aae", ".csv", ".yaml", ".yml")


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in order, less hidden files, system clutter and text sidecars."""

    def walk(directory: Path, above: frozenset[Path]) -> list[Path]:
        if (real := directory.resolve()) in above:  # A link back up the tree.
            return []
        files = []
        for path in sorted(directory.iterdir()):
            if path.name.startswith(".") or path.name.lower() in _CLUTTER:
                continue
            if path.is_dir():
                files += walk(path, above | {real})
            elif path.suffix.lower() not in _SIDECARS:
                files.append(path)
        return files

    try:
        return walk(folder, frozenset())
    except OSError as error:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.") from error


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
