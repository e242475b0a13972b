"""Converts SegGPT, Painter and ConText checkpoints to this project's format, and back."""

import argparse
import re
from pathlib import Path

from context_jax.config import flags
from context_jax.utils.errors import InputError, run_command
from context_jax.utils.files import is_url, unused

_EXTENSION = re.compile(r"\.[a-z][a-z0-9]*")


def main() -> None:
    parser = argparse.ArgumentParser("python -m context_jax.convert", description=__doc__)
    parser.add_argument(
        "source", help="a .safetensors, .pt or .pth file, hf://owner/repo/file, a folder or a run"
    )
    parser.add_argument(
        "--output",
        required=True,
        help="a new folder; or a .pt, .pth or .safetensors file, for the official PyTorch layout "
        "or, of a small model, for one file in float16",
    )
    parser.add_argument(
        "--native",
        action="store_true",
        help="keep this project's layout in a .safetensors file, which then holds any model",
    )
    flags.add_aggregation_flag(parser)
    args = parser.parse_args()

    from context_jax.weights import pytorch, single_file, store, tensor_files
    from context_jax.weights.loading import load_weights

    output = unused(args.output)
    suffix = output.suffix.lower()
    is_file = suffix in tensor_files.SUFFIXES
    # A number is no extension, and a closing slash says that a folder is meant.
    if not is_file and _EXTENSION.fullmatch(suffix) and not args.output.endswith("/"):
        raise InputError(
            f"convert cannot write {suffix} files, only {', '.join(tensor_files.SUFFIXES)} or a "
            f"folder. For a folder of that name, write --output={args.output}/"
        )
    if is_file and is_url(output):
        raise InputError(f"Write {output.name} on this machine, and then copy it to the bucket.")
    weights = load_weights(args.source, args.aggregation)
    cfg = weights.config
    if is_file and (args.native or cfg.network == "small"):
        if suffix != ".safetensors":
            subject = "A --native file" if args.native else "The small network"
            raise InputError(f"{subject} has no PyTorch layout. Write a .safetensors file.")
        single_file.save(weights, Path(output))
    elif is_file:
        wrapper = "model" if cfg.one_label else "module"
        tensor_files.write_tensors(pytorch.export(weights), Path(output), wrapper)
    else:
        store.save(weights, args.output)
    if is_file:  # It counts as written only once it has been opened again.
        del weights
        tensor_files.read_tensors(Path(output))
    sizes = f"{cfg.depth} blocks of width {cfg.width}, patch {cfg.patch}, size {cfg.size}"
    sizes = "the small network" if cfg.network == "small" else sizes
    print(f"Wrote {args.output}: {sizes}; gives {' and '.join(cfg.outputs)}.")


if __name__ == "__main__":
    run_command(main)
