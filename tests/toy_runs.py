"""Starting, watching and reading toy training runs."""

import json
import socket
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
from support import ROOT, TINY, start_command

STEPS = 60
DEMO = f"--config={ROOT / 'configs' / 'demo.py'}"
# Tests share these settings wherever they can, and so share one compiled step.
RUN = [
    DEMO,
    *TINY,
    "--config.data.augment.jitter=0.8",
    "--config.data.finetune=synthetic:validation",
    "--config.schedule.steps=40",
    "--config.schedule.finetune_steps=20",
    "--config.mesh.device_batch=4",
    "--config.mesh.min_sharded_size=64",
    "--config.report.checkpoint_every=7",
    "--config.report.validate_every=25",
]


def logged(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def saved(workdir, folder="checkpoints"):
    return sorted(int(path.name) for path in (workdir / folder).iterdir() if path.name.isdigit())


def final_state(workdir):
    def read(path):
        shapes = reader.metadata(path).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        return reader.restore(path, restore_args=as_numpy)

    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
        return [read(workdir / f"checkpoints/{STEPS}/{item}") for item in ("params", "optimizer")]


def start(workdir, *flags, hosts=1, **options):
    """One process for each host, on loopback."""
    places = [[]]
    if hosts > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
        places = [[address, f"--hosts={hosts}", f"--host-index={i}"] for i in range(hosts)]
    flags = *RUN, *flags, f"--workdir={workdir}"
    return [start_command("train", *flags, *x, start_new_session=True, **options) for x in places]


def wait_for(condition, processes):
    deadline = time.monotonic() + 300
    while not condition():
        for process in processes:
            assert process.poll() is None or condition(), process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def start_until(workdir, step, *flags, **options):
    """Starts a run, and returns its processes once it has logged `step`."""
    processes, lines = start(workdir, *flags, **options), workdir / "metrics.jsonl"
    wait_for(lambda: lines.exists() and lines.read_bytes().count(b"\n") >= step, processes)
    return processes


def finish(processes, status=0, timeout=300):
    """The standard error of each process."""
    try:
        errors = [process.communicate(timeout=timeout)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), tails(errors)
    assert not any("Traceback" in text for text in errors), tails(errors)
    return errors


def tails(errors):
    return "\n".join(text[-3000:] for text in errors)
