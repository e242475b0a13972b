"""Writes checked sources as one TFDS data set, keeping every file's own bytes."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from context_jax.data import prepared
from context_jax.data.source import StoredSource
from context_jax.errors import InputError


def build(name: str, splits: Mapping[str, StoredSource], root: str) -> epath.Path:
    """Returns the set's folder. TFDS builds under another name and renames it once it is whole."""
    label_format = next(iter(splits.values())).label_format
    metadata = prepared.describe({k: source.labels for k, source in splits.items()}, label_format)

    def examples(source: StoredSource) -> Iterator[tuple[int, dict[str, Any]]]:
        for index in range(len(source)):
            record = source.record(index)
            files = {role: getattr(record, role) for role in prepared.ROLES}
            contents = {role: file.content if file else b"" for role, file in files.items()}
            yield index, {"name": record.name, **contents}

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version(f"{prepared.FORMAT_VERSION}.0.0")
        code_path = None  # Or TFDS looks for download checksums beside this file.

        def _info(self) -> tfds.core.DatasetInfo:
            # Plain bytes, as TFDS's image feature can be neither absent nor of any format.
            files = {role: tfds.features.Tensor(shape=(), dtype=np.str_) for role in prepared.ROLES}
            return tfds.core.DatasetInfo(
                builder=self,
                description="Images with their erased versions, stroke masks or both.",
                features=tfds.features.FeaturesDict({"name": tfds.features.Text(), **files}),
                metadata=tfds.core.MetadataDict(metadata),
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
            return {split: examples(source) for split, source in splits.items()}

        _generate_examples = staticmethod(examples)

    Builder.name = name
    directory = epath.Path(root).expanduser()
    if (directory / name / str(Builder.VERSION)).exists():
        raise InputError(f"{directory / name} already exists. Delete it or choose another name.")
    try:
        builder = Builder(data_dir=directory, file_format="array_record")
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download that is none.
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=offline)
    except OSError as error:
        raise InputError(f"{directory / name} cannot be written: {error}") from error
    return builder.data_path
