"""Scores a checkpoint, or another method's files, on a data set; or compares such scores."""

import argparse

from context_jax.config import LabelFormat, flags
from context_jax.config.options import (
    CHECKPOINT_HELP,
    CompareConfig,
    EvaluateConfig,
    HostsConfig,
    PredictConfig,
)
from context_jax.utils.errors import run_command
from context_jax.utils.files import location


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    given = {name for name, value in vars(args).items() if value != parser.get_default(name)}
    if args.compare:
        if given - {"compare", "by", "seed", "output"}:
            parser.error(
                "--compare reads finished scores, and takes only --by, --seed and --output"
            )
        _compare(args)
    elif missing := [f"--{name}" for name in ("dataset", "output") if name not in given]:
        parser.error(f"the following arguments are required: {', '.join(missing)}")
    elif args.by:
        parser.error("--by goes with --compare")
    else:
        _score(args)


def _compare(args: argparse.Namespace) -> None:
    from context_jax.evaluation.comparison import compare

    output = location(args.output) if args.output else None
    print(compare(flags.from_arguments(CompareConfig, args), output))
    if output:
        print(f"\nWrote comparison.json in {output}.")


def _score(args: argparse.Namespace) -> None:
    sections = {
        "predict": flags.from_arguments(PredictConfig, args),
        "labels": flags.from_arguments(LabelFormat, args),
    }
    cfg = flags.from_arguments(EvaluateConfig, args, **sections)
    host_cfg = flags.from_arguments(HostsConfig, args)

    from context_jax.parallel import compilation, hosts

    with hosts.joined(host_cfg), hosts.together():
        from context_jax.evaluation.evaluator import evaluate

        compilation.use_cache()
        evaluate(cfg, location(args.output))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.evaluate", description=__doc__)
    add, method = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    method("--checkpoint", action=flags.Once, help=CHECKPOINT_HELP)
    method(
        "--predictions",
        action=flags.Once,
        help="a folder with erased/, mask/ or both, from any method",
    )
    method(
        "--compare",
        nargs="+",
        action="extend",
        metavar="SCORES",
        help="two or more --output folders of this command; says which is better. Join the "
        "folders of one variant's seeds with commas",
    )
    add("--by", help="with --compare: the score by which images are listed")
    add(
        "--dataset",
        action=flags.Once,
        help="a prepared set, with or without :split; a folder with image/ and any of erased/, "
        "mask/ and boxes/; or a folder of pictures without text",
    )
    add("--output", action=flags.Once, help="the folder for the report; optional with --compare")
    add("--root", help=f"where prepared sets are; default: {EvaluateConfig.root}")
    add("--protocol", help="honest (the default), or official: as published, and reads the labels")
    add(
        "--demo",
        action=flags.Once,
        help="random, ground-truth, built-in, or a folder; default: by the model",
    )
    add("--fallback-demo", help="a data set to draw from when examples lack a label")
    add("--trials", type=int, help=f"with random demonstrations; default: {EvaluateConfig.trials}")
    add("--seed", type=int, help="of the first trial, and of the intervals")
    add("--no-ocr", dest="ocr", action="store_false", help="skip readable, the slowest score")
    add("--fid", action="store_true", help="also compute FID; needs the fid extra")
    add("--fid-weights", help="pytorch-fid's Inception file, in place of its download")
    flags.add_predict_flags(parser)
    flags.add_label_flags(parser, "labels of plain folders")
    flags.add_host_flags(parser)
    return parser


if __name__ == "__main__":
    run_command(main)
