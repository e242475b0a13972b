"""Chooses each query's demonstrations, each with the name of where it is from."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from context_jax.config import ModelConfig
from context_jax.data.source import Source
from context_jax.imaging.images import Triplet
from context_jax.inference.demonstrations import built_in

GROUND_TRUTH = "ground truth"

Shown = list[tuple[str, Triplet]]
Chooser = Callable[[Source, int, Triplet], Shown]  # From a query's data set, index and example.


@dataclasses.dataclass(frozen=True)
class RandomExamples:
    """From the first of `pools` whose examples have all that `model` reads; else built in."""

    pools: Sequence[Source]
    model: ModelConfig
    size: int
    shots: int = 1
    seed: int = 0
    includes_query: bool = False  # Whether a query may draw itself, as in the official code.

    def __call__(self, source: Source, index: int, query: Triplet) -> Shown:
        candidates = itertools.chain(self._candidates(source, index, query), self._built_in)
        return list(itertools.islice(candidates, self.shots))

    @functools.cached_property
    def _built_in(self) -> Shown:
        return [("built-in", scene) for scene in built_in(self.model, self.size, self.shots)]

    def _candidates(
        self, source: Source, index: int, query: Triplet
    ) -> Iterator[tuple[str, Triplet]]:
        if (partner := source.partner(index)) is not None:  # No other example shows its task.
            yield from itertools.repeat((source.name, source[partner]))
        # By name, so that the choice depends on neither the order of the work nor who does it.
        rng = np.random.default_rng([self.seed, zlib.crc32(source.example_name(index).encode())])
        _, task, origin = source.notes(index)
        origin = "" if self.includes_query else origin
        # A task, such as PromptText's, is worth showing even without one of the labels.
        # To the small network, either label says all.
        needed = frozenset() if task or self.model.network == "small" else self.model.reads
        # The built-in scenes show no task, so the query's own set is a better last resort.
        for pool in dict.fromkeys([*self.pools, source] if task else self.pools):
            if pool.task not in ("", task):
                continue
            if not (pool.labels and needed <= pool.labels) or bool(task) != bool(
                pool.notes(0).task
            ):
                continue
            for pick in map(int, _shuffled(len(pool), rng)):
                notes = pool.notes(pick)
                if notes.task != task or (origin and notes.origin == origin):
                    continue
                if pool.partner(pick) is not None:
                    continue
                other = pool[pick]
                is_query = _is_same(other, query)
                if (self.includes_query or not is_query) and all(getattr(other, x) for x in needed):
                    yield GROUND_TRUTH if is_query else pool.name, other


@dataclasses.dataclass(frozen=True)
class FixedExamples:
    """The predictor's own demonstrations."""

    name: str
    examples: Sequence[Triplet]

    def __call__(self, source: Source, index: int, query: Triplet) -> Shown:
        return [(GROUND_TRUTH if _is_same(x, query) else self.name, x) for x in self.examples]


def ground_truth(source: Source, index: int, query: Triplet) -> Shown:
    """The query with its own labels: the paper's upper bound, and no measure of real use."""
    return [(GROUND_TRUTH, query)]


def _shuffled(count: int, rng: np.random.Generator) -> np.ndarray:
    """Of a rendered set's endless scenes, a sample: to shuffle them all would take seconds."""
    return rng.permutation(count) if count <= 10**6 else rng.choice(count, 1000, replace=False)


def _is_same(a: Triplet, b: Triplet) -> bool:
    """One picture can be in two sets, or twice in one, so this compares the pictures."""
    return a.image.size == b.image.size and a.image.tobytes() == b.image.tobytes()
