"""Workdirs, checkpoints and data under gs://, against a stand-in for Cloud Storage."""

import json
import re
import signal
import threading
import time

import bucket
import fsspec
import pytest
from support import ROOT, run_command, write_folder
from toy_runs import STEPS, finish, start, wait_for

from context_jax.training import lease


@pytest.fixture
def storage(monkeypatch):
    with bucket.serving(storage := bucket.Storage()) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield storage


def copy(folder, storage, prefix):
    for path in folder.rglob("*.*"):
        if path.is_file():
            storage.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())


def test_a_run_lives_in_a_bucket_from_its_data_to_its_scores(storage, tmp_path):
    copy(ROOT / "tests/formats/1/sets", storage, "sets")
    copy(write_folder(tmp_path / "held_out"), storage, "held out")
    flags = [
        "--config.data.root=gs://bucket/sets",
        "--config.data.train=scans",
        "--config.data.validation=gs://bucket/held out",
        "--config.report.checkpoint_every=25",
        "--config.report.keep_checkpoints=1",
    ]
    (process,) = start("gs://bucket/run", *flags, cwd=tmp_path)
    wait_for(lambda: "run/metrics.jsonl" in storage.objects, [process])
    process.send_signal(signal.SIGTERM)
    assert "Stopped at step" in finish([process])[0]
    for name in [name for name in storage.objects if name.startswith("run/checkpoints/")]:
        if "/params/" not in name:  # A newer checkpoint, which has lost its parameters.
            newer = re.sub(r"checkpoints/\d+", "checkpoints/59", name)
            storage.put(newer, storage.objects[name][0])
    errors = finish(start("gs://bucket/run", *flags, cwd=tmp_path, hosts=2))[0]
    assert "It is now gs://bucket/run/damaged/59" in errors and "Resuming" in errors

    lines = storage.objects["run/metrics.jsonl"][0].splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, STEPS + 1))
    steps = {name.split("/")[2] for name in storage.objects if name.startswith("run/checkpoints/")}
    assert steps == {str(STEPS)} and "run/.lock" not in storage.objects
    assert sum(name.startswith("run/tensorboard/") for name in storage.objects) == 2

    flags = "--dataset=gs://bucket/held out", "--output=gs://bucket/scores", "--trials=1"
    run_command("evaluate", "--checkpoint=gs://bucket/run/best", *flags, cwd=tmp_path)
    assert json.loads(storage.objects["scores/metrics.json"][0])["images"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["held_out"]  # No folder named "gs:".


def test_a_bucket_that_refuses_gives_one_error(storage):
    flags = "gs://private/run", "--output=gs://bucket/copy"
    assert "Check your credentials" in run_command("convert", *flags, status=1)[1]


def test_a_lease_is_refused_while_its_holder_lives_and_taken_over_once_it_is_dead(monkeypatch):
    monkeypatch.setattr(lease, "_BEAT", 0.1)
    url = "memory://run/.lock"
    with lease.lease(url), pytest.raises(BlockingIOError), lease.lease(url):
        pass
    fsspec.filesystem("memory").pipe_file(url, b"a holder that was killed")
    winners = []

    def contend():
        try:
            with lease.lease(url):
                winners.append(threading.get_ident())
                time.sleep(1)
        except BlockingIOError:
            pass

    rivals = [threading.Thread(target=contend) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, rivals))
    assert len(winners) == 1
