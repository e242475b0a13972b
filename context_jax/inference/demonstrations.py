"""The examples that show the model its task: the user's own, or rendered ones."""

from collections.abc import Sequence
from pathlib import Path

from context_jax import images
from context_jax.config import MOST_SHOTS, Label, LabelFormat, ModelConfig, SyntheticConfig
from context_jax.data.folder import open_folder
from context_jax.data.synthetic import SyntheticSource
from context_jax.errors import InputError
from context_jax.images import TEXT, Triplet
from context_jax.inference.tiling import Tiling


def built_in(size: int, shots: int = 1, name: str = "synthetic") -> list[Triplet]:
    """Scenes of light words on darker gradients, always the same."""
    cfg = SyntheticConfig(
        colors="light",
        effects=0,
        min_words=6,
        max_words=12,
        min_height=0.1,
        min_weight=0.02,
        max_weight=0.05,
    )
    scenes = SyntheticSource(cfg, max(size, 256), "validation", name)
    return [scenes[index] for index in range(shots)]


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
    shown = tuple(x for x in cfg.outputs if all(getattr(d, x) for d in demonstrations))
    if not shown or (shown != cfg.outputs and cfg.fusion != "baseline"):
        folders = " and ".join(f"{label}/" for label in cfg.outputs)
        raise InputError(f"This model needs each demonstration to have a label in {folders}.")
    return shown


def as_panels(demonstration: Triplet, cfg: ModelConfig, size: int) -> Triplet:
    """The whole demonstration or, for a model of one pixel scale, its tile with the most text."""
    if not cfg.pixel_scale:
        return images.resize(demonstration, (size, size))
    tiles = Tiling.choose(demonstration.image.size, cfg, size).cut(demonstration)
    return max(tiles, key=lambda tile: tile.mask.histogram()[TEXT] if tile.mask else 0)
