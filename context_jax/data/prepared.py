"""A TFDS data set in ArrayRecord files, read without TensorFlow. docs/data.md has the format."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import tensorflow_datasets as tfds
from etils import epath

from context_jax.config import LABELS, Label, LabelFormat
from context_jax.data.records import File, Record
from context_jax.data.source import StoredSource
from context_jax.errors import InputError

FORMAT_VERSION = 1
ROLES = ("image", *LABELS)


def describe(labels: dict[str, Iterable[Label]], label_format: LabelFormat) -> dict[str, Any]:
    """The metadata of a set that we prepare, given the labels of each split."""
    return {
        "format_version": FORMAT_VERSION,
        "labels": {split: sorted(present) for split, present in labels.items()},
        "label_format": dataclasses.asdict(label_format),
    }


def splits(directory: epath.Path) -> list[str]:
    return list(_builder(directory).info.splits)


class PreparedSource(StoredSource):
    """`label_format` applies to sets built by others; ours record how their labels are read."""

    def __init__(self, directory: epath.Path, split: str, label_format: LabelFormat) -> None:
        builder = _builder(directory)
        info, name = builder.info, f"{builder.name}:{split}"
        if split not in info.splits:
            raise InputError(f"{builder.name} has no split {split}, only {', '.join(info.splits)}.")
        roles = [role for role in ROLES if role in info.features]
        is_array_record = info.file_format == tfds.core.FileFormat.ARRAY_RECORD
        if not is_array_record or "image" not in roles or len(roles) < 2:
            raise InputError(
                f"{directory} must be in ArrayRecord format, with the features image and erased, "
                "mask or both."
            )
        metadata = info.metadata or {}
        is_ours = "label_format" in metadata
        if is_ours and metadata["format_version"] != FORMAT_VERSION:
            raise InputError(f"{directory} was prepared by a later release. Upgrade context_jax.")
        super().__init__(
            name,
            frozenset(metadata["labels"][split] if is_ours else set(LABELS) & set(roles)),
            LabelFormat.from_dict(metadata["label_format"]) if is_ours else label_format,
        )
        # TFDS would decode with OpenCV or Pillow, whichever it finds, and drop EXIF and palettes.
        encoded = {role: tfds.decode.SkipDecoding() for role in roles}
        self._records = builder.as_data_source(split, decoders=encoded)
        if not is_ours:
            self.check()
        # Ours were checked when they were prepared, but a copy may since have lost a shard.
        for end in itertools.accumulate(info.splits[split].shard_lengths):
            self.record(end - 1)

    def __len__(self) -> int:
        return len(self._records)

    def record(self, index: int) -> Record:
        try:
            features = self._records[index]
        except (RuntimeError, OSError) as error:
            raise InputError(f"Record {index} of {self.name} cannot be read: {error}") from error
        name = features["name"].decode() if "name" in features else str(index)
        present = {role: features[role] for role in ROLES if features.get(role)}
        files = {role: File(f"{self.name}/{role}/{name}", data) for role, data in present.items()}
        return Record(name, **files)


def _builder(directory: epath.Path) -> tfds.core.DatasetBuilder:
    try:
        return tfds.builder_from_directory(directory)
    except Exception as error:  # From TFDS, or from the parsers of its JSON and protocol buffers.
        reason = str(error).partition("\n")[0]
        raise InputError(f"{directory} is damaged, so prepare it again: {reason}") from error
