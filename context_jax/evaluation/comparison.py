"""Whether one result is better than another, on the same images."""

import dataclasses
import itertools
import json
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from context_jax.config.options import CompareConfig
from context_jax.evaluation import bootstrap, pooling
from context_jax.evaluation.pooling import DIRECTIONS, show
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import location, read_bytes, write_file

_MOVED = 5  # Images listed in each direction.
_RANKED_BY = ("fgiou", "psnr", "readable", "damage")


class Result(NamedTuple):
    """The folder that one evaluation wrote, or those of several seeds of one variant."""

    folder: str
    protocol: str
    digests: dict[str, str]  # By name, in the order of `terms`.
    terms: bootstrap.Terms
    summary: dict[str, Any]  # The content of metrics.json.
    seeds: int = 1  # Their trials follow each other in `terms`.


class Change(NamedTuple):
    """Of one score, from the first result of a pair to the second."""

    first: float
    second: float
    difference: float
    interval: bootstrap.Interval | None
    better_on: int | None  # Images.
    worse_on: int | None
    verdict: str  # About the second.


class Move(NamedTuple):
    name: str
    first: float
    second: float


@dataclasses.dataclass(frozen=True)
class Pair:
    first: int
    second: int
    changes: dict[str, Change]
    ranked_by: str
    gained: list[Move]
    lost: list[Move]


def compare(cfg: CompareConfig, output: Path | None) -> str:
    """Compares each result with each earlier one. Writes comparison.json, and returns the table."""
    results = [_read_seeds(folders) for folders in cfg.compare]
    for other in results[1:]:
        _check_comparable(results[0], other)
    draws = bootstrap.resample(
        [result.terms for result in results], cfg.seed, [x.seeds for x in results]
    )
    pairs = [
        _pair(results, draws, first, second, cfg.by)
        for first, second in itertools.combinations(range(len(results)), 2)
    ]
    if output:
        content = {"images": len(results[0].digests), "protocol": results[0].protocol}
        content |= {"seed": cfg.seed, "pairs": [_as_json(pair, results) for pair in pairs]}
        write_file(output / "comparison.json", json.dumps(content, indent=2) + "\n")
    return _table(results, pairs)


def _read_seeds(names: str) -> Result:
    if "," not in names or location(names).exists():
        return _read(names)
    runs = [_read(name) for name in dict.fromkeys(names.split(","))]
    for run in runs:
        _check_comparable(runs[0], run)
        if run.terms.shape != runs[0].terms.shape:
            raise InputError(f"The seeds {names} must be scored with the same --trials.")
    fids, key = [run.summary.get("fid") for run in runs], "scores_that_read_the_label"
    summary = {
        "fid": None if None in fids else float(np.mean(np.array(fids))),
        key: [score for run in runs for score in run.summary.get(key, ())],
    }
    terms = np.concatenate([run.terms for run in runs], axis=1)
    return runs[0]._replace(folder=names, terms=terms, summary=summary, seeds=len(runs))


