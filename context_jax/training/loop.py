"""The steps of a run, with their logs, validations and checkpoints."""

import contextlib
import functools
import itertools
import math
import signal
from collections.abc import Generator, Iterator
from typing import NamedTuple

import grain
from etils import epath
from jax.sharding import Mesh

from context_jax.config import Config
from context_jax.data import pipeline
from context_jax.data.batch import Batch
from context_jax.parallel import hosts, sharding
from context_jax.training import echo, schedule
from context_jax.training.checkpoint import Checkpoints
from context_jax.training.feeder import Feeder, Step, TrainStep
from context_jax.training.inputs import Inputs
from context_jax.training.logs import Logs
from context_jax.training.step import TrainState, make_train_step
from context_jax.training.validation import Validation, validate
from context_jax.training.workdir import Guard
from context_jax.utils.errors import InputError, listing

_MOST_SKIPPED = 10  # Steps in a row whose loss or gradient is not finite.


class Run(NamedTuple):
    cfg: Config
    workdir: epath.Path
    mesh: Mesh
    inputs: Inputs
    stages: list[schedule.Stage]
    guard: Guard

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)


def train_step_of(run: Run) -> TrainStep:
    return make_train_step(run.cfg, schedule.learning_rate(run.stages), run.mesh)


def take_steps(
    run: Run, train_step: TrainStep, state: TrainState, initial: Validation | None = None
) -> TrainState:
    """Steps until the last stage ends or a signal arrives, and saves the step that it stops at.

    It also saves before it stops for bad data or a failed validation. `initial` is a fine-tune's
    validation at step 0, to be logged.
    """
    cfg, start, report = run.cfg, int(state.step), run.cfg.report
    data = [([run.inputs.training[name] for name in s.data], s.steps) for s in run.stages]
    skipped = 0

    def is_due(step: int, every: int) -> bool:
        return step == run.steps or (every > 0 and step % every == 0)

    def is_pause(step: int) -> bool:
        intervals = report.validate_every, report.checkpoint_every
        edges = (report.profile[0] - 1, report.profile[-1]) if report.profile else ()
        return step in edges or any(is_due(step, every) for every in intervals)

    def check(done: Step) -> None:
        nonlocal skipped
        skipped = 0 if all(map(math.isfinite, done.values.values())) else skipped + 1
        if skipped == _MOST_SKIPPED:
            raise _diverged(done.number, pipeline.example_names(cfg, data, done.number - 1))

    def record(done: Step, validation: Validation | None = None) -> None:
        run.guard(is_writing=False)
        checkpoints.check()
        if logs:
            logs.write_step(*done, validation.scores if validation else {})
            if validation:
                logs.write_picture(done.number, validation.picture)
            if is_due(done.number, report.summary_every):
                logs.write_summary(done.number)

    def save(step: int) -> None:
        with hosts.together():
            if logs:
                run.guard()
                logs.sync()
        if step > start:
            checkpoints.save(step, state)

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(_deferred_signals())
        checkpoints = stack.enter_context(Checkpoints(run.workdir, cfg, run.guard))
        stream = stack.enter_context(contextlib.closing(_batches(run, data, start)))
        with hosts.together():
            is_first = hosts.index() == 0
            logs = Logs(run.workdir, start, run.steps, cfg.batch_size) if is_first else None
            stack.enter_context(logs or contextlib.nullcontext())
            if logs and initial:  # On the examples that later steps are scored on.
                part = initial._replace(examples=initial.examples[: report.validation_examples])
                logs.write_line(0, {}, part.scores)
                logs.write_picture(0, part.picture)

        feeder, step = Feeder(cfg, run.mesh, train_step, stream, signals), start
        while step < run.steps:
            pause = next(filter(is_pause, itertools.count(step + 1)))
            is_traced = report.profile and report.profile[0] <= pause <= report.profile[-1]
            with logs.tracing() if logs and is_traced else contextlib.nullcontext():
                state, last = feeder.run(state, range(step + 1, pause + 1), check, record)
            step = int(state.step)

            validation: Validation | None = None
            failure: Exception | None = None
            if last and is_due(step, report.validate_every):
                try:
                    validation = validate(cfg, run.mesh, run.inputs, state.params, is_whole=False)
                except Exception as error:
                    if hosts.count() > 1 and not isinstance(error, InputError):
                        raise  # The others do not know of it, and a save needs them all.
                    failure = error
            with hosts.together():
                if last:
                    record(last, validation)
            if validation and validation.scores:
                checkpoints.save_if_best(step, state, validation.merit(report.best_by))
            must_stop = any(hosts.gather(bool(signals) or not last or None))
            if must_stop or failure or is_due(step, report.checkpoint_every):
                save(step)
            if failure:
                raise failure
            with hosts.together():
                if feeder.bad_data:
                    raise feeder.bad_data
            if must_stop:
                break
    return state


def _batches(run: Run, data: pipeline.Stages, start: int) -> Generator[Batch]:
    """Global batches, put on the devices a little ahead of their steps."""
    echoes = run.cfg.data.echoes
    examples, first = pipeline.examples(run.cfg, data), echo.first_needed(start, echoes)
    batches = pipeline.batches(run.cfg, examples, first, hosts.index(), hosts.count())
    batches = batches.map(functools.partial(sharding.global_batch, mesh=run.mesh))
    stream = iter(grain.experimental.ThreadPrefetchIterDataset(batches, prefetch_buffer_size=2))
    with contextlib.closing(stream):
        yield from echo.echoed(stream, start, echoes, run.mesh) if echoes > 1 else stream


def _diverged(step: int, names: list[str]) -> InputError:
    return hosts.SharedError(
        f"The loss or its gradient was not finite in steps {step - _MOST_SKIPPED + 1} to {step}, "
        "which changed no weights. Try a lower optimizer.learning_rate. The examples of step "
        f"{step} were:{listing(names, limit=128)}"
    )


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
            # Schedulers repeat SIGTERM, and by now the run is on its way out.
            is_stopping = number == signal.SIGTERM and number in received
            signal.signal(number, signal.SIG_IGN if is_stopping else handler)
