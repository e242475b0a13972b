"""From an image of any size to its erased version and its stroke mask, at that size."""

import collections
import copy
import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float
from PIL import Image

from context_jax import images, modes, sharding
from context_jax.config import LabelFormat
from context_jax.errors import InputError
from context_jax.files import location
from context_jax.flat_field import FlatField, even_out
from context_jax.images import Triplet
from context_jax.inference import demonstrations as demos
from context_jax.inference import inputs
from context_jax.inference.inputs import ImageLike
from context_jax.inference.runner import Panels, Prompt, Runner, place_on_devices
from context_jax.inference.tiling import Tiling
from context_jax.options import DEFAULT_CHECKPOINT, PredictConfig
from context_jax.streams import in_threads, with_results
from context_jax.weights.sources import load_weights
from context_jax.weights.store import Weights


class Query(NamedTuple):
    """An upright image, made ready by `Predictor.query`. It has no place for the answer."""

    image: Image.Image
    tiling: Tiling
    demonstrations: Sequence[Triplet]  # As panels.
    region: Image.Image | None  # 1-bit: where text may be found and erased.
    given: Image.Image | None  # The other label, for a pilot model.


class _Seen(NamedTuple):
    query: Query
    canvas: Triplet  # What its tiles are cut from.
    field: FlatField | None


class Prediction(NamedTuple):
    """Upright, and of the input's size: PIL images, or arrays if the input was one.

    `erased` has the input's mode, and `mask` is 255 on text and 0 elsewhere. An output that the
    model was not trained for is None.
    """

    erased: Any
    mask: Any


