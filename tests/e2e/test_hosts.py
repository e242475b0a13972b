"""Training on two hosts, as two real processes on loopback."""

import json
import signal

import pytest
from support import tiny_config, write_folder
from toy_runs import STEPS, finish, logged, saved, start, start_until, wait_for

from context_jax import InputError
from context_jax.config.options import HostsConfig
from context_jax.parallel import hosts
from context_jax.training import workdir


def test_a_run_moves_between_one_host_and_two_and_stays_the_same(tmp_path):
    # At the paper's rate. At the demo's, rounding errors grow a thousandfold over this run.
    rate = "--config.optimizer.learning_rate=1e-4"
    finish(start(tmp_path / "whole", rate, devices=2))
    moved = tmp_path / "moved [1] a\\b caf\udce9"  # Each host reaches it by a link of its own.
    pair = start_until(moved, 3, rate, "--stopped-status=75", hosts=2)
    pair[1].send_signal(signal.SIGTERM)
    errors = finish(pair, status=75)
    stopped = len(logged(moved))
    assert saved(moved)[-1] == stopped < 25
    assert f"Stopped at step {stopped}." in errors[0]
    assert "Training" not in errors[1] and "Stopped" not in errors[1]

    (alone,) = start_until(moved, stopped + 3, rate, devices=2)
    alone.send_signal(signal.SIGTERM)
    finish([alone])
    assert len(logged(moved)) < STEPS
    finish(start(moved, rate, hosts=2))

    for got, want in zip(logged(moved), logged(tmp_path / "whole"), strict=True):
        losses = {name: value for name, value in want.items() if name.startswith("loss")}
        assert {name: got[name] for name in losses} == pytest.approx(losses, rel=1e-4)
    got, want = (
        json.loads((tmp_path / x / "eval/metrics.json").read_text()) for x in (moved, "whole")
    )
    assert got == pytest.approx(want, rel=1e-4)
    assert len(list((moved / "tensorboard").iterdir())) == 3  # One for each start.


def test_a_file_damaged_in_mid_epoch_stops_all_hosts_and_loses_no_step(tmp_path):
    folder, run = write_folder(tmp_path / "data", count=320), tmp_path / "run"
    pair = start(run, f"--config.data.train={folder}", hosts=2)
    wait_for((run / "config.json").exists, pair)  # The data has been checked, and not yet used.
    (folder / "image/7.png").write_text("no")
    for errors in finish(pair, status=1):
        assert "image/7.png is not an image" in errors
    assert saved(run)[-1] == len(logged(run)) > 0


def test_a_dead_host_ends_the_other(tmp_path):
    pair = start_until(tmp_path, 9, hosts=2)
    pair.pop().kill()
    (errors,) = finish(pair, status=1, timeout=60)
    assert "Another host has stopped answering" in errors


def test_hosts_must_be_given_the_same_command(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "gather", lambda mine: [mine, mine | {"seed": 4}])
    with pytest.raises(InputError, match="seed is 0 on host 0 but 4 on host 1"):
        workdir.check_hosts_agree(tmp_path, tiny_config())


SLURM = {"cluster_detection_method": "slurm"}


@pytest.mark.parametrize(
    "environment, has_tpu, expected",
    [
        ({}, False, None),
        ({"SLURM_NTASKS": "16"}, False, None),  # An allocation's shell, outside srun.
        ({"SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_NUM_NODES": "1"}, False, None),
        (
            {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"},
            False,
            SLURM | {"local_device_ids": []},
        ),
        (
            {"SLURM_STEP_NUM_TASKS": "16", "SLURM_STEP_NUM_NODES": "2"},
            False,
            SLURM | {"local_device_ids": None},
        ),
        ({}, True, {}),
        ({"JAX_PLATFORMS": "cpu"}, True, None),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, True, None),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_SKIP_MDS_QUERY": "1"}, True, {}),
    ],
)
def test_what_counts_as_several_hosts(monkeypatch, environment, has_tpu, expected):
    with monkeypatch.context() as patch:
        patch.setattr(hosts.os, "environ", environment)
        patch.setattr(hosts.glob, "glob", lambda pattern: ["/dev/accel0"] * has_tpu)
        patch.setattr(hosts.importlib.util, "find_spec", lambda name: has_tpu)
        options = hosts._runtime_options(HostsConfig())
    assert options == expected
