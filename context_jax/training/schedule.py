"""The stages of a run: what each trains on, for how long and at what learning rate."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import optax

from context_jax.config import Config


class Stage(NamedTuple):
    data: tuple[str, ...]
    steps: int
    warmup_steps: int
    peak_rate: float


def data_by_stage(cfg: Config) -> list[tuple[str, ...]]:
    """The second stage, if there is one, adds its data sets to those of the first."""
    data, schedule = cfg.data, cfg.schedule
    has_second = data.finetune and (schedule.finetune_steps or schedule.finetune_epochs)
    stages = [data.train, data.train + data.finetune] if has_second else [data.train]
    return [tuple(dict.fromkeys(names)) for names in stages]


def plan(cfg: Config, sizes: dict[str, int]) -> list[Stage]:
    """An epoch is as many examples as a stage's data sets, of these `sizes`, hold together."""
    schedule = cfg.schedule
    settings = [
        (schedule.steps, schedule.epochs, 1.0),
        (schedule.finetune_steps, schedule.finetune_epochs, schedule.finetune_rate),
    ]
    stages = []
    for data, (steps, epochs, rate) in zip(data_by_stage(cfg), settings, strict=False):
        examples = sum(sizes[name] for name in data)
        steps = steps or math.ceil(epochs * examples / cfg.batch_size)
        warmup = min(round(schedule.warmup_epochs * examples / cfg.batch_size), steps // 10)
        stages.append(Stage(data, steps, warmup, rate * cfg.optimizer.learning_rate))
    return stages


def learning_rate(stages: Sequence[Stage]) -> optax.Schedule:
    """Each stage warms up linearly, then follows a cosine to zero."""
    schedules = [
        optax.warmup_cosine_decay_schedule(
            peak / (warmup + 1), peak, warmup_steps=warmup, decay_steps=steps
        )
        for _, steps, warmup, peak in stages
    ]
    ends = list(itertools.accumulate(stage.steps for stage in stages))
    return optax.join_schedules(schedules, ends[:-1])
