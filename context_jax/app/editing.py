"""A cleaned picture, and the brush strokes that correct it. Each changes only its own part."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image, ImageChops
from pydantic import BaseModel, Field, model_validator

from context_jax.app import pieces
from context_jax.app.finding import Finder
from context_jax.app.pieces import Box, slices
from context_jax.imaging import images
from context_jax.imaging.images import Triplet
from context_jax.imaging.photo import Photo
from context_jax.inference.small.planes import Plane, grown
from context_jax.utils.errors import InputError

Layer = Literal["before", "after", "area"]
Output = Literal["erased", "mask", "area"]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]

# What was filled this near to a stroke is filled again, since it drew on the ink that now goes.
_REFILLED = 24
_CONTEXT = 128  # Pixels around that, for the fill to draw on.
_MOST_UNDO_PIXELS = 2**25
_MOST_PREVIEW_PIXELS, _MOST_PREVIEW_SIDE = 2**24, 2**14  # What a phone's canvas can hold.
_HIGHLIGHT = 255, 45, 120


class Stroke(BaseModel, extra="forbid"):
    """A line with round ends, in pixels of the upright picture. `restore_all` needs none."""

    tool: Literal["erase", "restore", "restore_all", "mark"]
    radius: float = Field(10, gt=0, le=2000)
    points: list[tuple[Coordinate, Coordinate]] = Field([], max_length=10_000)

    @model_validator(mode="after")
    def _has_points(self) -> Self:
        if not self.points and self.tool != "restore_all":
            raise ValueError("a stroke needs points")
        return self


class _Patch(NamedTuple):
    """What a stroke replaced."""

    box: Box
    erased: Image.Image
    area: Plane


class Editor:
    def __init__(self, finder: Finder, photo: Photo, name: str, shown: Sequence[Triplet]) -> None:
        self._finder, self._photo, self.name = finder, photo, name
        self._original = original = photo.upright
        self.whole: Box = 0, 0, *original.size
        self.pixels = math.prod(original.size)
        self.shrink = math.ceil(
            max(
                (self.pixels / _MOST_PREVIEW_PIXELS) ** 0.5, max(original.size) / _MOST_PREVIEW_SIDE
            )
        )

        self._mask: Image.Image | None = None
        self._first = _Patch(self.whole, original, np.zeros(original.size[::-1], np.uint8))
        if not finder.mark:  # Or else it is for the marks to say what goes.
            found = finder.find(original, shown)
            assert found.erased
            self._mask = found.mask
            self._first = _Patch(self.whole, found.erased, np.asarray(found.area))
        self.found = bool(self._first.area.any())
        self._start_again()

    def _start_again(self) -> None:
        self._erased, self.area = (
            pieces.cut(self._first.erased, self.whole),
            self._first.area.copy(),
        )
        self._strokes: list[Stroke] = []
        self._patches: list[_Patch] = []  # Those of the last strokes, as many as fit.

    def set_strokes(self, strokes: Sequence[Stroke]) -> Box | None:
        """Undoes what is no longer among `strokes`, and does what is new. Gives what changed."""
        changed = []
        while self._strokes != strokes[: len(self._strokes)]:
            if not self._patches:
                self._start_again()
                changed.append(self.whole)
                break
            box, erased, area = self._patches.pop()
            pieces.put(self._erased, erased, box)
            self.area[slices(box)] = area
            self._strokes.pop()
            changed.append(box)
        changed += map(self._apply, strokes[len(self._strokes) :])
        boxes = np.array([box for box in changed if box[0] < box[2] and box[1] < box[3]])
        if not boxes.size:
            return None
        return self._aligned(
            (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
        )

    def _apply(self, stroke: Stroke) -> Box:
        brushed = self._brushed(stroke)
        if stroke.tool == "mark" and brushed.any():
            brushed = self._finder.marked(self._original, brushed)
        is_erasing = stroke.tool in ("erase", "mark")
        box = self._around(cv2.boundingRect(brushed), _REFILLED * is_erasing)
        patch = _Patch(box, pieces.cut(self._erased, box), self.area[slices(box)].copy())

        if is_erasing and patch.area.size:
            seen = self._around(cv2.boundingRect(brushed), _REFILLED + _CONTEXT)
            brushed, area = brushed[slices(seen)], self.area[slices(seen)]
            hole = brushed | (area & grown(brushed, _REFILLED))
            if hole.all():
                raise InputError("That would erase the whole picture. Leave some to fill from.")
            # The picture as it is now has no other text that the fill could draw in.
            filled = self._finder.fill(pieces.cut(self._erased, seen), hole)
            pieces.put(self._erased, filled, seen, hole)
            area |= brushed
        elif patch.area.size:
            brushed = brushed[slices(box)]
            # Hidden colours were evened out beyond the area too. They return only if all does.
            where = None if stroke.tool == "restore_all" else brushed & patch.area
            pieces.put(self._erased, pieces.cut(self._original, box), box, where)
            self.area[slices(box)] &= ~brushed

        self._strokes.append(stroke)
        self._patches.append(patch)
        while sum(each.area.size for each in self._patches) > _MOST_UNDO_PIXELS:
            del self._patches[0]
        return box

    def _brushed(self, stroke: Stroke) -> Plane:
        if stroke.tool == "restore_all":
            return np.full_like(self.area, 255)
        # A pixel reaches from its number to the next, and a line needs two ends.
        points = np.floor([stroke.points[0], *stroke.points]).astype(np.int32)
        width = max(round(2 * stroke.radius), 1)
        plane = np.zeros(self.area.shape, np.uint8)
        cv2.polylines(plane, [points], False, (255,), width)
        return plane

    def _around(self, rectangle: Sequence[int], margin: int) -> Box:
        x, y, width, height = rectangle
        margin *= width > 0  # A stroke may miss the picture.
        right, bottom = np.minimum(
            (x + width + margin, y + height + margin), self.whole[2:]
        ).tolist()
        return max(x - margin, 0), max(y - margin, 0), right, bottom

    def _aligned(self, box: Box) -> Box:
        """Grown to whole pixels of the preview."""
        left, top = (edge - edge % self.shrink for edge in box[:2])
        right, bottom = (edge + -edge % self.shrink for edge in box[2:])
        return left, top, min(right, self.whole[2]), min(bottom, self.whole[3])

    def preview(self, layer: Layer, box: Box) -> bytes:
        """A PNG, which is `shrink` times smaller than the `box`."""
        if not (0 <= box[0] < box[2] <= self.whole[2] and 0 <= box[1] < box[3] <= self.whole[3]):
            raise InputError(f"The box {list(box)} is not inside the picture.")
        if layer == "area":
            part = Image.fromarray(self.area[slices(box)]).reduce(self.shrink)
            part.putpalette([x for alpha in range(256) for x in (*_HIGHLIGHT, alpha)], "RGBA")
        else:
            part = pieces.cut(self._original if layer == "before" else self._erased, box)
            part = pieces.on_screen(part, self._original).reduce(self.shrink)
        return images.encode(part, "PNG", compress_level=1)

    def file(self, output: Output, keep_metadata: bool = False) -> tuple[bytes, list[str]]:
        """As `predict` writes it, and what of the original it could not keep."""
        if output == "erased":
            files, losses = self._photo.encode(self._erased, None, keep_metadata=keep_metadata)
            return files["erased"], losses
        plane = Image.fromarray(self.area)
        if output == "mask":
            if not self._mask:
                raise InputError("The model gave no mask of strokes. Take the area instead.")
            plane = ImageChops.darker(plane, self._mask)
        return images.encode(plane, "PNG"), []
