"""The launch scripts, against stand-ins for the schedulers' commands."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from support import ROOT, TINY
from toy_runs import wait_for

AWKWARD = ['--config.data.train=it\'s "my" data', "--config.init=$HOME `id`; *\\ é\nnext", ""]


@pytest.fixture
def launch(tmp_path):
    """Runs a script, given the bodies of the commands that it may call."""

    def run(script, *arguments, status=0, variables=None, **commands):
        # A machine may have the real gcloud, which no test may reach.
        for name, body in ({"gcloud": "exit 9"} | commands).items():
            (tmp_path / name).write_text(
                body if body.startswith("#!") else f"#!/bin/bash\n{body}\n"
            )
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "POLL_SECONDS": "0.05"}
        environment |= {"HOME": str(tmp_path), **(variables or {})}
        result = subprocess.run(
            [ROOT / "launch" / script, *arguments],
            env=environment | {"SLURM_JOB_ID": "7", "PLACE": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def trainer(*statuses):
    """Notes its arguments, and exits with the next of `statuses`."""
    return f"""#!{sys.executable}
import json, os, sys
with open(os.environ["PLACE"] + "/calls", "a+") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
    calls.seek(0)
    sys.exit({statuses}[len(calls.readlines()) - 1])
"""


def calls(folder, name="calls"):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="Run apt-get install shellcheck")
def test_shellcheck_passes():
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob(".ci/*")]
    assert subprocess.run(["shellcheck", *scripts]).returncode == 0


def test_the_repeatable_launcher_passes_its_arguments_on(launch, tmp_path):
    launch("repeatable.sh", *AWKWARD, python=trainer(0))
    assert calls(tmp_path) == [["-m", "context_jax.train", *AWKWARD]]


SKIP_OPTIONS = 'while [[ $1 == --* ]]; do echo "$1" >>options; shift; done; exec "$@"'


@pytest.mark.parametrize(
    "status, state, is_requeued",
    [
        (0, "RUNNING", False),
        (1, "RUNNING", False),
        (75, "RUNNING", True),
        (143, "RUNNING", True),
        (75, "COMPLETING", False),
    ],
)
def test_slurm_requeues_only_a_stopped_job_that_is_wanted(
    launch, tmp_path, status, state, is_requeued
):
    commands = {"sbatch": SKIP_OPTIONS, "srun": SKIP_OPTIONS, "squeue": f"echo {state}"}
    commands |= {"scontrol": 'touch "$1 $2"', "python": trainer(status)}
    launch("slurm.sh", "--comment=a b", "--", *AWKWARD, status=status, **commands)
    assert calls(tmp_path) == [["-m", "context_jax.train", "--stopped-status=75", *AWKWARD]]
    assert {"--requeue", "--nodes=2", "--comment=a b"} <= {
        *(tmp_path / "options").read_text().splitlines()
    }
    assert (tmp_path / "requeue 7").exists() == is_requeued


def test_slurms_dry_run_prints_a_command_that_a_shell_reads_back(launch):
    line = launch("slurm.sh", "--dry-run", *AWKWARD, sbatch="exit 9").stdout
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")
    assert words[0] == "sbatch" and words[-4:-1] == AWKWARD


# It accepts only the flags listed here, and runs ssh's commands in a folder. As gcloud does, it
# refuses to reach all workers if an agent answers and lacks its key.
GCLOUD = f"""#!{sys.executable}
import argparse, json, os, pathlib, shutil, subprocess, sys
FLAGS = {{
    "queued-resources create": "node-id accelerator-type runtime-version",
    "queued-resources delete": "",
    "queued-resources list": "filter format",
    "tpu-vm ssh": "worker command",
    "tpu-vm scp": "worker",
    "tpu-vm accelerator-types": "",
    "tpu-vm versions": "",
}}
SWITCHES = {{"queued-resources create": ["--spot"], "queued-resources delete": ["--force"]}}
if any(word == os.environ.get("ABSENT") for word in sys.argv):
    sys.exit("NOT_FOUND")
if sys.argv[1:3] == ["storage", "ls"]:
    sys.exit(print(sys.argv[3], file=open(os.environ["PLACE"] + "/listed", "a"), flush=True))
assert sys.argv[1:3] == ["compute", "tpus"]
verb, parser = " ".join(sys.argv[3:5]), argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("names", nargs="*")
for flag in ["zone", *FLAGS[verb].split()]:
    parser.add_argument("--" + flag, required=True)
for switch in ["--quiet", *SWITCHES.get(verb, [])]:
    parser.add_argument(switch, action="store_true")
args, place = parser.parse_args(sys.argv[5:]), pathlib.Path(os.environ["PLACE"])
print(json.dumps([verb, vars(args)]), file=open(place / "gcloud.log", "a"))
home = place / "worker"
if getattr(args, "worker", "") == "all":
    held, key = subprocess.getstatusoutput("ssh-add -L"), place / ".ssh/google_compute_engine.pub"
    if held[0] == 0 and not (key.exists() and key.read_text().split()[1] in held[1]):
        sys.exit("SSHKeyNotInAgent")
if verb.endswith("create"):
    home.mkdir()
elif verb.endswith("delete"):
    shutil.rmtree(home)
elif verb.endswith("list") and home.exists():
    status = home / "context_jax/status"
    print("SUSPENDED" if status.exists() and status.read_text() == "137\\n" else "ACTIVE")
elif verb.endswith("scp"):
    shutil.copy(args.names[0], home / args.names[1].partition(":")[2])
