#!/usr/bin/env bash
# Trains on this machine's GPUs so that a resumed run equals an uninterrupted one bit for bit.
# Usage: launch/repeatable.sh --config=configs/context.py [any other flag of context_jax.train]
set -euo pipefail

export XLA_FLAGS="--xla_gpu_deterministic_ops=true ${XLA_FLAGS:-}"
# exec, so that a scheduler's SIGTERM reaches the trainer, which saves before it stops.
exec "${PYTHON:-python}" -m context_jax.train "$@"
