"""Reads the files of a request, and keeps the latest pictures in memory."""

import collections
import secrets
import shutil
import tempfile
from pathlib import Path

from fastapi import HTTPException, UploadFile

from context_jax.app.editing import Editor
from context_jax.config import LabelFormat
from context_jax.data import records
from context_jax.imaging import photo
from context_jax.imaging.images import Triplet
from context_jax.imaging.photo import Photo
from context_jax.utils.errors import InputError

MOST_BYTES = 100_000_000  # Of one request.
MOST_PIXELS = 64_000_000  # Of one picture, and of all that are kept.
_MOST_KEPT = 8
_ADVICE = "Use python -m context_jax.predict for it."


def name_of(upload: UploadFile) -> str:
    return Path(upload.filename or "").name or "picture"


def read_photo(upload: UploadFile) -> Photo:
    name = name_of(upload)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "upload"  # The file's own name is only ever text.
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            if photo.check_header(path) > MOST_PIXELS:
                raise InputError(f"{name} has over {MOST_PIXELS:,} pixels. {_ADVICE}")
            return Photo.read(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from error


def read_demonstration(
    image: UploadFile, erased: UploadFile | None, mask: UploadFile | None, labels: LabelFormat
) -> Triplet:
    """As an example in a --demo folder is read."""

    def read(upload: UploadFile) -> records.File:
        return records.File(name_of(upload), read_photo(upload).content)

    record = records.Record(
        "", read(image), read(erased) if erased else None, read(mask) if mask else None
    )
    return records.decode(record, labels, check=True)


class Shelf:
    """The picture that was used longest ago makes room. Its page will send it again."""

    def __init__(self) -> None:
        self._editors = collections.OrderedDict[str, Editor]()

    def add(self, editor: Editor) -> str:
        editors = self._editors
        editors[key := secrets.token_urlsafe()] = editor
        while len(editors) > _MOST_KEPT or sum(x.pixels for x in editors.values()) > MOST_PIXELS:
            editors.popitem(last=False)
        return key

    def get(self, key: str) -> Editor:
        if key not in self._editors:
            raise HTTPException(404, "The server no longer has that picture. Send it again.")
        self._editors.move_to_end(key)
        return self._editors[key]

    def remove(self, key: str) -> None:
        self._editors.pop(key, None)
