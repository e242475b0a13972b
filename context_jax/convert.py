"""Converts a SegGPT, Painter or ConText checkpoint to this project's format."""

import argparse

from context_jax.errors import run_command


def main() -> None:
    parser = argparse.ArgumentParser("python -m context_jax.convert", description=__doc__)
    parser.add_argument("source", help="a .safetensors, .pt or .pth file, or hf://owner/repo/file")
    parser.add_argument("--output", required=True, help="the folder to write")
    args = parser.parse_args()

    from context_jax.weights import store
    from context_jax.weights.sources import load_weights

    store.save(load_weights(args.source), args.output)
    print(f"Wrote {args.output}.")


if __name__ == "__main__":
    run_command(main)
