"""Workdirs, checkpoints and data under gs://, against a stand-in for Cloud Storage."""

import json
import re
import signal
import threading
import time

import bucket
import gcsfs
import pytest
from etils.epath import backend
from support import ROOT, golden_weights, run_command, tiny_config, write_folder
from toy_runs import STEPS, finish, start, wait_for

from context_jax import InputError
from context_jax.inference.recipe import Recipe
from context_jax.training import lease, workdir
from context_jax.training.trainer import train
from context_jax.utils.files import absolute
from context_jax.weights import store

LOCK = "gs://bucket/run/.lock"


@pytest.fixture
def storage(monkeypatch, request):
    with bucket.for_test(monkeypatch, request) as storage:
        yield storage


@pytest.fixture
def client(storage, monkeypatch):
    """For a test that reaches the stand-in from this process, not from a command."""
    bucket.redirect(monkeypatch.setattr)
    files = gcsfs.GCSFileSystem(skip_instance_cache=True)
    monkeypatch.setattr(lease.fsspec, "filesystem", lambda _: files)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: files)
    monkeypatch.setattr(lease, "_BEAT", 0.1)


def copy(folder, storage, prefix):
    for path in folder.rglob("*.*"):
        if path.is_file():
            storage.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())


@pytest.mark.parametrize("storage", ["flat", "hierarchical"], indirect=True)
def test_a_run_lives_in_a_bucket_from_its_data_to_its_scores(storage, tmp_path):
    copy(ROOT / "tests/formats/1/sets", storage, "sets")
    copy(write_folder(tmp_path / "held_out"), storage, "held out")
    storage.put(other := "run1/checkpoints/25/params/x", b"")  # What run[1] matches as a pattern.
    flags = [
        "--config.data.root=gs://bucket/sets",
        "--config.data.train=scans",
        "--config.data.validation=gs://bucket/held out",
        "--config.report.checkpoint_every=25",
        "--config.report.keep_checkpoints=1",
    ]
    (process,) = start("gs://bucket/run[1]", *flags, cwd=tmp_path)
    wait_for(lambda: "run[1]/metrics.jsonl" in storage.objects, [process])
    process.send_signal(signal.SIGTERM)
    assert "Stopped at step" in finish([process])[0]
    for name in [name for name in storage.objects if name.startswith("run[1]/checkpoints/")]:
        if "/params/" not in name:  # A newer checkpoint, which has lost its parameters.
            newer = re.sub(r"checkpoints/\d+", "checkpoints/59", name)
            storage.put(newer, storage.objects[name][0])
    errors = finish(start("gs://bucket/run[1]", *flags, cwd=tmp_path, hosts=2))[0]
    assert "It is now gs://bucket/run[1]/damaged/59" in errors and "Resuming" in errors

    lines = storage.objects["run[1]/metrics.jsonl"][0].splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, STEPS + 1))
    names = [*storage.objects, *storage.folders]
    steps = {match[1] for x in names if (match := re.match(r"run\[1]/checkpoints/([^/]+)", x))}
    assert storage.askers == {"gcsfs", "orbax"}  # Each chooses its ways by the kind of bucket.
    assert steps == {str(STEPS)} and "run[1]/.lock" not in storage.objects
    assert other in storage.objects
    assert sum(name.startswith("run[1]/tensorboard/") for name in storage.objects) == 2

    flags = "--dataset=gs://bucket/held out", "--output=gs://bucket/scores", "--trials=1"
    run_command("evaluate", "--checkpoint=gs://bucket/run[1]/best", *flags, cwd=tmp_path)
    assert json.loads(storage.objects["scores/metrics.json"][0])["images"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["held_out"]  # No folder named "gs:".


def test_a_checkpoint_in_a_bucket_stays_under_its_name(storage):
    name = "a [1] %41\\b*"
    run_command("convert", ROOT / "tests/formats/1/run", f"--output=gs://bucket/{name}")
    assert {path.partition("/")[0] for path in storage.objects} == {name}


@pytest.mark.parametrize("url", ["gs://bucket/run#1", "gs://bucket/run?"])
def test_a_name_that_orbax_would_cut_short_is_refused(storage, client, url):
    for act in (lambda: store.save(golden_weights(), url), lambda: train(tiny_config(), url)):
        with pytest.raises(InputError, match="cannot hold checkpoints"):
            act()
    assert not storage.objects


def test_a_bucket_that_refuses_gives_one_error(storage):
    flags = "gs://private/run", "--output=gs://bucket/copy"
    assert "Check your credentials" in run_command("convert", *flags, status=1)[1]


def test_a_lease_is_refused_while_its_holder_lives_and_taken_over_once_it_is_dead(storage, client):
    with lease.Lease(LOCK), pytest.raises(BlockingIOError), lease.Lease(LOCK):
        pass
    assert not storage.objects
    storage.put("run/.lock", b"a holder that was killed")
    winners = []

    def contend():
        try:
            with lease.Lease(LOCK):
                winners.append(threading.get_ident())
                time.sleep(1)
        except BlockingIOError:
            pass

    rivals = [threading.Thread(target=contend) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, rivals))
    assert len(winners) == 1


def test_a_holder_notices_a_takeover_and_leaves_the_new_lock_alone(storage, client):
    with lease.Lease(LOCK) as held:
        storage.put("run/.lock", storage.objects["run/.lock"][0])  # A write whose answer was lost.
        time.sleep(0.3)
        held.check()
        storage.put("run/.lock", b"a rival")
        time.sleep(0.3)
        with pytest.raises(InputError, match="Another run has taken over gs://bucket/run"):
            held.check()
    assert storage.objects["run/.lock"][0] == b"a rival"


def test_a_holder_that_was_paused_asks_before_it_writes(storage, client, monkeypatch):
    monkeypatch.setattr(lease.Lease, "_keep", lambda _: None)
    with workdir.claim(absolute("gs://bucket/run")) as guard:
        storage.put("run/.lock", b"a rival")
        time.sleep(0.2)
        with pytest.raises(InputError, match="taken over"):
            guard()


def test_a_folder_in_a_bucket_that_is_no_workdir_is_refused(storage, client):
    storage.put("run/metrics.jsonl", b"mine")
    with pytest.raises(InputError, match="not empty"), workdir.claim(absolute("gs://bucket/run")):
        pass
    assert list(storage.objects) == ["run/metrics.jsonl"]


def test_a_checkpoint_that_changed_in_its_bucket_makes_results_stale(storage, client):
    def stamp(content):
        storage.put("model/params/manifest.ocdbt", content)
        return Recipe(
            absolute("gs://bucket/model"), {"demo": None, "aggregation": None}
        ).fingerprint()

    assert stamp(b"first") == stamp(b"first") != stamp(b"other")
