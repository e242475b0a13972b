"""What both of our formats record beside the parameters."""

import dataclasses
import os
from typing import Any

import jax

from context_jax.config import ModelConfig
from context_jax.model import Params
from context_jax.utils.errors import InputError, listing

FORMAT_VERSION = 1


class DamagedError(InputError):
    """A checkpoint cannot be read, or does not hold what was saved."""


def describe(cfg: ModelConfig, checksums: dict[str, int]) -> dict[str, Any]:
    model = {k: v for k, v in dataclasses.asdict(cfg).items() if k not in cfg.RUNTIME}
    if model.pop("aggregation"):
        model["aggregation"] = cfg.aggregation_name
    return {"format_version": FORMAT_VERSION, "model": model, "checksums": checksums}


def model_of(description: dict[str, Any], name: object, aggregation: str | type) -> ModelConfig:
    """The recorded model, with the caller's `aggregation`. The recorded one is only compared."""
    needed = description["model"].get("aggregation", "")
    if isinstance(aggregation, str) and aggregation:  # The working directory may change.
        aggregation = os.path.abspath(os.path.expanduser(aggregation))
    cfg = ModelConfig.from_dict(
        description["model"] | {"aggregation": aggregation if needed else ""}
    )
    if needed and needed != cfg.aggregation_name:
        raise InputError(
            f"{name} was trained with an aggregation of its own, the class {needed!r}, and a "
            "checkpoint holds no code. Name the file that defines it, as FILE.py:Class, in "
            "--aggregation (for train, --config.model.aggregation; in Python, aggregation=)."
        )
    return cfg


def check_shapes(cfg: ModelConfig, found: Params, name: object) -> None:
    """`found` needs only the shapes of the saved parameters."""
    from context_jax.model.network import param_shapes  # The small network starts without Flax.

    saved, expected = (
        {k: x.shape for k, x in by_name(t).items()} for t in (found, param_shapes(cfg))
    )
    if wrong := sorted({path for path, _ in saved.items() ^ expected.items()}):
        raise InputError(f"In {name}, these do not fit the model's sizes:{listing(wrong)}")


def by_name(params: Params) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(keys, simple=True, separator="."): x for keys, x in leaves}


def check_version(description: dict[str, Any], name: object) -> None:
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{name} has checkpoint format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade context_jax."
        )