elif verb.endswith("ssh"):
    sys.exit(subprocess.run(["bash", "-c", args.command], cwd=home).returncode)
"""
PIP = """test -f setup.cfg && mkdir -p .uv/bin .venv/bin
ln -s $(type -P true) .uv/bin/uv && cp $PLACE/python .venv/bin"""
SLICE = "pod", "us-east5-a", "v5e-64", "--workdir=gs://b/run"


@pytest.mark.parametrize("statuses", [(137, 75, 0), (1,)], ids=["pre-empted", "failed"])
def test_a_tpu_run_is_restarted_until_it_ends_and_its_slice_deleted(launch, tmp_path, statuses):
    commands = {"gcloud": GCLOUD, "python3": PIP, "python": trainer(*statuses)}
    launch("tpu.sh", *SLICE, *AWKWARD, status=statuses[-1], variables={"CHECK": "0"}, **commands)
    expected = ["-m", "context_jax.train", "--stopped-status=75", SLICE[-1], *AWKWARD]
    assert calls(tmp_path) == [expected] * len(statuses)
    log = calls(tmp_path, "gcloud.log")
    created = [args for verb, args in log if verb.endswith("create")]
    assert len(created) == len(statuses) and not (tmp_path / "worker").exists()
    assert created[0]["spot"] and created[0]["accelerator_type"] == "v5litepod-64"
    assert all(args["worker"] == "all" for _, args in log if "nohup" in args.get("command", ""))


def was_created(folder):
    return (folder / "gcloud.log").exists() and "create" in (folder / "gcloud.log").read_text()


@pytest.mark.skipif(not shutil.which("ssh-agent"), reason="Run apt-get install openssh-client")
@pytest.mark.parametrize(
    "passphrase, is_held, status",
    [(None, False, 0), ("", False, 0), ("secret", False, 2), ("secret", True, 0)],
)
def test_an_agent_without_gclouds_key_never_costs_a_slice(
    launch, tmp_path, passphrase, is_held, status
):
    key = tmp_path / ".ssh/google_compute_engine"
    key.parent.mkdir()
    with tempfile.TemporaryDirectory() as short:  # A socket's path may not be long.
        variables = {"SSH_AUTH_SOCK": f"{short}/agent", "CHECK": "0"}

        def call(*words):
            subprocess.run(words, env=variables, check=True, capture_output=True)

        with subprocess.Popen(
            ["ssh-agent", "-D", "-a", f"{short}/agent"], stdout=subprocess.PIPE
        ) as agent:
            try:
                wait_for(lambda: os.path.exists(f"{short}/agent"), [agent])
                for path in [tmp_path / "other"] + [key] * (passphrase is not None):
                    call("ssh-keygen", "-t", "ed25519", "-N", "", "-f", path)
                call("ssh-add", key if is_held else tmp_path / "other")
                if passphrase:
                    call("ssh-keygen", "-p", "-P", "", "-N", passphrase, "-f", key)
                commands = {"gcloud": GCLOUD, "python3": PIP, "python": trainer(0)}
                result = launch("tpu.sh", *SLICE, status=status, variables=variables, **commands)
            finally:
                agent.terminate()
    assert was_created(tmp_path) == (tmp_path / "calls").exists() == (status == 0)
    assert (f"Run: ssh-add {key}" in result.stderr) == (status == 2)


TOY = [
    "--config=configs/demo.py",
    *TINY,
    "--config.batch_size=64",
    "--config.data.root=gs://b/sets",
]


@pytest.mark.parametrize(
    "flag, absent, message",
    [
        ("--config.seed=1", "list", "Check its account and project"),
        ("--config.seed=1", "v5litepod-64", "us-east5-a has no v5litepod-64"),
        ("--config.seed=1", "v2-alpha-tpuv5-lite", "has no runtime"),
        ("--config.sede=1", "", "--config.seed"),
        ("--config.init=checkpoints/seggpt", "", "will not have checkpoints/seggpt"),
        ("--config.init=contextv", "", "no PyTorch"),
        ("--config.batch_size=24", "", "batch_size"),
        ("--config.data.train=scans:test", "gs://b/sets/scans", "sets/scans cannot be listed"),
    ],
)
def test_no_slice_is_created_for_a_run_that_would_fail(launch, tmp_path, flag, absent, message):
    variables = {"PYTHON": sys.executable, "ABSENT": absent}
    result = launch("tpu.sh", *SLICE, *TOY, flag, status=2, variables=variables, gcloud=GCLOUD)
    assert message in result.stderr and "Traceback" not in result.stderr
    assert not was_created(tmp_path)


def test_a_sound_run_passes_the_checks(launch, tmp_path):
    flags = "--config.data.train=synthetic,scans,gs://c/a b", "--config.init=gs://b/seggpt"
    commands = {"gcloud": GCLOUD, "python3": PIP, "python": trainer(0)}
    launch("tpu.sh", *SLICE, *TOY, *flags, variables={"PYTHON": sys.executable}, **commands)
    listed = (tmp_path / "listed").read_text().splitlines()
    assert listed == ["gs://b", "gs://b/seggpt", "gs://b/sets/scans", "gs://c/a b"]
    assert len(calls(tmp_path)) == 1


def test_the_tpu_script_does_nothing_in_a_dry_run_or_without_a_bucket(launch):
    errors = launch("tpu.sh", "--dry-run", *SLICE, gcloud="exit 9").stderr
    assert "queued-resources create pod" in errors and "queued-resources delete pod" in errors
    assert "--workdir=gs://" in launch("tpu.sh", *SLICE[:3], "--workdir=runs/a", status=2).stderr
