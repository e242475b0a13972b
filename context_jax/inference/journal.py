"""The report: a row for each input of all the runs into an output folder.

Each shard has its own file, since reading all rows would take each worker longer than its share.
"""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from context_jax.inference.naming import shard_of
from context_jax.inference.query import Prediction
from context_jax.inference.small.planes import grown
from context_jax.utils.errors import InputError
from context_jax.utils.files import replacing, writing

_START = b'{"input": '
_GAP = 4  # Pixels around strokes, which join letters into one box.

Row = dict[str, Any]
Turn = Callable[[], contextlib.AbstractContextManager[Any]]  # It keeps other writers out.


def part_of(report: Path, index: int, count: int) -> Path:
    return report.with_stem(f"{report.stem}-{index}-of-{count}") if count > 1 else report


def shard_count(report: Path, name: str) -> int | None:
    """For a file name that `part_of` may have given."""
    match = re.fullmatch(rf"{report.stem}(?:-\d+-of-(\d+))?\.jsonl", name)
    return match and int(match[1] or 1)


def share_out(report: Path, count: int, turn: Turn, overwrite: bool) -> None:
    """Moves the rows of runs with another number of shards to the parts that they now belong in."""
    with writing(report), turn():
        for old in sorted(report.parent.glob(f"{report.stem}*")):
            if shard_count(report, old.name) in (None, count) or not _is_ours(old):
                continue
            for batch in itertools.batched(_lines(old), 100_000, strict=False):
                parts = collections.defaultdict(list)
                for line, row in batch:
                    if file := _file_of(row):
                        parts[shard_of(file[0], count)].append(line)
                for index, lines in parts.items():
                    _append(_claimed(part_of(report, index, count), overwrite), b"".join(lines))
            old.unlink()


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


def empty(name: str) -> Row:
    return {"input": name, "status": "unchanged", "text_share": 0.0, "boxes": [], "error": None}


def failed(name: str, error: InputError) -> Row:
    return {"input": name, "status": "failed", "text_share": None, "boxes": [], "error": str(error)}


class Entry(NamedTuple):
    """Of all the rows of one file."""

    stamp: str
    signature: str
    rows: int
    failed: int


class Journal:
    """Rows are only added while a run goes on. It starts and ends by dropping those outdated."""

    def __init__(self, path: Path, turn: Turn, overwrite: bool, name: object = None) -> None:
        """`name` is the user's for `path`, if that is a copy."""
        self._path = _claimed(path, overwrite, name)
        self._turn, self._has_changed = turn, False
        self._renewed: dict[tuple[str, str], str] = {}
        self.earlier = self._tidy()  # By the file's name, if it has all its rows.

    def add(
        self, rows: Sequence[Row], stamp: str = "", signature: str = "", archive: str = ""
    ) -> None:
        """All the rows of one file."""
        more: Row = {"archive": archive, "archive_rows": len(rows)} if archive else {}
        more |= {"made_from": stamp, "signature": signature}
        lines = "".join(json.dumps(row | more) + "\n" for row in rows)
        with writing(self._path), self._turn():
            _append(self._path, lines.encode())
            self._has_changed = True
            self._publish(is_final=False)

    def renew(self, name: str, signature: str) -> None:
        """For a file that was touched but not changed, so that the next run need not read it."""
        if signature != (entry := self.earlier[name]).signature:
            self._renewed[name, entry.stamp], self._has_changed = signature, True

    def close(self) -> None:
        if self._has_changed:
            self.earlier.clear()  # Frees memory for what follows.
            self._tidy()
            self._publish(is_final=True)

    def _publish(self, is_final: bool) -> None:
        """Nothing, where `path` is the report itself."""

    def _tidy(self) -> dict[str, Entry]:
        """Keeps each file's last rows, if they are all there."""
        with writing(self._path), self._turn():
            entries: dict[str, Entry] = {}
            ends: dict[str, int] = {}
            last, count, rows, failed = None, 0, 0, 0
            for count, (_, row) in enumerate(_lines(self._path), 1):
                if (file := _file_of(row)) != last:
                    last, rows, failed = file, 0, 0
                if file:
                    rows, failed = rows + 1, failed + (row["status"] == "failed")
                    if rows == row.get("archive_rows", 1):
                        entries[file[0]] = Entry(file[1], row.get("signature", ""), rows, failed)
                        ends[file[0]], last = count, None
            if self._renewed or sum(entry.rows for entry in entries.values()) < count:
                self._has_changed = True
                with replacing(self._path) as partial, partial.open("wb") as new:
                    for number, (line, row) in enumerate(_lines(self._path), 1):
                        if not (file := _file_of(row)) or file[0] not in ends:
                            continue
                        if file in self._renewed:
                            row["signature"] = self._renewed[file]
                            line = json.dumps(row).encode() + b"\n"
                        if 0 <= ends[file[0]] - number < entries[file[0]].rows:
                            new.write(line)
        return entries


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _START.startswith(file.read(len(_START)))
    return True


def _claimed(path: Path, overwrite: bool, name: object = None) -> Path:
    if not (overwrite or _is_ours(path)):
        raise InputError(
            f"{name or path} exists and is no report of this command. Choose another --output, or "
            "pass --overwrite."
        )
    return path


def _append(path: Path, lines: bytes) -> None:
    with path.open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        is_torn = file.read(1) not in b"\n"  # By another worker, which was killed.
        file.write(b"\n" * is_torn + lines)


def _lines(path: Path) -> Iterator[tuple[bytes, Row]]:
    """The row is empty for a line that a crash cut short."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            row = {}
            if line.startswith(_START) and line.endswith(b"\n"):
                with contextlib.suppress(ValueError):
                    row = json.loads(line)
            yield line, row if {"status", "made_from"} <= row.keys() else {}


def _file_of(row: Row) -> tuple[str, str] | None:
    """The name and the stamp of the file that a row is about."""
    return (row.get("archive") or row["input"], row["made_from"]) if row else None
