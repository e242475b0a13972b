"""Converts SegGPT, Painter and ConText checkpoints to our format and back, or to StableHLO."""

import argparse
import re
from pathlib import Path

from context_jax.config import ModelConfig, flags
from context_jax.config.options import ExportConfig
from context_jax.utils.errors import InputError, run_command
from context_jax.utils.files import is_url, unused

_EXTENSION = re.compile(r"\.[a-z][a-z0-9]*")
_PROGRAM = ".npz"


def main() -> None:
    parser = _parser()
    args = parser.parse_args()

    from context_jax.weights import tensor_files

    output = unused(args.output)
    suffix, suffixes = output.suffix.lower(), (*tensor_files.SUFFIXES, _PROGRAM)
    # A number is no extension, and a closing slash says that a folder is meant.
    is_program = suffix == _PROGRAM and not args.output.endswith("/")
    is_file = is_program or suffix in tensor_files.SUFFIXES
    if not is_file and _EXTENSION.fullmatch(suffix) and not args.output.endswith("/"):
        raise InputError(
            f"convert cannot write {suffix} files, only {', '.join(suffixes)} or a folder. For a "
            f"folder of that name, write --output={args.output}/"
        )
    if is_file and is_url(output):
        raise InputError(f"Write {output.name} on this machine, and then copy it to the bucket.")

    given = {name for name, value in vars(args).items() if value != parser.get_default(name)}
    if is_program and given & {"native", "double", "marks", "tile", "attention"}:
        parser.error(
            f"a {_PROGRAM} file takes none of --native, --double, --marks, --tile and --attention"
        )
    if not is_program and given - {"source", "output", "native", "aggregation"}:
        parser.error(f"only a {_PROGRAM} file takes flags other than --native and --aggregation")

    cfg = _write_program(args, Path(output)) if is_program else _write_weights(args, is_file)
    sizes = f"{cfg.depth} blocks of width {cfg.width}, patch {cfg.patch}, size {cfg.size}"
    sizes = "the small network" if cfg.network == "small" else sizes
    print(f"Wrote {args.output}: {sizes}; gives {' and '.join(cfg.outputs)}.")


def _write_weights(args: argparse.Namespace, is_file: bool) -> ModelConfig:
    from context_jax.weights import pytorch, single_file, store, tensor_files
    from context_jax.weights.loading import load_weights

    weights, output = load_weights(args.source, args.aggregation), unused(args.output)
    cfg = weights.config
    if is_file and (args.native or cfg.network == "small"):
        if output.suffix.lower() != ".safetensors":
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
    return cfg


def _write_program(args: argparse.Namespace, output: Path) -> ModelConfig:
    from context_jax.inference import serving
    from context_jax.inference.predictor import Predictor

    cfg = flags.from_arguments(ExportConfig, args)
    args.dtype = args.dtype or ("float32" if cfg.platform == "cpu" else "bfloat16")
    predictor = Predictor.load(args.source, **flags.load_options(args))
    serving.export(predictor, cfg, output)
    return predictor.config


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.convert", description=__doc__)
    add = parser.add_argument
    add("source", help="a .safetensors, .pt or .pth file, hf://owner/repo/file, a folder or a run")
    add(
        "--output",
        required=True,
        help="a new folder; a .pt, .pth or .safetensors file, for the official PyTorch layout "
        "or, of a small model, for one file in float16; or a .npz file, for StableHLO",
    )
    add(
        "--native",
        action="store_true",
        help="keep this project's layout in a .safetensors file, which then holds any model",
    )
    add = parser.add_argument_group("for StableHLO, as are the predictor's flags").add_argument
    add("--platform", help="where the program will run: cpu (the default), cuda or tpu")
    add("--shape", metavar="WIDTHxHEIGHT", help="of the pictures that it takes; default: a panel")
    add("--demo", action=flags.Once, type=flags.local_path, help="a folder of labelled examples")
    flags.add_predict_flags(parser)
    flags.add_label_flags(parser, "masks of --demo")
    return parser


if __name__ == "__main__":
    run_command(main)
