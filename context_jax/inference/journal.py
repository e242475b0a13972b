"""The report: a row for each input of all the runs and shards that share an output folder."""

import collections
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from context_jax.inference.ledger import Ledger
from context_jax.inference.query import Prediction
from context_jax.inference.small.planes import grown
from context_jax.utils.errors import InputError
from context_jax.utils.files import replacing, writing

_START = b'{"input": '
_GAP = 4  # Pixels around strokes, which join letters into one box.

Row = dict[str, Any]


def done(name: str, pages: Sequence[Prediction], is_written: bool) -> Row:
    """Of what the model took for strokes, or else of what it painted."""
    planes = [np.asarray(page.mask or page.area) for page in pages]
    boxes = [
        (number, [x, y, x + width, y + height])
        for number, plane in enumerate(planes, 1)
        for outline in cv2.findContours(grown(plane, _GAP), cv2.RETR_EXTERNAL, 2)[0][::-1]
        for x, y, width, height in [cv2.boundingRect(outline)]
    ]
    is_erased = is_written and any(page.area and page.area.getbbox() for page in pages)
    return {
        "input": name,
        "status": "erased" if is_erased else "unchanged",
        "text_share": sum(map(cv2.countNonZero, planes)) / sum(x.size for x in planes),
        "boxes": [box for _, box in boxes],
        "error": None,
    } | ({"box_pages": [number for number, _ in boxes]} if len(pages) > 1 else {})


def failed(name: str, error: InputError) -> Row:
    return {"input": name, "status": "failed", "text_share": None, "boxes": [], "error": str(error)}


class Journal:
    """Rows are only added while a run goes on. It starts and ends by dropping those outdated."""

    def __init__(self, path: Path, ledger: Ledger, overwrite: bool) -> None:
        self._path, self._turn = path, ledger.turn
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            if not (_START.startswith(file.read(len(_START))) or overwrite):
                raise InputError(
                    f"{self._path} exists and is no report of this command. Choose another "
                    "--output, or pass --overwrite."
                )
        self._earlier = self.tidy()

    def earlier(self, name: str, stamp: str) -> collections.Counter[str] | None:
        """How many of a file's rows have each status, if it has them all from that `stamp`."""
        return self._earlier.get((name, stamp))

    def add(self, rows: Sequence[Row], stamp: str, archive: str = "") -> None:
        """All the rows of one file."""
        more = {"archive": archive, "archive_rows": len(rows)} if archive else {}
        lines = "".join(json.dumps(row | more | {"made_from": stamp}) + "\n" for row in rows)
        with writing(self._path), self._turn(), self._path.open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            is_torn = file.read(1) not in b"\n"  # By another worker, which was killed.
            file.write(b"\n" * is_torn + lines.encode())

    def tidy(self) -> dict[tuple[str, str], collections.Counter[str]]:
        """Keeps each file's last rows, if they are all there. Gives their statuses."""
        with writing(self._path), self._turn():
            latest: dict[str, tuple[str, list[tuple[int, str]]]] = {}
            pending: list[tuple[int, str]] = []
            last, count = None, 0
            for count, (_, row) in enumerate(self._lines(), 1):
                file = row and (row.get("archive") or row["input"], row["made_from"])
                pending = pending if file == last else []
                if last := file:
                    pending.append((count, row["status"]))
                    if len(pending) == row.get("archive_rows", 1):
                        latest[file[0]], pending = (file[1], pending), []
            kept = {number for _, rows in latest.values() for number, _ in rows}
            if len(kept) < count:
                with replacing(self._path) as partial, partial.open("wb") as new:
                    numbered = enumerate(self._lines(), 1)
                    new.writelines(line for number, (line, _) in numbered if number in kept)
        return {
            (name, stamp): collections.Counter(status for _, status in rows)
            for name, (stamp, rows) in latest.items()
        }

    def _lines(self) -> Iterator[tuple[bytes, Row]]:
        """The row is empty for a line that a crash cut short."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                row = {}
                if line.startswith(_START) and line.endswith(b"\n"):
                    with contextlib.suppress(ValueError):
                        row = json.loads(line)
                yield line, row if {"status", "made_from"} <= row.keys() else {}
