"""For tpu.sh: checks the flags of a run, and prints the paths that it needs in buckets.

It runs in a copy of the commit that the slice will get. Usage: preflight.py TYPE FLAG...
"""

import re
import sys
from pathlib import Path

from context_jax.config import flags
from context_jax.data import catalog
from context_jax.planning import footprint
from context_jax.planning.topology import CHIPS, Topology
from context_jax.training.step import MEMORY_REMEDY
from context_jax.utils.errors import InputError, run_command
from context_jax.utils.files import is_url


def main() -> None:
    parser = flags.config_parser("train", __doc__, "")
    parser.add_argument("--config", required=True)
    parser.add_argument("--workdir", required=True)
    args, overrides = parser.parse_known_args(sys.argv[2:])
    cfg = flags.load_config(args.config, overrides)

    if cfg.init in ("context", "contextv") or cfg.init.endswith((".pt", ".pth", ".bin")):
        raise InputError(f"The slice has no PyTorch to read {cfg.init}. Convert it into a bucket.")
    needed = [cfg.init] if cfg.init not in ("", "small") else []
    for spec in filter(None, (*cfg.data.train, *cfg.data.finetune, cfg.data.validation)):
        name, _ = catalog.split_spec(spec)
        if name not in catalog.RENDERED:
            is_prepared = re.fullmatch(r"\w+", name) and not Path(name).exists()
            needed.append(f"{cfg.data.root.rstrip('/')}/{name}" if is_prepared else name)
    for path in needed:
        is_committed = Path(path).resolve().is_relative_to(Path.cwd()) and Path(path).exists()
        if not is_url(path) and not is_committed:
            raise InputError(
                f"The slice will not have {path}. Copy it to a bucket, and name it there with "
                "--config.data.root, --config.data.train or --config.init."
            )

    kind = sys.argv[1].replace("v5litepod", "v5e")
    if kind.partition("-")[0] in CHIPS:
        topology = Topology.parse(kind)
        if footprint.measure(cfg, topology, may_compile=False).memory > topology.chip.memory:
            raise InputError(f"By plan's estimate, a step does not fit on {kind}. {MEMORY_REMEDY}")

    print("/".join(args.workdir.split("/")[:3]))
    print(*(path for path in needed if path.startswith("gs://")), sep="\n")


if __name__ == "__main__":
    run_command(main)
