"""How pictures are cut up for the small network, packed, and given back their grain."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from context_jax.inference.small import atlas
from context_jax.inference.small.grain import add_grain
from context_jax.inference.small.windows import cover, crops

SIDE, MARGIN = 32, 6
extents = st.integers(1, 130)


@given(extents, extents, st.sampled_from([0, 0.001, 0.02, 1]), st.integers(0, 99), st.booleans())
def test_each_wanted_pixel_has_one_owner_who_sees_around_it(height, width, share, seed, is_tight):
    wanted = (np.random.default_rng(seed).random((height, width)) < share).astype(np.uint8)
    places = np.dstack(np.indices(wanted.shape)).astype(np.uint8)
    owners = np.zeros(wanted.shape, int)
    for window in (crops if is_tight else cover)(wanted, SIDE, MARGIN):
        assert wanted[window.owned].any()
        shown = places[window.seen] if is_tight else window.cut(places)
        assert max(shown.shape) <= SIDE if is_tight else shown.shape == (SIDE, SIDE, 2)
        np.testing.assert_array_equal(window.own(shown), places[window.owned])
        owners[window.owned] += 1
        for seen, owned, extent in zip(*window, wanted.shape, strict=True):
            assert seen.start <= max(owned.start - MARGIN, 0)
            assert seen.stop >= min(owned.stop + MARGIN, extent)
    assert owners.max() <= 1 and owners[wanted > 0].all()


@given(st.lists(st.tuples(st.integers(1, SIDE), st.integers(1, SIDE)), max_size=30))
def test_each_crop_is_packed_once_and_none_overlap(shapes):
    sheets = atlas.pack(shapes, SIDE)
    assert sorted(place.crop for sheet in sheets for place in sheet) == list(range(len(shapes)))
    for sheet in sheets:
        used = np.zeros((SIDE, SIDE), int)
        for crop, within in sheet:
            assert used[within].shape == shapes[crop]
            used[within] += 1
        assert used.max() == 1


def test_grain_goes_on_into_a_hole_but_an_edge_beside_it_does_not():
    hole = np.zeros((120, 300), np.uint8)
    hole[50:70, 20:280] = 255
    noisy = np.random.default_rng(0).normal(128, 6, (120, 300, 3)).astype(np.uint8)
    plain = np.full_like(noisy, 128)
    plain[:40] = 0
    for picture, deviation in ((noisy, 6), (plain, 0)):
        picture[hole > 0] = 128
        outside = picture[hole == 0]
        add_grain(picture, hole, hole)
        assert abs(picture[hole > 0].std() - deviation) < 1
        np.testing.assert_array_equal(picture[hole == 0], outside)


def test_pixels_far_apart_cost_only_their_margins():
    wanted = np.zeros((100, 100), np.uint8)
    wanted[10, 10] = wanted[12, 28] = wanted[28, 20] = 1
    shapes = [wanted[window.seen].shape for window in crops(wanted, SIDE, MARGIN)]
    assert shapes == [(2 * MARGIN + 1,) * 2] * 3


def test_small_crops_share_a_sheet():
    assert len(atlas.pack([(16, 32), (8, 16), (8, 16), (8, 8), (8, 24)], SIDE)) == 1
