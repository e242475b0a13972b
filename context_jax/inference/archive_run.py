"""Runs a predictor from one tar to the tars of its results."""

import contextlib
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from context_jax.inference import archives, journal
from context_jax.inference.archives import Member
from context_jax.inference.cleaning import clean_groups
from context_jax.inference.predictor import Predictor
from context_jax.utils.errors import InputError

_Sample = tuple[list[Member], list[int]]  # And the places of its pictures.


def clean(
    predictor: Predictor,
    path: Path,
    name: str,
    outputs: Mapping[str, IO[bytes]],
    keep_metadata: bool,
) -> Iterator[journal.Row]:
    """Writes "erased" and "mask", if they are among `outputs`. Gives a row for each picture.

    A sample that fails is left out whole: its picture has text, and a loader expects all its parts.
    """

    def pictures(sample: _Sample) -> list[tuple[str, bytes]]:
        members, places = sample
        for member in members:
            member.check()
        return [(f"{path}/{members[x].header.name}", members[x].content) for x in places]

    samples = (
        (members, [place for place, member in enumerate(members) if member.is_picture])
        for members in archives.samples(path)
    )
    cleaned = clean_groups(predictor, samples, pictures, list(outputs), keep_metadata)
    with contextlib.ExitStack() as stack:
        tars = {
            kind: stack.enter_context(tarfile.open(fileobj=file, mode="w"))
            for kind, file in outputs.items()
        }
        is_empty = True
        for (members, places), results in cleaned:
            is_empty = False
            if isinstance(results, InputError):
                for place in places or [0]:
                    yield journal.failed(f"{name}/{members[place].header.name}", results)
                continue
            written: dict[str, list[Member]] = {"erased": list(members), "mask": []}
            for place, (pages, files) in zip(places, results, strict=True):
                member = members[place]
                for content in files.get("erased", ()):
                    written["erased"][place] = member.holding(content)
                for number, content in enumerate(files.get("mask", ()), 1):
                    suffix = f".{number:04}.png" if len(pages) > 1 else ".png"
                    written["mask"].append(member.holding(content, member.header.name + suffix))
                yield journal.done(f"{name}/{member.header.name}", pages, "erased" in outputs)
            for kind, tar in tars.items():
                for member in written[kind]:
                    member.add_to(tar)
        if is_empty:  # As when all the downloads for it have failed.
            yield journal.empty(name)
