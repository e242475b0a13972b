#!/usr/bin/env bash
# Trains on a Slurm cluster, by default on 2 nodes of 8 A100s, and comes back after pre-emption
# or the time limit until the run is done.
#
# Usage: launch/slurm.sh [--dry-run] [SBATCH OPTION... --] FLAG OF context_jax.train...
#   launch/slurm.sh --config=configs/contextv.py
#   launch/slurm.sh --partition=gpu --nodes=4 -- --config=configs/contextv.py --workdir=runs/big
#
# Start it in the Python environment to train in. That and the workdir must be on a shared disk.
set -euo pipefail

readonly STOPPED=75 TERMINATED=143 # By SIGTERM: between two steps, or before or after them all.

submit() {
  local run=() options=() index
  if [[ ${1:-} == --dry-run ]]; then
    run=(show)
    shift
  fi
  for ((index = 1; index <= $#; index++)); do
    if [[ ${!index} == -- ]]; then
      options=("${@:1:index-1}")
      shift "$index"
      break
    fi
  done
  if (($# == 0)); then
    sed -n '2,9s/^# \{0,1\}//p' "$0" >&2
    exit 2
  fi
  # One task for each node, with all its GPUs, cores and memory. Later options win.
  ${run[@]+"${run[@]}"} sbatch --job-name=context --nodes=2 --ntasks-per-node=1 --gres=gpu:a100:8 \
    --exclusive --mem=0 --time=12:00:00 --signal=TERM@300 --requeue --open-mode=append \
    ${options[@]+"${options[@]}"} "$0" --in-job "$@"
}

show() {
  printf '%q ' "$@"
  echo
}

in_job() {
  local status=0
  # Slurm may signal this shell as well as the trainer, which needs time to save.
  trap : TERM
  srun --kill-on-bad-exit=0 --wait=120 --cpu-bind=none \
    "${PYTHON:-python}" -m context_jax.train --stopped-status="$STOPPED" "$@" || status=$?
  # A job that its owner has cancelled is no longer running, and must not come back.
  if ((status == STOPPED || status == TERMINATED)) &&
    [[ $(squeue --noheader --job="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit "$status"
}

if [[ ${1:-} == --in-job ]]; then
  in_job "${@:2}"
else
  submit "$@"
fi
