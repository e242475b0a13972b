"""A run's checkpoints. The step number also fixes the place in the data, so that is not saved."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any, Self

import fsspec
import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint.utils import TMP_DIR_SUFFIX

from context_jax.config import Config, Label
from context_jax.parallel import hosts, sharding
from context_jax.training.step import TrainState
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_url, make_folder
from context_jax.weights import Weights, store

_log = logging.getLogger(__name__)


class Checkpoints:
    """The latest states, and the best weights so far. All hosts must make the same calls.

    Saves run in the background, and an older checkpoint is deleted only once a newer one has been
    opened again. Leaving the `with` block waits for them. `guard` raises if the workdir is no
    longer this run's to write.
    """

    def __init__(
        self, workdir: epath.Path, cfg: Config, guard: Callable[[], None] = lambda: None
    ) -> None:
        self._workdir, self._model, self._guard = workdir, cfg.model, guard
        self._unfinished = workdir
        # Scores compare only if these are the same, and a resumed run may change them.
        self._contest = [cfg.data.validation, cfg.report.validation_examples, cfg.report.best_by]
        with hosts.together():
            guard()  # Opening a manager deletes unfinished saves.
        make_folder(workdir)
        with self._writing():
            self._latest = self._manager("checkpoints", cfg.report.keep_checkpoints)
            self._best = self._manager("best", 1)
        self._best_score = -math.inf
        if (step := self._best.latest_step()) is not None:
            with contextlib.suppress(InputError):  # A damaged one is no standard to beat.
                saved = store.restore(workdir / "best" / str(step), score=ocp.args.JsonRestore())
                if saved["score"]["contest"] == self._contest:
                    self._best_score = saved["score"]["value"]
        self._best_score = hosts.gather(self._best_score)[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # If only this host has failed, the others will not meet it here.
        if error is None or isinstance(error, hosts.SharedError) or hosts.count() == 1:
            self._wait()
            self._latest.close()
            self._best.close()

    def save(self, step: int, state: TrainState) -> None:
        if step == self._latest.latest_step():
            return
        self._save(self._latest, step, state, optimizer=state.optimizer)
        if any(hosts.gather(sharding.crowds_the_host(state))):  # A save holds a copy of it.
            self._wait()

    def save_if_best(self, step: int, state: TrainState, score: float) -> None:
        # A resumed run passes again through steps that were judged before it was cut off.
        if score > self._best_score and step > (self._best.latest_step() or 0):
            self._best_score = score
            self._save(self._best, step, state, score=score)

    def check(self) -> None:
        """Raises if a save has failed on this host."""
        with self._writing():
            for manager in (self._latest, self._best):
                if not manager.is_saving_in_progress():
                    manager.wait_until_finished()
                # This clears the error, and so the first host would delete an older checkpoint.
                elif hosts.index() > 0:
                    manager.check_for_errors()

    def _save(
        self,
        manager: ocp.CheckpointManager,
        step: int,
        state: TrainState,
        optimizer: Any = None,
        score: float | None = None,
    ) -> None:
        self._wait()
        with hosts.together():
            self._guard()
        self._unfinished = manager.directory / str(step)
        items = store.save_items(Weights(self._model, state.params), optimizer)
        if score is not None:
            items["score"] = ocp.args.JsonSave({"value": score, "contest": self._contest})
        with self._writing():
            manager.save(step, args=ocp.args.Composite(**items), force=True)

    def _wait(self) -> None:
        """Orbax's own wait would hold the other hosts for minutes after a failure on one."""
        while True:
            with hosts.together():
                is_saving = any(m.is_saving_in_progress() for m in (self._latest, self._best))
                self.check()
            if not any(hosts.gather(is_saving)):
                break
            time.sleep(0.02)

    def _manager(self, folder: str, keep: int) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            cleanup_tmp_directories=True,
            async_options=ocp.AsyncOptions(post_finalization_callback=self._approve),
        )
        return ocp.CheckpointManager(store.for_orbax(self._workdir) / folder, options=options)

    def _approve(self) -> None:
        """Orbax calls this in the background on the first host, just before it commits a save."""
        path = self._unfinished  # On a disk it has another name until then, and in a bucket not.
        store.reopen(path if path.exists() else path.with_name(path.name + TMP_DIR_SUFFIX))
        self._guard()

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return store.writing("A checkpoint", f" The earlier ones in {self._workdir} are whole.")


def restore_latest(
    workdir: epath.Path,
    steps: list[int],
    like: TrainState,
    outputs: tuple[Label, ...],
    guard: Callable[[], None],
) -> TrainState:
    """Reads the newest of `steps` that is whole into the shardings of `like`, whatever wrote it."""
    damaged: dict[int, store.DamagedError] = {}
    for step in sorted(steps * 2, reverse=True):  # Each twice, as a failure may be a passing one.
        try:
            params, optimizer = _restore(workdir / "checkpoints" / str(step), like, outputs)
        except store.DamagedError as error:
            damaged[step] = error.with_traceback(None)  # Its frames hold a whole state.
            continue
        damaged.pop(step, None)
        # Only now, when the storage has shown that it works, is anything moved.
        with hosts.together():
            for bad, damage in damaged.items() if hosts.index() == 0 else ():
                guard()
                place = _set_aside(workdir, bad)
                _log.warning("%s\nIt is now %s; going back to step %d.", damage, place, step)
        return TrainState(jax.device_put(np.int32(step), like.step.sharding), params, optimizer)
    raise hosts.SharedError(f"{damaged[max(steps)]}\n{workdir} has no other that is whole.")


def _restore(
    directory: epath.Path, like: TrainState, outputs: tuple[Label, ...]
) -> tuple[Any, Any]:
    """Each host reads its own part, and all raise if any finds damage."""
    damage = None
    with hosts.together():
        try:
            description = store.read_description(directory)
            if (had := tuple(description["model"]["outputs"])) != outputs:
                raise InputError(
                    f"{directory} gives {' and '.join(had)}, but the data now has labels for "
                    f"{' and '.join(outputs)}. Put its labels back, or choose a new --workdir."
                )
            saved = store.restore(
                directory,
                params=ocp.args.StandardRestore(like.params),
                optimizer=ocp.args.StandardRestore(like.optimizer),
            )
        except store.DamagedError as error:
            damage = str(error)
    for message in filter(None, hosts.gather(damage)):
        raise store.DamagedError(message)
    store.verify(directory, description, params=saved["params"], optimizer=saved["optimizer"])
    return saved["params"], saved["optimizer"]


def _set_aside(workdir: epath.Path, step: int) -> epath.Path:
    """Among the others, a damaged checkpoint would count as one of those that are kept."""
    place = workdir / "damaged" / f"{step}-{time.strftime('%Y%m%d-%H%M%S')}"
    path = workdir / "checkpoints" / str(step)
    try:
        make_folder(place.parent)
        if not is_url(path):
            return path.rename(place)
        bucket = fsspec.filesystem("gcs")  # Its own `mv` would read both names as patterns.
        for name in bucket.find(str(path)):
            bucket.cp_file(name, str(place / epath.Path(f"gs://{name}").relative_to(path)))
        path.rmtree()
        return place
    except OSError as error:
        raise InputError(f"The damaged checkpoint {step} cannot be moved: {error}") from error
