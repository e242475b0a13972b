"""How the chances at several scales become one answer."""

import numpy as np
import pytest

from context_jax.inference.small.planes import Text, grown, resized
from context_jax.inference.small.verdict import decide

SIDE = 1024


def levels(*planes):
    """Each is drawn at the full size, and seen at half the size of the one before."""
    sizes = [[-(-extent // 2**i) for extent in x.shape[::-1]] for i, x in enumerate(planes)]
    shrunk = map(resized, planes, sizes, strict=True)
    return [Text(x, grown(x, 1)) for x in shrunk]


@pytest.fixture
def board():
    plane = np.zeros((SIDE, SIDE), np.uint8)
    plane[480:544, 192:832] = 255
    return plane


@pytest.mark.parametrize("height, sharp_scales", [(1024, 2), (1021, 2), (1024, 3)])
def test_a_board_that_looks_like_text_from_afar_keeps_its_ends(board, height, sharp_scales):
    letters = np.zeros_like(board[:height])
    letters[488:536, 320:704] = 255 * (np.arange(384) % 16 < 8)
    area = decide(levels(*[letters] * sharp_scales, board[:height]), 0.5).area
    assert area[letters > 0].all()
    assert not area[:, :256].any() and not area[:, 768:].any()


def test_a_letter_too_large_for_the_finer_scales_is_kept_whole(board):
    blank = np.zeros_like(board)
    area = decide(levels(blank, blank, blank, board, board), 0.5).area
    assert area[board > 0].all()
