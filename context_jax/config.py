"""Every setting, with its default and its limits. The defaults are the paper's ConText.

Config files and flags edit a `ConfigDict`; `freeze` then turns it into these dataclasses, and each
part of the library receives only its own section.
"""

import dataclasses
import math
import numbers
import re
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from ml_collections import ConfigDict

from context_jax.errors import InputError

Label = Literal["erased", "mask"]
LABELS: tuple[Label, ...] = ("erased", "mask")

DEFAULT_CHECKPOINT = "hf://ferenas/ConText/contextv.pt"
MOST_SHOTS = 16  # Each demonstration costs as much as the query itself; the paper uses up to 5.


def _within(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value, or each of whose values, lies in [low, high]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


@dataclasses.dataclass(frozen=True)
class Section:
    """A group of settings that checks its types and ranges when it is made."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.type
            values: tuple = (value,)
            if type(None) in typing.get_args(kind):
                values, kind = values * (value is not None), typing.get_args(kind)[0]
            if typing.get_origin(kind) is tuple:
                self.require(isinstance(value, tuple | list), field.name, "a list")
                values, kind = tuple(value), typing.get_args(kind)[0]
                object.__setattr__(self, field.name, values)  # JSON gives lists.
            for item in values:
                self._check(field, kind, item)
        self.validate()

    def _check(self, field: dataclasses.Field, kind: Any, value: Any) -> None:
        if typing.get_origin(kind) is Literal:
            choices = typing.get_args(kind)
            self.require(value in choices, field.name, f"one of {', '.join(map(repr, choices))}")
        elif kind in (int, float):
            low, high = field.metadata.get("range", (0, math.inf))
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
            fits = is_number and math.isfinite(value) and low <= value <= high
            noun = "a whole number" if kind is int else "a number"
            self.require(fits, field.name, f"{noun} {span}")
        else:
            noun = {bool: "true or false", str: "text"}.get(kind, kind.__name__)
            self.require(isinstance(value, kind), field.name, noun)

    def validate(self) -> None:
        """Checks what involves more than a type and a range."""

    def require(self, holds: object, name: str, expected: str) -> None:
        if not holds:
            found = getattr(self, name)
            raise InputError(f"{self.prefix}{name} must be {expected}, not {found!r}.")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        kinds: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
        if unknown := sorted(values.keys() - kinds.keys()):
            raise InputError(f"There is no setting {cls.prefix}{unknown[0]}.")
        nested = {
            name: kinds[name].from_dict(value)
            for name, value in values.items()
            if isinstance(value, Mapping) and hasattr(kinds[name], "from_dict")
        }
        return cls(**{**values, **nested})


@dataclasses.dataclass(frozen=True)
class ModelConfig(Section):
    """The network. docs/model.md relates these settings to the paper's variants."""

    prefix = "model."
    # How the network runs rather than what it computes; a checkpoint does not record these.
    RUNTIME: ClassVar = ("dtype", "attention", "remat")

    size: int = _within(1024, 1)
    patch: int = _within(32, 1)
    width: int = _within(1024, 1)
    depth: int = _within(24, 4)
    heads: int = _within(16, 1)
    mlp_ratio: int = _within(4, 1)
    decoder_width: int = _within(64, 1)
    context_heads: int = _within(8, 1)
    position_grid: int = _within(14, 1)

    fusion: Literal["aggregation", "linear", "baseline"] = "aggregation"
    learn_alphas: bool = True
    pixel_head: bool = True
    outputs: tuple[Label, ...] = LABELS
    given: Literal["", "erased", "mask"] = ""
    pixel_scale: float = 0.0

    # Block indices; -1 and () follow the depth. Read them through the properties below.
    fusion_block: int = _within(-1, -1)
    ensemble_block: int = _within(-1, -1)
    tap_blocks: tuple[int, ...] = ()

    drop_path: float = _within(0.1, 0, 0.9)
    context_dropout: float = _within(0.1, 0, 0.9)
    context_drop_path: float = _within(0.3, 0, 0.9)

    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    attention: Literal["auto", "xla", "gpu", "tpu", "dense"] = "auto"
    remat: bool = False

    @property
    def fuse_after(self) -> int:
        return self.fusion_block if self.fusion_block >= 0 else max(self.depth // 8, 1) - 1

    @property
    def early_blocks(self) -> range:
        return range(self.fuse_after + 1)

    @property
    def late_blocks(self) -> range:
        return range(self.fuse_after + 1, self.depth)

    @property
    def ensemble_from(self) -> int:
        if self.ensemble_block >= 0:
            return self.ensemble_block
        return 0 if self.fusion == "baseline" else 3 * self.depth // 8

    @property
    def taps(self) -> tuple[int, ...]:
        return self.tap_blocks or tuple(self.depth * quarter // 4 - 1 for quarter in (1, 2, 3, 4))

    @property
    def reads(self) -> frozenset[Label]:
        """The labels that the model is shown; the panels of any other stay hidden."""
        return frozenset(label for label in LABELS if label in (*self.outputs, self.given))

    @property
    def columns(self) -> int:
        """The image's, and one for each label or for the baseline's only one."""
        return 2 if self.fusion == "baseline" else 3

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of tokens in one stream."""
        return 2 * self.size // self.patch, self.size // self.patch

    def validate(self) -> None:
        self.require(self.size % self.patch == 0, "size", f"a multiple of the patch ({self.patch})")
        for name in ("heads", "context_heads") if self.fusion == "aggregation" else ("heads",):
            divides = self.width % getattr(self, name) == 0
            self.require(divides, name, f"a divisor of the width ({self.width})")
        self.require(
            self.outputs and len(set(self.outputs)) == len(self.outputs),
            "outputs",
            "erased, mask or both",
        )
        object.__setattr__(self, "outputs", tuple(sorted(self.outputs)))
        self.require(self.given not in self.outputs, "given", "a label that model.outputs lacks")
        self.require(
            not self.given or self.fusion != "baseline", "given", "empty in a two-column baseline"
        )
        last = self.depth - 1
        self.require(
            list(self.taps) == sorted(set(self.taps)) and self.taps[-1] == last,
            "tap_blocks",
            f"rising and end at the last block ({last})",
        )
        latest = min(self.taps[0], last - 1)
        self.require(self.fuse_after <= latest, "fusion_block", f"at most {latest}")


def parse_levels(text: str) -> range | None:
    """Reads "100" or "1-255" as a range of mask values; None if it is neither."""
    match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text)
    return (range(int(match[1]), int(match[2] or match[1]) + 1) or None) if match else None


@dataclasses.dataclass(frozen=True)
class LabelFormat(Section):
    """How the label files of a plain folder are to be read."""

    prefix = "data.labels."

    text: str = "white"
    ignore: str = ""
    orientation: Literal["auto", "stored", "upright"] = "auto"

    def validate(self) -> None:
        values = "a value such as 100 or a range such as 1-255"
        named = self.text in ("white", "black")
        self.require(named or parse_levels(self.text), "text", f"white, black, {values}")
        self.require(not self.ignore or parse_levels(self.ignore), "ignore", values)
        self.require(not (named and self.ignore), "text", "a value or a range when ignore is set")


@dataclasses.dataclass(frozen=True)
class SyntheticConfig(Section):
    """The rendered data set named "synthetic"."""

    prefix = "data.synthetic."

    scenes: int = _within(100_000, 1)
    held_out: int = _within(256, 1)
    fonts: str = ""
    backgrounds: str = ""
    colors: Literal["any", "light"] = "any"
    effects: float = _within(0.35, 0, 1)
    min_words: int = 1
    max_words: int = _within(8, 1)
    min_height: float = _within(0.04, 0.001, 1)
    max_height: float = _within(0.3, 0.001, 1)
    min_weight: float = _within(0.0, 0, 0.25)
    max_weight: float = _within(0.02, 0, 0.25)
    max_angle: float = _within(20.0, 0, 180)

    def validate(self) -> None:
        self.require(self.min_words <= self.max_words, "min_words", "at most max_words")
        self.require(self.min_height <= self.max_height, "min_height", "at most max_height")
        self.require(self.min_weight <= self.max_weight, "min_weight", "at most max_weight")


@dataclasses.dataclass(frozen=True)
class AugmentConfig(Section):
    """Applied to each row of a grid on its own. The defaults are Painter's."""

    prefix = "data.augment."

    min_area: float = _within(0.3, 0.001, 1)
    max_aspect: float = _within(4 / 3, 1)
    max_zoom: float = _within(1.25, 1)
    flip: bool = False
    jitter: float = _within(0.8, 0, 1)
    brightness: float = _within(0.4, 0, 1)
    contrast: float = _within(0.4, 0, 1)
    saturation: float = _within(0.2, 0, 1)
    hue: float = _within(0.1, 0, 0.5)
    ghost: float = _within(0.0, 0, 1)
    grain: float = _within(0.0, 0, 1)


@dataclasses.dataclass(frozen=True)
class DataConfig(Section):
    prefix = "data."

    train: tuple[str, ...] = ("hiertext",)
    finetune: tuple[str, ...] = ()
    validation: str = ""
    root: str = "~/tensorflow_datasets"
    self_prompt: float = _within(0.2, 0, 1)
    hidden_share: float = _within(0.85, 0.01, 1)
    hide_query: float = _within(0.1, 0, 1)
    workers: int = 0
    labels: LabelFormat = LabelFormat()
    augment: AugmentConfig = AugmentConfig()
    synthetic: SyntheticConfig = SyntheticConfig()

    def validate(self) -> None:
        self.require(self.train and all(self.train), "train", "one or more data sets")


@dataclasses.dataclass(frozen=True)
class LossConfig(Section):
    prefix = "loss."

    mask_weight: float = 1.0
    erased_weight: float = 0.3  # Appendix B.1; the released code uses 1.
    pixel_weight: float = 1.0
    beta: float = _within(0.01, 1e-6)


@dataclasses.dataclass(frozen=True)
class OptimizerConfig(Section):
    prefix = "optimizer."

    kind: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 1e-4
    weight_decay: float = 0.1
    beta1: float = _within(0.9, 0, 0.9999)
    beta2: float = _within(0.999, 0, 0.999999)
    clip_norm: float = _within(3.0, 1e-6)
    layer_decay: float = _within(1.0, 0, 1)


@dataclasses.dataclass(frozen=True)
class ScheduleConfig(Section):
    """The length of each stage. A number of steps, when not 0, replaces the epochs."""

    prefix = "schedule."

    epochs: float = 150.0
    steps: int = 0
    warmup_epochs: float = 1.0
    finetune_epochs: float = 2.0
    finetune_steps: int = 0
    finetune_rate: float = 0.1

    def validate(self) -> None:
        self.require(self.epochs or self.steps, "epochs", "above 0 unless schedule.steps is set")


@dataclasses.dataclass(frozen=True)
class MeshConfig(Section):
    """How a batch and the parameters are spread over devices. None of it changes the result."""

    prefix = "mesh."

    fsdp: int = 0
    device_batch: int = 0
    min_sharded_size: int = 2**18


@dataclasses.dataclass(frozen=True)
class ReportConfig(Section):
    """Intervals in steps; 0 means only at the end."""

    prefix = "report."

    summary_every: int = 20
    validate_every: int = 500
    validation_examples: int = _within(128, 1)
    checkpoint_every: int = 500
    keep_checkpoints: int = _within(2, 1)
    best_by: Literal["fgiou", "psnr"] = "fgiou"


@dataclasses.dataclass(frozen=True)
class Config(Section):
    seed: int = _within(0, 0, 2**31 - 1)
    init: str = ""
    batch_size: int = _within(64, 1)
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    mesh: MeshConfig = MeshConfig()
    report: ReportConfig = ReportConfig()


@dataclasses.dataclass(frozen=True)
class PredictConfig(Section):
    """The options of prediction, which docs/predict.md explains. None leaves the choice to us."""

    size: int | None = _within(None, 1, 8192)
    tile: int | None = None
    shots: int | None = _within(None, 1, MOST_SHOTS)
    double: bool = False
    threshold: float = _within(0.5, 0, 1)
    dilation: int = _within(3, 0, 1000)
    dtype: Literal["bfloat16", "float32"] | None = None
    batch_size: int | None = _within(None, 1)

    def validate(self) -> None:
        self.require(not self.tile or self.tile >= 16, "tile", "0, or at least 16")

    def panel_size(self, model: ModelConfig) -> int:
        size = self.size or model.size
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
    demo: str = "random"
    fallback_demo: str = ""
    trials: int = _within(3, 1)
    seed: int = 0
    fid: bool = False
    fid_weights: str = ""
    predict: PredictConfig = PredictConfig()
    labels: LabelFormat = LabelFormat()

    def validate(self) -> None:
        several = (self.predict.shots or 1) > 1
        self.require(not several or self.demo != "ground-truth", "demo", "other with --shots")


@dataclasses.dataclass(frozen=True)
class HostsConfig(Section):
    """Several hosts, where no scheduler says which they are."""

    prefix = "--"

    coordinator: str = ""
    hosts: int = _within(1, 1)
    host_index: int = 0

    def validate(self) -> None:
        is_address = re.fullmatch(r".+:[0-9]{1,5}", self.coordinator)
        is_complete = is_address if self.hosts > 1 else not self.coordinator
        if self.host_index >= self.hosts or not is_complete:
            raise InputError(
                "For several hosts, give each the same --coordinator=HOST:PORT and --hosts=N, and "
                "its own --host-index from 0 to N - 1."
            )


def default_config() -> ConfigDict:
    """The defaults, for a config file to edit. Locked, so that a misspelt field raises."""
    return ConfigDict(dataclasses.asdict(Config())).lock()


def freeze(config: ConfigDict) -> Config:
    return Config.from_dict(config.to_dict())
