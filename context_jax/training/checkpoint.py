"""A run's checkpoints. The step number also fixes the place in the data, so that is not saved."""

from typing import Self

import jax
import numpy as np
import orbax.checkpoint as ocp
import psutil
from etils import epath

from context_jax.config import ModelConfig
from context_jax.training.step import TrainState
from context_jax.weights import store
from context_jax.weights.store import Weights


class Checkpoints:
    """Saves in the background; leaving the `with` block waits for the last save."""

    def __init__(self, directory: epath.Path, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(directory, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def save(self, step: int, state: TrainState, model: ModelConfig) -> None:
        items = store.save_items(Weights(model, state.params))
        items["optimizer"] = ocp.args.StandardSave(state.optimizer)
        self._manager.save(step, args=ocp.args.Composite(**items), force=True)
        # On a CPU, a save in the background is a second copy in the memory that the step needs.
        size = sum(array.nbytes for array in jax.tree.leaves(state))
        if jax.default_backend() == "cpu" and size > psutil.virtual_memory().total / 8:
            self._manager.wait_until_finished()

    def restore(self, step: int, like: TrainState) -> TrainState:
        """Reads a step straight into the shardings of `like`, whichever mesh wrote it."""
        directory = self._manager.directory / str(step)
        store.read_config(directory)  # Refuses a later format.
        saved = store.restore(
            directory,
            params=ocp.args.StandardRestore(like.params),
            optimizer=ocp.args.StandardRestore(like.optimizer),
        )
        count = jax.device_put(np.int32(step), like.step.sharding)
        return TrainState(count, saved["params"], saved["optimizer"])
