"""An evaluation, from its settings to its report."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from context_jax.config import DataConfig, ModelConfig
from context_jax.config.options import EvaluateConfig
from context_jax.data import catalog
from context_jax.data.source import Source
from context_jax.evaluation import fid, ocr, paper, readable, report, sets
from context_jax.evaluation.methods import Method, PredictionFolder, from_predictor
from context_jax.evaluation.pairing import FixedExamples, RandomExamples, ground_truth
from context_jax.evaluation.scoring import OfficialProtocol, Scored, Scorer
from context_jax.inference.demonstrations import built_in
from context_jax.inference.predictor import Predictor
from context_jax.parallel import hosts, sharding
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import location, make_folder


def evaluate(cfg: EvaluateConfig, output: Path) -> None:
    data = DataConfig(root=cfg.root, labels=cfg.labels)
    spec, name, split = _choose_split(cfg.dataset, data)
    title = Path(name).name  # A prepared set can be named by its path.
    is_papers = title in paper.SPLITS and split is not None
    make_folder(output)
    catalog.check(spec, data)  # Now, rather than after the model loads.
    features = fid.inception_features(cfg.fid_weights) if cfg.fid or cfg.fid_weights else None

    about: dict[str, Any]
    is_official = cfg.protocol == "official"
    if cfg.predictions:
        size = cfg.predict.size or paper.TEST_SIZE
        source = sets.open_set(spec, data, cfg.predict.size or ModelConfig.size)
        folder = PredictionFolder(location(cfg.predictions), source)
        methods: Sequence[Method] = [folder]
        outputs, about = folder.outputs, {"predictions": cfg.predictions}
    else:
        fixed = None if cfg.demo in ("", "random", "ground-truth", "built-in") else cfg.demo
        options = dataclasses.asdict(cfg.predict)
        predictor = Predictor.load(cfg.checkpoint, demo=fixed, demo_labels=cfg.labels, **options)
        predictor = _at_test_size(predictor, bool(fixed)) if is_official else predictor
        predictor = predictor.as_trained() if is_papers or is_official else predictor
        size, outputs = predictor.size, predictor.config.outputs
        source = sets.open_set(spec, data, size)
        cfg = dataclasses.replace(cfg, demo=cfg.demo or _usual_demo(cfg, predictor, source))
        methods = _trials(cfg, data, predictor, source, f"{name}:train" if split else None)
        about = {
            "checkpoint": cfg.checkpoint,
            "demo": cfg.demo,
            "given": predictor.config.given or None,
            "options": dataclasses.asdict(predictor.options) | {"size": size},
        }
    if not any(sets.can_score(source, label) for label in outputs):
        raise InputError(f"{source.name} has no {outputs[0]} labels, and only those are predicted.")

    official = OfficialProtocol(cfg.predict.dilation, size) if is_official else None
    reader = _reader(source) if cfg.ocr and "erased" in outputs else None
    trials, cases = _score(methods, source, Scorer(official, features, reader))
    if hosts.index() == 0:
        about = {"dataset": source.name, "protocol": cfg.protocol, **about}
        result = report.write_scores(output, trials, about, cfg.seed)
        cases.write(output)
        has_figures = is_papers and split == paper.SPLITS[title] and cfg.demo != "ground-truth"
        print(report.table(result, paper.FIGURES[title] if has_figures else {}))
        print(f"Wrote metrics.json, per_image.jsonl, best.png and worst.png in {output}.")


def _choose_split(dataset: str, data: DataConfig) -> tuple[str, str, str | None]:
    """The spec, name and split to score. A plain folder has no split."""
    name, split = catalog.split_spec(dataset)
    if not (splits := catalog.splits(name, data)):
        return dataset, name, None
    if name == dataset:
        preferred = (paper.SPLITS.get(Path(name).name), "test", "validation", *splits)
        split = next(split for split in preferred if split and split in splits)
    return f"{name}:{split}", name, split


def _at_test_size(predictor: Predictor, has_own_demo: bool) -> Predictor:
    """The official code enlarges the panels of its models. For others, it gives no rule."""
    model = predictor.config
    if predictor.options.size or model.size != paper.TRAINING_SIZE or model.pixel_scale:
        return predictor
    options, shown = (
        dataclasses.replace(predictor.options, size=paper.TEST_SIZE),
        predictor.demonstrations,
    )
    shown = shown if has_own_demo else built_in(model, paper.TEST_SIZE, len(shown), options.marks)
    return Predictor(predictor.weights, sharding.local_mesh(), options, shown)


def _reader(source: Source) -> readable.Reader | None:
    if not sets.has_words(source):
        return None
    if ocr.is_installed():
        return readable.Reader(readable.recogniser())
    if hosts.index() == 0:
        logging.getLogger(__name__).warning(
            "The score readable needs the ocr extra, and is left out. %s", ocr.INSTALL
        )
    return None


def _usual_demo(cfg: EvaluateConfig, predictor: Predictor, source: Source) -> str:
    """The small network is scored as `predict` runs it, unless only an example can set the task."""
    has_task = source.notes(0).task or source.partner(0) is not None
    is_shown = (has_task or predictor.config.network == "paper") and not cfg.predict.marks
    return "random" if is_shown else "built-in"


def _trials(
    cfg: EvaluateConfig, data: DataConfig, predictor: Predictor, source: Source, train: str | None
) -> list[Method]:
    """Only random demonstrations give more than one."""
    if cfg.demo == "ground-truth":
        if not source.labels:
            raise InputError(f"{source.name} has no erased/ or mask/ for --demo=ground-truth.")
        return [from_predictor(predictor, ground_truth)]
    if cfg.demo != "random":
        return [from_predictor(predictor, FixedExamples(cfg.demo, predictor.demonstrations))]
    if not source.labels and not cfg.fallback_demo:  # Every trial would draw the same.
        return [from_predictor(predictor, FixedExamples("built-in", predictor.demonstrations))]
    has_train = train and "train" in catalog.splits(catalog.split_spec(train)[0], data)
    specs = [train if has_train else None, cfg.fallback_demo]
    own, fallback = (spec and catalog.open_source(spec, data, predictor.size) for spec in specs)
    is_official = cfg.protocol == "official"
    pools = [pool for pool in (source if is_official or not own else None, own, fallback) if pool]
    choose = RandomExamples(
        pools, predictor.config, predictor.size, cfg.predict.shots or 1, includes_query=is_official
    )
    return [
        from_predictor(predictor, dataclasses.replace(choose, seed=seed))
        for seed in range(cfg.seed, cfg.seed + cfg.trials)
    ]


def _score(
    methods: Sequence[Method], source: Source, scorer: Scorer
) -> tuple[list[list[Scored]], report.Cases]:
    """Each host takes every n-th example. The sheets show the first trial."""
    mine = hosts.share(range(len(source)))
    cases = report.Cases()
    trials: list[list[Scored]] = []
    with progress.bar("Scoring", len(mine) * len(methods), disable=hosts.index() > 0) as bar:
        for method in methods:
            examples = []
            for outcome, scored in scorer.each(method(source, mine)):
                examples.append(scored)
                if not trials:
                    cases.offer(outcome, scored, mark="*" if scorer.official else "")
                bar.update()
            trials.append(examples)

    everyone, cases = hosts.gather((trials, cases.kept)), report.Cases()
    cases.add([case for _, kept in everyone for case in kept])
    by_trial = zip(*(trials for trials, _ in everyone), strict=True)
    whole = [sorted(itertools.chain(*shares), key=lambda each: each.name) for shares in by_trial]
    return whole, cases
