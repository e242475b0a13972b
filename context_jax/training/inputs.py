"""Opens and checks a run's data and starting weights, before anything is compiled."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from context_jax.config import Config, Label, ModelConfig
from context_jax.data import catalog
from context_jax.data.source import Source, StoredSource
from context_jax.model import Params
from context_jax.model.network import param_shapes
from context_jax.training.schedule import data_by_stage
from context_jax.utils.errors import InputError, listing
from context_jax.weights import backbone
from context_jax.weights.adapt import adapt
from context_jax.weights.loading import load_weights, resolve

_log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    model: ModelConfig  # With only the outputs that the data can teach, or that it can keep.
    training: dict[str, Source]
    validation: Source | None
    pretrained: Params


def open_inputs(cfg: Config, resumed: Sequence[Label] | None = None) -> Inputs:
    """Names everything that is missing at once, and only then starts the slow reading.

    `resumed` holds the recorded outputs of a run that goes on from its own checkpoint.
    """
    missing: list[str] = []

    @contextlib.contextmanager
    def noting(setting: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            missing.append(f"{setting}: {error}")

    names, held_out = data_by_stage(cfg)[-1], catalog.validation_spec(cfg.data)
    settings = {name: "data.train" if name in cfg.data.train else "data.finetune" for name in names}
    if held_out:
        settings.setdefault(held_out, "data.validation")
    for name, setting in settings.items():
        with noting(setting):
            catalog.check(name, cfg.data)
    with noting("init"):
        init = cfg.init and resumed is None and resolve(cfg.init)
    if cfg.model.network == "small":
        with noting("model.small.backbone"):
            backbone.load(cfg.model.small.backbone)
    if cfg.model.aggregation:
        with noting("model.aggregation"):
            param_shapes(cfg.model)
    if missing:
        raise InputError(missing[0] if len(missing) == 1 else f"Missing inputs:{listing(missing)}")

    sources = {name: catalog.open_source(name, cfg.data, cfg.model.size) for name in settings}
    training = {name: sources[name] for name in names}
    weights = load_weights(init, cfg.model.aggregation, to_adapt=True) if init else None
    known = weights.config.outputs if weights else resumed or ()
    model = _teachable(cfg.model, list(training.values()), known)
    if held_out:
        _check_labels(model, sources[held_out])
    _log.info("Data: %s.", ", ".join(f"{len(s):,} in {s.name}" for s in sources.values()))
    pretrained: Params = {}
    if weights:
        pretrained, unused = adapt(weights, model)
        if unused:
            _log.info("Not used from %s: %s", cfg.init, ", ".join(unused))
    return Inputs(model, training, sources[held_out] if held_out else None, pretrained)


def _check_labels(model: ModelConfig, source: Source) -> None:
    if source.labels.isdisjoint(model.outputs):
        raise InputError(f"{source.name} has no {model.outputs[0]} labels, the model's one output.")
    if model.given and model.given not in source.labels:
        raise InputError(f"{source.name} has no {model.given} labels, which model.given needs.")


def _teachable(model: ModelConfig, sources: list[Source], known: Sequence[Label]) -> ModelConfig:
    """`known` are the outputs that the starting weights already give."""
    for source in sources:
        _check_labels(model, source)
    taught = {label for source in sources for label in source.labels}
    at_risk = set(model.outputs).intersection(known) - taught
    if "mask" in at_risk:  # It shares its weights with the other output, so it has to be trained.
        _log.info("The data has no masks, so they are derived from the erased labels.")
        taught.add("mask")
        for source in sources:
            if isinstance(source, StoredSource):
                source.derive_masks()
    # Only the small network erases with weights of its own. The paper's would drift unnoticed.
    if "erased" in at_risk and model.network == "small":
        _log.info("The data has no erased labels, so the fill stays as it is.")
        taught.add("erased")
    outputs = tuple(label for label in model.outputs if label in taught)
    if outputs != model.outputs:
        _log.info("The data has only %s labels, so the model will give only that output.", *outputs)
    return dataclasses.replace(model, outputs=outputs)
