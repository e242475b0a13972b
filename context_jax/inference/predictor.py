"""From an image of any size to its erased version and its stroke mask, at that size."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from typing import Any, Literal, Self, overload

import numpy as np
from jax.sharding import Mesh
from PIL import Image

from context_jax.config import Kernel, LabelFormat
from context_jax.config.options import DEFAULT_CHECKPOINT, PredictConfig
from context_jax.imaging.images import Triplet
from context_jax.inference import areas, arguments, channels
from context_jax.inference import demonstrations as demos
from context_jax.inference.arguments import FileOrImage, ImageLike
from context_jax.inference.paneled import PanelEraser
from context_jax.inference.query import Prediction, Query
from context_jax.inference.recipe import Recipe, follow
from context_jax.inference.runner import place_on_devices
from context_jax.inference.small.eraser import SmallEraser
from context_jax.inference.small.filler import Filler
from context_jax.inference.tiling import Tiling
from context_jax.kernels import card
from context_jax.model.small.looks import Context
from context_jax.parallel import sharding
from context_jax.utils.errors import InputError
from context_jax.utils.threads import with_groups
from context_jax.weights import Weights
from context_jax.weights.loading import load_weights, resolve

Area = areas.AreaLike | None


class Predictor:
    """Erases and segments text: `Predictor.load()("photo.jpg").erased.save("clean.png")`."""

    _recipe: Recipe | None = None

    def __init__(
        self,
        weights: Weights,
        mesh: Mesh,
        cfg: PredictConfig,
        demonstrations: Sequence[Triplet] = (),
        memory_remedy: str = "Lower --batch-size, or if that is 1, --shots or --size.",
    ) -> None:
        """`weights` are already on the devices of `mesh`. Most callers want `load`."""
        self.config, self.options, self._memory_remedy = weights.config, cfg, memory_remedy
        self.weights, self.size, self._mesh = weights, cfg.panel_size(weights.config), mesh
        self._show(demonstrations)
        self._erase: SmallEraser | PanelEraser = (
            SmallEraser(weights, mesh, cfg)
            if self.config.network == "small"
            else PanelEraser(weights, mesh, cfg, shots=max(len(demonstrations), 1))
        )

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str] = DEFAULT_CHECKPOINT,
        *,
        demo: str | os.PathLike[str] | None = None,
        demo_boxes: Iterable[Iterable[float]] | None = None,
        demo_labels: LabelFormat = LabelFormat(),  # noqa: B008
        shots: int | None = None,
        double: bool = False,
        marks: str | None = None,
        threshold: float = PredictConfig.threshold,
        dilation: int = PredictConfig.dilation,
        size: int | None = None,
        tile: int | None = None,
        dtype: Literal["bfloat16", "float32"] | None = None,
        attention: Kernel = "auto",
        batch_size: int | None = None,
        aggregation: str | type | None = None,
    ) -> Self:
        """Opens a checkpoint. Each keyword is the `predict` flag of its name; None is automatic.

        Args:
            checkpoint: A model's name, a file, a folder, a run, or hf://owner/repository.
            demo: A folder of labelled examples that show which text is meant, or one picture.
                By default, all text is.
            demo_boxes: Around the text in that picture: (left, top, right, bottom) each.
            demo_labels: How the masks in `demo` are read.
            shots: How many of those examples to use.
            double: Run again, with the first result as the demonstration.
            marks: Erase only text that has this mark drawn on it, such as "red_box".
            threshold: From 0 to 1; lower finds more text.
            dilation: The margin that is erased around text.
            size: The side of the model's panels.
            tile: A tile's side in image pixels, or 0 to squash the whole image into one panel.
            dtype: Of matrix products: float32 on a CPU or a GPU before Ampere, else bfloat16.
            attention: The kernel to try first, for the paper's network.
            batch_size: Tiles for each device at a time.
            aggregation: The class, or "FILE.py:Class", if the model has one of its own.
        """
        demo, demo_boxes = demos.checked(demo, demo_boxes, marks)
        keywords = {name: x for name, x in locals().items() if name not in ("cls", "checkpoint")}
        cfg = PredictConfig(
            size=size,
            tile=tile,
            shots=shots,
            double=double,
            marks=marks,
            threshold=threshold,
            dilation=dilation,
            dtype=dtype,
            attention=attention,
            batch_size=batch_size,
            aggregation=str(aggregation) if aggregation else None,
        )
        shown = demos.from_folder(demo, demo_labels, cfg.shots) if demo and not demo_boxes else []
        model, params = load_weights(checkpoint := resolve(checkpoint), aggregation)
        shown = shown or demos.built_in(model, cfg.panel_size(model), cfg.shots or 1, marks)
        model = dataclasses.replace(
            model,
            outputs=demos.outputs_shown(shown, model),
            dtype=cfg.dtype or card.default_dtype(),
            attention=attention,
        )
        mesh = sharding.local_mesh()
        predictor = cls(place_on_devices(Weights(model, params), mesh), mesh, cfg, shown)
        if demo and demo_boxes:
            predictor._show([predictor.pointed(demo, demo_boxes)])
        predictor.check(predictor.demonstrations, str(demo))
        predictor._recipe = Recipe(checkpoint, keywords)
        return predictor

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no weights: another process loads them for its own devices."""
        if not self._recipe:
            raise TypeError("Only a predictor that comes from Predictor.load can be pickled.")
        return follow, (type(self).load, self._recipe, self._recipe.fingerprint())

    def as_trained(self) -> Self:
        """Without a `tile`, this one squashes every image, unless the model has a pixel scale."""
        twin = object.__new__(type(self))  # `copy.copy` would load it again.
        vars(twin).update(vars(self), _recipe=None)
        if self.options.tile is None and not self.config.pixel_scale:
            twin.options = dataclasses.replace(self.options, tile=0)
        return twin

    def finding_only(self) -> Self:
        """One that spends no time on erasing, where the network lets that be left out."""
        if self.config.network != "small" or "mask" not in self.config.outputs:
            return self
        weights = self.weights._replace(config=dataclasses.replace(self.config, outputs=("mask",)))
        return type(self)(weights, self._mesh, self.options, self.demonstrations)

    # A path and an array are iterable too, so the order matters.
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, image: FileOrImage, region: Area = None, *, mask: Area = None, keep: Area = None
    ) -> Prediction: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, image: np.ndarray, region: Area = None, *, mask: Area = None, keep: Area = None
    ) -> Prediction[np.ndarray]: ...
    @overload
    def __call__(
        self,
        image: Collection[FileOrImage],
        region: Area = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> list[Prediction]: ...
    @overload
    def __call__(
        self,
        image: Collection[np.ndarray],
        region: Area = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> list[Prediction[np.ndarray]]: ...
    @overload
    def __call__(
        self,
        image: Iterator[FileOrImage],
        region: Area = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> Iterator[Prediction]: ...
    @overload
    def __call__(
        self,
        image: Iterator[np.ndarray],
        region: Area = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> Iterator[Prediction[np.ndarray]]: ...
    def __call__(
        self,
        image: ImageLike | Iterable[ImageLike],
        region: Area = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> Any:
        """One image gives a `Prediction`, a list a list of them, and an iterator an iterator.

        An image is a path, a file's bytes, an open file, a PIL image or an array. Each of the
        others is such an image, white in its area, or a list of boxes (left, top, right, bottom).

        Args:
            region: Erase only here.
            mask: Erase exactly this, and look for no text.
            keep: Change nothing here.
        """
        ask = functools.partial(self.query, region=region, mask=mask, keep=keep)
        if not arguments.is_many(image):
            return next(self._predict([image], ask))
        predictions = self._predict(image, ask)
        return list(predictions) if isinstance(image, Sized) else predictions

    def each(self, images: Iterable[ImageLike]) -> Iterator[Prediction[Any] | InputError]:
        """As a call on an iterator, but a bad image gives its error in its place."""
        return self._predict(images, self.query, goes_on=True)

    def check(self, demonstrations: Sequence[Triplet], name: str) -> None:
        """Refuses demonstrations that the small network could follow only by erasing nothing."""
        if (context := self._context_of(demonstrations)) and not np.any(context.shares):
            raise InputError(f"The model sees none of the text that {name} labels.")

    def pointed(self, image: ImageLike, boxes: Sequence[Sequence[float]]) -> Triplet:
        """A demonstration that labels the text in `boxes`, and all in `image` that is like it."""
        if not isinstance(self._erase, SmallEraser):
            raise InputError("This model needs labelled examples. Only a small one takes a box.")
        picture = channels.shown(arguments.to_upright(image))
        planes = [areas.to_plane([box], picture, "example") for box in boxes]
        return self._erase.pointed(picture, planes)

    def query(
        self,
        upright: Image.Image,
        region: Area = None,
        demonstrations: Sequence[Triplet] = (),
        given: Image.Image | None = None,
        *,
        mask: Area = None,
        keep: Area = None,
    ) -> Query:
        """Checks one image for `run`. `demonstrations` replace the predictor's own."""
        if self.config.given and given is None and mask is None:
            raise InputError(f"A pilot model needs each image's {self.config.given} label.")
        return Query(
            upright,
            Tiling.choose(upright.size, self.config, self.size, self.options.tile),
            self._as_panels(demonstrations) or self._panels,
            given,
            *areas.to_planes(upright, region, keep, mask),
        )

    def run(self, queries: Iterable[Query]) -> Iterator[Prediction]:
        with sharding.explain_out_of_memory(self._memory_remedy):
            for has_mask, alike in itertools.groupby(queries, lambda x: x.mask is not None):
                erase = self._filler if has_mask else functools.partial(channels.erase, self._erase)
                yield from erase(alike)

    @property
    def context(self) -> Context | None:
        """What the small network has read from its demonstrations, if it has any."""
        return self._context_of(self._panels)

    def _context_of(self, demonstrations: Sequence[Triplet]) -> Context | None:
        return self._erase.context(demonstrations) if isinstance(self._erase, SmallEraser) else None

    @functools.cached_property
    def _filler(self) -> Filler:
        return self._erase.filler or Filler.shipped(self._mesh, self.config.dtype)

    def _show(self, demonstrations: Sequence[Triplet]) -> None:
        self.demonstrations, self._panels = demonstrations, self._as_panels(demonstrations)

    def _as_panels(self, demonstrations: Sequence[Triplet]) -> list[Triplet]:
        return [demos.as_panels(triplet, self.config, self.size) for triplet in demonstrations]

    def _predict(
        self, items: Any, ask: Callable[[Image.Image], Query], goes_on: bool = False
    ) -> Iterator[Any]:
        def read(item: Any) -> tuple[Any, Query | InputError]:
            try:
                return item, ask(arguments.to_upright(item))
            except InputError as error:  # Its turn comes after the images before it.
                return item, error

        asked = with_groups(self.run, map(read, items), lambda x: [x[1]] * isinstance(x[1], Query))
        for (item, query), results in asked:
            if isinstance(query, InputError):
                if not goes_on:
                    raise query
                yield query
            elif arguments.is_array(item):
                (result,) = results
                erased = result.erased and np.array(result.erased, item.dtype).reshape(item.shape)
                yield Prediction(erased, *(x and np.array(x) for x in (result.mask, result.area)))
            else:
                yield results[0]
