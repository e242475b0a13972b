"""Writes checked sources as one TFDS data set, keeping every file's own bytes."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from context_jax.config import DataConfig
from context_jax.data import catalog, prepared
from context_jax.data.literal_paths import plain
from context_jax.data.source import StoredSource
from context_jax.utils.errors import InputError
from context_jax.utils.files import absolute, is_url, make_folder, writing
from context_jax.utils.threads import in_threads

_VERSION = f"{prepared.FORMAT_VERSION}.0.0"


def check_unused(name: str, root: str) -> None:
    if is_url(root):  # ArrayRecord reads from a bucket, but cannot write to one.
        raise InputError(f"Prepare the set on this machine, and then copy its folder into {root}.")
    if (folder := absolute(root) / name / _VERSION).exists():
        raise InputError(f"{folder} already exists. Delete it or choose another name.")


def build(
    name: str, splits: Mapping[str, StoredSource], root: str, facts: Mapping[str, dict]
) -> epath.Path:
    """Returns the set's folder. TFDS builds under another name and renames it once it is whole."""
    metadata = prepared.describe(splits, facts)

    def examples(source: StoredSource) -> Iterator[tuple[int, dict[str, Any]]]:
        records = in_threads(source.record, range(len(source)))
        return enumerate(map(prepared.to_features, records))

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version(_VERSION)
        code_path = None  # Or TFDS looks for download checksums beside this file.

        def _info(self) -> tfds.core.DatasetInfo:
            # Plain bytes, as TFDS's image feature can be neither absent nor of any format.
            files = {role: tfds.features.Tensor(shape=(), dtype=np.str_) for role in prepared.ROLES}
            texts = {"name": tfds.features.Text(), "notes": tfds.features.Text()}
            return tfds.core.DatasetInfo(
                builder=self,
                description="Images with their erased versions, stroke masks or both.",
                features=tfds.features.FeaturesDict(texts | files),
                metadata=tfds.core.MetadataDict(metadata),
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
            return {split: examples(source) for split, source in splits.items()}

        _generate_examples = staticmethod(examples)

    Builder.name = name
    make_folder(directory := absolute(root))
    with writing(directory / name):
        builder = Builder(data_dir=plain(directory), file_format="array_record")
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download that is none.
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=offline)
    for split in splits:  # It counts as written only if other commands can open it.
        catalog.open_source(f"{directory / name}:{split}", DataConfig())
    return directory / name / _VERSION
