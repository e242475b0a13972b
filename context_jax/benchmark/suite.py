"""The cases of a benchmark, run one after another, each printed as a row of a table."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from context_jax.benchmark import device, erasers, flops, host, ours, peer, whole_loop
from context_jax.benchmark.measure import Case, Measurement, isolated
from context_jax.config import Config, ModelConfig
from context_jax.utils.files import write_file

_HEADER = """
| Task | Model | Size | Type | Batch | Code | Seconds each | Share of matrix rate | Peak GB | Speed-up |
|---|---|---|---|---|---|---|---|---|---|"""  # noqa: E501
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory", "allocate memory", "terminated abruptly")


@dataclasses.dataclass
class Suite:
    model: ModelConfig
    tasks: Sequence[Any]
    seconds: float
    batch: int | None
    output: Path | None
    results: dict[str, Any] = dataclasses.field(default_factory=lambda: {"cases": []})

    def run(self, parts: Sequence[str], dtypes: Sequence[Any], data: str | None) -> None:
        self.platform, description = isolated(device.describe)
        self._note(description, device=description)
        if data:
            rate = isolated(host.grids_per_second, data, self.model)
            self._note(f"Input pipeline: {rate:.1f} grids a second on one core", grids=rate)
        dtypes = dtypes or (["float32", "bfloat16"] if self.platform == "cpu" else ["bfloat16"])
        self.rates = {dtype: self._check_device(dtype) for dtype in dtypes}
        if "peer" in parts and not isolated(peer.can_run, self.platform):
            print('No peer: it needs a PyTorch for this device, and pip install -e ".[benchmark]".')
            parts = [part for part in parts if part != "peer"]
        print(_HEADER)
        for part, dtype in itertools.product(parts, dtypes):
            for case in self._cases(part, dataclasses.replace(self.model, dtype=dtype)):
                if part == "peer":
                    self._against_peer(case)
                else:
                    code = "ours, dense attention" if part == "dense" else "ours"
                    self._row(case, code, _attempt(ours.measure, case))

    def run_loop(self, cfg: Config, stand_in: float | None) -> None:
        bare, whole = times = whole_loop.compare(cfg, self.batch or 2, stand_in)
        self._note(
            f"Training: {bare:.3g} s for a bare step and {whole:.3g} s in the whole loop, which so "
            f"has {bare / whole:.1%} of the step's rate",
            loop=times._asdict(),
        )

    def run_photos(self, checkpoint: str, pictures: Path | None) -> None:
        count = 2 if isolated(device.describe).platform == "cpu" else 128
        rate = erasers.photos_per_second(checkpoint, pictures, self.seconds, count)
        self._note(f"{checkpoint}: {rate:.3g} photographs of 1280x720 a second", photos=rate)

    def run_files(self, checkpoint: str, pictures: Path | None) -> None:
        result = erasers.compare(checkpoint, pictures, self.seconds)
        self._note(erasers.table(result), files=result)

    def _check_device(self, dtype: Any) -> float:
        kernels = isolated(device.kernel_errors, dataclasses.replace(self.model, dtype=dtype))
        rate = isolated(device.matrix_rate, dtype)
        self._note(
            f"{dtype}: matrix rate {rate / 1e9:,.0f} GFLOP/s; attention, and its error against "
            f"dense: {', '.join(f'{x} {name} {e:.1e}' for x, (name, e) in kernels.items())}",
            **{dtype: {"matrix_rate": rate, "kernels": kernels}},
        )
        return rate

    def _cases(self, part: str, model: ModelConfig) -> Iterator[Case]:
        two_columns: dict[str, Any] = {"fusion": "baseline", "outputs": ("mask",)}
        seggpt = dataclasses.replace(model, pixel_head=False, **two_columns)
        models = {
            "model": [model],
            "large": [dataclasses.replace(model, size=2 * model.size)],
            "dense": [dataclasses.replace(model, attention="dense")],
            "peer": [_half_patch(seggpt), seggpt],
        }
        for task, each in itertools.product(self.tasks, models[part]):
            if part != "large" or task == "inference":
                usual = 1 if self.platform == "cpu" else 8 if task == "inference" else 2
                batch = self.batch or (1 if part == "large" else usual)
                yield Case(task, each, batch, self.seconds)

    def _against_peer(self, case: Case) -> None:
        def times(modes: list[str]) -> list[float]:
            found = []
            for mode in modes:
                result = _attempt(peer.measure, case, self.platform, mode)
                self._row(case, f"PyTorch, {mode}", result)
                found += [result.seconds] if result else []
            return found

        modes = peer.modes(case, self.platform)
        theirs = times(modes)
        if not theirs and case.task == "training":
            theirs = times([f"{mode}, recomputing" for mode in modes])
        self._row(case, "ours", _attempt(ours.measure, case), min(theirs, default=None))

    def _row(
        self, case: Case, code: str, result: Measurement | None, peer_seconds: float | None = None
    ) -> None:
        cfg = case.model
        name = "SegGPT" if cfg.fusion == "baseline" else "ConText"
        row: dict[str, Any] = {"task": case.task, "model": name, "size": cfg.size}
        row |= {"dtype": cfg.dtype, "batch": case.batch, "code": code}
        cells = [*map(str, row.values()), "out of memory, or killed", "", "", ""]
        if result:
            count = flops.inference_flops if case.task == "inference" else flops.training_flops
            seconds = result.seconds / case.batch
            share = count(cfg) / seconds / self.rates[cfg.dtype]
            speedup = peer_seconds and peer_seconds / result.seconds
            row |= {"seconds": seconds, "flops": count(cfg), "share": share}
            row |= {"peak_bytes": result.peak_bytes, "speedup": speedup}
            cells[-4:-1] = f"{seconds:.3g}", f"{share:.0%}", f"{result.peak_bytes / 1e9:.1f}"
            cells[-1] = f"{speedup:.2f}" if speedup else ""
        self._note(f"| {' | '.join(cells)} |", cases=[*self.results["cases"], row])

    def _note(self, line: str, **results: Any) -> None:
        """Saved as it comes, so that a run that is cut short loses nothing."""
        print(line, flush=True)
        self.results |= results
        if self.output:
            write_file(self.output, json.dumps(self.results, indent=2) + "\n")


def _half_patch(cfg: ModelConfig) -> ModelConfig:
    """SegGPT's own shape, given ConText's: 448 pixels in patches of 16."""
    patch = max(cfg.patch // 2, 1)
    return dataclasses.replace(cfg, patch=patch, size=patch * max(cfg.grid[1] * 7 // 8, 1))


def _attempt(measure: Callable[..., Measurement], *arguments: Any) -> Measurement | None:
    """None if the case does not fit in memory."""
    try:
        return isolated(measure, *arguments)
    except (RuntimeError, ValueError) as error:
        if any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
            return None
        raise
