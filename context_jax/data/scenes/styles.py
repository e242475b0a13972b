"""The kinds of text that the two scenes of a steered pair share: one to erase, and one to keep."""

import math
from typing import NamedTuple

from context_jax.data.scenes import painting
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.painting import Finish
from context_jax.data.scenes.typesetting import Library, Setting


class Style(NamedTuple):
    """What is None is chosen anew for each piece of text."""

    is_erased: bool = True
    setting: Setting | None = None
    finish: Finish | None = None
    em: float | None = None
    is_overlay: bool = False  # Laid over the photograph, as a caption, a stamp or a watermark is.


def two_styles(library: Library, dice: Dice) -> list[Style]:
    first, second = (
        Style(setting=library.setting(dice), finish=painting.choose_finish(dice.color(), 20, dice))
        for _ in range(2)
    )
    finishes = [style.finish for style in (first, second) if style.finish]
    if dice.chance(0.5):  # An overlay, beside whatever text a scene has.
        finish = finishes[0]._replace(sheen=0.0, wear=0.0)
        if dice.chance(0.5):
            ink = dice.near(
                dice.choice(((255,) * 3, (255,) * 3, (255, 230, 40), (255, 140, 30))), 6
            )
            edge = dice.choice(("", "outline", "outline", "shadow"))
            opacity = dice.uniform(0.4, 0.8) if dice.chance(0.3) else 1.0
            finish = Finish(ink, (0, 0, 0), edge, finish.reach, 0.8, finish.softness, opacity)
        first, second = Style(True, first.setting, finish, dice.log_uniform(13, 44), True), Style()
    elif dice.chance(0.8):  # Or else only chance sets their colours apart.
        while math.dist(finishes[0].ink, finishes[1].ink) < 90:
            finishes[1] = finishes[1]._replace(ink=dice.color(), fade=None)
        second = second._replace(finish=finishes[1])
    is_first_erased = dice.chance(0.6)
    return [
        first._replace(is_erased=is_first_erased),
        second._replace(is_erased=not is_first_erased),
    ]
