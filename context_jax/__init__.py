"""ConText in JAX: erase the text in an image and segment its strokes, steered by an example."""

import importlib
from typing import TYPE_CHECKING, Any

from context_jax.utils.errors import InputError

if TYPE_CHECKING:
    from context_jax.config import LabelFormat, LossConfig, ModelConfig
    from context_jax.imaging.panel_grid import denormalize
    from context_jax.inference.predictor import Predictor
    from context_jax.inference.query import Prediction
    from context_jax.inference.tables import TableEraser
    from context_jax.model.fusion import Aggregation
    from context_jax.model.network import ConText
    from context_jax.training.workbench import (
        aggregation_map,
        attention_map,
        hidden_states,
        load_model,
        loss,
        make_grid,
        save_model,
    )

__all__ = [
    "Aggregation",
    "ConText",
    "InputError",
    "LabelFormat",
    "LossConfig",
    "ModelConfig",
    "Prediction",
    "Predictor",
    "TableEraser",
    "aggregation_map",
    "attention_map",
    "denormalize",
    "hidden_states",
    "load_model",
    "loss",
    "make_grid",
    "save_model",
]

# Where those names live, lightest first.
_HOMES = (
    "config",
    "imaging.panel_grid",
    "inference.predictor",
    "inference.tables",
    "model.fusion",
    "training.workbench",
)


def __getattr__(name: str) -> Any:
    """Loads JAX on first use, so that `--help` and data workers need not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
