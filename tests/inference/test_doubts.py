"""How the scout's and the finder's answers are joined."""

import numpy as np
from scipy import special

from context_jax.inference.small import doubts
from context_jax.inference.small.planes import Text


def test_the_answer_is_a_weighted_mean_of_logits_and_nothing_where_the_finder_saw_nothing():
    scouted, found = np.indices((256, 256), np.uint8)
    strokes, area = doubts.settled(Text(scouted, scouted), Text(found, 0 * found))
    own, other = (special.logit((x / 255).clip(0.002, 0.998)) for x in (scouted, found))
    want = 255 * special.expit(0.35 * own.clip(special.logit(0.05)) + 0.65 * other)
    assert abs(strokes - want)[:, 1:].max() < 4
    assert not strokes[:, 0].any() and not area.any()


def test_a_faint_word_is_checked_with_a_margin_and_a_lone_cell_is_not():
    hints = np.zeros((64, 128), np.uint8)
    hints[8:16, 8:32], hints[48:56, 96:104] = 90, 255
    want = np.zeros_like(hints)
    want[4:20, 4:36] = 255
    np.testing.assert_array_equal(doubts.to_check(hints, is_closer=False), want)
    assert not doubts.to_check(hints, is_closer=True).any()
    hints[8:16, 8:16] = 200
    np.testing.assert_array_equal(doubts.to_check(hints, is_closer=True), want)


def test_a_closer_look_is_for_faint_text_and_unanswered_hints_and_not_for_clear_text():
    hints, chances = np.zeros((2, 64, 128), np.uint8)
    hints[8:16, 8:32] = hints[40:48, 8:32] = hints[40:48, 80:104] = 90
    chances[10, 20] = 12  # Of the last hint, the finder sees no trace at all.
    chances[40:48, 8:32], chances[8:16, 80:104] = 255, 40
    levels = [Text(x, x) for x in (chances, chances[::2, ::2].copy())]
    want = np.zeros_like(hints)
    want[6:18, 78:106] = 255
    np.testing.assert_array_equal(doubts.to_enlarge(levels, None), want)
    want[6:18, 6:34] = 255
    np.testing.assert_array_equal(doubts.to_enlarge(levels, hints), want)
