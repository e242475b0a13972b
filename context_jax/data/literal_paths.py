"""Makes Orbax, TensorStore and TFDS take any folder's name literally."""

import atexit
import functools
import glob
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from etils import epath

from context_jax.utils.files import is_url

_PATH = type(epath.Path())
_MENDING = threading.Lock()  # Escaping twice would be as wrong as not at all.
# Native code takes only UTF-8. TensorStore splits paths at backslashes and reserves `.__lock`, and
# Orbax takes a folder named `gs:` for a bucket.
_MISREAD = re.compile(r"[\udc80-\udcff\\]|\.__lock|gs:")


def plain(folder: epath.Path) -> epath.Path:
    """`folder`, or a link to it if our libraries would misread its name.

    Every path that goes to them comes through here, so this is also where `epath` is mended.
    """
    mend_epath()
    is_misread = not is_url(folder) and _MISREAD.search(os.fspath(folder))
    return _link(os.path.abspath(folder)) if is_misread else folder


@functools.cache
def _link(target: str) -> epath.Path:
    holder = tempfile.mkdtemp(prefix="context_jax-")
    atexit.register(shutil.rmtree, holder, ignore_errors=True)  # Which does not follow links.
    os.symlink(target, link := epath.Path(holder, "link"), target_is_directory=True)
    return link


def mend_epath() -> None:
    """Stops `epath` from expanding `[`, `*` and `?` in a path's own name, for the whole process.

    Under `run[1]`, Orbax would find none of the parts that it has to merge, and in a bucket it
    would delete the checkpoints of `run1`. Orbax and TFDS make their own path objects, so a
    subclass would not reach them.
    """
    with _MENDING:
        if not hasattr(_PATH.glob, "is_literal"):
            _escape("glob", lambda _: True)
            _escape("rmtree", is_url)
            _escape("unlink", is_url)


def _escape(name: str, is_needed: Callable[[epath.Path], bool]) -> None:
    method = getattr(_PATH, name)

    @functools.wraps(method)
    def escaping(path: epath.Path, *args: Any, **kwargs: Any) -> Any:
        path = _PATH(glob.escape(os.fspath(path))) if is_needed(path) else path
        return method(path, *args, **kwargs)

    vars(escaping)["is_literal"] = True
    setattr(_PATH, name, escaping)
