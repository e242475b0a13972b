"""A program that imports this package keeps its process as it was."""

import subprocess
import sys

from support import ROOT

PROGRAM = """
import signal, sys, threading, warnings
from etils import epath

def hooks():
    path = type(epath.Path())
    handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]
    reports = sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning
    return path.glob, path.rmtree, path.unlink, handlers, reports

before = hooks()
import context_jax.training.trainer
assert hooks() == before, (hooks(), before)

from context_jax.data.literal_paths import plain
folder = plain(plain(epath.Path(sys.argv[1])))
assert [path.name for path in folder.glob("*")] == ["part"]
"""


def test_importing_replaces_no_hook_and_epath_is_mended_once(tmp_path):
    (tmp_path / "run[1]/part").mkdir(parents=True)
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "run[1]"], cwd=ROOT, check=True)
