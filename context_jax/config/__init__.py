"""Every setting, with its default and its limits. The defaults are the paper's ConText.

Config files and flags edit a `ConfigDict`; `freeze` then turns it into these dataclasses, and each
part of the library receives only its own section.
"""

import dataclasses
import re
from typing import ClassVar, Literal

from ml_collections import ConfigDict

from context_jax.config.section import Section, within

Label = Literal["erased", "mask"]
Kernel = Literal["auto", "xla", "gpu", "cudnn", "tpu", "dense"]
LABELS: tuple[Label, ...] = ("erased", "mask")


@dataclasses.dataclass(frozen=True)
class SmallConfig(Section):
    """The U-Nets of the small network: a width and a number of blocks for each halving."""

    prefix = "model.small."

    backbone: Literal["timm/resnet18.a1_in1k", ""] = "timm/resnet18.a1_in1k"
    finder_widths: tuple[int, ...] = within((16, 32, 64, 128, 128), 1)
    finder_depths: tuple[int, ...] = (0, 1, 1, 1, 0)
    fill_widths: tuple[int, ...] = within((16, 32, 64, 64), 1)
    fill_depths: tuple[int, ...] = (0, 1, 1, 1)
    scout_widths: tuple[int, ...] = within((), 1)  # Without a scout, the finder looks everywhere.
    scout_depths: tuple[int, ...] = ()
    style_width: int = within(48, 1)

    def validate(self) -> None:
        self.require(len(self.scout_widths) != 1, "scout_widths", "none, or two or more widths")
        for part in ("finder", "fill", "scout"):
            levels = len(getattr(self, f"{part}_widths"))
            self.require(
                part == "scout" or 4 <= levels <= 6, f"{part}_widths", "four to six widths"
            )
            fits = len(getattr(self, f"{part}_depths")) == levels
            self.require(fits, f"{part}_depths", f"as many as model.small.{part}_widths")

    @property
    def stride(self) -> int:
        """What the side of a picture must be a multiple of."""
        return 2 ** max(len(self.finder_widths), len(self.fill_widths), len(self.scout_widths) + 1)


