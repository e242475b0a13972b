"""Intervals and comparisons, against SciPy's bootstrap of the scores' definitions."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import ROOT, call_main, strokes, write_folder

from context_jax import InputError
from context_jax.evaluation import bootstrap, pooling


def measured(count, skill=0.0, seed=0):
    """Images of very different sizes and difficulty, the same ones for every `seed`."""
    shared, rng = np.random.default_rng(99), np.random.default_rng(seed)
    labelled = shared.lognormal(7, 0.7, count).astype(int)
    ease, words = shared.uniform(0.4, 0.8, count), shared.integers(0, 30, count)
    quality = (ease + skill + rng.normal(0, 0.03, count)).clip(0, 1)
    both = (labelled * quality).astype(int)
    return {
        "pixels_both": both,
        "pixels_predicted": both + rng.integers(0, 100, count),
        "pixels_labelled": labelled,
        "psnr": 40 * quality,
        "age": 10 * (1 - quality),
        "words": words,
        "words_left": rng.binomial(words, 1 - quality),
        "pixels_away": 50 * labelled,
        "pixels_damaged": rng.binomial(labelled, 1 - quality),
    }


def definition(score, x, picks):
    """`picks` holds indices of images along its last axis."""
    total = {name: values[picks].sum(-1) for name, values in x.items()}
    both, predicted, labelled = (x[name][picks] for name in pooling.OVERLAP)
    return {
        "fgiou": 100 * both.sum(-1) / (predicted + labelled - both).sum(-1),
        "fscore_per_image": 2 / (1 / (both / predicted).mean(-1) + 1 / (both / labelled).mean(-1)),
        "psnr": x["psnr"][picks].mean(-1),
        "readable": 100 * total["words_left"] / total["words"],
        "damage": 100 * total["pixels_damaged"] / total["pixels_away"],
    }[score]


def scipy_interval(statistic, count):
    widened = stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1))
    return stats.bootstrap(
        (np.arange(count),),
        lambda picks, axis: statistic(picks),
        confidence_level=2 * stats.norm.cdf(widened) - 1,
        n_resamples=20_000,
        method="percentile",
        rng=1,
    ).confidence_interval


def assert_same_interval(got, want):
    """The ends of 10,000 resamples have a standard error of about 1% of the width."""
    assert got == pytest.approx(list(want), abs=0.04 * (want.high - want.low))


def write(folder, *trials, summary=None, **overrides):
    folder.mkdir()
    lines = [
        {"name": f"{index:03}", "trial": trial, "protocol": "honest", "digest": f"d{index}"}
        | dict(zip(x, row, strict=True))
        | overrides
        for trial, x in enumerate(trials)
        for index, row in enumerate(zip(*(values.tolist() for values in x.values()), strict=True))
    ]
    order = np.random.default_rng(len(folder.name)).permutation(len(lines))  # Pairs go by name.
    (folder / "per_image.jsonl").write_text("".join(json.dumps(lines[i]) + "\n" for i in order))
    (folder / "metrics.json").write_text(json.dumps(summary or {}))
    return folder


@pytest.fixture
def compare(tmp_path):
    def compare(*arguments):
        call_main("evaluate", f"--output={tmp_path / 'out'}", "--compare", *arguments)
        return json.loads((tmp_path / "out/comparison.json").read_text())["pairs"]

    return compare


@pytest.mark.parametrize("score", ["fgiou", "fscore_per_image", "psnr", "readable", "damage"])
def test_a_paired_interval_matches_scipys(compare, tmp_path, score):
    a, b = [measured(30)], [measured(30, 0.02, seed) for seed in (1, 2, 3)]

    def change(picks):
        return np.mean([definition(score, x, picks) for x in b], 0) - definition(score, *a, picks)

    (pair,) = compare(write(tmp_path / "a", *a), write(tmp_path / "other", *b))
    assert pair["scores"][score]["difference"] == pytest.approx(change(np.arange(30)))
    assert_same_interval(pair["scores"][score]["interval"], scipy_interval(change, 30))


def test_pooled_seeds_get_students_interval_if_the_images_add_no_doubt(compare, tmp_path):
    base, gains = measured(1000)["psnr"], np.array([0.2, 1.0, 0.3, 1.5, 0.6, 0.9])
    plain = write(tmp_path / "a,b", {"psnr": base})  # A comma may be part of one name.
    seeds = [
        write(tmp_path / str(i), *[{"psnr": base + x}] * 2, summary={"fid": i})
        for i, x in enumerate(gains)
    ]
    pooled = ",".join(map(str, seeds))
    against_plain, _, against_first = compare(plain, pooled, seeds[0])
    assert against_plain["scores"]["psnr"]["difference"] == pytest.approx(gains.mean())
    want = stats.ttest_1samp(gains, 0).confidence_interval()
    assert_same_interval(against_plain["scores"]["psnr"]["interval"], want)
    assert against_first["scores"]["fid"]["first"] == 2.5
    with pytest.raises(InputError, match="the same --trials"):
        compare(plain, f"{seeds[0]},{write(tmp_path / 'once', {'psnr': base})}")


def test_one_method_against_itself_gets_a_verdict_one_time_in_twenty(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", (1000, 1000))
    wrong = []
    for seed in range(0, 800, 2):
        runs = measured(10, seed=seed), measured(10, seed=seed + 1)
        rows = [[x.get(name, np.full(10, np.nan)) for name in pooling.MEASURES] for x in runs]
        a, b = bootstrap.resample([pooling.terms(np.array(x).T[:, None]) for x in rows], seed)
        low, high = bootstrap.interval(b["psnr"] - a["psnr"], 10)
        wrong.append(not low <= 0 <= high)
    assert stats.binomtest(sum(wrong), len(wrong), 0.05).pvalue > 0.01


def test_verdicts_know_which_way_is_better(compare, tmp_path, capsys):
    runs = {"base": measured(40), "good": measured(40, 0.1, 1), "twin": measured(40, 0, 2)}
    folders = [write(tmp_path / name, x) for name, x in runs.items()]
    copy = write(tmp_path / "copy", *[runs["base"]] * 3)
    pairs = {(x["first"], x["second"]): x["scores"] for x in compare(*folders, copy)}
    assert len(pairs) == 6
    for (first, second), verdict in {
        ("base", "good"): "better",
        ("good", "twin"): "worse",
        ("base", "twin"): "unclear",
        ("base", "copy"): "same",
    }.items():
        scores = pairs[str(tmp_path / first), str(tmp_path / second)]
        for name in ("fgiou", "psnr", "age", "readable", "damage"):
            assert scores[name]["verdict"] == verdict, (first, second, name)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("age ")]
    assert "A to B" in rows[0] and rows[0].endswith("B is better") and " -1." in rows[0]
    assert "B to C" in rows[3] and rows[3].endswith("C is worse")


def test_a_few_images_give_no_verdict_and_are_listed(compare, tmp_path):
    a, b = measured(50), measured(50)
    b["psnr"][[7, 3, 20, 11, 12]] += [1, 5, 3, 2, -0.01]
    folders = write(tmp_path / "a", a), write(tmp_path / "b", b)
    (pair,) = compare(*folders, "--by=psnr")
    psnr = pair["scores"]["psnr"]
    assert (psnr["verdict"], psnr["better_on"], psnr["worse_on"]) == ("too few images differ", 4, 1)
    assert [move["name"] for move in pair["gained"]] == ["003", "020", "011", "007"]
    assert pair["lost"] == [{"name": "012", "first": a["psnr"][12], "second": b["psnr"][12]}]
    with pytest.raises(InputError, match=r"--by must be .*psnr.*not 'fid'"):
        compare(*folders, "--by=fid")


def test_the_seed_alone_decides_the_resamples(compare, tmp_path):
    folders = write(tmp_path / "a", measured(12)), write(tmp_path / "b", measured(12, seed=1))
    assert compare(*folders) == compare(*folders) != compare(*folders, "--seed=1")


def test_only_shared_scores_are_compared_and_tainted_ones_are_marked(compare, tmp_path, capsys):
    x = measured(8)
    summary = {"fid": 5.0, "scores_that_read_the_label": ["fgiou"]}
    masks = {name: x[name] for name in pooling.OVERLAP}
    a, b = (
        write(tmp_path / "a", x, summary={"fid": 7}),
        write(tmp_path / "b", masks, summary=summary),
    )
    (pair,) = compare(a, b)
    assert list(pair["scores"]) == ["fgiou", "fscore", "fscore_per_image", "fid"]
    assert pair["scores"]["fid"]["verdict"] == "not tested"
    marked = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "*" in line]
    assert marked == ["fgiou", "*"]
    with pytest.raises(InputError, match="no score in common"):
        compare(b, write(tmp_path / "c", {"psnr": x["psnr"]}))


@pytest.mark.parametrize(
    "count, overrides, message",
    [
        (9, {}, "not scored on the same images.*\n  008 is only in .*b$"),
        (8, {"digest": "other"}, "same images.*\n  000 has other pixels or labels"),
        (8, {"protocol": "official"}, "the same --protocol"),
        (8, {"digest": None}, "lacks the counts"),
        (8, {"trial": 1}, "are damaged"),
        (8, {"psnr": "high"}, "are damaged"),
        (0, {}, "are damaged"),
    ],
)
def test_results_that_do_not_compare_are_refused(compare, tmp_path, count, overrides, message):
    a, b = write(tmp_path / "a", measured(8)), write(tmp_path / "b", measured(count), **overrides)
    with pytest.raises(InputError, match=message):
        compare(a, b)


def test_wrong_arguments_are_named(compare, tmp_path, capsys):
    a = write(tmp_path / "a", measured(8))
    with pytest.raises(InputError, match="--compare must be 2 to 26"):
        compare(a)
    with pytest.raises(InputError, match=r"nowhere has no per_image\.jsonl"):
        compare(a, tmp_path / "nowhere")
    for flags, message in [
        (["--compare", a, a, "--protocol=official"], "takes only --by"),
        (["--dataset=x"], "required: --output"),
        (["--dataset=x", "--output=y", "--by=psnr"], "goes with --compare"),
    ]:
        with pytest.raises(SystemExit):
            call_main("evaluate", *flags)
        assert message in capsys.readouterr().err


def test_comparing_loads_no_jax(tmp_path):
    a = write(tmp_path / "a", measured(8))
    command = [sys.executable, "-X", "importtime", "-m", "context_jax.evaluate", "--compare", a, a]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "jax" not in {line.split()[-1] for line in done.stderr.splitlines()}
    assert "same" in done.stdout


def test_from_pictures_to_a_verdict(compare, tmp_path, capsys):
    def score(predictions, dataset="set"):
        output = tmp_path / f"{predictions}_on_{dataset}"
        flags = f"--predictions={tmp_path / predictions}", f"--dataset={tmp_path / dataset}"
        call_main("evaluate", *flags, f"--output={output}")
        return output

    write_folder(tmp_path / "set", 12)
    shutil.copytree(tmp_path / "set/mask", tmp_path / "exact/mask")
    (tmp_path / "cut/mask").mkdir(parents=True)
    kept = [strokes() & (np.arange(48) < 8 + 3 * index) for index in range(12)]
    for index, mask in enumerate(kept):
        Image.fromarray(mask).save(tmp_path / f"cut/mask/{index}.png")
    shares = np.array([100 * mask.sum() / strokes().sum() for mask in kept])

    cut = score("cut")
    low, high = json.loads((cut / "metrics.json").read_text())["intervals"]["fgiou"]
    assert_same_interval([low, high], scipy_interval(lambda picks: shares[picks].mean(-1), 12))
    assert f"{low:.2f} to {high:.2f}" in capsys.readouterr().out
    (pair,) = compare(cut, score("exact"))
    assert pair["scores"]["fgiou"]["difference"] == pytest.approx(100 - shares.mean())
    assert (pair["scores"]["fgiou"]["verdict"], pair["gained"][0]["name"]) == ("better", "0")

    write_folder(tmp_path / "namesake", 12, seed=1)
    with pytest.raises(InputError, match="other pixels"):
        compare(cut, score("cut", "namesake"))
