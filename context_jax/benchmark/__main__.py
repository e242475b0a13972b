"""Checks this device's attention kernel, times inference and training, then whole files."""

import dataclasses

from context_jax.config.flags import Once, config_parser, load_config, local_path
from context_jax.config.options import DEFAULT_CHECKPOINT
from context_jax.utils.errors import run_command
from context_jax.utils.files import location

_PARTS = {
    "model": "the model of --config",
    "peer": "our two-column model beside transformers' SegGPT",
    "dense": "the model with dense attention",
    "large": "inference at twice the size",
    "loop": "the whole training loop, on --data or rendered scenes, beside its bare step",
    "photos": "--checkpoint on this device, from file to file",
    "files": "--checkpoint beside RapidOCR with Telea's fill, from file to file on the CPU",
}
_TASKS = ("inference", "training")


def main() -> None:
    parser = config_parser(
        "benchmark",
        __doc__,
        epilog="Change the model as for train, for example with --config.model.remat=true.",
    )
    add = parser.add_argument
    add("--config", default="configs/context.py", help="default: %(default)s")
    parts = "; ".join(f"{name}: {meaning}" for name, meaning in _PARTS.items())
    add("--parts", nargs="*", choices=_PARTS, help=f"{parts}. Default: all")
    add("--tasks", nargs="+", choices=_TASKS, default=_TASKS, help="default: both")
    add("--dtypes", nargs="+", choices=["float32", "bfloat16"], help="default: both on a CPU")
    add("--batch-size", type=int, help="default: 1 on a CPU; else 8, and 2 in training")
    add("--seconds", type=float, default=2, help="how long to repeat each case; default: 2")
    add("--data", help="a data set on which to time the input pipeline")
    add(
        "--stand-in",
        type=float,
        metavar="SECONDS",
        help="time the loop on two processes, with a step that only waits so long",
    )
    add("--output", type=location, help="a JSON file for the results")
    add = parser.add_argument_group("the parts photos and files").add_argument
    add("--checkpoint", action=Once, default=DEFAULT_CHECKPOINT, help="default: %(default)s")
    add("--pictures", type=local_path, help="a folder of yours; default: made-up ones")
    add(
        "--peer-output",
        type=local_path,
        help="a new folder for what RapidOCR with Telea makes of all --pictures, to be scored by "
        "evaluate --predictions. Then only the --parts that you name are timed",
    )
    args, overrides = parser.parse_known_args()
    if args.batch_size is not None and args.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    if args.peer_output and not args.pictures:
        parser.error("--peer-output needs --pictures")
    if args.pictures and not args.pictures.is_dir():
        parser.error(f"--pictures={args.pictures} is not a folder")
    cfg = load_config(args.config, overrides)
    if cfg.model.network == "small":
        parser.error("--config is for the paper's network. Time the small one with --parts files")

    from context_jax.benchmark import erasers
    from context_jax.benchmark.suite import Suite

    if args.peer_output:
        erasers.write_peer(args.pictures, args.peer_output)
        if not args.parts:
            return
    chosen = list(_PARTS) if args.parts is None else args.parts
    suite = Suite(cfg.model, args.tasks, args.seconds, args.batch_size, args.output)
    cases = [part for part in chosen if part not in ("loop", "photos", "files")]
    if cases or not chosen or args.data:
        suite.run(cases, args.dtypes, args.data)
    if "loop" in chosen:
        data = dataclasses.replace(
            cfg.data, train=(args.data or "synthetic",), finetune=(), validation=""
        )
        suite.run_loop(
            dataclasses.replace(cfg, data=data, init=""),
            args.stand_in,
        )
    if "photos" in chosen:
        suite.run_photos(args.checkpoint, args.pictures)
    if "files" in chosen:
        suite.run_files(args.checkpoint, args.pictures)


if __name__ == "__main__":
    run_command(main)
