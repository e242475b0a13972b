"""What both of our formats record beside the parameters."""

import dataclasses
from typing import Any

from context_jax.config import ModelConfig
from context_jax.utils.errors import InputError

FORMAT_VERSION = 1


class DamagedError(InputError):
    """A checkpoint cannot be read, or does not hold what was saved."""


def describe(cfg: ModelConfig, checksums: dict[str, int]) -> dict[str, Any]:
    model = {k: v for k, v in dataclasses.asdict(cfg).items() if k not in cfg.RUNTIME}
    return {"format_version": FORMAT_VERSION, "model": model, "checksums": checksums}


def check_version(description: dict[str, Any], name: object) -> None:
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{name} has checkpoint format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade context_jax."
        )
