"""Trains ConText. Running the same command again resumes it."""

import argparse
from pathlib import Path

from context_jax.errors import run_command
from context_jax.flags import load_config


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m context_jax.train",
        description=__doc__,
        epilog="Set any field of the config as --config.section.field=VALUE, for example "
        "--config.data.train=my_folder. docs/configuration.md lists the fields.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a config file, such as configs/demo.py")
    parser.add_argument("--workdir", help="for checkpoints and logs; default: runs/<config name>")
    args, overrides = parser.parse_known_args()
    cfg = load_config(args.config, overrides)

    from context_jax.training.loop import train  # JAX takes seconds to load; a typo should not.

    train(cfg, args.workdir or f"runs/{Path(args.config).stem}")


if __name__ == "__main__":
    run_command(main)
