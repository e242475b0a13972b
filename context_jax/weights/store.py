"""Our format: an Orbax checkpoint of the parameters, with their model configuration beside them.

A converted folder and each step of a training run have the same two items, so one reader opens
both. docs/checkpoints.md describes the format.
"""

import contextlib
import errno
import json
import os
import re
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from context_jax.data.literal_paths import plain
from context_jax.model.network import param_shapes
from context_jax.utils.errors import InputError, is_storage_failure
from context_jax.utils.files import absolute, is_url, make_folder, unused
from context_jax.weights import Weights
from context_jax.weights.description import (
    DamagedError,
    check_shapes,
    check_version,
    describe,
    model_of,
)

# TensorStore raises ValueError, with one of these statuses when its files are at fault...
_DAMAGE = "NOT_FOUND|DATA_LOSS|OUT_OF_RANGE|FAILED_PRECONDITION"
# ...and one of these when the storage is, so that the checkpoint may be whole.
_OUTAGE = "PERMISSION_DENIED|UNAUTHENTICATED|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"
_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


def for_orbax(folder: epath.Path) -> epath.Path:
    """A name for `folder` under which Orbax keeps its arrays there, and nowhere else."""
    if is_url(folder) and {"#", "?"} & set(str(folder)):  # It would cut the name short at these.
        raise InputError(f"{folder} cannot hold checkpoints. In a bucket, leave out # and ?.")
    return plain(folder)


def save_items(weights: Weights, optimizer: Any = None) -> dict[str, ocp.args.CheckpointArgs]:
    cfg, trees = weights.config, {"params": weights.params}
    if optimizer is not None:
        trees["optimizer"] = optimizer
    description = describe(cfg, {name: _checksum(tree) for name, tree in trees.items()})
    items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
    return {**items, "config": ocp.args.JsonSave(description)}


def save(weights: Weights, directory: str | os.PathLike[str]) -> None:
    """Writes a new folder, which appears only once it has been opened again."""
    if is_url(path := unused(directory)):
        draft = for_orbax(path)  # A bucket cannot rename a folder.
    else:
        make_folder((path := path.resolve()).parent)
        # Always the same name, so that what a killed process left behind is replaced.
        draft = for_orbax(path.parent) / f".{zlib.crc32(os.fsencode(path.name)):08x}.partial"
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
    handler = ocp.CompositeCheckpointHandler(handler_registry=handlers)
    with writing(str(directory)), ocp.Checkpointer(handler) as writer:
        try:
            writer.save(draft, ocp.args.Composite(**items), force=True)
            reopen(draft)
            if draft != path:
                os.replace(draft, path)
        except BaseException:
            with contextlib.suppress(OSError):
                draft.rmtree()
            raise


def reopen(directory: epath.Path) -> None:
    """Opens each array of a new checkpoint. Reading the values too would double a save's cost."""
    with _reading(directory):
        description = json.loads((directory / "config" / "metadata").read_bytes())
        for name in description["checksums"]:
            tree = ocp.PyTreeCheckpointHandler().metadata(directory / name).tree
            if not jax.tree.leaves(tree):
                raise FileNotFoundError(f"{name}/ holds no arrays")


def read_description(directory: epath.Path) -> dict[str, Any]:
    description = restore(directory, config=ocp.args.JsonRestore())["config"]
    check_version(description, directory)
    return description


def load(directory: str | os.PathLike[str], aggregation: str | type = "") -> Weights:
    """Reads the parameters into host memory, whatever devices they were saved from."""
    directory = absolute(directory)
    description = read_description(directory)
    cfg = model_of(description, directory, aggregation)
    if cfg.aggregation:  # Its code may have other parameters by now, which Orbax would not explain.
        with _reading(directory):
            saved = ocp.PyTreeCheckpointHandler().metadata(for_orbax(directory) / "params").tree
        check_shapes(cfg, saved, directory)
    shapes = param_shapes(cfg)
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
    params = restore(directory, params=ocp.args.PyTreeRestore(shapes, as_numpy))["params"]
    check_shapes(cfg, params, directory)
    verify(directory, description, params=params)
    return Weights(cfg, params)


def saved_steps(directory: epath.Path) -> list[int]:
    """Those of a run's numbered checkpoints that were written to the end."""
    return ocp.utils.checkpoint_steps(for_orbax(directory))


def restore(directory: epath.Path, **items: ocp.args.CheckpointArgs) -> Any:
    """Each host reads on its own, so that one that fails leaves none waiting."""
    alone = ocp.options.MultiprocessingOptions(None, active_processes={jax.process_index()})
    handler = ocp.CompositeCheckpointHandler()
    with _reading(directory), ocp.Checkpointer(handler, multiprocessing_options=alone) as reader:
        for name in items:  # Orbax would raise a KeyError, as a fault in our code might.
            if not (directory / name).exists():
                raise FileNotFoundError(f"it has no {name}/")
        return reader.restore(for_orbax(directory), ocp.args.Composite(**items))


def verify(directory: epath.Path, description: dict[str, Any], **trees: Any) -> None:
    """Orbax notices a missing or shortened file, but not a changed number."""
    for name, expected in description.get("checksums", {}).items():
        if name in trees and _checksum(trees[name]) != expected:
            raise DamagedError(f"The checkpoint {directory} is damaged: {name}/ has changed.")


@contextlib.contextmanager
def writing(name: str, comfort: str = "") -> Iterator[None]:
    """Explains a failure of the storage. Any other error keeps its traceback."""
    try:
        yield
    except Exception as error:
        if not (failure := _failure(error)):
            raise
        reason, _ = failure
        remedy = " Make room, and run the same command again." * (reason in _NO_ROOM)
        raise InputError(f"{name} cannot be written: {reason}.{comfort}{remedy}") from error


@contextlib.contextmanager
def _reading(directory: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (failure := _failure(error)):
            raise
        reason, is_damage = failure
        kind = DamagedError if is_damage else InputError
        raise kind(f"The checkpoint {directory} cannot be read: {reason}") from error


def _failure(error: BaseException) -> tuple[str, bool] | None:
    """Why files could not be used, and whether they are damaged; None for any other error."""
    text = str(error)
    reason = str(getattr(error, "strerror", None) or text).partition("\n")[0][:300]
    if isinstance(error, FileNotFoundError | json.JSONDecodeError | UnicodeDecodeError):
        return reason, True
    if isinstance(error, KeyError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals["__name__"].startswith("orbax.checkpoint._src.metadata."):
            return f"its metadata lacks {text}", True
    if is_storage_failure(error):
        return reason, False
    if type(error) is ValueError:
        if code := re.search(r"os_error_code='([0-9]+)'", text):
            return os.strerror(int(code[1])), int(code[1]) == errno.ENOENT
        if status := re.match(f"(?:({_DAMAGE})|{_OUTAGE}): ", text):
            return reason, bool(status[1])
    if error.__cause__ and not isinstance(error, InputError):  # Orbax wraps some in its own.
        return _failure(error.__cause__)
    return None


def _checksum(tree: Any) -> int:
    """The sum of all 32-bit words, which is the same however they are spread over devices."""
    arrays = jax.tree.leaves(tree)
    on_host = all(isinstance(array, np.ndarray) for array in arrays)
    return sum(map(int, (_sums if on_host else jax.jit(_sums))(arrays))) % 2**32


def _sums(arrays: list[Any]) -> list[Any]:
    return [array.view(np.uint32).sum(dtype=np.uint32) for array in arrays]
