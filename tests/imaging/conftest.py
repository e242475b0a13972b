"""The predictor that the tests of picture files share."""

import pytest
from stand_in import TINY, thin_strokes

from context_jax import Predictor
from context_jax.inference import runner


@pytest.fixture(scope="module")
def predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "predict_panels", thin_strokes)
        yield Predictor.load(TINY, batch_size=1)
