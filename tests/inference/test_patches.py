"""Connected parts, found with the blank lines left out, against SciPy's on the whole picture."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

from context_jax.inference.small.patches import Patches, patches_of, without_islands


@st.composite
def masks(draw):
    """Frames and bars, with wide gaps between them."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    mask = np.zeros((draw(st.integers(1, 150)), draw(st.integers(1, 150))), np.uint8)
    for _ in range(draw(st.integers(0, 12))):
        top, left = rng.integers(0, mask.shape)
        box = mask[top : top + rng.integers(1, 20), left : left + rng.integers(1, 20)]
        box[...], box[1:-1, 1:-1] = 255, 255 * rng.integers(2)
    return mask


@given(masks(), st.integers(0, 4))
def test_each_patch_has_its_pixels_and_their_mean(mask, reach):
    chances = np.random.default_rng(0).integers(0, 256, mask.shape, np.uint8)
    labels, count = ndimage.label(ndimage.maximum_filter(mask, 2 * reach + 1), np.ones((3, 3)))
    patches = Patches.of(mask, reach)
    assert np.count_nonzero(patches.sizes) == count
    for number in np.flatnonzero(patches.sizes):
        own = patches.mask(np.arange(len(patches.sizes)) == number) > 0
        np.testing.assert_array_equal(own, (labels == labels[own][0]) & (mask > 0))
        assert patches.sizes[number] == own.sum()
        assert np.isclose(patches.means(chances, 3)[number], ((chances[own] / 255) ** 3).mean())


@given(masks())
def test_the_patches_that_touch_a_stripe(mask):
    stripe = np.zeros_like(mask)
    stripe[len(mask) // 2] = 255
    want = ndimage.binary_propagation(mask & stripe, np.ones((3, 3)), mask)
    np.testing.assert_array_equal(patches_of(mask, stripe) > 0, want)


@given(masks())
@example(np.pad(np.full((7, 10), 255, np.uint8), [(0, 0), (90, 100)]))
def test_islands_of_under_80_pixels_are_covered(mask):
    labels, _ = ndimage.label(mask == 0)
    want = (mask > 0) | (np.bincount(labels.ravel()) < 80)[labels]
    np.testing.assert_array_equal(without_islands(mask) > 0, want)
