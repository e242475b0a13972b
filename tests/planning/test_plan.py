"""Planning for hardware that is absent."""

import re

import pytest
from support import call_main

from context_jax import InputError
from context_jax.planning.topology import Topology


@pytest.mark.parametrize(
    "name, chips, per_host",
    [
        ("a100-16", 16, 8),
        ("H100-8", 8, 8),
        ("v4-32", 16, 4),
        ("v5e-8", 8, 8),
        ("v5p-32", 16, 4),
        ("v5litepod-64", 64, 4),
        ("v6e-256", 256, 4),
    ],
)
def test_names_are_those_of_the_clouds(name, chips, per_host):
    topology = Topology.parse(name)
    assert (topology.chips, topology.per_host) == (chips, per_host)


@pytest.mark.parametrize("name", ["a100", "a100-0", "a100-12", "v4-1", "v9-8", "v5e-999999"])
def test_other_names_are_refused(name):
    with pytest.raises(InputError, match=name):
        Topology.parse(name)


def plan(capsys, topology, *flags):
    call_main(
        "plan", "--config=configs/contextv.py", f"--topology={topology}", "--estimate", *flags
    )
    return capsys.readouterr().out


@pytest.mark.slow
def test_the_papers_job_lowers_for_its_cluster_and_fits(capsys):
    text = plan(capsys, "a100-16")
    assert "data 2 x fsdp 8" in text and "2 x 2 on each" in text and "It fits" in text
    assert "an estimate" in text
    # 587M parameters and their two moments in float32, over 8 devices, but for the small arrays.
    assert 0.88 <= float(re.search(r"State: +([0-9.]+)", text)[1]) <= 0.95


def test_a_step_that_does_not_fit_a_tpu_says_so(capsys):
    with pytest.raises(SystemExit, match="3"):
        plan(capsys, "v5e-64", "--config.batch_size=512", "--config.mesh.device_batch=8")
    assert "does not fit in the 16 GB" in capsys.readouterr().out