@dataclasses.dataclass(frozen=True)
class ModelConfig(Section):
    """The network. docs/model.md relates these settings to the paper's variants."""

    prefix = "model."
    # How the network runs rather than what it computes; a checkpoint does not record these.
    RUNTIME: ClassVar = ("dtype", "attention", "remat")

    network: Literal["paper", "small"] = "paper"
    small: SmallConfig = SmallConfig()

    size: int = within(1024, 1)
    patch: int = within(32, 1)
    width: int = within(1024, 1)
    depth: int = within(24, 4)
    heads: int = within(16, 1)
    mlp_ratio: int = within(4, 1)
    decoder_width: int = within(64, 1)
    context_heads: int = within(8, 1)
    position_grid: int = within(14, 1)

    fusion: Literal["aggregation", "linear", "baseline"] = "aggregation"
    aggregation: str | type = ""  # In place of the paper's: "FILE.py:Class", or the class itself.
    learn_alphas: bool = True
    pixel_head: bool = True
    outputs: tuple[Label, ...] = LABELS
    given: Literal["", "erased", "mask"] = ""
    pixel_scale: float = 0.0
    flat_field: int = within(0, 0, 1000)

    # Block indices; -1 and () follow the depth. Read them through the properties below.
    fusion_block: int = within(-1, -1)
    ensemble_block: int = within(-1, -1)
    tap_blocks: tuple[int, ...] = ()

    drop_path: float = within(0.1, 0, 0.9)
    context_dropout: float = within(0.1, 0, 0.9)
    context_drop_path: float = within(0.3, 0, 0.9)

    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    attention: Kernel = "auto"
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
        return 0 if self.one_label else 3 * self.depth // 8

    @property
    def taps(self) -> tuple[int, ...]:
        return self.tap_blocks or tuple(self.depth * quarter // 4 - 1 for quarter in (1, 2, 3, 4))

    @property
    def reads(self) -> frozenset[Label]:
        """The labels that the model is shown; the panels of any other stay hidden."""
        return frozenset(label for label in LABELS if label in (*self.outputs, self.given))

    @property
    def one_label(self) -> bool:
        """Whether the grid has a single label column, which holds the label of the task at hand."""
        return self.fusion == "baseline"

    @property
    def streams(self) -> tuple[str, ...]:
        """One for each column. A single label column has the mask's token, whatever its task."""
        return ("image", "mask") if self.one_label else ("image", *LABELS)

    @property
    def columns(self) -> int:
        return len(self.streams)

    @property
    def has_aggregation(self) -> bool:
        return self.network == "paper" and self.fusion == "aggregation"

    @property
    def aggregation_name(self) -> str:
        """The name of the user's class, which is all that a checkpoint records of it."""
        code = self.aggregation
        return code.rpartition(":")[2] if isinstance(code, str) else code.__name__

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of tokens in one stream."""
        return 2 * self.size // self.patch, self.size // self.patch

    def validate(self) -> None:
        self.require(self.size % self.patch == 0, "size", f"a multiple of the patch ({self.patch})")
        if self.network == "small":
            needs = {"fusion": "aggregation", "given": "", "flat_field": 0, "pixel_scale": 1.0}
            for name, value in (needs | {"patch": self.small.stride}).items():
                self.require(getattr(self, name) == value, name, f"{value!r} in the small network")
        for name in ("heads", "context_heads") if self.has_aggregation else ("heads",):
            divides = self.width % getattr(self, name) == 0
            self.require(divides, name, f"a divisor of the width ({self.width})")
        self.require(
            self.outputs and len(set(self.outputs)) == len(self.outputs),
            "outputs",
            "erased, mask or both",
        )
        object.__setattr__(self, "outputs", tuple(sorted(self.outputs)))
        self.require(self.given not in self.outputs, "given", "a label that model.outputs lacks")
        self.require(not (self.given and self.one_label), "given", "empty in a two-column baseline")
        fits = self.has_aggregation or not self.aggregation
        self.require(fits, "aggregation", "empty unless model.network=paper, fusion=aggregation")
        self.require(
            self.pixel_scale or not self.flat_field, "flat_field", "0 without model.pixel_scale"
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
    """The rendered data sets. "synthetic_photos" reads only the settings down to `steered`."""

    prefix = "data.synthetic."

    scenes: int = within(100_000, 1)
    held_out: int = within(256, 1)
    fonts: str = ""
    backgrounds: str = ""
    words: str = ""
    steered: float = within(0.0, 0, 1)
    colors: Literal["any", "light"] = "any"
    effects: float = within(0.35, 0, 1)
    min_words: int = 1
    max_words: int = within(8, 1)
    min_height: float = within(0.04, 0.001, 1)
    max_height: float = within(0.3, 0.001, 1)
    min_weight: float = within(0.0, 0, 0.25)
    max_weight: float = within(0.02, 0, 0.25)
    max_angle: float = within(20.0, 0, 180)

    def validate(self) -> None:
        self.require(self.min_words <= self.max_words, "min_words", "at most max_words")
        self.require(self.min_height <= self.max_height, "min_height", "at most max_height")
        self.require(self.min_weight <= self.max_weight, "min_weight", "at most max_weight")


@dataclasses.dataclass(frozen=True)
class AugmentConfig(Section):
    """Applied to each row of a grid on its own. The defaults are Painter's."""

    prefix = "data.augment."

    min_area: float = within(0.3, 0.001, 1)
    max_aspect: float = within(4 / 3, 1)
    max_zoom: float = within(1.25, 1)
    flip: bool = False
    jitter: float = within(0.8, 0, 1)
    brightness: float = within(0.4, 0, 1)
    contrast: float = within(0.4, 0, 1)
    saturation: float = within(0.2, 0, 1)
    hue: float = within(0.1, 0, 0.5)
    ghost: float = within(0.0, 0, 1)
    grain: float = within(0.0, 0, 1)
    stain: float = within(0.0, 0, 1)


@dataclasses.dataclass(frozen=True)
class DataConfig(Section):
    prefix = "data."

    train: tuple[str, ...] = ("hiertext",)
    finetune: tuple[str, ...] = ()
    validation: str = ""
    root: str = "~/tensorflow_datasets"
    self_prompt: float = within(0.2, 0, 1)
    hidden_share: float = within(0.85, 0.01, 1)
    hide_query: float = within(0.1, 0, 1)
    echoes: int = within(1, 1)
    workers: int = 0
    cache_gb: float = 1.0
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
    area_weight: float = 1.0
    coarse_weight: float = 1.0
    scout_weight: float = 1.0
    beta: float = within(0.01, 1e-6)


@dataclasses.dataclass(frozen=True)
class OptimizerConfig(Section):
    prefix = "optimizer."

    kind: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 1e-4
    weight_decay: float = 0.1
    beta1: float = within(0.9, 0, 0.9999)
    beta2: float = within(0.999, 0, 0.999999)
    clip_norm: float = within(3.0, 1e-6)
    layer_decay: float = within(1.0, 0, 1)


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
    validation_examples: int = within(128, 1)
    checkpoint_every: int = 500
    keep_checkpoints: int = within(2, 1)
    best_by: Literal["fgiou", "psnr"] = "fgiou"
    profile: tuple[int, ...] = ()  # The first and the last step to trace.

    def validate(self) -> None:
        is_span = len(self.profile) == 2 and 1 <= self.profile[0] <= self.profile[1]
        self.require(is_span or not self.profile, "profile", "a first and a last step, such as 5,8")


@dataclasses.dataclass(frozen=True)
class Config(Section):
    seed: int = within(0, 0, 2**31 - 1)
    init: str = ""
    batch_size: int = within(64, 1)
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    mesh: MeshConfig = MeshConfig()
    report: ReportConfig = ReportConfig()

    def validate(self) -> None:
        # Its finder is to find all text. `training.steering` teaches it to choose.
        is_plain = self.model.network != "small" or not self.data.synthetic.steered
        self.data.synthetic.require(is_plain, "steered", "0 for the small network")

    @property
    def new_examples(self) -> int:
        """In each batch. The rest are echoes of earlier ones."""
        return self.batch_size // self.data.echoes


def default_config() -> ConfigDict:
    """The defaults, for a config file to edit. Locked, so that a misspelt field raises."""
    return ConfigDict(dataclasses.asdict(Config())).lock()


def freeze(config: ConfigDict) -> Config:
    return Config.from_dict(config.to_dict())
