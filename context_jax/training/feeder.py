"""Keeps the devices busy: each step is queued before the one before it is read.

No host waits for another here. One that has to stop says so through the step itself.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from context_jax.config import Config
from context_jax.data.batch import Batch
from context_jax.parallel import hosts
from context_jax.training.loss import Scalars
from context_jax.training.step import TrainState, halting_batch
from context_jax.utils.errors import InputError

TrainStep = Callable[[TrainState, Batch], tuple[TrainState, Scalars]]


class Step(NamedTuple):
    number: int
    values: dict[str, float]
    waited: float  # Seconds, for the next batch.


@dataclasses.dataclass
class Feeder:
    cfg: Config
    mesh: Mesh
    train_step: TrainStep
    batches: Iterator[Batch]
    signals: Sequence[int]  # Those received so far.
    bad_data: InputError | None = None  # What stopped `batches`, on this host.

    def run(
        self,
        state: TrainState,
        numbers: range,
        check: Callable[[Step], None],
        record: Callable[[Step], None],
    ) -> tuple[TrainState, Step | None]:
        """The state, and the last step, which is left to be recorded; or None after a halt.

        `check` must raise on all hosts or on none. An InputError of `record` is raised on all.
        """
        queued: Scalars | None = None
        unrecorded: InputError | None = None
        last = None
        for number in range(numbers.start, numbers.stop + 1):
            running, queued, waited = queued, None, 0.0
            if number in numbers:
                began = time.perf_counter()
                batch = self._next(must_halt=unrecorded is not None)
                waited = time.perf_counter() - began
                if batch is not None:
                    with jax.set_mesh(self.mesh):
                        state, queued = self.train_step(state, batch)
                    jax.copy_to_host_async(queued)
            if running is not None:
                values = {name: float(x) for name, x in jax.device_get(running).items()}
                if values.pop("halted"):
                    break
                check(done := Step(number - 1, values, waited))
                if number == numbers.stop:
                    last = done
                elif not unrecorded:
                    try:
                        record(done)
                    except InputError as error:
                        unrecorded = error
            if queued is None:
                break
        with hosts.together():
            if unrecorded:
                raise unrecorded
        return state, last

    def _next(self, must_halt: bool) -> Batch | None:
        """A halt is for good, so the step that is queued behind a halted one is halted too."""
        if not (must_halt or self.signals or self.bad_data):
            try:
                return next(self.batches)
            except InputError as error:
                self.bad_data = error
        return halting_batch(self.cfg, self.mesh) if hosts.count() > 1 else None
