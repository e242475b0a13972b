"""What a run reports: every step to metrics.jsonl, means and pictures to TensorBoard."""

import json
import math
import os
import time
from collections.abc import Mapping
from typing import Self

import numpy as np
import tensorboardX
from clu import metrics
from etils import epath
from PIL import Image
from tqdm import tqdm


class Logs:
    """Opening the logs at `start` discards what an interrupted run wrote after that step."""

    def __init__(self, workdir: epath.Path, start: int, total: int, batch_size: int) -> None:
        self._lines = open(workdir / "metrics.jsonl", "ab+")  # noqa: SIM115
        self._lines.seek(0)
        self._lines.truncate(sum(len(self._lines.readline()) for _ in range(start)))
        self._board = tensorboardX.SummaryWriter(str(workdir / "tensorboard"), purge_step=start + 1)
        self._bar = tqdm(
            desc="Training",
            initial=start,
            total=total,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]",
            dynamic_ncols=True,
            mininterval=0.5,
        )
        self._batch_size = batch_size
        self._means: dict[str, metrics.Average] = {}
        self._clock: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
        self._board.close()
        self._lines.close()

    def write_step(
        self, step: int, values: Mapping[str, float], scores: Mapping[str, float]
    ) -> None:
        """One line for one step, with its validation `scores` if it has any."""
        scores = {f"validation_{name}": score for name, score in scores.items()}
        line = {k: v if math.isfinite(v) else None for k, v in {**values, **scores}.items()}
        self._lines.write(json.dumps({"step": step, **line}).encode() + b"\n")
        self._lines.flush()
        for name, score in scores.items():
            self._board.add_scalar(name.replace("_", "/", 1), score, step)

        for name, value in values.items():
            self._accumulate(name, total=value, count=1)
        now, status = time.perf_counter(), f"loss {values['loss']:.4f}"
        if self._clock is None:
            self._bar.unpause()  # The first step compiles, which says nothing of the time left.
        elif not scores:
            self._accumulate("samples_per_second", total=self._batch_size, count=now - self._clock)
            status += f", {self._means['samples_per_second'].compute():.3g} samples/s"
        self._clock = now
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update()

    def write_summary(self, step: int) -> None:
        """The means since the last summary."""
        for name, mean in self._means.items():
            self._board.add_scalar(f"train/{name}", mean.compute(), step)
        self._means.clear()

    def write_picture(self, step: int, picture: Image.Image) -> None:
        self._board.add_image("predictions", np.asarray(picture), step, dataformats="HWC")

    def sync(self) -> None:
        """Puts the lines on disk, so that no checkpoint is ever ahead of them."""
        os.fsync(self._lines.fileno())
        self._board.flush()

    def _accumulate(self, name: str, total: float, count: float) -> None:
        # NumPy scalars: JAX ones would wait in the device's queue, behind a training step.
        mean = metrics.Average(total=np.float64(total), count=np.float64(count))
        self._means[name] = self._means[name].merge(mean) if name in self._means else mean
