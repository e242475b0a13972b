"""Scores the model in training, with the predictor and the scores that `evaluate` uses."""

from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from context_jax import sheets
from context_jax.evaluation.demonstrations import RandomExamples
from context_jax.evaluation.methods import from_predictor
from context_jax.evaluation.scoring import Scorer, summarize
from context_jax.inference.predictor import Predictor
from context_jax.training.inputs import Inputs

_SHOWN = 6


class Validation(NamedTuple):
    scores: dict[str, float]
    picture: Image.Image  # The first examples, one to a row: input, erased, mask.


def validate(predictor: Predictor, inputs: Inputs, limit: int | None) -> Validation:
    """With no validation set, this only draws two training examples, and gives no scores."""
    training = list(inputs.training.values())
    source, limit = (inputs.validation, limit) if inputs.validation else (training[0], 2)
    method = from_predictor(predictor, RandomExamples(training, predictor.reads, predictor.size))
    indices = range(len(source))[:limit]
    results = Scorer().each(method(source, indices))
    examples, rows = [], []
    for outcome, scored in tqdm(results, "Scoring", len(indices), leave=False, delay=2):
        examples.append(scored)
        if len(examples) <= _SHOWN:
            rows.append(sheets.row([outcome.example.image, *outcome.prediction], outcome.name))
    return Validation(summarize(examples) if inputs.validation else {}, sheets.stack(rows))
