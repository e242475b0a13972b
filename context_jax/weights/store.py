"""Our format: an Orbax checkpoint of the parameters, with their model configuration beside them.

A converted folder and each step of a training run have the same two items, so one reader opens
both. docs/checkpoints.md describes the format.
"""

import dataclasses
import os
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from context_jax.config import ModelConfig
from context_jax.errors import InputError, listing
from context_jax.model.network import Params, param_shapes

FORMAT_VERSION = 1


class Weights(NamedTuple):
    config: ModelConfig
    params: Params


def describe(cfg: ModelConfig) -> dict[str, Any]:
    """What a checkpoint records of its model."""
    fields = {k: v for k, v in dataclasses.asdict(cfg).items() if k not in cfg.RUNTIME}
    return {"format_version": FORMAT_VERSION, "model": fields}


def save_items(weights: Weights) -> dict[str, ocp.args.CheckpointArgs]:
    return {
        "params": ocp.args.StandardSave(weights.params),
        "config": ocp.args.JsonSave(describe(weights.config)),
    }


def unused(name: str | os.PathLike[str]) -> epath.Path:
    """A path that is safe to write: nothing is there, or an empty folder."""
    path = absolute(name)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{name} already exists. Choose another --output.")
    return path


def save(weights: Weights, directory: str | os.PathLike[str]) -> None:
    """Writes a new folder, which appears only once it is whole."""
    path = unused(directory)
    if path.exists():
        path.rmdir()
    # By default Orbax would hold two more copies: one to save from, and one compressed.
    arrays = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, ocp.type_handlers.ArrayHandler()),
    )
    handlers = ocp.handlers.create_default_handler_registry(
        params=ocp.PyTreeCheckpointHandler(type_handler_registry=arrays, use_compression=False),
        config=ocp.JsonCheckpointHandler(),
    )
    items = save_items(weights) | {"params": ocp.args.PyTreeSave(weights.params)}
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers)) as writer:
            writer.save(path, ocp.args.Composite(**items))
    except (OSError, ValueError) as error:
        raise InputError(f"{directory} cannot be written: {_reason(error)}") from error


def read_config(directory: epath.Path) -> ModelConfig:
    description = restore(directory, config=ocp.args.JsonRestore())["config"]
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{directory} has checkpoint format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade context_jax."
        )
    return ModelConfig.from_dict(description["model"])


def load(directory: epath.Path) -> Weights:
    """Reads the parameters into host memory, whatever devices they were saved from."""
    cfg = read_config(directory)
    shapes = param_shapes(cfg)
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
    params = restore(directory, params=ocp.args.PyTreeRestore(shapes, as_numpy))["params"]
    expected, found = (traverse_util.flatten_dict(tree, sep=".") for tree in (shapes, params))
    if wrong := [path for path in expected if found[path].shape != expected[path].shape]:
        raise InputError(f"In {directory}, these do not fit the model's sizes:{listing(wrong)}")
    return Weights(cfg, params)


def latest_step(directory: epath.Path) -> int | None:
    """The newest whole checkpoint among a run's numbered ones."""
    return max(ocp.utils.checkpoint_steps(directory), default=None)


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    """Orbax needs absolute paths. A URL such as gs://bucket/run stays as it is."""
    return epath.Path(path).expanduser().resolve()


def restore(directory: epath.Path, **items: ocp.args.CheckpointArgs) -> Any:
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            return checkpointer.restore(directory, ocp.args.Composite(**items))
    except Exception as error:  # Orbax and TensorStore report damage with many types.
        raise InputError(f"The checkpoint {directory} cannot be read: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
