"""The command that serves the page."""

import concurrent.futures
import contextlib
import re
import signal
import socket

import httpx2
import psutil
import pytest
from PIL import Image
from stand_in import TINY
from support import encode, run_command, scene, start_command


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_loopback_and_stops_quietly_in_mid_run(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor())
        # A shell ignores SIGINT for a job in the background, and a child would inherit that.
        stack.callback(signal.signal, stop, signal.signal(stop, signal.default_int_handler))
        process = start_command("app", f"--checkpoint={TINY}", "--port=0")
        stack.callback(process.kill)
        assert "Not used" in process.stderr.readline()  # Of the checkpoint's tensors.
        address = re.search(r"http://\S+", process.stdout.readline())[0]
        assert {x.laddr.ip for x in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}

        files = {"image": encode(Image.fromarray(scene(900, 600)[0]))}
        options = {"files": files, "timeout": 120, "trust_env": False}
        posts = [pool.submit(httpx2.post, f"{address}/api/erase", **options) for _ in range(4)]
        assert next(concurrent.futures.as_completed(posts)).result().status_code == 200
        process.send_signal(stop)
        assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
    assert not list(tmp_path.glob("context_jax-*"))


def test_a_port_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, errors = run_command("app", f"--port={taken.getsockname()[1]}", status=1)
    assert "Try another --port" in errors
