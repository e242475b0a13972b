"""Our eraser beside RapidOCR with Telea, from file to file on the CPU."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from context_jax.benchmark import pictures, stopwatch, telea, warm
from context_jax.benchmark.measure import Measurement, isolated
from context_jax.evaluation import ocr
from context_jax.imaging import images
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import unused, write_file
from context_jax.utils.threads import THREADS, in_threads

USUAL, LARGE, COUNT = (1280, 720), (4000, 3000), 8
_MEASURES = {
    "warm_cpu_seconds": "1280x720, warm: CPU seconds an image",
    "warm_wall_seconds": "1280x720, warm: wall seconds an image",
    "start_seconds": "1280x720, one image in a new process: wall seconds",
    "large_seconds": "12 megapixels, in a new process: wall seconds",
    "large_peak_gb": "12 megapixels: peak GB",
}

Figures = dict[str, float]  # Any of `_MEASURES`.
Command = Callable[[Path, Path], list[str]]  # Arguments of `python -m`, from an image and a folder.


class _Inputs(NamedTuple):
    folder: Path
    one: Path
    large: Path


def compare(checkpoint: str, folder: Path | None, seconds: float) -> dict[str, Any]:
    """Ours runs with its defaults. For each measure, the peer has its best use of threads."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # For the processes that this one starts.
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not ocr.is_installed():
        print(f"No RapidOCR to compare with: it needs the ocr extra. {ocr.INSTALL}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = _write_inputs(pictures.sample(folder, COUNT), Path(scratch))
        ours = _ours(checkpoint, inputs, seconds)
        tried = _peer(inputs, seconds, cores) if ocr.is_installed() else {}
    best = {}
    for name in _MEASURES if tried else ():
        value, setting = min((x[name], setting) for setting, x in tried.items() if name in x)
        best[name] = {"value": value, "setting": setting}
    about = {"checkpoint": checkpoint, "pictures": str(folder or "made up"), "cores": cores}
    return {**about, "ours": ours, "peer": best, "peer_settings": tried}


def photos_per_second(checkpoint: str, folder: Path | None, seconds: float, count: int) -> float:
    """On JAX's default device, from JPEG to JPEG."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs = _write_inputs(pictures.sample(folder, count), Path(scratch))
        return 1 / isolated(warm.ours, inputs.folder, seconds, checkpoint).wall


def table(result: dict[str, Any]) -> str:
    lines = [
        f"\nJPEG to JPEG on {result['cores']} CPU cores; pictures: {result['pictures']}\n",
        f"| Measure | {result['checkpoint']} | RapidOCR + Telea | Its best setting | Ours / its |",
        "|---|---|---|---|---|",
    ]
    for name, title in _MEASURES.items():
        ours, theirs = result["ours"][name], ["", "", ""]
        if peer := result["peer"].get(name):
            theirs = [f"{peer['value']:.3g}", peer["setting"], f"{ours / peer['value']:.2f}"]
        lines.append(f"| {title} | {ours:.3g} | {' | '.join(theirs)} |")
    return "\n".join(lines)


def write_peer(folder: Path, output: Path) -> None:
    """Every picture at its own size, upright and lossless, for `evaluate --predictions`."""
    paths, target, eraser = pictures.find(folder), unused(output), telea.Eraser(threads=1)

    def erase(name: str) -> None:
        bgr = np.ascontiguousarray(np.asarray(pictures.read(paths[name]))[..., ::-1])
        erased = Image.fromarray(eraser(bgr)[..., ::-1])
        write_file(target / "erased" / f"{name}.png", images.encode(erased, "PNG"))

    list(progress.passing("Erasing", len(paths), in_threads(erase, paths, min(THREADS, 4))))
    print(f"Wrote {len(paths)} results of RapidOCR with Telea in {output}.")


def _write_inputs(chosen: Iterable[Image.Image], scratch: Path) -> _Inputs:
    inputs = _Inputs(scratch / "usual", scratch / "usual" / "0.jpg", scratch / "large.jpg")

    def write(path: Path, picture: Image.Image, size: tuple[int, int]) -> None:
        fitted = ImageOps.fit(picture, size)
        write_file(path, images.encode(fitted, "JPEG", quality=telea.JPEG_QUALITY))

    for index, picture in enumerate(chosen):
        write(inputs.folder / f"{index}.jpg", picture, USUAL)
        if index == 0:
            write(inputs.large, picture, LARGE)
    return inputs


def _ours(checkpoint: str, inputs: _Inputs, seconds: float) -> Figures:
    def command(image: Path, out: Path) -> list[str]:
        return ["context_jax.predict", str(image), f"--output={out}", f"--checkpoint={checkpoint}"]

    times = isolated(warm.ours, inputs.folder, seconds, checkpoint)
    for image in (inputs.one, inputs.large):  # Fills the cache of compiled programs.
        _in_new_process(command, image, 0)
    return _warm_figures(times) | _cold_figures(command, inputs, seconds)


def _peer(inputs: _Inputs, seconds: float, cores: int) -> dict[str, Figures]:
    tried = {}
    for threads in sorted({1, min(cores, 4), cores}):  # Small networks can lose by many threads.

        def command(image: Path, out: Path, threads: int = threads) -> list[str]:
            return [telea.__name__, str(image), str(out / image.name), str(threads)]

        figures = _warm_figures(isolated(warm.peer, inputs.folder, seconds, threads, 1))
        setting = f"{threads} thread{'s' * (threads > 1)}"
        tried[setting] = figures | _cold_figures(command, inputs, seconds)
    if (at_once := min(cores, COUNT)) > 1:  # As ours, which works on several files at a time.
        times = isolated(warm.peer, inputs.folder, seconds, cores // at_once, at_once)
        tried[f"{at_once} images at once"] = _warm_figures(times)
    return tried


def _warm_figures(times: warm.Times) -> Figures:
    return {"warm_cpu_seconds": times.cpu, "warm_wall_seconds": times.wall}


def _cold_figures(command: Command, inputs: _Inputs, seconds: float) -> Figures:
    one, large = (_in_new_process(command, image, seconds) for image in (inputs.one, inputs.large))
    return {
        "start_seconds": one.seconds,
        "large_seconds": large.seconds,
        "large_peak_gb": large.peak_bytes / 1e9,
    }


def _in_new_process(command: Command, image: Path, seconds: float) -> Measurement:
    """The fastest of the runs that fill `seconds`."""
    runs: list[Measurement] = []
    while not runs or sum(run.seconds for run in runs) < seconds:
        with tempfile.TemporaryDirectory() as output:
            arguments = command(image, Path(output))
            try:
                runs.append(Measurement(*stopwatch.run([sys.executable, "-m", *arguments])))
            except subprocess.CalledProcessError as error:
                said = error.stderr.decode(errors="replace").strip() or "it was killed"
                raise InputError(f"{arguments[0]} failed on {image.name}: {said}") from error
    return min(runs)
