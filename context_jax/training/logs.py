"""What a run reports: every step to metrics.jsonl, means and pictures to TensorBoard."""

import contextlib
import json
import math
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from clu import metrics
from etils import epath
from PIL import Image
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from context_jax.utils import progress
from context_jax.utils.files import is_url
from context_jax.weights import store

_LINES, _BOARD = "metrics.jsonl", "tensorboard"
_RATES = "samples_per_second", "waiting_for_data"


class Logs:
    """Opening the logs at `start` discards what an interrupted run wrote after that step.

    A bucket's files cannot be appended to, so those are written here and copied by `sync`.
    """

    def __init__(self, workdir: epath.Path, start: int, total: int, batch_size: int) -> None:
        self._workdir, self._folder = workdir, Path(workdir)
        self._batch_size = batch_size
        self._means: dict[str, metrics.Average] = {}
        self._clock: float | None = None
        self._speed = ""
        self._open = contextlib.ExitStack()
        with self._writing():
            if is_url(workdir):
                self._folder = Path(self._open.enter_context(tempfile.TemporaryDirectory()))
                if (workdir / _LINES).exists():
                    (self._folder / _LINES).write_bytes((workdir / _LINES).read_bytes())
            self._lines = self._open.enter_context(open(self._folder / _LINES, "ab+"))  # noqa: SIM115
            self._lines.seek(0)
            has_step_0 = start > 0 and self._lines.readline().startswith(b'{"step": 0,')
            self._lines.seek(0)
            kept = range(start + has_step_0)
            self._lines.truncate(sum(len(self._lines.readline()) for _ in kept))
            (self._folder / _BOARD).mkdir(exist_ok=True)
            # SummaryWriter writes from a thread, whose death on a full disk would hang the run.
            self._board = EventsWriter(str(self._folder / _BOARD / "events"))
            self._open.callback(self._board.close)
            # TensorBoard drops the earlier events from this step on.
            self._add_event(start and start + 1, session_log=SessionLog(status=SessionLog.START))
        self._bar = progress.bar(
            "Training",
            total,
            initial=start,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
        with contextlib.suppress(OSError):  # All that a checkpoint relies on has been synced.
            self._open.close()

    def write_line(
        self, step: int, values: Mapping[str, float], scores: Mapping[str, float]
    ) -> None:
        """One line for one step, with its validation `scores` if it has any."""
        scores = {f"validation_{name}": score for name, score in scores.items()}
        line = {k: v if math.isfinite(v) else None for k, v in {**values, **scores}.items()}
        with self._writing():
            self._lines.write(json.dumps({"step": step, **line}).encode() + b"\n")
            self._lines.flush()
        for name, score in scores.items():
            self._add_event(step, summary=summary.scalar(name.replace("_", "/", 1), score))

    def write_step(
        self, step: int, values: Mapping[str, float], waited: float, scores: Mapping[str, float]
    ) -> None:
        """A step's line, and its part in the means and the progress bar. `waited` is in seconds."""
        self.write_line(step, values, scores)
        for name, value in values.items():
            self._accumulate(name, total=value, count=1)
        now = time.perf_counter()
        if self._clock is None:
            self._bar.unpause()  # The first step compiles, which says nothing of the time left.
        elif not scores:
            self._accumulate("samples_per_second", total=self._batch_size, count=now - self._clock)
            self._accumulate("waiting_for_data", total=waited, count=now - self._clock)
            speed, share = (self._means[x].compute() for x in _RATES)
            self._speed = f", {speed:.3g} samples/s, {share:.0%} waiting for data"
        self._clock = now
        self._bar.set_postfix_str(f"loss {values['loss']:.4f}{self._speed}", refresh=False)
        self._bar.update()

    def write_summary(self, step: int) -> None:
        """The means since the last summary."""
        for name, mean in self._means.items():
            self._add_event(step, summary=summary.scalar(f"train/{name}", mean.compute()))
        self._means.clear()
        with self._writing():
            self._board.flush()

    def write_picture(self, step: int, picture: Image.Image) -> None:
        pixels = np.asarray(picture)
        self._add_event(step, summary=summary.image("predictions", pixels, dataformats="HWC"))

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        """Records what this host and its devices do, for TensorBoard's profiler."""
        return jax.profiler.trace(self._folder / _BOARD)

    def sync(self) -> None:
        """Puts the logs in the workdir for good, so that no checkpoint is ever ahead of them."""
        with self._writing():
            os.fsync(self._lines.fileno())
            self._board.flush()
            for path in self._folder.rglob("*.*") if is_url(self._workdir) else ():
                (self._workdir / path.relative_to(self._folder)).write_bytes(path.read_bytes())

    def _add_event(self, step: int, **content: Any) -> None:
        with self._writing():
            self._board.write_event(Event(wall_time=time.time(), step=step, **content))

    def _accumulate(self, name: str, total: float, count: float) -> None:
        # NumPy scalars: JAX ones would wait in the device's queue, behind a training step.
        mean = metrics.Average(total=np.float64(total), count=np.float64(count))
        self._means[name] = self._means[name].merge(mean) if name in self._means else mean

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return store.writing("The logs", f" The checkpoints in {self._workdir} are whole.")
