"""How the chances at several scales become one answer."""

import numpy as np
import pytest
from photographs import iou, write
from PIL import Image
from scipy import ndimage

from context_jax.inference.small.edges import snapped
from context_jax.inference.small.planes import Text, above, grown, resized
from context_jax.inference.small.verdict import decide

SIDE = 1024


def area_of(*planes, threshold=0.5):
    """Each is drawn at the full size, and seen at half the size of the one before."""
    sizes = [[-(-extent // 2**i) for extent in x.shape[::-1]] for i, x in enumerate(planes)]
    levels = [Text(x, grown(above(x, 64), 1)) for x in map(resized, planes, sizes, strict=True)]
    return decide(levels, np.zeros((*planes[0].shape, 3), np.uint8), threshold).area


@pytest.fixture
def board():
    plane = np.zeros((SIDE, SIDE), np.uint8)
    plane[480:544, 192:832] = 255
    return plane


@pytest.mark.parametrize("height, sharp_scales", [(1024, 2), (1021, 2), (1024, 3)])
def test_a_board_that_looks_like_text_from_afar_keeps_its_ends(board, height, sharp_scales):
    letters = np.zeros_like(board[:height])
    letters[488:536, 320:704] = 255 * (np.arange(384) % 16 < 8)
    area = area_of(*[letters] * sharp_scales, np.maximum(letters, board[:height] // 2))
    assert area[letters > 0].all()
    assert not area[:, :256].any() and not area[:, 768:].any()


def test_a_letter_too_large_for_the_finer_scales_is_kept_whole(board):
    blank = np.zeros_like(board)
    assert area_of(blank, blank, blank, board, board)[board > 0].all()


def test_a_low_threshold_takes_a_faint_large_letter(board):
    planes = *[np.zeros_like(board)] * 3, board // 2
    assert not area_of(*planes).any()
    assert area_of(*planes, threshold=0.1)[board > 0].all()


def test_a_huge_initial_that_joins_a_small_word_is_kept_whole(board):
    word, initial = board * (np.arange(SIDE) % 16 < 8), np.zeros_like(board)
    initial[200:544, 100:192] = 255
    both = word | initial
    assert area_of(word, word, both, both)[both > 0].all()


@pytest.mark.parametrize("size", [(400, 90), (2300, 90)])  # The wider is worked on in parts.
@pytest.mark.parametrize("ink, ground", [("black", "white"), ("red", "green"), ("#999", "#777")])
def test_colour_sharpens_blurred_chances(size, ink, ground):
    image, strokes = write(
        Image.new("RGB", size, ground), "Main St " * (size[0] // 120), 28, fill=ink
    )
    chances = ndimage.gaussian_filter(ndimage.grey_dilation(strokes * 200.0, (1, 2)), 1.3)
    chances = chances.astype(np.uint8)
    found = snapped(chances, np.asarray(image), 0.5) > 0
    assert iou(chances > 127, strokes) < 0.7 and iou(found, strokes) > 0.85


def test_colour_does_not_overrule_a_sure_answer():
    rng = np.random.default_rng(0)
    chances = rng.choice(np.uint8([0, 10, 240, 255]), (70, 50))
    found = snapped(chances, rng.integers(0, 256, (70, 50, 3), np.uint8), 0.5)
    np.testing.assert_array_equal(found > 0, chances > 127)
