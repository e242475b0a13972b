"""What the page asks of the predictor: text that is like a demonstration's, or that has a mark."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from context_jax.app.pieces import Box
from context_jax.config.options import MOST_SHOTS
from context_jax.data.source import Source
from context_jax.imaging import images, marks
from context_jax.imaging.images import Triplet
from context_jax.imaging.photo import Photo
from context_jax.inference import channels
from context_jax.inference.demonstrations import built_in, of_task
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction
from context_jax.inference.small.planes import Plane
from context_jax.utils.errors import InputError


class Finder:
    def __init__(
        self, predictor: Predictor, own: Source | None = None, mark: str | None = None
    ) -> None:
        """`own` is the --demo folder, and `mark` is as --marks names it."""
        self.predictor, self.mark = predictor, mark
        model, size = predictor.config, predictor.size
        self.can_point = model.network == "small"
        if mark:
            built_in(model, size, marks=mark)  # Refuses a model that cannot follow them.
        self._last_pointed: tuple[object, Sequence[Triplet]] = None, ()

        # The first is the default.
        self.choices: dict[str, Sequence[Triplet]] = {}
        has_own = bool(own) or (self.can_point and bool(predictor.demonstrations))
        if has_own:
            self.choices[f"The --demo {'folder' if own else 'picture'}"] = predictor.demonstrations
        self.choices["All text"] = built_in(model, size) if has_own else predictor.demonstrations
        for index in range(len(own or ()))[:MOST_SHOTS]:
            if own and self.has_labels(example := own[index]):
                self.choices[f"Like {own.example_name(index)}"] = [example]
        # These words are light, and a flat field takes only what is dark for ink.
        for color in () if self.can_point or model.flat_field else marks.COLORS:
            self.choices[f"Only {color} words"] = [of_task(model, size, color)]

    @property
    def labels_needed(self) -> str:
        model = self.predictor.config
        if model.network == "small":
            return "its erased version or its mask"
        names = {"erased": "its erased version", "mask": "its mask"}
        return " and ".join(names[label] for label in model.outputs)

    def has_labels(self, example: Triplet) -> bool:
        model = self.predictor.config
        if model.network == "small":
            return bool(example.erased or example.mask)
        return all(getattr(example, label) for label in model.outputs)

    def warm_up(self) -> None:
        """Compiles the fill before the first stroke, and the finder too if that is quick."""
        blank = Image.new("RGB", (256, 256))  # A thumbnail would compile other shapes.
        ImageDraw.Draw(blank).text((8, 24), "ready")
        self.predictor(blank, mask=[(8, 24, 40, 40)])
        if self.predictor.config.network == "small":
            self.find(blank, next(iter(self.choices.values())))

    def pointed(self, photo: Photo, boxes: Sequence[Box]) -> Sequence[Triplet]:
        """The page sends the same with each further picture, and it is read once."""
        if (asked := (photo.content, boxes)) != self._last_pointed[0]:
            self._last_pointed = asked, [self.predictor.pointed(photo.upright, boxes)]
        return self._last_pointed[1]

    def fill(self, image: Image.Image, area: Plane) -> Image.Image:
        erased = next(self.predictor.run([self.predictor.query(image, mask=area)])).erased
        assert erased
        return erased

    def find(
        self, image: Image.Image, shown: Sequence[Triplet], region: Plane | None = None
    ) -> Prediction:
        """It has an erased picture and an area, whichever outputs the model has."""
        query = self.predictor.query(image, region, shown)
        # To the small network, no demonstration means all text, even if the predictor has its own.
        found = next(self.predictor.run([query if shown else query._replace(demonstrations=())]))
        if found.erased:
            return found
        margin = self.predictor.options.dilation
        area = images.dilate(np.asarray(found.mask), margin, query.tiling.canvas)
        return Prediction(self.fill(image, area), found.mask, Image.fromarray(area))

    def marked(self, image: Image.Image, brushed: Plane) -> Plane:
        """The area that the model erases when what is `brushed` has the mark.

        Its own picture is not used, since that may have copied the mark's colour.
        """
        if not self.mark:
            raise InputError("For marks, start the page with --marks.")
        predictor, (color, mark) = self.predictor, self.mark.split("_")
        if mark == "stroke":  # The paper colours the letters themselves.
            letters = self.find(image, self.choices["All text"], brushed)
            ink, enclosed = letters.mask or letters.area, brushed
        else:
            x, y, width, height = cv2.boundingRect(brushed)
            words = [marks.corners((x, y, x + width, y + height))]
            # As wide as the demonstration's line, once the model has resized the image.
            zoom = min(np.divide(image.size, predictor.query(image).tiling.canvas))
            line = max(round(zoom * marks.line_width((predictor.size, predictor.size))), 1)
            ink = marks.outline(image.size, words, mark, width=line)
            enclosed = np.asarray(marks.outline(image.size, words, mark, filled=True, width=line))
        assert ink
        shown = built_in(predictor.config, predictor.size, marks=self.mark)
        # The small network needs no ink: what the mark encloses is a region to it.
        painted = marks.paint(channels.shown(image), ink, color) if shown else image
        found = self.find(painted, shown, enclosed)
        if not (found.area and found.area.getbbox()):
            raise InputError("The model finds no text at that mark. Use Erase instead.")
        return np.asarray(found.area)
