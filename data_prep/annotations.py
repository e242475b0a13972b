"""Reads each data set's word polygons. They are optional: a set without them has no words."""

import contextlib
import gzip
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from context_jax.data.records import Word
from context_jax.utils.errors import InputError

WordReader = Callable[[str, Path], list[Word]]  # From an image's stem and its path.


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whichever of the parsers or lookups met the damage.
        raise InputError(f"{path} is not in the form that its data set uses: {error!r}") from error


def read_json(path: Path) -> Any:
    content = path.read_bytes()
    return json.loads(gzip.decompress(content) if path.suffix.lower() == ".gz" else content)


def hiertext(files: Sequence[Path]) -> WordReader:
    by_image = {}
    for path in files:
        if re.fullmatch(r"(train|validation|test)\.jsonl(\.gz)?", path.name):
            with parsing(path):
                for image in read_json(path)["annotations"]:  # One document, despite its name.
                    by_image[image["image_id"]] = [
                        Word(word["vertices"], word["text"], word["legible"])
                        for paragraph in image["paragraphs"]
                        for line in paragraph.get("lines", ())
                        for word in line["words"]
                    ]
    return lambda stem, _: by_image.get(stem, [])


def totaltext(files: Sequence[Path]) -> WordReader:
    def parse(path: Path) -> list[Word]:
        if path.suffix.lower() == ".mat":
            content = scipy.io.loadmat(path)
            table = content["polygt"] if "polygt" in content else content["gt"]
            rows = [(row[1].ravel(), row[3].ravel(), "".join(row[4].ravel())) for row in table]
        else:
            # A record can wrap onto further lines, and its text can hold anything.
            records = re.split(r"(?m)^\s*x:", _read_text(path))[1:]
            rows = [_totaltext_record(record) for record in records]
        return [
            Word(np.column_stack([xs, ys]).tolist(), text, text != "#")
            for xs, ys, text in rows
            if len(xs) >= 3
        ]

    return _beside(files, ("gt_{}.mat", "poly_gt_{}.mat", "poly_gt_{}.txt"), parse)


def textseg(files: Sequence[Path]) -> WordReader:
    def parse(path: Path) -> list[Word]:
        return [
            Word(np.reshape(word["bbox"], (-1, 2)).tolist(), word["text"], "#" not in word["text"])
            for word in read_json(path).values()
        ]

    return _beside(files, ("{}_anno.json",), parse)


def scut_enstext(files: Sequence[Path]) -> WordReader:
    def parse(path: Path) -> list[Word]:
        lines = (_integers(line) for line in _read_text(path).splitlines() if line.strip())
        return [Word(np.reshape(numbers, (-1, 2)).tolist()) for numbers in lines]

    # Train and test share names, so only the folder beside the image's own will do.
    texts = {path for path in files if path.suffix == ".txt"}

    def read(stem: str, image: Path) -> list[Word]:
        path = image.parent.with_name("all_gts") / f"{stem}.txt"
        with parsing(path):
            return parse(path) if path in texts else []

    return read


class Character(NamedTuple):
    color: tuple[int, ...]
    box: list[int]  # Left, top, right, bottom.
    text: str
    is_ignored: bool


def fst_characters(path: Path) -> list[list[Character]]:
    """The groups of characters in an ICDAR 2013 <n>_GT.txt."""

    def character(line: str) -> Character:
        *fields, text = line.lstrip("#").split(maxsplit=9)
        red, green, blue, _, _, *box = map(int, fields)
        if len(box) != 4:
            raise ValueError(line)
        return Character((red, green, blue), box, text[1:-1], line.startswith("#"))

    lines = map(str.strip, _read_text(path).splitlines())
    return [
        [*map(character, group)] for is_text, group in itertools.groupby(lines, bool) if is_text
    ]


def fst(files: Sequence[Path]) -> WordReader:
    def word(characters: list[Character]) -> Word:
        boxes = np.array([character.box for character in characters])
        (left, top), (right, bottom) = boxes[:, :2].min(0).tolist(), boxes[:, 2:].max(0).tolist()
        return Word(
            [[left, top], [right, top], [right, bottom], [left, bottom]],
            "".join(character.text for character in characters),
            not all(character.is_ignored for character in characters),
        )

    return _beside(files, ("{}_gt.txt",), lambda path: [*map(word, fst_characters(path))])


def _beside(
    files: Sequence[Path], names: Sequence[str], parse: Callable[[Path], list[Word]]
) -> WordReader:
    """Reads the first of `names`, with the stem filled in, that is anywhere among `files`."""
    by_name = {path.name.lower(): path for path in files}

    def read(stem: str, image: Path) -> list[Word]:
        for name in names:
            if path := by_name.get(name.format(stem.lower())):
                with parsing(path):
                    return parse(path)
        return []

    return read


def _totaltext_record(record: str) -> tuple[list[int], list[int], str]:
    xs, ys = re.findall(r"\[\s*\[(.*?)\]\s*\]", record, re.DOTALL)[:2]
    text = re.search(r"""transcriptions:\s*\[\s*u?(['"])(.*)\1""", record, re.DOTALL)
    return _integers(xs), _integers(ys), text[2] if text else ""


def _integers(text: str) -> list[int]:
    return [int(number) for number in text.replace(",", " ").split()]


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
