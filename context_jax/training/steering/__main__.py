"""Teaches a trained small model to follow a demonstration. Its other parts stay as they are."""

import argparse
import dataclasses
from pathlib import Path

from context_jax.config import SyntheticConfig, flags
from context_jax.utils.errors import InputError, run_command
from context_jax.utils.files import unused

_LEAST = 20  # Styles or steps.


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if min(args.styles, args.steps) < _LEAST:
        parser.error(f"--styles and --steps must be at least {_LEAST}")
    if args.output.suffix != ".safetensors":
        parser.error("--output must be a .safetensors file")
    output, kept = unused(args.output), args.keep_samples and unused(args.keep_samples)

    import numpy as np
    from flax import nnx

    from context_jax.data.scenes.photo_set import PhotoSource
    from context_jax.model.small.aggregation import Aggregation
    from context_jax.training.steering import fit, specimens
    from context_jax.utils import progress
    from context_jax.utils.files import replacing, writing
    from context_jax.weights import Weights, single_file
    from context_jax.weights.loading import load_weights

    cfg, params = load_weights(args.source)
    if cfg.network != "small":
        raise InputError(f"{args.source} is the paper's network, which learns this as it trains.")
    material = SyntheticConfig(backgrounds=args.backgrounds, fonts=args.fonts, words=args.words)
    gathered = specimens.gather(
        Weights(dataclasses.replace(cfg, dtype="float32"), params),
        PhotoSource(material, cfg.size),
        progress.bar("Finding", args.styles, range(args.styles), unit="style"),
    )
    if kept:
        with writing(kept), replacing(kept) as partial, partial.open("wb") as file:
            np.savez(file, *gathered)
    steering = fit.fit(Aggregation(cfg, rngs=nnx.Rngs(0)), gathered, args.steps)
    single_file.save(Weights(cfg, params | {"steer": steering}), Path(output))
    print(f"Wrote {output}, taught with {len(gathered.styled):,} styles.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.training.steering", description=__doc__)
    add = parser.add_argument
    add("source", help="a checkpoint or a run of the small network")
    add("--output", required=True, type=flags.local_path, help="a new .safetensors file")
    for name in ("backgrounds", "fonts", "words"):
        add(f"--{name}", default="", help=f"as data.synthetic.{name}")
    add("--styles", type=int, default=6000, help="of text to render, each in two scenes")
    add("--steps", type=int, default=8000)
    add("--keep-samples", type=flags.local_path, help="a new .npz file, for further experiments")
    return parser


if __name__ == "__main__":
    run_command(main)
