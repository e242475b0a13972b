"""Guards a workdir: one run at a time, and always the same run."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

import filelock
from etils import epath
from flax import traverse_util

from context_jax.config import Config
from context_jax.data import catalog
from context_jax.parallel import hosts
from context_jax.training.inputs import Inputs
from context_jax.training.schedule import data_by_stage
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import is_url, write_file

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
# These only say where the data is, and its fingerprints say what it is.
_PLACES = (
    "data.train",
    "data.finetune",
    "data.synthetic.fonts",
    "data.synthetic.backgrounds",
    "data.synthetic.words",
)
# What a start that failed early, or the system, leaves in a folder that is otherwise empty.
_LEFTOVERS = re.compile(r"\.lock|\.[0-9a-f]{16}\.partial|\.DS_Store|lost\+found")

Recipe = dict[str, Any]  # The content of config.json.


class Guard(Protocol):
    def __call__(self, is_writing: bool = True) -> None:
        """Raises if the workdir is no longer this run's."""


def unguarded(is_writing: bool = True) -> None:
    """For a lock that cannot be lost, and for the hosts that hold none."""


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[Guard]:
    """Creates the workdir and locks it. The lock ends with the process, however that ends."""
    name, guard = str(workdir / ".lock"), unguarded
    with contextlib.ExitStack() as stack:
        try:
            _refuse_foreign(workdir)
            if is_url(workdir):
                from context_jax.training.lease import Lease  # gcsfs is slow to import.

                guard = stack.enter_context(Lease(name)).check
            else:
                workdir.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(name, blocking=False))
        except (filelock.Timeout, BlockingIOError) as error:
            message = f"Another run is using {workdir}. Choose another --workdir."
            raise InputError(message) from error
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"The workdir {workdir} cannot be written: {reason}.") from error
        yield guard


def _refuse_foreign(workdir: epath.Path) -> None:
    paths = [path for path in workdir.iterdir() if path != workdir] if workdir.is_dir() else []
    names = sorted(path.name for path in paths if not _LEFTOVERS.fullmatch(path.name))
    if names and not read_recipe(workdir):
        raise InputError(
            f"{workdir} is not empty, and has no config.json of a training run. Choose a new or "
            f"empty --workdir. It holds:{listing(names, limit=5)}"
        )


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


def read_recipe(workdir: epath.Path) -> Recipe:
    """Empty if config.json is absent or is some other program's."""
    try:
        found = json.loads((workdir / "config.json").read_bytes())
    except FileNotFoundError, IsADirectoryError, ValueError:
        return {}
    keys = "config", "examples"
    is_ours = isinstance(found, dict) and all(isinstance(found.get(key), dict) for key in keys)
    return found if is_ours and "model" in found["config"] else {}


def make_recipe(cfg: Config, inputs: Inputs) -> Recipe:
    sources = inputs.training.items()
    return {
        "config": dataclasses.asdict(cfg),
        "outputs": inputs.model.outputs,
        "examples": {name: len(source) for name, source in sources},
        "fingerprints": {name: catalog.fingerprint(source, cfg.data) for name, source in sources},
    }


def record_recipe(workdir: epath.Path, recipe: Recipe) -> None:
    write_file(workdir / "config.json", json.dumps(recipe, indent=2) + "\n")


def check_recipe(workdir: epath.Path, saved: Recipe, recipe: Recipe) -> None:
    """Refuses to continue a run with other settings or other data."""
    # Through Config, so that a setting added since the run began counts as its default.
    old, new = (Config.from_dict(x["config"]) for x in (saved, recipe))
    before, now = (_flat(dataclasses.asdict(cfg)) for cfg in (old, new))
    had, has = saved.get("fingerprints", {}), recipe["fingerprints"]  # The first release kept none.
    is_same_data = _by_stage(old, had) == _by_stage(new, has)
    changes = [
        f"{name} was {before[name]!r} and is now {value!r}"
        for name, value in now.items()
        if value != before[name] and not name.startswith(_FREE + _PLACES * is_same_data)
    ]
    for name, count in recipe["examples"].items():
        if saved["examples"].get(name, count) != count:
            changes.append(f"{name} had {saved['examples'][name]} examples and now has {count}")
        elif had.get(name, has[name]) != has[name]:
            changes.append(f"the content of {name} has changed")
    if changes:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(changes)}. Choose a new --workdir, and to "
            f"go on from this run's weights add --config.init={workdir}."
        )


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(settings, sep=".")


def _by_stage(cfg: Config, fingerprints: dict[str, str]) -> list[list[str | None]]:
    return [[fingerprints.get(name) for name in stage] for stage in data_by_stage(cfg)]
