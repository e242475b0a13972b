"""Several hosts at work on one command, through JAX's distributed runtime.

Hosts that disagree about what comes next would wait for each other for ever. So whatever only one
of them may notice, such as a damaged file or a signal, goes through `gather` or `together`.
"""

import contextlib
import glob
import importlib.util
import logging
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from context_jax.config.options import HostsConfig
from context_jax.utils.errors import InputError, explanation

# A program that set up JAX's runtime by itself may call our library on only some of its hosts.
_has_joined = False


class SharedError(InputError):
    """An error that every host raises at the same point."""


class _Failure(NamedTuple):
    message: str


def count() -> int:
    return jax.process_count() if _has_joined else 1


def index() -> int:
    return jax.process_index() if _has_joined else 0


def share[Value](items: Sequence[Value]) -> Sequence[Value]:
    return items[index() :: count()]


def gather[Value](value: Value) -> list[Value]:
    """Every host's value, on every host. Raises if any has failed `together` instead."""
    if count() == 1:
        return [value]
    content = np.frombuffer(b"" if value is None else pickle.dumps(value), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(content)))
    values: list[Any] = [None] * count()
    if lengths.any():
        size = 1 << int(lengths.max()).bit_length()  # Each new size is a new program to compile.
        rows = multihost_utils.process_allgather(np.pad(content, (0, size - len(content))))
        values = [pickle.loads(r.data) if n else None for r, n in zip(rows, lengths, strict=True)]
    for found in values:
        if isinstance(found, _Failure):
            raise SharedError(found.message)
    return values


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An InputError on any host is raised on all. Inside, hosts may meet only in `gather`."""
    try:
        yield
    except InputError as error:
        if count() > 1 and not isinstance(error, SharedError):
            gather(_Failure(str(error)))
        raise
    gather(None)


@contextlib.contextmanager
def joined(cfg: HostsConfig) -> Iterator[None]:
    """Joins the hosts of the flags, the Slurm step or the TPU slice. One alone opens nothing."""
    global _has_joined
    if (options := _runtime_options(cfg)) is None:
        yield
        return
    # This service would take over SIGTERM, and it knows nothing of Ctrl-C.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**options)
    _has_joined = True
    gather(None)  # CPUs connect at their first meeting, and wait only 30 seconds for that.
    if index():
        logging.getLogger("context_jax").setLevel(logging.ERROR)
    try:
        yield
    except SharedError:
        raise
    except BaseException as error:
        print(f"error on host {index()}: {_describe(error)}", file=sys.stderr, flush=True)
        os._exit(1)  # A tidy exit waits for the other hosts, which are waiting for this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The others need this one until they are done.


def _runtime_options(cfg: HostsConfig) -> dict[str, Any] | None:
    if cfg.coordinator:
        # Any other name may mean loopback to its own machine, so there JAX listens everywhere.
        is_local = cfg.coordinator.startswith(("127.", "localhost:", "[::1]:"))
        return {
            "coordinator_address": cfg.coordinator,
            "coordinator_bind_address": cfg.coordinator if is_local else None,
            "num_processes": cfg.hosts,
            "process_id": cfg.host_index,
            "cluster_detection_method": "deactivate",
        }
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        # JAX would give each task one GPU, even a task that has a whole node.
        has_node = tasks == int(os.environ["SLURM_STEP_NUM_NODES"])
        return {"cluster_detection_method": "slurm", "local_device_ids": [] if has_node else None}
    return {} if _is_tpu_slice() else None


def _is_tpu_slice() -> bool:
    """Decided without the network: JAX's own detection asks the cloud's metadata server."""
    has_chips = glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*")
    is_wanted = "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")
    if not (has_chips and is_wanted and importlib.util.find_spec("libtpu")):
        return False
    if workers := os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES"):
        return "," in workers  # Kubernetes and notebooks list the hosts.
    return "TPU_SKIP_MDS_QUERY" not in os.environ


def _describe(error: BaseException) -> str:
    if message := explanation(error):
        return message
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if "gloo" in str(error).lower():
        return "Another host has stopped answering. Run the same command again on all of them."
    return "".join(traceback.format_exception(error))
