"""What a predictor is loaded from. It stands for the predictor in a pickle and in a record."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, list_files, location

_NO_EFFECT = ("batch_size", "demo")  # On a result. For the latter, its files count instead.
_processes: set[int] = set()  # Those that have made a recipe: this one, or any it was forked from.


class Recipe:
    """A resolved checkpoint, and the keywords of `Predictor.load`."""

    def __init__(self, checkpoint: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self.checkpoint, self.options = os.fspath(checkpoint), options
        # Now, since a predictor has read them and will not notice a change.
        demo = location(x) if (x := options["demo"]) else None
        self._shown = demo and [(str(x.relative_to(demo)), digest(x)) for x in files_of(demo)]
        _processes.add(os.getpid())

    def fingerprint(self) -> str:
        """Differs whenever the results would."""
        options = {name: x for name, x in self.options.items() if name not in _NO_EFFECT}
        files = []
        if isinstance(code := options["aggregation"], str):
            files.append((code, digest(location(code.rpartition(":")[0]))))
        facts = _digests(location(self.checkpoint)), self._shown, files, sorted(options.items())
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def files_of(demo: Path | None) -> list[Path]:
    """Those of a demonstration, which is a folder or one picture."""
    if not (demo and demo.exists()):
        return []
    return list_files(demo) if demo.is_dir() else [demo]


def follow[Loaded](load: Callable[..., Loaded], recipe: Recipe, fingerprint: str) -> Loaded:
    """Unpickles a predictor."""
    if _processes - {os.getpid()}:
        raise InputError('JAX hangs in a forked process. Use the start method "spawn".')
    if Recipe(recipe.checkpoint, recipe.options).fingerprint() != fingerprint:
        raise InputError(
            f"{recipe.checkpoint} or its demonstrations have changed since the predictor was "
            "pickled. Load it again."
        )
    return load(recipe.checkpoint, **recipe.options)


def _digests(path: Any) -> object:
    if not path.is_dir():
        return digest(path)
    # Orbax keeps the numbers themselves in d/, under random names that its manifests list.
    return sorted((x.name, _digests(x)) for x in path.iterdir() if x.name != "d")
