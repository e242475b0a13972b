"""From an image of any size to its erased version and its stroke mask, at that size."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh
from PIL import Image

from context_jax.config import LabelFormat
from context_jax.config.options import DEFAULT_CHECKPOINT, PredictConfig
from context_jax.imaging.images import Triplet
from context_jax.inference import arguments, channels
from context_jax.inference import demonstrations as demos
from context_jax.inference.arguments import ImageLike
from context_jax.inference.paneled import PanelEraser
from context_jax.inference.query import Prediction, Query
from context_jax.inference.runner import place_on_devices
from context_jax.inference.small.eraser import SmallEraser
from context_jax.inference.tiling import Tiling
from context_jax.parallel import sharding
from context_jax.utils.errors import InputError
from context_jax.utils.files import location
from context_jax.utils.threads import with_results
from context_jax.weights import Weights
from context_jax.weights.loading import load_weights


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
        self._erase = (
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
        if not arguments.is_many(image):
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
            None if region is None else arguments.to_region(region, upright.size),
            given,
        )

    def run(self, queries: Iterable[Query]) -> Iterator[Prediction]:
        with sharding.explain_out_of_memory(self._memory_remedy):
            yield from channels.erase(self._erase, queries)

    def _as_panels(self, demonstrations: Sequence[Triplet]) -> list[Triplet]:
        return [demos.as_panels(triplet, self.config, self.size) for triplet in demonstrations]

    def _predict(self, items: Any, region: ImageLike | None) -> Iterator[Prediction]:
        failures: list[InputError] = []

        def queries(items: Iterator[Any]) -> Iterator[Query]:
            try:
                yield from (self.query(arguments.to_upright(item), region) for item in items)
            except InputError as error:  # Raised once the images before it have been given back.
                failures.append(error)

        for item, (erased, mask) in with_results(lambda xs: self.run(queries(xs)), items):
            if arguments.is_array(item):
                erased, mask = (
                    erased and np.array(erased, item.dtype).reshape(item.shape),
                    mask and np.array(mask),
                )
            yield Prediction(erased, mask)
        if failures:
            raise failures[0]
