"""Trains ConText. Running the same command again resumes it."""

import sys
from pathlib import Path

from context_jax.config import flags
from context_jax.config.options import HostsConfig
from context_jax.utils.errors import run_command


def main() -> None:
    parser = flags.config_parser(
        "train",
        __doc__,
        epilog="Set any field of the config as --config.section.field=VALUE, for example "
        "--config.data.train=my_folder. docs/configuration.md lists the fields.",
    )
    parser.add_argument("--config", required=True, help="a config file, such as configs/demo.py")
    parser.add_argument("--workdir", help="for checkpoints and logs; default: runs/<config name>")
    parser.add_argument(
        "--stopped-status",
        type=int,
        default=0,
        help="the exit status when a signal stops the run before its end; default: 0",
    )
    flags.add_host_flags(parser)
    args, overrides = parser.parse_known_args()
    cfg = flags.load_config(args.config, overrides)
    host_cfg = flags.from_arguments(HostsConfig, args)

    from context_jax.parallel import (  # JAX takes seconds to load; a typo should not.
        compilation,
        hosts,
    )

    with hosts.joined(host_cfg):
        from context_jax.training.trainer import train

        compilation.use_cache()
        is_finished = train(cfg, args.workdir or f"runs/{Path(args.config).stem}")
    if not is_finished:
        sys.exit(args.stopped_status)


if __name__ == "__main__":
    run_command(main)
