"""The options of commands, as against the recipe of a run, which `Config` holds."""

import dataclasses
import enum
import re
from typing import Literal

from context_jax.config import DataConfig, Kernel, LabelFormat, ModelConfig
from context_jax.config.section import Section, within
from context_jax.utils.errors import InputError


class Shipped(enum.StrEnum):
    """Unlike a name that a user types, this never stands for a folder that has that name too."""

    SMALL = "small"


DEFAULT_CHECKPOINT = Shipped.SMALL
CHECKPOINT_HELP = (
    "small (the default, which comes with the package), contextv or context (the paper's, fetched "
    "on first use), or a folder or file"
)
EXTRAS = ("area", "soft-mask", "text-layer", "boxes")  # What `predict --also` can write.
MARKS = [f"{x}_{y}" for x in ("red", "green", "blue") for y in ("box", "circle", "stroke")]
MOST_SHOTS = 16  # Each demonstration costs as much as the query itself; the paper uses up to 5.
_SMALL_WINDOW = 384  # The small network reads any size. Of a smaller one, too much is margin.


@dataclasses.dataclass(frozen=True)
class PredictConfig(Section):
    """The options of prediction, which docs/predict.md explains. None leaves the choice to us."""

    size: int | None = within(None, 1, 8192)
    tile: int | None = None
    shots: int | None = within(None, 1, MOST_SHOTS)
    double: bool = False
    marks: str | None = None
    threshold: float = within(0.5, 0, 1)
    dilation: int = within(3, 0, 1000)
    dtype: Literal["bfloat16", "float32"] | None = None
    attention: Kernel = "auto"
    batch_size: int | None = within(None, 1)
    aggregation: str | None = None

    def validate(self) -> None:
        self.require(not self.tile or self.tile >= 16, "tile", "0, or at least 16")
        self.require(self.marks in (None, *MARKS), "marks", f"one of {', '.join(MARKS)}")

    def panel_size(self, model: ModelConfig) -> int:
        size = self.size or (_SMALL_WINDOW if model.network == "small" else model.size)
        self.require(size % model.patch == 0, "size", f"a multiple of the patch ({model.patch})")
        return size


@dataclasses.dataclass(frozen=True)
class EvaluateConfig(Section):
    """The options of evaluation, which docs/evaluate.md explains."""

    prefix = "--"

    dataset: str = ""
    checkpoint: str = DEFAULT_CHECKPOINT
    predictions: str = ""
    root: str = DataConfig.root
    protocol: Literal["honest", "official"] = "honest"
    demo: str = ""
    fallback_demo: str = ""
    trials: int = within(3, 1)
    seed: int = 0
    fid: bool = False
    fid_weights: str = ""
    ocr: bool = True
    predict: PredictConfig = PredictConfig()
    labels: LabelFormat = DataConfig.labels

    def validate(self) -> None:
        several = (self.predict.shots or 1) > 1
        self.require(not several or self.demo != "ground-truth", "demo", "other with --shots")


@dataclasses.dataclass(frozen=True)
class CompareConfig(Section):
    """The options of `evaluate --compare`."""

    prefix = "--"

    compare: tuple[str, ...] = ()
    by: str = ""
    seed: int = 0

    def validate(self) -> None:
        self.require(2 <= len(self.compare) <= 26, "compare", "2 to 26 folders of scores")  # A to Z


@dataclasses.dataclass(frozen=True)
class ExportConfig(Section):
    """The options of a StableHLO file, beside those of its predictor."""

    prefix = "--"

    platform: Literal["cpu", "cuda", "tpu"] = "cpu"
    shape: str = ""

    @property
    def width_and_height(self) -> tuple[int, ...]:
        match = re.fullmatch(r"([0-9]{1,4})x([0-9]{1,4})", self.shape)
        return tuple(map(int, match.groups())) if match else ()

    def validate(self) -> None:
        is_shape = not self.shape or min(self.width_and_height, default=0) > 0
        self.require(is_shape, "shape", "a width and a height under 10000, such as 1280x720")


@dataclasses.dataclass(frozen=True)
class HostsConfig(Section):
    """Several hosts, where no scheduler says which they are."""

    prefix = "--"

    coordinator: str = ""
    hosts: int = within(1, 1)
    host_index: int = 0

    def validate(self) -> None:
        is_address = re.fullmatch(r".+:[0-9]{1,5}", self.coordinator)
        is_complete = is_address if self.hosts > 1 else not self.coordinator
        if self.host_index >= self.hosts or not is_complete:
            raise InputError(
                "For several hosts, give each the same --coordinator=HOST:PORT and --hosts=N, and "
                "its own --host-index from 0 to N - 1."
            )
