"""Blocks of text, set and shaped but not yet painted, and what stands beside them on a sign."""

from typing import NamedTuple

import cv2
import numpy as np

from context_jax.data.scenes import clutter, painting, typesetting
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.painting import Homography, moved
from context_jax.data.scenes.styles import Style
from context_jax.data.scenes.typesetting import Cover, Library

Size = tuple[float, float]  # A width and a height.


class Block(NamedTuple):
    cover: Cover
    place: Homography  # On its sign, whose units are about the scene's pixels.
    em: float
    style: Style
    is_text: bool = True

    @property
    def far_corner(self) -> Size:
        right, bottom = painting.corners(self.cover.shape[::-1], self.place).max(axis=0)
        return right, bottom


class Compositor(NamedTuple):
    """Sets the text of one scene."""

    library: Library
    dice: Dice
    side: int
    least_em: float
    is_photograph: bool

    def text(self, em: float, style: Style) -> Block:
        dice, library = self.dice, self.library
        setting = style.setting or library.setting(dice)
        if setting.face.script != "latin":
            em = max(em, 1.3 * min(em, self.least_em))
        ems = dice.log_uniform(1.8, max(min(1.2 * self.side / em, 24), 3.0))
        ems = dice.choices((ems, 0.5, dice.uniform(1.8, 4)), (82, 3, 15))[0]
        rows = dice.choice((1, 1, 1, 2, 2, 3, 5, 9) if em < 26 and not style.finish else (1, 1, 2))
        if style.is_placard:
            ems, rows = dice.uniform(2, 4.5), dice.choice((1, 1, 2, 3))
            setting = setting._replace(case=dice.choice(("upper", setting.case)))
        lines = [library.line(setting, ems * dice.uniform(0.65, 1), dice) for _ in range(rows)]
        is_unspaced = setting.face.script in ("han", "kana")
        if dice.chance(0.3 if is_unspaced else 0.01):  # In columns.
            columns = [line[: max(round(self.side / em), 2)] for line in lines]
            lines = [
                [x[i] if i < len(x) else "\u3000" * is_unspaced for x in columns]
                for i in range(len(columns[0]))
            ]
            setting = setting._replace(tracking=dice.uniform(0.1, 0.5), leading=1.03)
        # Small text on a screen is hinted, and lies on whole pixels.
        is_hinted = not self.is_photograph and 7 < em < 14.5 and dice.chance(0.6)
        size = round(em) if is_hinted else typesetting.drawn_size(em)
        cover = typesetting.set_block(lines, setting, size, dice)
        if is_hinted:
            cover = cv2.convertScaleAbs(cover, alpha=dice.choice((1, 1, 1.4)))
            if size > 9 and dice.chance(0.15):
                cover = cv2.threshold(cover, 90, 255, cv2.THRESH_BINARY)[1]
            return Block(cover, moved(0, 0), em, style)
        if style.is_overlay:
            return Block(cover, moved(0, 0, em / size, em / size), em, style)
        if em > 12 and dice.chance(0.07):
            cover = painting.wavered(cover, size, dice)
        if size >= 20 and dice.chance(0.27):  # Heavier than the font; lit letters bloom far more.
            more = size // dice.choice((20, 20, 11))
            cover = cv2.dilate(np.pad(cover, more), np.ones((more + 1,) * 2, np.uint8))
        if rows == 1 and cover.shape[1] > 3 * size and dice.chance(0.12):
            cover = typesetting.bent(cover, cover.shape[1] * dice.uniform(-0.28, 0.28))
        if em < 7:  # Or else shrinking it would skip strokes.
            cover = cv2.convertScaleAbs(painting.blurred(cover, 0.3 * size / em), alpha=1.3)
        stretch = dice.log_uniform(0.5 if em > 13 else 0.85, 1.35) if dice.chance(0.5) else 1
        if style.is_placard and em > 14:  # Narrow, or seen from the side.
            stretch = dice.log_uniform(0.42, 1)
        return Block(cover, moved(0, 0, stretch * em / size, em / size), em, style)

    def tiled(self, block: Block, turn: float) -> Block:
        dice, scale = self.dice, block.place[0, 0]
        gaps = [(0, round(dice.uniform(1.5, 4) * block.em / scale)) for _ in range(2)]
        extent, shift = round(1.5 * self.side / scale), dice.randrange(500)
        rows, columns = np.ogrid[shift : shift + extent, shift : shift + extent]
        unit = np.pad(block.cover, gaps)
        cover = unit[rows % len(unit), columns % unit.shape[1]]
        place = painting.turned(turn, self.side / 2, self.side / 2) @ block.place
        return block._replace(cover=cover, place=place @ moved(-extent / 2, -extent / 2))

    def with_emblem(self, blocks: list[Block], size: Size) -> tuple[list[Block], Size]:
        """A logo, an icon or a rule beside the text, which is to stay. Also the new size."""
        dice, em = self.dice, blocks[0].em
        gap = em * dice.uniform(0.2, 0.9)
        if dice.chance(0.15):
            cover = np.pad(np.full((max(round(em / 14), 1), round(size[0])), 255, np.uint8), 1)
            zoom, gap, is_beside = 1.0, gap / 4, False
        else:
            cover, is_beside = clutter.emblem(self.library, dice), dice.chance(0.75)
            zoom = max(min(em * dice.log_uniform(0.7, 3), 110), 8) / max(cover.shape)
            cover = painting.blurred(cover, 0.3 / zoom if zoom < 0.5 else 0)
        sizes = np.array([size, zoom * np.array(cover.shape[::-1])])
        corners = (sizes.max(axis=0) - sizes) / 2
        along, first = int(not is_beside), dice.chance(0.65)
        corners[:, along] = (sizes[1, along] + gap, 0) if first else (0, sizes[0, along] + gap)
        text, emblem = corners.round().tolist()
        blocks = [block._replace(place=moved(*text) @ block.place) for block in blocks]
        blocks.append(Block(cover, moved(emblem[0], emblem[1], zoom, zoom), em, Style(), False))
        width, height = (corners + sizes).max(axis=0)
        return blocks, (width, height)
