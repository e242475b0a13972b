#!/usr/bin/env bash
# Trains on a Cloud TPU slice of spot VMs. It checks what the run needs, creates the slice, installs
# this checkout's last commit, starts again after pre-emption, and deletes the slice at the end.
#
# Usage: launch/tpu.sh [--dry-run] NAME ZONE TYPE FLAG OF context_jax.train...
#   launch/tpu.sh context us-east5-a v5p-32 --config=configs/contextv.py --workdir=gs://b/run \
#     --config.data.root=gs://b/sets --config.init=gs://b/seggpt
#
# If this script is interrupted, the slice goes on training and costing money; the same command
# takes it up again. RUNTIME names another software version, and SPOT=0 asks for on-demand VMs.
# CHECK=0 skips the checks of the run, which need this project's Python environment.
set -euo pipefail

readonly STOPPED=75 TERMINATED=143 POLL=${POLL_SECONDS:-60}

refuse() {
  echo "error: $*" >&2
  exit 2
}

dry_run=0
if [[ ${1:-} == --dry-run ]]; then
  dry_run=1
  shift
fi
if (($# < 4)); then
  sed -n '2,11s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi
readonly name=$1 zone=$2 type=${3/#v5e-/v5litepod-}
shift 3
readonly flags=("$@")
run=$(printf '%s\0' "$@" | cksum | tr ' ' -)
if [[ " $* " != *" --workdir"[=\ ]gs://* ]]; then
  refuse "A slice's disks go with it, so give --workdir=gs://BUCKET/FOLDER."
fi
case $type in
  v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
  v5p-*) runtime=v2-alpha-tpuv5 ;;
  v6e-*) runtime=v2-alpha-tpuv6e ;;
  *) runtime=tpu-ubuntu2204-base ;;
esac
readonly runtime=${RUNTIME:-$runtime}

tpus() {
  if ((dry_run)); then
    printf '%q ' gcloud compute tpus "$@" --zone="$zone" --quiet >&2
    echo >&2
  else
    gcloud compute tpus "$@" --zone="$zone" --quiet
  fi
}

on() { tpus tpu-vm ssh "$name" --worker="$1" --command="$2"; }

# Empty if there is no such slice. It fails if the question itself fails.
state() { tpus queued-resources list --filter="name~/$name\$" --format='value(state.state)'; }

create() {
  local options=(--node-id="$name" --accelerator-type="$type" --runtime-version="$runtime")
  if [[ ${SPOT:-1} != 0 ]]; then options+=(--spot); fi
  tpus queued-resources create "$name" "${options[@]}"
}

delete() { tpus queued-resources delete "$name" --force; }

# The images' own Python is too old, so uv fetches the one in .python-version.
install() {
  tpus tpu-vm scp "$archive" "$name:context_jax.tar" --worker=all &&
    on all 'rm -rf context_jax && mkdir context_jax && cd context_jax && tar xf ../context_jax.tar &&
      python3 -m pip install --quiet --target=.uv uv && .uv/bin/uv venv --quiet &&
      .uv/bin/uv pip install --quiet --editable ".[tpu]"'
}

# Detached, so that the run outlives this connection. ssh hands its command to a shell, and that
# one starts another, so the user's flags are quoted once for the one and pass through the other.
start() {
  # shellcheck disable=SC2016
  local job='.venv/bin/python -m context_jax.train "$@"; echo $? >status'
  on all "cd context_jax && if [ ! -e pid ]; then echo $run >run; nohup bash -c $(printf '%q ' \
    "$job" train --stopped-status="$STOPPED" "${flags[@]}") </dev/null >train.log 2>&1 &
    echo \$! >pid; fi"
}

# One of: new, other (flags), running, lost (the machine has restarted), or the exit status.
progress() {
  on 0 "if [ ! -e context_jax/pid ]; then echo new
    elif ! grep -qx $run context_jax/run; then echo other
    elif kill -0 \$(cat context_jax/pid) 2>/dev/null; then echo running
    else cat context_jax/status 2>/dev/null || echo lost; fi"
}

finish() {
  on all 'tail -n 20 context_jax/train.log' || true
  until delete; do
    echo "warning: The slice $name is not deleted yet, and still costs money." >&2
    sleep "$POLL"
  done
  exit "$1"
}

# With several workers, gcloud refuses an ssh-agent that holds other keys but not its own.
check_key() {
  local key=~/.ssh/google_compute_engine fingerprint
  # A key without a passphrase, such as gcloud makes if there is none, needs no agent.
  if [[ ! -e $key && ! -e $key.pub ]]; then
    unset SSH_AUTH_SOCK
  elif [[ ! -e $key || ! -e $key.pub ]] || ! fingerprint=$(ssh-keygen -lf "$key" | cut -d' ' -f2); then
    refuse "$key or $key.pub is missing or damaged. Move both away, and gcloud makes new ones."
  elif ssh-keygen -y -P '' -f "$key" &>/dev/null; then
    unset SSH_AUTH_SOCK
  elif [[ $(ssh-add -l 2>/dev/null) != *"$fingerprint"* ]]; then
    refuse "gcloud's key has a passphrase, and no ssh-agent holds it. Run: ssh-add $key"
  fi
}

check_run() {
  local needed path python=${PYTHON:-python}
  tpus tpu-vm accelerator-types describe "$type" >/dev/null || refuse "$zone has no $type."
  tpus tpu-vm versions describe "$runtime" >/dev/null || refuse "$zone has no runtime $runtime."
  if [[ $python == */* && $python != /* ]]; then python=$PWD/$python; fi
  tar xf "$archive" -C "$scratch"
  needed=$(cd "$scratch" && JAX_PLATFORMS=cpu PYTHONPATH=. \
    "$python" launch/preflight.py "$type" "${flags[@]}") ||
    refuse "Nothing was created. To skip this check of the last commit and the flags, set CHECK=0."
  while IFS= read -r path; do
    gcloud storage ls "$path" --quiet </dev/null >/dev/null || refuse "$path cannot be listed."
  done <<<"$needed"
}

scratch=$(mktemp -d) checkout=$(dirname "$0")/..
readonly archive=$scratch/commit.tar
trap 'rm -rf "$scratch"' EXIT
git -C "$checkout" archive HEAD >"$archive" || refuse "The slice gets a commit, so use a git checkout."
if [[ $(git -C "$checkout" status --porcelain --untracked-files=no) ]]; then
  echo "warning: The slice gets the last commit, without your changes since." >&2
fi
if ((dry_run)); then
  create && state && install && start && progress && finish 0
fi

for program in gcloud ssh scp ssh-add ssh-keygen; do
  command -v "$program" >/dev/null || refuse "Install $program."
done
check_key
found=$(state) || refuse "gcloud cannot list the TPUs in $zone. Check its account and project."
# A slice that is there already costs money, so nothing more may keep us from taking it up.
if [[ ! $found && ${CHECK:-1} != 0 ]]; then check_run; fi

failures=0
while true; do
  case $(state || echo UNKNOWN) in
    "") create ;;
    SUSPENDED)
      echo "The slice was pre-empted. Asking for another." >&2
      failures=0
      delete || true
      ;;
    FAILED)
      tpus queued-resources describe "$name" >&2 || true
      finish 1
      ;;
    ACTIVE)
      case $(progress || echo unreachable) in
        new) { install && start; } || ((++failures < 5)) || finish 1 ;;
        other) refuse "The slice $name has a run with other flags. Choose another name." ;;
        running) failures=0 ;;
        unreachable) ((++failures < 30)) || finish 1 ;;
        0) finish 0 ;;
        "$STOPPED" | "$TERMINATED" | lost) delete || true ;;
        # Pre-emption of one worker fails the others first, and shows in the state only later.
        *) ((++failures < 5)) || finish 1 ;;
      esac
      ;;
  esac
  sleep "$POLL"
done
