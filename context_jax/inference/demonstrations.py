"""The examples that show the model its task: the user's own, or rendered ones."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL.ImageOps import invert

from context_jax.config import Label, LabelFormat, ModelConfig, SyntheticConfig
from context_jax.config.options import MOST_SHOTS
from context_jax.data.folder import open_folder
from context_jax.data.synthetic import SyntheticSource, task_name
from context_jax.imaging import images
from context_jax.imaging.flat_field import as_seen
from context_jax.imaging.images import TEXT, Triplet
from context_jax.inference.tiling import Tiling
from context_jax.utils.errors import InputError
from context_jax.utils.files import absolute, location

_LEAST_PHOTO_SIZE = 448  # Painter's. Models of smaller panels are toys, trained on gradients.
_SCENES = SyntheticConfig(
    colors="light",
    effects=0,
    min_words=6,
    max_words=12,
    min_height=0.1,
    min_weight=0.02,
    max_weight=0.05,
)


def checked(
    demo: object, boxes: Iterable[Iterable[float]] | None, marks: str | None
) -> tuple[Path | None, list[tuple[float, ...]] | None]:
    """The demonstration's full path, and its boxes as plain numbers."""
    if not isinstance(demo, str | os.PathLike | None):
        raise InputError(
            f"A demonstration is the path of a file or folder, not {type(demo).__name__}."
        )
    path = location(absolute(demo)) if demo else None
    try:
        listed = None if boxes is None else [tuple(map(float, box)) for box in boxes]
    except (TypeError, ValueError) as error:
        raise InputError("demo_boxes must be a list of (left, top, right, bottom).") from error
    if listed is not None and not (listed and path and not path.is_dir()):
        raise InputError("--demo-box needs a box, and one picture as --demo.")
    if path and not listed and path.is_file():
        raise InputError(
            f"{demo} is no folder of examples. With a picture, predict and the page need "
            "--demo-box=LEFT,TOP,RIGHT,BOTTOM."
        )
    if path and marks:
        raise InputError("--demo and --marks both say which text goes. Give one of them.")
    return path, listed


def built_in(
    model: ModelConfig, size: int, shots: int = 1, marks: str | None = None
) -> list[Triplet]:
    """Scenes that label all their text, always the same, and like those that `model` has seen.

    With `marks`, only the text that has them. The small network needs none.
    """
    if model.network == "small":
        return []
    if marks:
        if model.flat_field:  # Its rendered words are light, and only what is dark is ink to it.
            raise InputError("This model cannot follow marks. Leave out --marks.")
        return [of_task(model, size, *marks.split("_"))] * shots
    if model.size >= _LEAST_PHOTO_SIZE and not model.flat_field:
        from context_jax.data.scenes.showcase import showcase

        return [showcase(size, number) for number in range(shots)]
    source = SyntheticSource(_SCENES, max(size, 256), "validation")
    scenes = [source[index] for index in range(shots)]
    if not model.flat_field:
        return scenes
    return [Triplet(invert(x.image), x.erased and invert(x.erased), x.mask) for x in scenes]


def of_task(model: ModelConfig, size: int, color: str, mark: str = "") -> Triplet:
    """A scene in which only some words go. It fills one panel, since a part could lack the task."""
    side = max(round(size / (model.pixel_scale or 1)), 1)
    source = SyntheticSource(_SCENES, side, "validation", task_name(color, mark))

    def shows_both(scene: Triplet) -> bool:
        kept = np.asarray(scene.erased) > 190  # Only words are that light.
        return bool(kept.any() and np.asarray(scene.mask).any())

    return next(filter(shows_both, map(source.read, range(len(source)))), source[0])


def from_folder(folder: Path, labels: LabelFormat, shots: int | None) -> list[Triplet]:
    """The first `shots` examples of a plain folder, or all of them."""
    if not folder.is_dir():
        raise InputError(f"The demonstration folder {folder} does not exist.")
    source = open_folder(folder, labels)
    if not (shots or 1) <= len(source) or (shots or len(source)) > MOST_SHOTS:
        most = min(len(source), MOST_SHOTS)
        raise InputError(f"{folder} holds {len(source)} examples. Set --shots to at most {most}.")
    return [source[index] for index in range(shots or len(source))]


def outputs_shown(demonstrations: Sequence[Triplet], cfg: ModelConfig) -> tuple[Label, ...]:
    """A two-column model does each task that it is shown; any other must be shown all it has."""
    if cfg.network == "small":  # Either label tells it which text is meant.
        return cfg.outputs
    shown = tuple(x for x in cfg.outputs if all(getattr(d, x) for d in demonstrations))
    if not shown or (shown != cfg.outputs and not cfg.one_label):
        folders = " and ".join(f"{label}/" for label in cfg.outputs)
        raise InputError(f"This model needs each demonstration to have a label in {folders}.")
    return shown


def as_panels(demonstration: Triplet, cfg: ModelConfig, size: int) -> Triplet:
    """The whole demonstration or, for a model of one pixel scale, its tile with the most text."""
    if cfg.network == "small":  # It reads any size.
        return demonstration
    if not cfg.pixel_scale:
        return images.resize(demonstration, (size, size))
    tiling = Tiling.choose(demonstration.image.size, cfg, size)
    whole, _ = as_seen(demonstration, cfg, tiling.canvas)
    return max(tiling.cut(whole), key=lambda tile: tile.mask.histogram()[TEXT] if tile.mask else 0)
