"""Guards a workdir: one run at a time, and always the same run."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from flax import traverse_util

from context_jax import hosts
from context_jax.config import Config
from context_jax.errors import InputError
from context_jax.files import is_url, write_file
from context_jax.training.lease import lease

# Settings that may differ on resuming, as they change how a run is carried out but not what it is.
_FREE = (
    "mesh.",
    "report.",
    "model.attention",
    "model.remat",
    "data.root",
    "data.validation",
    "data.workers",
    "data.cache_gb",
    "data.synthetic.held_out",
)
_LOCAL = {"data.root", "data.workers", "data.cache_gb"}  # These may even differ between hosts.


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[None]:
    """Creates the workdir and locks it. The lock ends with the process, however that ends."""
    name = str(workdir / ".lock")
    with contextlib.ExitStack() as stack:
        try:
            if is_url(workdir):
                stack.enter_context(lease(name))
            else:
                workdir.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(name, blocking=False))
        except (filelock.Timeout, BlockingIOError) as error:
            message = f"Another run is using {workdir}. Choose another --workdir."
            raise InputError(message) from error
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"The workdir {workdir} cannot be written: {reason}.") from error
        yield


def check_hosts_agree(workdir: epath.Path, cfg: Config) -> None:
    """Hosts with different settings would wait for each other, or train on nonsense."""
    settings = {"--workdir": str(workdir)} | _flat(dataclasses.asdict(cfg))
    first, *others = hosts.gather(settings)
    for host, other in enumerate(others, 1):
        for name in first.keys() - _LOCAL:
            if other.get(name) != first[name]:
                raise InputError(
                    f"{name} is {first[name]!r} on host 0 but {other.get(name)!r} on host {host}. "
                    "Give all hosts the same command."
                )


def check_shared(workdir: epath.Path) -> None:
    """Each host writes its own part of a checkpoint, so all must see one folder."""
    hosts.gather(None)  # The first has written by now.
    if not (workdir / "config.json").exists():
        raise InputError(
            f"Host {hosts.index()} does not see the files of host 0 in {workdir}. Choose a "
            "--workdir on a shared disk or in a bucket."
        )


def record_recipe(workdir: epath.Path, cfg: Config, sizes: dict[str, int]) -> None:
    write_file(workdir / "config.json", json.dumps(_recipe(cfg, sizes), indent=2) + "\n")


def check_recipe(workdir: epath.Path, cfg: Config, sizes: dict[str, int]) -> None:
    """Refuses to continue a run with other settings or data sets of other sizes."""
    try:
        saved = json.loads((workdir / "config.json").read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"{workdir} has checkpoints but no readable config.json.") from error
    # Through Config, so that a setting added since the run began counts as its default.
    recipes = _recipe(Config.from_dict(saved["config"]), saved["examples"]), _recipe(cfg, sizes)
    before, now = (_flat(recipe["config"]) for recipe in recipes)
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


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(settings, sep=".")


def _recipe(cfg: Config, sizes: dict[str, int]) -> dict[str, Any]:
    return {"config": dataclasses.asdict(cfg), "examples": sizes}
