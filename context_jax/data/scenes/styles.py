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
    tiling: float | None = None  # The angle of an overlay that repeats all over the picture.
    is_placard: bool = False  # A few short words, on a board that they fill.


def overlay(library: Library, dice: Dice) -> Style:
    setting, tiling = library.setting(dice), None
    finish = painting.choose_finish(dice.color(), 20, dice)._replace(sheen=0.0, wear=0.0)
    white, black = dice.near((255, 255, 255), 6), dice.near((0, 0, 0), 10)
    plain = Finish(white, black, "", finish.reach, 0.8, finish.softness)
    match dice.choices(("caption", "stamp", "watermark", "other"), (3, 2, 3, 2))[0]:
        case "caption":
            ink = dice.choice((white, white, dice.near((255, 230, 40), 15)))
            finish = plain._replace(
                ink=ink, effect=dice.choice(("", "outline", "outline", "shadow"))
            )
        case "stamp":
            ink = dice.near(dice.choice(((255, 140, 30), (255, 210, 40), (240, 50, 30), white)), 15)
            effect = dice.choice(("", "", "outline", "glow"))
            finish = plain._replace(
                ink=ink, second=ink if effect == "glow" else black, effect=effect
            )
            setting = setting._replace(digits=0.9)
        case "watermark":
            ink = dice.choice((white, white, white, black, dice.color()))
            effect, opacity = (
                dice.choice(("", "", "", "shadow", "outline")),
                dice.uniform(0.3, 0.75),
            )
            finish = plain._replace(ink=ink, effect=effect, opacity=opacity)
            tiling = (
                dice.choice((0, 1, -1, -1)) * dice.uniform(0.2, 0.8) if dice.chance(0.4) else None
            )
    return Style(True, setting, finish, dice.log_uniform(11, 52), True, tiling)


def painted(library: Library, dice: Dice) -> Style:
    """One font and paint, on signs that are part of the scene."""
    return Style(
        setting=library.setting(dice), finish=painting.choose_finish(dice.color(), 20, dice)
    )


def two_styles(library: Library, dice: Dice) -> list[Style]:
    first, second = painted(library, dice), painted(library, dice)
    finishes = [style.finish for style in (first, second) if style.finish]
    if dice.chance(0.7):  # An overlay, beside whatever text a scene has.
        first, second = overlay(library, dice), Style()
    elif dice.chance(0.8):  # Or else only chance sets their colours apart.
        while math.dist(finishes[0].ink, finishes[1].ink) < 90:
            finishes[1] = finishes[1]._replace(ink=dice.color(), fade=None)
        second = second._replace(finish=finishes[1])
    is_first_erased = dice.chance(0.5)
    return [
        first._replace(is_erased=is_first_erased),
        second._replace(is_erased=not is_first_erased),
    ]