def _read(name: str) -> Result:
    folder = location(name)
    if not (path := folder / "per_image.jsonl").exists():
        raise InputError(f"{name} has no per_image.jsonl. Name the --output of an evaluation.")
    content, summary = read_bytes(path), read_bytes(folder / "metrics.json")
    rows: dict[tuple[str, int], list[float]] = {}
    digests: dict[str, str] = {}
    protocol = ""
    try:
        for line in map(json.loads, content.decode().splitlines()):
            digests[line["name"]], protocol = line.get("digest"), line["protocol"]
            rows[line["name"], line["trial"]] = pooling.row(line)
        digests = dict(sorted(digests.items()))
        trials = range(1 + max(trial for _, trial in rows))
        table = np.array([[rows[image, trial] for trial in trials] for image in digests], float)
        result = Result(name, protocol, digests, pooling.terms(table), dict(json.loads(summary)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"The scores in {name} are damaged. Run that evaluation again.") from error
    if not all(digests.values()):
        raise InputError(
            f"{path} lacks the counts that a comparison needs, as an earlier release wrote it. "
            "Run that evaluation again."
        )
    return result


def _check_comparable(a: Result, b: Result) -> None:
    if a.protocol != b.protocol:
        raise InputError(
            f"{a.folder} was scored by the {a.protocol} protocol and {b.folder} by the "
            f"{b.protocol} one. Score both with the same --protocol."
        )
    if a.digests == b.digests:
        return
    problems = []
    for name in sorted(a.digests.keys() | b.digests.keys()):
        if name not in a.digests or name not in b.digests:
            problems.append(f"{name} is only in {(a if name in a.digests else b).folder}")
        elif a.digests[name] != b.digests[name]:
            problems.append(f"{name} has other pixels or labels")
    raise InputError(
        f"{a.folder} and {b.folder} were not scored on the same images. Score both with the same "
        f"--dataset and label settings.{listing(problems, limit=5)}"
    )


def _pair(
    results: Sequence[Result],
    draws: Sequence[Mapping[str, Float[np.ndarray, " draw"]]],
    first: int,
    second: int,
    ranked_by: str,
) -> Pair:
    a, b = results[first], results[second]
    whole_a, whole_b = (bootstrap.mean_over_trials(x.terms.sum(0)) for x in (a, b))
    own_a, own_b = (bootstrap.mean_over_trials(x.terms) for x in (a, b))
    changes, gains = {}, {}
    for name, direction in DIRECTIONS.items():
        if name == "fid":  # No sum over images gives it, so it cannot be resampled.
            if (x := a.summary.get(name)) is not None and (y := b.summary.get(name)) is not None:
                changes[name] = Change(x, y, y - x, None, None, None, "not tested")
        elif not np.isnan(difference := float(whole_b[name] - whole_a[name])):
            # A mean over equal trials can differ from one of them by rounding.
            is_equal = np.isclose(own_a[name], own_b[name], rtol=1e-12, atol=0)
            gain = gains[name] = np.where(is_equal, 0, direction * (own_b[name] - own_a[name]))
            images = int(np.isfinite(gain).sum())
            interval = bootstrap.interval(draws[second][name] - draws[first][name], images)
            tally = int((gain > 0).sum()), int((gain < 0).sum())
            x, y = float(whole_a[name]), float(whole_b[name])
            verdict = _verdict(interval, direction, sum(tally), bool(np.isclose(x, y, 1e-12, 0)))
            changes[name] = Change(x, y, difference, interval, *tally, verdict)

    if not gains:
        raise InputError(f"{a.folder} and {b.folder} have no score in common.")
    ranked_by = ranked_by or next(name for name in _RANKED_BY if name in gains)
    if ranked_by not in gains:
        raise InputError(
            f"--by must be a score that {a.folder} and {b.folder} both have for each image "
            f"({', '.join(gains)}), not {ranked_by!r}."
        )
    names = list(a.digests)

    def most(gain: Float[np.ndarray, " image"]) -> list[Move]:
        top = [i for i in np.argsort(-gain, stable=True)[:_MOVED] if gain[i] > 0]
        return [Move(names[i], *(float(x[ranked_by][i]) for x in (own_a, own_b))) for i in top]

    return Pair(first, second, changes, ranked_by, most(gains[ranked_by]), most(-gains[ranked_by]))


def _verdict(
    interval: bootstrap.Interval | None, direction: int, moved: int, is_equal: bool
) -> str:
    if is_equal and not moved:
        return "same"
    if interval is None or moved < bootstrap.FEWEST_IMAGES:
        return "too few images differ"
    least, most = sorted(direction * bound for bound in interval)
    return "better" if least > 0 else "worse" if most < 0 else "unclear"


def _as_json(pair: Pair, results: Sequence[Result]) -> dict[str, Any]:
    return {
        "first": results[pair.first].folder,
        "second": results[pair.second].folder,
        "scores": {name: change._asdict() for name, change in pair.changes.items()},
        "ranked_by": pair.ranked_by,
        "gained": [move._asdict() for move in pair.gained],
        "lost": [move._asdict() for move in pair.lost],
    }


def _table(results: Sequence[Result], pairs: Sequence[Pair]) -> str:
    letters = string.ascii_uppercase
    marked = [result.summary.get("scores_that_read_the_label", ()) for result in results]
    rows = [("score", "pair", "from", "to", "change", "95% interval", "won/lost", "verdict")]
    for name, pair in itertools.product(DIRECTIONS, pairs):
        if not (change := pair.changes.get(name)):
            continue
        a, b = letters[pair.first], letters[pair.second]
        verdicts = {"better": f"{b} is better", "worse": f"{b} is worse"}
        rows.append(
            (
                name,
                f"{a} to {b}",
                show(name, change.first) + "*" * (name in marked[pair.first]),
                show(name, change.second) + "*" * (name in marked[pair.second]),
                show(name, change.difference, "+"),
                " to ".join(show(name, bound, "+") for bound in change.interval or ()),
                "" if change.better_on is None else f"{change.better_on}/{change.worse_on}",
                verdicts.get(change.verdict, change.verdict),
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip("<<>>>>><", widths, strict=True))
    lines = [f"{len(results[0].digests)} images, protocol {results[0].protocol}"]
    lines += [f"{letter}: {x.folder}" for letter, x in zip(letters, results, strict=False)]
    lines += ["", *(layout.format(*row).rstrip() for row in rows)]
    if any(marked):
        lines.append("* The labels went into this score. No user gets it.")
    if any(result.seeds == 1 for result in results):
        lines.append(
            "The intervals cover the choice of images. Another seed may reverse a verdict."
        )
    for pair in pairs:
        name, a, b = pair.ranked_by, letters[pair.first], letters[pair.second]
        for verb, moves in {"gained": pair.gained, "lost": pair.lost}.items():
            found = [f"{x.name}: {show(name, x.first)} to {show(name, x.second)}" for x in moves]
            if found:
                lines.append(f"\nWhere {b} {verb} most against {a}, by {name}:{listing(found)}")
    return "\n".join(lines)
