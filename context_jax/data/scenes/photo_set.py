"""The data set "synthetic_photos"."""

from context_jax.config import LABELS, SyntheticConfig
from context_jax.data import fonts
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.grounds import Grounds
from context_jax.data.scenes.scene import Scene
from context_jax.data.scenes.styles import two_styles
from context_jax.data.scenes.typesetting import Library
from context_jax.data.source import Source
from context_jax.data.synthetic import listed
from context_jax.imaging.images import Triplet
from context_jax.utils import files
from context_jax.utils.errors import InputError

NAME = "synthetic_photos"
SPLITS = ("train", "validation", "test", "steered")
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp")


class PhotoSource(Source):
    """Scene `i` of a split is always the same.

    Scenes 2i and 2i + 1 are a pair. In a steered pair, both have text in the same two styles, of
    which one is to stay. All pairs of the split "steered" are such, and some of "train".
    """

    def __init__(self, cfg: SyntheticConfig, size: int, split: str = "train") -> None:
        if split not in SPLITS:
            raise InputError(f"{NAME} has no split {split}, only {', '.join(SPLITS)}.")
        super().__init__(f"{NAME}:{split}", frozenset(LABELS))
        self._size, self._split = size, split
        self._count = cfg.scenes if split == "train" else cfg.held_out
        self._steered = {"train": cfg.steered, "steered": 1.0}.get(split, 0.0)
        self.library = Library(listed("fonts", cfg.fonts, fonts.SUFFIXES), _words(cfg.words))
        self.grounds = Grounds(cfg.backgrounds, listed("backgrounds", cfg.backgrounds, _PICTURES))

    def __len__(self) -> int:
        return self._count

    def example_name(self, index: int) -> str:
        return f"{index:06d}"

    def partner(self, index: int) -> int | None:
        return (
            index ^ 1 if self._pair(index).chance(self._steered) and index ^ 1 < len(self) else None
        )

    def read(self, index: int) -> Triplet:
        pair = self._pair(index)
        styles = two_styles(self.library, pair) if pair.chance(self._steered) else []
        dice = Dice(f"{self._split} {index}")
        return Scene(self._size, self.library, self.grounds, dice).render(styles)

    def _pair(self, index: int) -> Dice:
        return Dice(f"{self._split} pair {index // 2}")


def _words(name: str) -> list[str]:
    """Those in ASCII letters, which every Latin font has."""
    if not name:
        return []
    words = files.read_bytes(files.location(name)).decode("utf-8-sig", "replace").split()
    if words := [word for word in words if word.isascii() and word.isalpha()]:
        return words
    raise InputError(f"{name} holds no words of ASCII letters. Save it as UTF-8 text.")
