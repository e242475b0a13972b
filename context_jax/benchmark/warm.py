"""Times a loaded eraser from a folder of files to another."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from context_jax.utils.errors import InputError
from context_jax.utils.threads import in_threads


class Times(NamedTuple):
    """Seconds for each image. `cpu` is summed over all threads."""

    cpu: float
    wall: float


def ours(folder: Path, seconds: float, checkpoint: str) -> Times:
    """What `predict` does, with its defaults, once its model is loaded."""
    from context_jax.inference.file_run import FileRun
    from context_jax.inference.naming import plan_jobs
    from context_jax.inference.predictor import Predictor
    from context_jax.parallel import compilation

    compilation.use_cache()
    predictor = Predictor.load(checkpoint)

    def erase(output: Path) -> None:
        run = FileRun(output)
        with contextlib.redirect_stderr(io.StringIO()):  # A progress bar for each pass.
            run.run(predictor, run.screen(plan_jobs([folder], output, as_png=False)), settings="")
        if run.counts["failed"]:
            raise InputError(f"{checkpoint} could not erase the pictures: {run.finish()}.")

    return _fastest(erase, folder, seconds)


def peer(folder: Path, seconds: float, threads: int, at_once: int) -> Times:
    """With `threads` for each image, and `at_once` images side by side."""
    from context_jax.benchmark.telea import Eraser

    eraser = Eraser(threads)

    def erase(output: Path) -> None:
        list(in_threads(lambda x: eraser.erase_file(x, output / x.name), folder.iterdir(), at_once))

    return _fastest(erase, folder, seconds)


def _fastest(erase: Callable[[Path], None], folder: Path, seconds: float) -> Times:
    """Of the passes that follow one for warming up."""
    passes: list[Times] = []
    while len(passes) < 2 or sum(each.wall for each in passes[1:]) < seconds:
        with tempfile.TemporaryDirectory() as output:
            cpu, wall = time.process_time(), time.perf_counter()
            erase(Path(output))
            passes.append(Times(time.process_time() - cpu, time.perf_counter() - wall))
    count = len(list(folder.iterdir()))
    return Times(*(min(column) / count for column in zip(*passes[1:], strict=True)))
