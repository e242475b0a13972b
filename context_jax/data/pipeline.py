"""The Grain pipeline. Example `i` of a run is a function of the seed and `i` alone.

So the step number is all the state there is: a run resumes at any step, with any number of hosts
and workers, and sees the same examples.
"""

import functools
import logging
import math
import os
from collections.abc import Callable, Sequence

import grain
import numpy as np

from context_jax.config import LABELS, Config, ModelConfig
from context_jax.data.augment import augment
from context_jax.data.batch import Batch
from context_jax.data.hiding import hide
from context_jax.data.source import Source
from context_jax.data.workers import InWorkers
from context_jax.imaging import panel_grid
from context_jax.imaging.flat_field import as_seen
from context_jax.imaging.images import IGNORED, Triplet

Stages = Sequence[tuple[Sequence[Source], int]]  # The sources and the number of steps of each.

_GROUP_PIXELS = 2**19


class _ModelView(Source):
    """A set's examples as the model sees them, within its share of the memory for the cache."""

    def __init__(self, source: Source, model: ModelConfig, cache_bytes: int) -> None:
        super().__init__(source.name, source.labels, cache_bytes)
        self._source, self._model, self._has_warned = source, model, False

    def __len__(self) -> int:
        return len(self._source)

    def example_name(self, index: int) -> str:
        return self._source.example_name(index)

    def partner(self, index: int) -> int | None:
        return self._source.partner(index)

    def read(self, index: int) -> Triplet:
        example, scale = self._source.read(index), self._model.pixel_scale
        tiles = math.prod(example.image.size) * (scale / self._model.size) ** 2
        if tiles > 16 and not self._has_warned and not self.has_room_for(example):
            self._has_warned = True
            logging.getLogger(__name__).warning(
                "%s may not fit in data.cache_gb. Reading a page for each tile is slow.", self.name
            )
        return as_seen(example, self._model)[0]


def examples(cfg: Config, stages: Stages) -> grain.MapDataset:
    """Every training example of a run."""
    sources = {source for stage, _ in stages for source in stage}
    room = int(cfg.data.cache_gb * 1e9) // len(sources) // max(cfg.data.workers, 1)
    views = {source: _ModelView(source, cfg.model, room) for source in sources}
    stages = [([views[source] for source in stage], steps) for stage, steps in stages]
    return _queries(cfg, stages).map_with_index(functools.partial(_draw, cfg))


def example_names(cfg: Config, stages: Stages, step: int) -> list[str]:
    """What the batch of `step`, counted from 0, is made from."""
    queries, names = _queries(cfg, stages), []
    for position in range(step * cfg.new_examples, (step + 1) * cfg.new_examples):
        source, index = queries[position]
        other, _ = _demonstration(cfg, position, source, index)
        shown = "itself" if other is None else source.example_name(other)
        names.append(f"{source.example_name(index)} of {source.name}, shown {shown}")
    return names


def batches(
    cfg: Config, examples: grain.MapDataset, first_step: int = 0, host: int = 0, hosts: int = 1
) -> grain.IterDataset:
    """One host's part of each batch, from `first_step` on."""
    workers, local_batch = cfg.data.workers, cfg.new_examples // hosts

    # Small examples leave a worker in groups, since each message costs as much as making one.
    group = math.gcd(local_batch, max(_GROUP_PIXELS // cfg.model.size**2, 1)) if workers else 1

    def mine(index: int) -> Batch:
        step, place = divmod(index, local_batch)
        first = step * cfg.new_examples + host * local_batch + place
        return _joined([examples[first + i] for i in range(group)], np.stack)

    indices = grain.MapDataset.range(first_step * local_batch, len(examples) // hosts, group)
    stream: grain.IterDataset
    if workers:
        stream = InWorkers(indices.map(mine), workers)
    else:  # Pillow releases the GIL, so threads go a long way; processes are for when they do not.
        threads = min(os.cpu_count() or 1, 32)
        stream = indices.map(mine).to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    return stream.batch(local_batch // group, batch_fn=_joined)


def _joined(parts: Sequence[Batch], join: Callable[..., np.ndarray] = np.concatenate) -> Batch:
    return Batch._make(map(join, zip(*parts, strict=True)))


def _queries(cfg: Config, stages: Stages) -> grain.MapDataset:
    return grain.MapDataset.concatenate(
        [
            _mixture(sources, (cfg.seed, stage))[: steps * cfg.new_examples]
            for stage, (sources, steps) in enumerate(stages)
        ]
    )


def _mixture(sources: Sequence[Source], seed: tuple[int, int]) -> grain.MapDataset:
    """Endless (source, index) pairs: the sources in turn, each reshuffled when it runs out."""
    seeds = np.random.default_rng(seed).integers(2**31, size=len(sources)).tolist()
    return grain.MapDataset.mix(
        [
            grain.MapDataset.range(len(source))
            .shuffle(seed)
            .repeat()
            .map(lambda index, source=source: (source, index))
            for source, seed in zip(sources, seeds, strict=True)
        ]
    )


def _demonstration(
    cfg: Config, position: int, source: Source, index: int
) -> tuple[int | None, np.random.Generator]:
    """Its index, or None for the query itself; and the generator for the rest of the example."""
    rng = np.random.default_rng(np.random.SeedSequence(cfg.seed, spawn_key=(position,)))
    other = int(index + rng.integers(1, max(len(source), 2))) % len(source)
    if (partner := source.partner(index)) is not None:
        other = partner
    elif source.partner(other) is not None:  # It would show a task that the query does not have.
        other = _unpaired(source, other)
    return None if rng.random() < cfg.data.self_prompt else other, rng


def _unpaired(source: Source, start: int) -> int:
    following = ((start + step) % len(source) for step in range(len(source)))
    return next(index for index in following if source.partner(index) is None)


def _draw(cfg: Config, position: int, pick: tuple[Source, int]) -> Batch:
    source, index = pick
    other, rng = _demonstration(cfg, position, source, index)
    query = demonstration = augment(source[index], cfg.data.augment, cfg.model, rng)
    if other is not None:
        demonstration = augment(source[other], cfg.data.augment, cfg.model, rng)
    return make_example(cfg, demonstration, query, position, rng)


def make_example(
    cfg: Config, demonstration: Triplet, query: Triplet, position: int, rng: np.random.Generator
) -> Batch:
    model, rows = cfg.model, (demonstration, query)
    # The baseline learns its task from the demonstration, so prefer a label that both rows have.
    rows_with = {
        x: 2 * bool(getattr(query, x)) + bool(getattr(demonstration, x)) for x in model.outputs
    }
    tasks = [label for label, score in rows_with.items() if score == max(rows_with.values())]
    columns = panel_grid.label_columns(model, task=tasks[rng.integers(len(tasks))])
    grid, filled = panel_grid.compose(model, rows, columns)

    hidden = panel_grid.hide_unfilled(filled, side=model.grid[1])
    pattern, scored = hide(model.grid, cfg.data, rng), np.zeros((len(LABELS), len(rows)), bool)
    for column, label in enumerate(columns):
        if label in model.outputs:
            hidden[column] |= pattern
            scored[LABELS.index(label)] = filled[column]

    none = np.zeros((model.size, model.size), bool)
    ignored = np.vstack([np.asarray(row.mask) == IGNORED if row.mask else none for row in rows])
    return Batch(grid, hidden, scored, ignored, np.int32(position))
