"""A TFDS data set in ArrayRecord files, read without TensorFlow. docs/data.md has the format."""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from typing import Any

import tensorflow_datasets as tfds
from etils import epath
from google.protobuf import json_format

from context_jax.config import LABELS, LabelFormat
from context_jax.data.literal_paths import plain
from context_jax.data.records import File, Notes, Record, Word, digest_of
from context_jax.data.source import StoredSource
from context_jax.utils.errors import InputError

FORMAT_VERSION = 1
ROLES = ("image", *LABELS)
_SAMPLED = 16  # Records that go into a fingerprint.


def describe(sources: Mapping[str, StoredSource], facts: Mapping[str, dict]) -> dict[str, Any]:
    """The metadata of a set that we prepare, given each split's source and any more facts."""
    about = {
        split: {
            "labels": sorted(s.labels),
            "label_format": dataclasses.asdict(s.label_format),
            "fingerprint": s.fingerprint(),
            **facts.get(split, {}),
        }
        for split, s in sources.items()
    }
    return {"format_version": FORMAT_VERSION, "context_jax_splits": about}


def to_features(record: Record) -> dict[str, str | bytes]:
    files = {role: getattr(record, role) for role in ROLES}
    notes = record.notes._asdict() | {"words": [word._asdict() for word in record.notes.words]}
    contents = {role: file.content if file else b"" for role, file in files.items()}
    return {"name": record.name, "notes": json.dumps(notes), **contents}


def splits(directory: epath.Path) -> list[str]:
    return list(_builder(directory).info.splits)


class PreparedSource(StoredSource):
    """`label_format` applies to sets built by others; ours record how their labels are read."""

    def __init__(self, directory: epath.Path, split: str, label_format: LabelFormat) -> None:
        builder = _builder(directory)
        info, name = builder.info, f"{builder.name}:{split}"
        whole = split.partition("[")[0]
        if whole not in info.splits:
            raise InputError(f"{builder.name} has no split {whole}, only {', '.join(info.splits)}.")
        roles = [role for role in ROLES if role in info.features]
        is_array_record = info.file_format == tfds.core.FileFormat.ARRAY_RECORD
        if not is_array_record or "image" not in roles or len(roles) < 2:
            raise InputError(
                f"{directory} must be in ArrayRecord format, with the features image and erased, "
                "mask or both."
            )
        metadata = info.metadata or {}
        ours = metadata.get("context_jax_splits", {}).get(whole)
        if ours and metadata["format_version"] != FORMAT_VERSION:
            raise InputError(f"{directory} was prepared by a later release. Upgrade context_jax.")
        super().__init__(
            name,
            frozenset(ours["labels"] if ours else set(LABELS) & set(roles)),
            LabelFormat.from_dict(ours["label_format"]) if ours else label_format,
        )
        # TFDS would decode with OpenCV or Pillow, whichever it finds, and drop EXIF and palettes.
        encoded = {role: tfds.decode.SkipDecoding() for role in roles}
        try:
            self._records = builder.as_data_source(split, decoders=encoded)
        except (ValueError, AssertionError) as error:
            raise InputError(f"{name} selects no examples. A slice looks like [:25%].") from error
        self._has_notes = bool(ours)
        if ours:  # The first release recorded no fingerprint, and then the size has to do.
            self._digest = ours.get("fingerprint") or str(info.splits[whole].num_bytes)
        else:
            self.check()
        # Ours were checked when they were prepared, but a copy may since have lost a shard.
        for end in itertools.accumulate(part.take for part in info.splits[split].file_instructions):
            self.record(end - 1)

    def __len__(self) -> int:
        return len(self._records)

    def fingerprint(self) -> str:
        """A few records tell the slices of a split apart, without reading all of it."""
        sample = range(0, len(self), -(-len(self) // _SAMPLED))
        records = [self.record(index).digest() for index in sample]
        return digest_of([self._digest, len(self), dataclasses.astuple(self.label_format), records])

    def record(self, index: int) -> Record:
        try:
            features = self._records[index]
        except (RuntimeError, OSError) as error:
            raise InputError(f"Record {index} of {self.name} cannot be read: {error}") from error
        name = features["name"].decode() if "name" in features else str(index)
        present = {role: features[role] for role in ROLES if features.get(role)}
        files = {role: File(f"{self.name}/{role}/{name}", data) for role, data in present.items()}
        notes = json.loads(features["notes"]) if self._has_notes else {}
        notes["words"] = [Word(**word) for word in notes.get("words", ())]
        return Record(name, files["image"], files.get("erased"), files.get("mask"), Notes(**notes))


def _builder(directory: epath.Path) -> tfds.core.DatasetBuilder:
    try:
        return tfds.builder_from_directory(plain(directory))
    except (FileNotFoundError, ValueError, json_format.ParseError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{directory} is damaged, so prepare it again: {reason}") from error