class Predictor:
    """Erases and segments text: `Predictor.load()("photo.jpg").erased.save("clean.png")`."""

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
        self.size = cfg.panel_size(weights.config)
        self.demonstrations, self._panels = demonstrations, self._as_panels(demonstrations)
        tokens = 2 * (self.size // self.config.patch) ** 2 * max(len(demonstrations), 1)
        per_device = cfg.batch_size or sharding.default_device_batch(mesh, tokens)
        self._runner = Runner(weights, mesh, per_device * mesh.size)

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str] = DEFAULT_CHECKPOINT,
        *,
        demo: str | os.PathLike[str] | None = None,
        demo_labels: LabelFormat = LabelFormat(),  # noqa: B008
        **options: Any,
    ) -> Self:
        """`demo` is a folder of labelled examples; `options` are the fields of `PredictConfig`."""
        cfg = PredictConfig.from_dict(options)
        shown = demos.from_folder(location(demo), demo_labels, cfg.shots) if demo else None
        model, params = load_weights(checkpoint)
        shown = shown or demos.built_in(model, cfg.panel_size(model), cfg.shots or 1)
        model = dataclasses.replace(
            model,
            outputs=demos.outputs_shown(shown, model),
            dtype=cfg.dtype or ("float32" if jax.default_backend() == "cpu" else "bfloat16"),
        )
        mesh = sharding.local_mesh()
        return cls(place_on_devices(Weights(model, params), mesh), mesh, cfg, shown)

    def as_trained(self) -> Self:
        """Without a `tile`, this one squashes every image, unless the model has a pixel scale."""
        twin = copy.copy(self)
        if self.options.tile is None and not self.config.pixel_scale:
            twin.options = dataclasses.replace(self.options, tile=0)
        return twin

    def __call__(
        self, image: ImageLike | Iterable[ImageLike], region: ImageLike | None = None
    ) -> Any:
        """One image gives a `Prediction`, a list a list of them, and an iterator an iterator.

        An image is a path, a PIL image or an array. `region` is a mask of the same size, white
        where erasing is allowed.
        """
        if not inputs.is_many(image):
            return next(self._predict([image], region))
        predictions = self._predict(image, region)
        return list(predictions) if isinstance(image, Sized) else predictions

    def query(
        self,
        upright: Image.Image,
        region: ImageLike | None = None,
        demonstrations: Sequence[Triplet] = (),
        given: Image.Image | None = None,
    ) -> Query:
        """Checks one image for `run`. `demonstrations` replace the predictor's own."""
        if self.config.given and given is None:
            raise InputError(f"A pilot model needs each image's {self.config.given} label.")
        return Query(
            upright,
            Tiling.choose(upright.size, self.config, self.size, self.options.tile),
            self._as_panels(demonstrations) or self._panels,
            None if region is None else inputs.to_region(region, upright.size),
            given,
        )

    def run(self, queries: Iterable[Query]) -> Iterator[Prediction]:
        """Tiles of different images share batches of one shape, so the model compiles once.

        Images are resized and finished in threads, which leaves this one to feed the devices.
        """
        waiting: collections.deque[_Seen] = collections.deque()

        def see(query: Query) -> _Seen:
            given = {self.config.given: query.given} if self.config.given else {}
            whole = images.resize(Triplet(modes.to_rgb(query.image), **given), query.tiling.canvas)
            return _Seen(query, *even_out(whole, self.config.flat_field))

        def prompts() -> Iterator[Prompt]:
            for seen in in_threads(see, queries, pixels=_pixels):
                waiting.append(seen)
                query = seen.query
                yield from (Prompt(query.demonstrations, x) for x in query.tiling.cut(seen.canvas))

        def stitched() -> Iterator[tuple[_Seen, Panels]]:
            tiles = self._run_twice(prompts()) if self.options.double else self._runner(prompts())
            for first in tiles:
                seen = waiting.popleft()
                yield seen, seen.query.tiling.stitch(itertools.chain([first], tiles))

        with sharding.explain_out_of_memory(self._memory_remedy):
            yield from in_threads(
                lambda pair: self._finish(*pair), stitched(), pixels=lambda x: _pixels(x[0].query)
            )

    def _as_panels(self, demonstrations: Sequence[Triplet]) -> list[Triplet]:
        return [demos.as_panels(triplet, self.config, self.size) for triplet in demonstrations]

    def _predict(self, items: Any, region: ImageLike | None) -> Iterator[Prediction]:
        failures: list[InputError] = []

        def queries(items: Iterator[Any]) -> Iterator[Query]:
            try:
                yield from (self.query(inputs.to_upright(item), region) for item in items)
            except InputError as error:  # Raised once the images before it have been given back.
                failures.append(error)

        for item, (erased, mask) in with_results(lambda xs: self.run(queries(xs)), items):
            if inputs.is_array(item):
                erased, mask = (
                    erased and np.array(erased).reshape(item.shape),
                    mask and np.array(mask),
                )
            yield Prediction(erased, mask)
        if failures:
            raise failures[0]

    def _run_twice(self, prompts: Iterable[Prompt]) -> Iterator[Panels]:
        """Double inference: each query, with its first result, is its own second demonstration."""

        def again(prompt: Prompt, outputs: Panels) -> Prompt:
            solved = prompt.query
            if "erased" in outputs:
                solved = solved._replace(erased=_to_image(outputs["erased"]))
            if "mask" in outputs:
                text = outputs["mask"][..., 0] > 255 * self.options.threshold
                solved = solved._replace(mask=_to_mask(text))
            return Prompt([solved], prompt.query)

        return self._runner(itertools.starmap(again, with_results(self._runner, prompts)))

    def _finish(self, seen: _Seen, outputs: Panels) -> Prediction:
        """Brings the outputs from the model's resolution to the image's."""
        query, image, erased = seen.query, seen.query.image, None
        if "mask" in outputs:
            level = Image.fromarray(outputs["mask"][..., 0])
            level = level.resize(image.size, Image.Resampling.BILINEAR)
            text = np.asarray(level) > 255 * self.options.threshold
        else:  # Compared as the model saw it, where the detail that it never saw cannot differ.
            changed = images.differs(np.asarray(seen.canvas.image), outputs["erased"])
            text = np.asarray(Image.fromarray(changed).resize(image.size, Image.Resampling.NEAREST))
        allowed = True if query.region is None else np.asarray(query.region)
        text = text & allowed
        if "erased" in outputs:
            area = images.dilate(text, self.options.dilation, query.tiling.canvas) & allowed
            fill = _to_image(outputs["erased"])
            fill = seen.field.undo(fill) if seen.field else fill
            fill = fill.resize(image.size, Image.Resampling.BILINEAR)
            erased = modes.paste_rgb(image, fill, Image.fromarray(area))
        return Prediction(erased, _to_mask(text) if "mask" in outputs else None)


def _pixels(query: Query) -> int:
    return max(math.prod(query.image.size), math.prod(query.tiling.canvas))


def _to_image(colors: Float[np.ndarray, "h w 3"]) -> Image.Image:
    return Image.fromarray(colors.round().astype(np.uint8))


def _to_mask(text: Bool[np.ndarray, "h w"]) -> Image.Image:
    return Image.fromarray(text).convert("L")
