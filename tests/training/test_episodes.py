"""How the small network is taught to steer."""

import runpy
import sys

import numpy as np
import pytest
from flax import nnx
from photographs import needs_backbone
from support import ROOT, call_main

from context_jax.config import ModelConfig, SmallConfig
from context_jax.model.small.aggregation import Aggregation
from context_jax.model.small.looks import MEASURES
from context_jax.training.steering import episodes, fit
from context_jax.training.steering.specimens import Samples
from context_jax.weights.loading import load_weights

pytestmark = pytest.mark.usefixtures("quick_compiling", "one_device")


def samples(seed, count=300):
    """The first feature says whether a cell is scenery. Of a style, the next 7 are constant."""
    rng = np.random.default_rng(seed)
    styled, scenery = (rng.normal(0, 0.1, (count, *x, 16, MEASURES)) for x in ([2], []))
    styled[..., 1:8] = rng.normal(size=(count, 1, 1, 7))
    scenery[..., 1:8] = rng.normal(size=(count, 16, 7))
    styled[::4, ..., 8] = 1  # The paint of a sign.
    styled[..., 0], scenery[..., 0] = -1, 1
    return Samples(np.float16(styled), np.arange(count) % 4 > 0, np.float16(scenery))


def test_text_that_is_shown_has_its_label_in_the_query():
    batch = episodes.draw(samples(0, 5000), 200, np.random.default_rng(0))
    asked, shown = batch.asked[:, :, None], batch.shown[:, None, :-8]  # The last may be strays.
    is_same = (asked[..., :8] == shown[..., :8]).all(axis=-1) | (asked[..., 0] + shown[..., 0] == 2)
    goes, stays = ((is_same & (batch.shares[:, None, :-8, i] > 0)).any(axis=-1) for i in range(2))
    assert min(goes.mean(), stays.mean()) > 0.1
    assert batch.goes[goes].all() and not batch.goes[stays].any()


def test_the_aggregation_learns_to_follow_styles_that_it_has_not_seen():
    model = Aggregation(ModelConfig(small=SmallConfig("", style_width=16)), rngs=nnx.Rngs(0))
    unseen = episodes.draw(samples(1), 300, np.random.default_rng(0))
    fit.fit(model, samples(0), steps=250)
    assert fit.accuracy(model, unseen) > 90
    assert fit.accuracy(model, unseen._replace(shares=np.roll(unseen.shares, 1, axis=0))) < 70


@pytest.mark.slow
@needs_backbone
def test_the_command_changes_only_the_steering_and_feeds_the_ablation(
    tmp_path, monkeypatch, capsys
):
    output, kept = tmp_path / "a.safetensors", tmp_path / "a.npz"
    flags = "--styles=60", "--steps=20", f"--output={output}", f"--keep-samples={kept}"
    call_main("training.steering.__main__", "small", *flags)
    old, new = (load_weights(x).params for x in ("small", output))
    before, after = (x.pop("steer")["guess_head"]["kernel"] for x in (old, new))
    np.testing.assert_equal(new, old)
    assert after.any() and (after != before).any()

    monkeypatch.setattr(sys, "argv", ["aggregation.py", str(kept), "--steps=20", "--seeds=2"])
    runpy.run_path(str(ROOT / "experiments" / "aggregation.py"), run_name="__main__")
    assert capsys.readouterr().out.count("±") == 12
