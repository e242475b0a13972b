"""Scores the model in training, with the predictor and the scores that `evaluate` uses."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jax.sharding import Mesh
from PIL import Image

from context_jax.config import Config
from context_jax.config.options import PredictConfig
from context_jax.evaluation.methods import from_predictor
from context_jax.evaluation.pairing import Chooser, FixedExamples, RandomExamples
from context_jax.evaluation.scoring import Scored, Scorer, summarize
from context_jax.imaging import sheets
from context_jax.inference.predictor import Predictor
from context_jax.model import Params
from context_jax.parallel import hosts, sharding
from context_jax.training.inputs import Inputs
from context_jax.training.step import MEMORY_REMEDY, accumulation_steps
from context_jax.utils import progress
from context_jax.weights import Weights

_SHOWN = 6


class Validation(NamedTuple):
    examples: Sequence[Scored]  # Empty without a validation set.
    picture: Image.Image  # The first examples, one to a row: input, erased, mask.

    @property
    def scores(self) -> dict[str, float]:
        return summarize(self.examples) if self.examples else {}

    def merit(self, score: str) -> float:
        """`score`, or the other of the two if the labels do not allow it."""
        scores = self.scores
        return next(scores[x] for x in (score, "fgiou", "psnr") if x in scores)


def validate(cfg: Config, mesh: Mesh, inputs: Inputs, params: Params, is_whole: bool) -> Validation:
    """With no validation set, this only draws two training examples, and gives no scores."""
    per_device = cfg.batch_size // accumulation_steps(cfg, mesh) // mesh.size
    # The small network's batches are of one picture's sheets, so a large one is mostly padding.
    options = PredictConfig(batch_size=None if cfg.model.network == "small" else per_device)
    if hosts.count() > 1:  # Each host scores its share alone, since their tiles differ in number.
        params, mesh = sharding.copy_to_each_host(params, mesh), sharding.local_mesh()
    predictor = Predictor(Weights(cfg.model, params), mesh, options, (), MEMORY_REMEDY).as_trained()
    training = list(inputs.training.values())
    source, limit = inputs.validation, None if is_whole else cfg.report.validation_examples
    if source is None:
        source, limit = training[0], 2
    choose: Chooser = FixedExamples("built-in", ())  # This run teaches a small network no steering.
    if cfg.model.network != "small":
        choose = RandomExamples(training, cfg.model, predictor.size)
    method = from_predictor(predictor, choose)

    mine, found = hosts.share(range(len(source))[:limit]), []
    with hosts.together():
        results = Scorer().each(method(source, mine))
        bar = progress.passing("Scoring", len(mine), results, disable=hosts.index() > 0)
        for index, (outcome, scored) in zip(mine, bar, strict=True):
            pictures = [outcome.example.image, *outcome.prediction]
            row = sheets.row(pictures, outcome.name) if index < _SHOWN else None
            found.append((index, scored, row))
    _, examples, rows = zip(*sorted(itertools.chain(*hosts.gather(found))), strict=True)
    return Validation(examples if inputs.validation else (), sheets.stack(rows[:_SHOWN]))
