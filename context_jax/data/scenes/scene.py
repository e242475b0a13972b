"""One scene: a ground, clutter, and signs and lines of text that do not overlap."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from context_jax.data.scenes import camera, clutter, painting
from context_jax.data.scenes.blocks import Block, Compositor, Size
from context_jax.data.scenes.chance import Dice, contrast
from context_jax.data.scenes.grounds import Grounds
from context_jax.data.scenes.painting import Finish, Homography, moved
from context_jax.data.scenes.styles import Style, overlay
from context_jax.data.scenes.typesetting import Cover, Library
from context_jax.imaging.images import TEXT, Triplet

_WITHOUT_TEXT = 0.1
_BARE = 0.25  # With no clutter and at most one sign, as most parts of a real photograph are.
_WITH_OVERLAY = 0.12
_FAINTEST = 10  # Levels.
_MOST_EM = 128  # Larger letters are left to the coarser scales of prediction.
_TINY = 0.1  # Of signs in a sharp scene: half a legible size, as a coarse scale sees them.
_PLACARD = 0.2  # Of signs.
_CROPPED = 0.15
_FULL = 0.4  # Of a scene. With more taken, a sign would seldom find a place.
_ATTEMPTS = 4  # At finding a free place for each sign.


class Scene:
    def __init__(self, side: int, library: Library, grounds: Grounds, dice: Dice) -> None:
        self._side, self._library, self._grounds, self._dice = side, library, grounds, dice
        self._is_photograph = dice.chance(0.7)  # Or else a screen, a poster, a page or a comic.
        self._lens = camera.choose_lens(self._is_photograph, dice)
        self._set = Compositor(library, dice, side, self._lens.least_em, self._is_photograph)
        if dice.chance(0.88 if self._is_photograph else 0.45):
            self._erased = grounds.backdrop(side, dice)
        else:
            self._erased = grounds.surface((side, side), dice.color(), dice)
        self._image = self._erased.copy()
        self._mask, self._taken = np.zeros((2, side, side), np.uint8)

    def render(self, styles: Sequence[Style] = ()) -> Triplet:
        """With `styles`, all the text is in one of them."""
        dice, crowd = self._dice, max(round((self._side / 192) ** 1.5), 1)
        signs = 4 if styles else dice.choice((1, 1, 2, 3, 5)) * (not dice.chance(_WITHOUT_TEXT))
        signs *= crowd
        if dice.chance(_BARE):
            crowd, signs = 0, 4 if styles else dice.choice((0, 1))
        for _ in range(dice.choice((0, 0, 1, 2, 3, 5)) * crowd):
            self._add_clutter()
        for _ in range(dice.choice((0, 0, 0, 1, 1, 3)) * crowd):
            self._add_inset()
        overlays = []
        if signs and not styles and dice.chance(_WITH_OVERLAY):
            overlays += self._reserve(overlay(self._library, dice))
        for number in range(signs):
            style = styles[number % len(styles)] if styles else Style()
            if style.is_overlay:
                overlays += (
                    self._reserve(style) if number < (4 if style.tiling is None else 2) else []
                )
            elif cv2.countNonZero(self._taken) < _FULL * self._side**2:
                self._add_sign(style, number == 0 and not styles)
        for _ in range(dice.choice((0, 0, 1, 2)) * crowd):
            self._add_clutter(may_hide_text=dice.chance(0.08))
        shot = self._lens, self._is_photograph, dice
        self._image, self._erased = camera.expose([self._image, self._erased], *shot)
        for block in overlays:
            self._write(block, moved(0, 0))
        pictures = camera.store([self._image, self._erased], *shot)
        if not styles and dice.chance(_CROPPED):
            self._crop(*pictures)
        return Triplet._make(map(Image.fromarray, [*pictures, self._mask]))

    def _crop(self, *pictures: painting.Pixels) -> None:
        """Ends the picture at its text. Prediction repeats an edge, and packs another beside it."""
        dice, turns = self._dice, self._dice.randrange(4)
        beside = self._grounds.photo(self._side, dice)
        image, erased, mask = (np.rot90(x, turns) for x in (*pictures, self._mask))
        edge = int(mask.any(axis=1).argmax()) + dice.randint(-3, 3)
        edge = min(max(edge, 10), self._side // 2)
        mask[:edge] = 0
        for picture in (image, erased):
            picture[:edge] = beside[:edge]
            picture[max(edge - 8, 0) : edge] = picture[edge]

    def _add_clutter(self, may_hide_text: bool = False) -> None:
        dice, cover = self._dice, clutter.draw(self._library, self._grounds, self._dice)
        zoom = dice.log_uniform(0.6, 1.3)
        place = self._pose((cover.shape[1] * zoom, cover.shape[0] * zoom)) @ moved(0, 0, zoom, zoom)
        if not (landed := painting.project(cover, place, self._side, 4)):
            return
        cover, window = landed
        if not may_hide_text and cv2.countNonZero(cover & self._taken[window]):
            return
        self._mask[window][cover > 127] = 0
        finish = painting.choose_finish(cv2.mean(self._erased[window]), 20, dice)._replace(
            opacity=1.0
        )
        for paint, layer in painting.coats(cover, finish, 20, dice)[1]:
            self._paint_both(window, paint, layer)

    def _add_inset(self) -> None:
        """A whole picture in small: a thumbnail or a product, or on white, a drawing cut out."""
        dice = self._dice
        picture = self._grounds.thumbnail(round(dice.log_uniform(24, 150)), dice)
        height, width = picture.shape[:2]
        cover = clutter.plate(width, height, dice)[1:-1, 1:-1]
        if picture[0].mean() > 245 and dice.chance(0.7):
            cover = cv2.convertScaleAbs(255 - picture.min(axis=-1), alpha=8)
        top, left = (dice.randint(0, max(self._side - x, 0)) for x in (height, width))
        part = np.s_[: self._side, : self._side]
        self._paint_both(np.s_[top : top + height, left : left + width], picture[part], cover[part])

    def _reserve(self, style: Style) -> list[Block]:
        """An overlay in its place, if there is one where it can be seen."""
        assert style.em and style.finish
        em = max(style.em * self._dice.log_uniform(0.8, 1.25), 8 * self._lens.zoom)
        block = self._set.text(em, style)
        if style.tiling is not None:
            return [self._set.tiled(block, style.tiling)]
        if (free := self._free_pose(block.far_corner, is_flat=True)) is None:
            return []
        pose, under = free
        if (
            not style.finish.effect
            and contrast(style.finish.ink, cv2.mean(self._erased, under)) < 50
        ):
            return []
        self._taken |= under
        return [block._replace(place=pose @ block.place)]

    def _add_sign(self, style: Style, is_first: bool) -> None:
        """Up to three blocks of text in one plane: on a board, or straight on what is there."""
        dice, least = self._dice, self._lens.least_em
        em = least * (_MOST_EM / least) ** dice.random() ** (1.0 if is_first else 1.8)
        if style.finish:
            em = min(max(em, 14), 40)
        elif dice.chance(_PLACARD):
            em, style = least * dice.log_uniform(1.1, 3.5), style._replace(is_placard=True)
        elif self._lens.least_em < 9 and dice.chance(_TINY):
            em = least = least * dice.uniform(0.55, 1)
        blocks, width, height = [], 0.0, 0.0
        for _ in range(1 if style.finish or style.is_placard else dice.choice((1, 1, 2, 3))):
            block = self._set.text(em, style)
            blocks.append(block._replace(place=moved(0, round(height)) @ block.place))
            right, bottom = block.far_corner
            width, height = max(width, right), height + bottom + em * dice.uniform(0.1, 0.6)
            em = min(max(em * dice.log_uniform(0.35, 1.5), least), _MOST_EM)
            if height > self._side:
                break
        size = width, blocks[-1].place[1, 2] + bottom
        if not style.is_placard and dice.chance(0.35):
            blocks, size = self._set.with_emblem(blocks, size)
        if (free := self._free_pose(size)) is None:
            return
        pose, under = free
        ground, spread = (x[:, 0].tolist() for x in cv2.meanStdDev(self._erased, mask=under))
        is_lost = style.finish and contrast(style.finish.ink, ground) < 60
        if is_lost or style.is_placard or dice.chance(0.25 if max(spread) < 18 else 0.72):
            self._add_board(size, pose, blocks[0].em, style)
        self._taken = np.maximum(self._taken, cv2.dilate(under, np.ones((5, 5), np.uint8)))
        finish = None
        for block in blocks:  # The parts of a sign are often painted alike.
            if finish and not style.finish and dice.chance(0.4):
                block = block._replace(style=style._replace(finish=finish._replace(drop=None)))
            finish = self._write(block, pose)

    def _pose(self, size: Size, is_flat: bool = False) -> Homography:
        """Anywhere, and perhaps partly outside; in a photograph, turned and in perspective."""
        dice, (width, height) = self._dice, size
        spans = [sorted((0.25 * x, self._side - 0.25 * x)) for x in size]
        x, y = (dice.uniform(*span) for span in spans)
        if dice.chance(0.15 if self._is_photograph and not is_flat else 0.88):
            return moved(round(x - width / 2), round(y - height / 2))
        (turn,) = dice.choices(
            (
                dice.gauss(0, 0.07),
                dice.gauss(0, 0.45),
                dice.choice((-1, 1)) * math.pi / 2,
                dice.uniform(-3, 3),
            ),
            (75, 16, 6, 3),
        )
        tilt = np.eye(3)
        if self._is_photograph and not is_flat and dice.chance(0.6):
            tilt[1, 0], tilt[0, 1] = dice.gauss(0, 0.25), dice.gauss(0, 0.08)
            tilt[2, :2] = [dice.uniform(-0.4, 0.4) / max(extent, 150) for extent in size]
        return painting.turned(turn, x, y) @ tilt @ moved(-width / 2, -height / 2)

    def _free_pose(self, size: Size, is_flat: bool = False) -> tuple[Homography, Cover] | None:
        """With the part of the scene that it takes."""
        for _ in range(_ATTEMPTS):
            pose = self._pose(size, is_flat)
            outline = painting.corners(size, pose).round().astype(np.int32)
            under = cv2.fillConvexPoly(np.zeros_like(self._taken), outline, 255)
            if cv2.countNonZero(under) and not cv2.countNonZero(np.minimum(under, self._taken)):
                return pose, under
        return None

    def _add_board(self, size: Size, pose: Homography, em: float, style: Style) -> None:
        dice = self._dice
        color = dice.against(style.finish.ink, 70) if style.finish else dice.color()
        margin = min(em, 50) * dice.log_uniform(0.08, 0.4 if style.is_placard else 2)
        pads = [round(margin * dice.log_uniform(0.7, 2.5)) + 1 for _ in range(4)]
        width, height = round(size[0]) + pads[0] + pads[2], round(size[1]) + pads[1] + pads[3]
        place, shape = pose @ moved(-pads[0], -pads[1]), dice.getrandbits(32)
        lines = [-1, round(dice.log_uniform(1, max(margin / 3, 1.5)))][: 1 + dice.chance(0.45)]
        for line in lines:
            cover = clutter.plate(width, height, Dice(shape), line)
            if not (landed := painting.project(cover, place, self._side, 1)):
                return
            cover, window = landed
            # It passes behind the signs that are there.
            paint = self._grounds.surface(cover.shape, color if line < 0 else dice.color(), dice)
            self._paint_both(window, paint, cover & ~self._taken[window])

    def _write(self, block: Block, pose: Homography) -> Finish | None:
        """Gives the finish that it took, if it can be seen."""
        dice, place = self._dice, pose @ block.place
        if not (
            landed := painting.project(block.cover, place, self._side, round(block.em / 3) + 2)
        ):
            return None
        cover, window = landed
        if (darkest := int(cover.max())) < 90:
            return None
        ground = cv2.mean(self._erased[window], cover)
        finish = block.style.finish
        if not finish or (not block.style.setting and contrast(finish.ink, ground) < 45):
            finish = painting.choose_finish(ground, block.em, dice)
        strokes, layers = painting.coats(cover, finish, block.em, dice)
        is_erased = block.is_text and block.style.is_erased
        if block.style.is_overlay and not finish.effect:  # Over its own colour it cannot be seen.
            unlike = cv2.absdiff(self._image[window], painting.plain(cover.shape, finish.ink))
            strokes = strokes * (finish.opacity * unlike.max(axis=-1) > _FAINTEST)
        for paint, layer in layers:
            if is_erased:
                painting.blend(self._image[window], paint, layer)
            else:
                self._paint_both(window, paint, layer)
        if is_erased:  # A hairline covers less than half of any pixel.
            self._mask[window][strokes > darkest * (0.33 if block.em < 20 else 0.42)] = TEXT
        return finish

    def _paint_both(self, window: painting.Window, paint: painting.Pixels, cover: Cover) -> None:
        for picture in (self._image, self._erased):
            painting.blend(picture[window], paint, cover)
