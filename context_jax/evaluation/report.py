"""What an evaluation prints and writes."""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from context_jax.evaluation import bootstrap, damage, metrics, pooling
from context_jax.evaluation.methods import Outcome
from context_jax.evaluation.pairing import GROUND_TRUTH
from context_jax.evaluation.scoring import Scored, erased_like_input, summarize
from context_jax.imaging import sheets
from context_jax.utils.files import write_file

_SCORES = (*pooling.DIRECTIONS, "input_psnr")
_CASES = 6  # On each of the two sheets.


class Cases:
    """Keeps the pictures of the best and the worst examples so far."""

    def __init__(self) -> None:
        self.kept: list[tuple[float, str, Image.Image]] = []

    def offer(self, outcome: Outcome, scored: Scored, mark: str) -> None:
        """Ranks by fgIoU; else by what erasing gained over the input; else by what went wrong."""
        scores = summarize([scored])
        if "fgiou" in scores:
            rank = scores["fgiou"]
        elif "psnr" in scores:
            rank = scores["psnr"] - scores["input_psnr"]
        elif scored.erasure:
            rank = -scores.get("readable", 0) - scores.get("damage", 0)
        else:
            return
        if len(self.kept) == 2 * _CASES and self.kept[_CASES - 1][0] < rank < self.kept[_CASES][0]:
            return
        marks = {"fgiou": "", "psnr": mark, "input_psnr": "", "readable": "", "damage": ""}
        shown = [f"{name} {scores[name]:.1f}{marks[name]}" for name in marks if name in scores]
        (image, erased, mask), prediction = outcome.example, outcome.prediction
        pictures = image, prediction.erased, erased, prediction.mask, mask, _faults(outcome, scored)
        self.add([(rank, scored.name, sheets.row(pictures, ", ".join([scored.name, *shown])))])

    def add(self, cases: Sequence[tuple[float, str, Image.Image]]) -> None:
        self.kept = sorted([*self.kept, *cases], key=lambda case: case[:2])
        del self.kept[_CASES:-_CASES]

    def write(self, folder: Path) -> None:
        rows = [row for _, _, row in self.kept]
        for name, chosen in {"worst": rows[:_CASES], "best": rows[::-1][:_CASES]}.items():
            sheets.write(folder / f"{name}.png", chosen)


def _faults(outcome: Outcome, scored: Scored) -> Image.Image | None:
    """The erased image in grey, with damage in red and the words that are left outlined in blue."""
    if not scored.erasure or outcome.words is None or not outcome.prediction.erased:
        return None
    erased = erased_like_input(outcome.prediction.erased, outcome.example.image)
    damaged = damage.moved(outcome.example.image, erased)
    damaged &= damage.away_from(outcome.words, erased.size)
    picture = erased.convert("L").convert("RGB")
    picture.paste("red", mask=Image.fromarray(damaged))
    width = max(picture.size) // 200 + 1  # Still there in a thumbnail.
    for index, is_left in (scored.erasure.is_left or {}).items():
        if is_left:
            points = [(x, y) for x, y in outcome.words[index].polygon]
            ImageDraw.Draw(picture).line([*points, points[0]], "blue", width)
    return picture


def write_per_image(folder: Path, trials: Sequence[Sequence[Scored]], protocol: str) -> None:
    lines = []
    for trial, examples in enumerate(trials):
        for scored in examples:
            line = {"name": scored.name, "trial": trial, **summarize([scored]), **scored.measures()}
            line.pop("fscore_per_image", None)  # For one image, the two forms are the same.
            line |= {"demonstrations": scored.demonstrations, "protocol": protocol}
            lines.append(json.dumps(line | {"digest": scored.digest}) + "\n")
    write_file(folder / "per_image.jsonl", "".join(lines))


def write_scores(
    folder: Path, trials: Sequence[Sequence[Scored]], about: dict[str, Any], seed: int
) -> dict[str, Any]:
    """Writes per_image.jsonl and metrics.json, and returns the content of the latter."""
    write_per_image(folder, trials, about["protocol"])
    rows = [[pooling.row(x.measures()) for x in image] for image in zip(*trials, strict=True)]
    summaries = [summarize(examples) for examples in trials]
    values = {name: [summary[name] for summary in summaries] for name in summaries[0]}
    origins = (origin for examples in trials for each in examples for origin in each.demonstrations)
    counts = dict(collections.Counter(origins))
    saw_labels = GROUND_TRUTH in counts or bool(about.get("given"))
    tainted = (
        _SCORES[:-1] if saw_labels else metrics.REMOVAL if about["protocol"] == "official" else ()
    )
    result = {
        **{name: float(np.mean(values[name])) if name in values else None for name in _SCORES},
        "intervals": bootstrap.intervals(pooling.terms(np.array(rows)), seed),
        "spread": {name: float(np.std(each)) for name, each in values.items()},
        "trials": summaries,
        "images": len(trials[0]),
        "words": summaries[0].get("words"),
        **about,
        "demonstrations_from": counts,
        "query_labels_shown": saw_labels,
        "scores_that_read_the_label": [name for name in tainted if name in values],
    }
    write_file(folder / "metrics.json", json.dumps(result, indent=2) + "\n")
    return result


def table(result: Mapping[str, Any], published: Mapping[str, Mapping[str, float]]) -> str:
    marked, trials = result["scores_that_read_the_label"], len(result["trials"])
    lines = [f"{result['dataset']}: {result['images']} images, protocol {result['protocol']}"]
    if result["words"] is not None:
        lines.append(f"Words that the recogniser reads before erasing: {result['words']}")
    if origins := result["demonstrations_from"]:
        counts = ", ".join(f"{origin} ({count})" for origin, count in origins.items())
        lines.append(f"Demonstrations from {counts}")
    heading = f"mean of {trials} +- sd" if trials > 1 else "score"
    heading = f"{heading:>22}" + f"{'95% interval':>22}" * bool(intervals := result["intervals"])
    lines.append(f"{'':<17}{heading}" + "".join(f"{f'paper, {m}':>18}" for m in published))
    for name in (name for name in _SCORES if result[name] is not None):
        ours = pooling.show(name, result[name]) + "*" * (name in marked)
        ours += f" +- {pooling.show(name, result['spread'][name])}" * (trials > 1)
        bounds = " to ".join(pooling.show(name, bound) for bound in intervals.get(name, ()))
        ours = f"{ours:>22}" + f"{bounds:>22}" * bool(intervals)
        star = "*" * (name in metrics.REMOVAL)
        theirs = [
            f"{figures[name]}{star}" if name in figures else "" for figures in published.values()
        ]
        lines.append((f"{name:<17}{ours}" + "".join(f"{x:>18}" for x in theirs)).rstrip())
    has_removal = any(result[name] is not None for name in metrics.REMOVAL)
    if has_removal and (published or result["protocol"] == "official"):
        lines.append(
            "* By the official protocol (presumably, for the paper), which pastes the erased label "
            "outside the predicted mask. No user gets these pixels."
        )
    if result["query_labels_shown"]:
        lines.append("* The model was shown the labels of some or all of its queries.")
    return "\n".join(lines)
