"""Says whether a config's training step fits on a cluster or a TPU slice, without using one."""

import os
import sys

from context_jax.config.flags import config_parser, load_config
from context_jax.utils.errors import run_command


def main() -> None:
    parser = config_parser(
        "plan",
        __doc__,
        epilog="Change the config as for train. The exit status is 3 if the step does not fit.",
    )
    add = parser.add_argument
    add("--config", required=True, help="a config file, such as configs/contextv.py")
    add(
        "--topology", required=True, help="such as a100-16, h100-8, v4-32, v5e-64, v5p-32 or v6e-64"
    )
    add("--estimate", action="store_true", help="do not compile, even where that is possible")
    args, overrides = parser.parse_known_args()
    cfg = load_config(args.config, overrides)
    os.environ["JAX_PLATFORMS"] = "cpu"  # Leaves this machine's own accelerators alone.

    from context_jax.planning import footprint
    from context_jax.planning.topology import Topology
    from context_jax.training.step import MEMORY_REMEDY

    topology = Topology.parse(args.topology)
    found = footprint.measure(cfg, topology, may_compile=not args.estimate)
    chip, (data, fsdp) = topology.chip, found.mesh
    fits = found.memory <= chip.memory
    origin = "the compiler's figure" if found.is_compiled else "an estimate; the step was lowered"
    print(f"Devices: {topology.chips} x {chip.kind}, as data {data} x fsdp {fsdp}")
    print(f"Batch:   {cfg.batch_size}, as {found.passes} x {found.device_batch} on each device")
    print(f"Memory:  {found.memory / 1e9:.1f} GB on each device ({origin})")
    print(f"State:   {found.state / 1e9:.1f} GB of that are the parameters and the optimiser's")
    print(
        f"Traffic: {found.fsdp_traffic / 1e9:.1f} GB along fsdp and {found.data_traffic / 1e9:.2f} "
        "GB along data, from each device in each step (an estimate)"
    )
    print(
        f"It {'fits' if fits else 'does not fit'} in the {chip.memory / 1e9:.0f} GB that JAX gets."
    )
    if chip.platform == "cuda" and not found.is_compiled and not args.estimate:
        print('For the compiler\'s figure, which needs no GPU, run: pip install -e ".[cuda]"')
    if not fits:
        print(MEMORY_REMEDY)
        sys.exit(3)


if __name__ == "__main__":
    run_command(main)
