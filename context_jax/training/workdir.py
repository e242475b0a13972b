"""Guards a workdir: one run at a time, and always the same run."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from flax import traverse_util

from context_jax.config import Config
from context_jax.errors import InputError

# Settings that may differ on resuming, as they change how a run is carried out but not what it is.
_FREE = (
    "mesh.",
    "report.",
    "model.attention",
    "model.remat",
    "data.root",
    "data.validation",
    "data.workers",
    "data.synthetic.held_out",
)


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[None]:
    """Creates the workdir and locks it. The lock ends with the process, however that ends."""
    lock = filelock.FileLock(workdir / ".lock", blocking=False)
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another run is using {workdir}. Choose another --workdir.") from error
    except OSError as error:
        raise InputError(f"The workdir {workdir} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def record_recipe(workdir: epath.Path, cfg: Config, sizes: dict[str, int]) -> None:
    (workdir / "config.json").write_text(json.dumps(_recipe(cfg, sizes), indent=2) + "\n")


def check_recipe(workdir: epath.Path, cfg: Config, sizes: dict[str, int]) -> None:
    """Refuses to continue a run with other settings or data sets of other sizes."""
    try:
        saved = json.loads((workdir / "config.json").read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"{workdir} has checkpoints but no readable config.json.") from error
    # Through Config, so that a setting added since the run began counts as its default.
    recipes = _recipe(Config.from_dict(saved["config"]), saved["examples"]), _recipe(cfg, sizes)
    before, now = (traverse_util.flatten_dict(recipe["config"], sep=".") for recipe in recipes)
    changes = [
        f"{name} was {before[name]!r} and is now {value!r}"
        for name, value in now.items()
        if value != before[name] and not name.startswith(_FREE)
    ] + [
        f"{name} had {count} examples and now has {sizes[name]}"
        for name, count in saved["examples"].items()
        if sizes.get(name, count) != count
    ]
    if changes:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(changes)}. Choose a new --workdir, and to "
            f"go on from this run's weights add --config.init={workdir}."
        )


def _recipe(cfg: Config, sizes: dict[str, int]) -> dict[str, Any]:
    return {"config": dataclasses.asdict(cfg), "examples": sizes}
