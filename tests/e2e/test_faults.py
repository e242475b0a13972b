"""Kills, full disks, damage and divergence, each against real processes."""

import glob
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
import pytest
from support import random_params, tiny_config
from toy_runs import STEPS, final_state, finish, logged, saved, start, start_until, wait_for

from context_jax.training.checkpoint import Checkpoints
from context_jax.training.step import TrainState
from context_jax.utils.files import absolute
from context_jax.weights.loading import load_weights

KILLS = int(os.environ.get("KILLS", 2))  # `make soak` asks for more.


def is_saving(workdir):
    # Unlike pathlib's, this glob allows for a folder that is renamed as it looks.
    return bool(glob.glob("checkpoints/*tmp*/params*", root_dir=workdir))


def freeze_while_saving(process, workdir):
    while True:
        wait_for(lambda: is_saving(workdir), [process])
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if is_saving(workdir):
            return
        process.send_signal(signal.SIGCONT)


def damage_values(item):
    """A few changed bytes. Which of TensorStore's files holds what depends on timing."""

    def values(path):  # What comes before an index that no restore reads, by its magic number.
        return len(path.read_bytes().partition(b"\x0c\xdb\x20\xde")[0])

    largest = max(item.glob("ocdbt.process_0/d/*"), key=values)
    content = np.fromfile(largest, np.uint8)
    content[values(largest) // 2 :][:4] ^= 1
    content.tofile(largest)


def test_a_run_that_is_killed_at_random_ends_as_one_that_is_not(tmp_path):
    often, rng = "--config.report.checkpoint_every=1", random.Random(KILLS)
    whole, twin = tmp_path / "whole", tmp_path / "twin"
    finish(start(whole))
    interrupted_saves = 0
    for kill, step in enumerate(sorted(rng.sample(range(2, STEPS - 5), KILLS))):
        (process,) = start_until(twin, max(step, len(logged(twin)) + 1) if kill else step, often)
        if kill % 2:
            time.sleep(rng.uniform(0, 0.2))
        else:
            freeze_while_saving(process, twin)
        process.kill()
        finish([process], status=-signal.SIGKILL)
        interrupted_saves += any((twin / "checkpoints").glob("*tmp*"))
    assert interrupted_saves
    with open(twin / "metrics.jsonl", "a") as log:
        log.write('{"step": 9')  # A kill in the middle of a write.
    assert "Resuming" in finish(start(twin))[0]
    assert logged(twin) == logged(whole)
    assert saved(twin, "best") == saved(whole, "best")
    np.testing.assert_equal(final_state(twin), final_state(whole))


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="Run it on Linux, for prlimit")
def test_a_full_disk_and_then_damage_never_cost_the_last_good_checkpoint(tmp_path):
    whole, run = tmp_path / "whole", tmp_path / "run"
    finish(start(whole))
    (process,) = start(run, "--config.report.validate_every=0")
    wait_for((run / "checkpoints/14").exists, [process])
    # The logs still fit, and a checkpoint does not.
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))
    (errors,) = finish([process], status=1)
    assert "A checkpoint cannot be written" in errors and "File too large" in errors
    older, newest = saved(run)[-2:]
    assert load_weights(run).config.size == 16

    damage_values(run / f"checkpoints/{newest}/optimizer")
    hopeless = shutil.copytree(run, tmp_path / "hopeless")
    (errors,) = finish(start(run))
    assert f"checkpoints/{newest}" in errors and f"going back to step {older}" in errors
    assert len(list((run / "damaged").glob(f"{newest}-*"))) == 1
    np.testing.assert_equal(final_state(run), final_state(whole))

    for step in saved(hopeless)[:-1]:
        shutil.rmtree(hopeless / f"checkpoints/{step}/params")
    before = sorted(hopeless.rglob("*"))
    assert "no other that is whole" in finish(start(hopeless), status=1)[0]
    assert sorted(hopeless.rglob("*")) == before


def test_writes_that_fail_beside_the_one_that_is_explained_print_nothing():
    script = """
import asyncio
from context_jax.utils.errors import InputError, run_command

def main():
    asyncio.new_event_loop().create_future().set_exception(ValueError("File too large"))
    raise InputError("No room.")

run_command(main)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr == "error: No room.\n"


def test_a_diverging_run_stops_and_names_the_step_and_its_examples(tmp_path):
    (errors,) = finish(start(tmp_path, "--config.loss.mask_weight=1e38"), status=1)
    assert "not finite in steps 1 to 10" in errors
    assert errors.count("of synthetic:train, shown") == 8
    assert logged(tmp_path)[0]["gradient_norm"] is None
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(load_weights(tmp_path).params))


def test_a_dead_data_worker_ends_the_run_and_loses_no_step(tmp_path):
    (process,) = start_until(tmp_path, 2, "--config.data.workers=1")
    for child in psutil.Process(process.pid).children():
        if "spawn_main" in " ".join(child.cmdline()):
            child.kill()
    assert "A data worker has died" in finish([process], status=1, timeout=60)[0]
    assert saved(tmp_path)[-1] == len(logged(tmp_path))


def test_a_workdir_takes_one_run_at_a_time_and_a_killed_one_leaves_no_workers(tmp_path):
    (process,) = start_until(tmp_path, 1, "--config.data.workers=1")
    trainer = psutil.Process(process.pid)
    process.send_signal(signal.SIGSTOP)
    try:
        assert trainer.children()
        assert not trainer.net_connections()  # One machine needs no network.
        assert "Another run" in finish(start(tmp_path), status=1)[0]
    finally:
        process.kill()
        process.communicate(timeout=60)  # Its pipes close only when its workers have gone too.


def test_a_best_score_counts_only_under_the_settings_that_gave_it(tmp_path):
    def offer(step, score, *flags):
        cfg = tiny_config(*flags)
        with Checkpoints(absolute(tmp_path), cfg) as checkpoints:
            checkpoints.save_if_best(step, TrainState(step, random_params(cfg.model), None), score)
        return saved(tmp_path, "best")

    assert [offer(1, 85), offer(2, 80), offer(3, 38, "--config.report.best_by=psnr")] == [
        [1],
        [1],
        [3],
    ]
