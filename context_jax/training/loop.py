"""A training run, from its settings to its last checkpoint and its scores."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import signal
from collections.abc import Iterator

import grain
import jax
from clu import parameter_overview
from etils import epath
from jax.sharding import Mesh

from context_jax import sharding
from context_jax.config import Config, PredictConfig
from context_jax.data import pipeline
from context_jax.errors import InputError
from context_jax.inference.predictor import Predictor
from context_jax.model.network import param_shapes
from context_jax.training import schedule, workdir
from context_jax.training.checkpoint import Checkpoints
from context_jax.training.inputs import Inputs, gather
from context_jax.training.logs import Logs
from context_jax.training.step import (
    TrainState,
    abstract_state,
    accumulation_steps,
    init_state,
    make_train_step,
)
from context_jax.training.validation import Validation, validate
from context_jax.weights import store
from context_jax.weights.store import Weights

_log = logging.getLogger(__name__)

_MEMORY_REMEDY = "Lower mesh.device_batch, or raise mesh.fsdp."
_MOST_SKIPPED = 10  # Steps in a row whose loss or gradient is not finite.


def train(cfg: Config, directory: str) -> None:
    """Trains in `directory`, going on from its latest checkpoint if it has one."""
    if "://" in directory:
        raise InputError(f"The workdir must be a local folder, not {directory}.")
    path, mesh = store.absolute(directory), sharding.make_mesh(cfg.mesh.fsdp)
    accumulation_steps(cfg, mesh)  # Refuses a batch that does not fit the mesh.
    with workdir.claim(path):
        start = store.latest_step(path / "checkpoints") or 0
        inputs = gather(cfg, is_resuming=start > 0)
        sizes = {name: len(source) for name, source in inputs.training.items()}
        (workdir.check_recipe if start else workdir.record_recipe)(path, cfg, sizes)
        cfg = dataclasses.replace(cfg, model=inputs.model)
        stages = schedule.plan(cfg, sizes)
        _describe(cfg, path, mesh, stages)

        with (
            sharding.explain_out_of_memory(_MEMORY_REMEDY),
            Checkpoints(path / "checkpoints", cfg.report.keep_checkpoints) as checkpoints,
        ):
            if start:
                _log.info("Resuming %s from step %d.", directory, start)
                state = checkpoints.restore(start, abstract_state(cfg, mesh))
            else:
                state = init_state(cfg, mesh, inputs.pretrained)
                inputs.pretrained.clear()  # The host's copy is as large as the model.
            state = _run_steps(cfg, path, mesh, inputs, stages, checkpoints, state)

        if (step := int(state.step)) < sum(stage.steps for stage in stages):
            _log.info("Stopped at step %d. Run the same command to go on.", step)
        elif inputs.validation:
            _report(_validate(cfg, mesh, inputs, state), inputs.validation.name, directory)
        else:
            _log.info("Finished; the model is in %s. Set data.validation to score it.", directory)


def _describe(cfg: Config, path: epath.Path, mesh: Mesh, stages: list[schedule.Stage]) -> None:
    params = param_shapes(cfg.model)
    overview = parameter_overview.get_parameter_overview(params, include_stats=False)
    (path / "parameters.txt").write_text(overview + "\n")
    _log.info(
        f"{parameter_overview.count_parameters(params):,} parameters; "
        f"{' + '.join(str(stage.steps) for stage in stages)} steps of {cfg.batch_size} examples; "
        f"{mesh.size} x {mesh.devices.flat[0].device_kind} (data {mesh.shape['data']}, "
        f"fsdp {mesh.shape['fsdp']}); accumulation {accumulation_steps(cfg, mesh)}."
    )


def _run_steps(
    cfg: Config,
    path: epath.Path,
    mesh: Mesh,
    inputs: Inputs,
    stages: list[schedule.Stage],
    checkpoints: Checkpoints,
    state: TrainState,
) -> TrainState:
    """Steps until the last stage ends or a signal arrives, and saves the step it stops at."""
    start, total, report = int(state.step), sum(stage.steps for stage in stages), cfg.report
    if start == total:
        return state
    train_step = make_train_step(cfg, schedule.learning_rate(stages), mesh)
    data = [([inputs.training[name] for name in stage.data], stage.steps) for stage in stages]
    batches = pipeline.batches(cfg, pipeline.examples(cfg, data), first_step=start)
    batches = batches.map(functools.partial(sharding.global_batch, mesh=mesh))
    batches = grain.experimental.ThreadPrefetchIterDataset(batches, prefetch_buffer_size=2)

    skipped = 0
    with (
        contextlib.closing(iter(batches)) as stream,
        Logs(path, start, total, cfg.batch_size) as logs,
        _deferred_signals() as signals,
    ):
        for step, batch in enumerate(stream, start + 1):
            with jax.set_mesh(mesh):
                state, on_device = train_step(state, batch)
            values = {name: float(value) for name, value in jax.device_get(on_device).items()}
            skipped = 0 if all(map(math.isfinite, values.values())) else skipped + 1
            if skipped == _MOST_SKIPPED:
                raise InputError(
                    f"The loss or its gradient was not finite in steps {step - skipped + 1} to "
                    f"{step}, which changed no weights. Try a lower optimizer.learning_rate."
                )

            scores: dict[str, float] = {}
            must_stop = True  # If validation fails, the training so far is still saved.
            try:
                if _is_due(step, report.validate_every, total):
                    scores, picture = _validate(
                        cfg, mesh, inputs, state, report.validation_examples
                    )
                    logs.write_picture(step, picture)
                must_stop = bool(signals)
            finally:
                logs.write_step(step, values, scores)
                if _is_due(step, report.summary_every, total):
                    logs.write_summary(step)
                if must_stop or _is_due(step, report.checkpoint_every, total):
                    logs.sync()
                    checkpoints.save(step, state, cfg.model)
            if must_stop:
                break
    return state


def _is_due(step: int, every: int, total: int) -> bool:
    return step == total or (every > 0 and step % every == 0)


def _validate(
    cfg: Config, mesh: Mesh, inputs: Inputs, state: TrainState, limit: int | None = None
) -> Validation:
    options = PredictConfig(
        batch_size=cfg.batch_size // accumulation_steps(cfg, mesh) // mesh.size,
        tile=None if cfg.model.pixel_scale else 0,  # As the model is trained.
    )
    predictor = Predictor(Weights(cfg.model, state.params), mesh, options, (), _MEMORY_REMEDY)
    return validate(predictor, inputs, limit)


def _report(validation: Validation, name: str, directory: str) -> None:
    folder = epath.Path(directory).expanduser() / "eval"
    folder.mkdir(exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(validation.scores, indent=2) + "\n")
    validation.picture.save(folder / "examples.png")
    print(f"Scores on {name}, also in {folder / 'metrics.json'}:")
    for score, value in validation.scores.items():
        print(f"  {score:<17}{value:8.3f}")
    print(f"Picture (input | erased | mask): {folder / 'examples.png'}")


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and SIGINT instead of dying of them. A second Ctrl-C does interrupt."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
