#!/usr/bin/env bash
# Checks and measures this machine's GPU, for an estimated 10 minutes, and keeps all that it finds.
# Usage: launch/measure.sh FOLDER [--config=FILE and any --config.SETTING=VALUE]
# It needs pip install -e ".[cuda,benchmark]", and no data or weights.
set -euo pipefail
folder=${1:?usage: launch/measure.sh FOLDER}
shift
mkdir -p "$folder"
exec &> >(tee "$folder/log.txt")

python=${PYTHON:-python}
read -ra more <<<"${BENCHMARK:-}" # More flags for the benchmark alone.
settings=(--config=configs/context.py --config.data.workers="$(($(nproc) - 1))" "$@")
"$python" -m context_jax.benchmark "${settings[@]}" --output="$folder/speed.json" \
  --parts model peer loop photos "${more[@]}"
devices=$("$python" -c 'import jax; print(jax.device_count())')
"$python" -m context_jax.train "${settings[@]}" --workdir="$folder/run" --config.init= \
  --config.data.train=synthetic --config.data.synthetic.held_out=2 \
  --config.batch_size=$((2 * devices)) --config.schedule.steps=12 --config.report.profile=8,10
echo "The profile: tensorboard --logdir=$folder/run/tensorboard"
