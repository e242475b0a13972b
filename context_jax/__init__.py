"""ConText in JAX: erase the text in an image and segment its strokes, steered by an example."""

from typing import TYPE_CHECKING, Any

from context_jax.utils.errors import InputError

if TYPE_CHECKING:
    from context_jax.inference.predictor import Prediction, Predictor

__all__ = ["InputError", "Prediction", "Predictor"]


def __getattr__(name: str) -> Any:
    """Loads JAX on first use, so that `--help` and data workers need not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from context_jax.inference import predictor

    return getattr(predictor, name)
