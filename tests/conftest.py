"""Keeps the tests, and the commands they start, on the CPU and off the network."""

import os

os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="8",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
