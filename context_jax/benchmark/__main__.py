"""Checks this device's attention kernel, then times inference and training on it."""

from context_jax.errors import run_command
from context_jax.files import location
from context_jax.flags import config_parser, load_config

_PARTS = {
    "model": "the model of --config",
    "peer": "our two-column model beside transformers' SegGPT",
    "dense": "the model with dense attention",
    "large": "inference at twice the size",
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
    add("--parts", nargs="*", choices=_PARTS, default=list(_PARTS), help=f"{parts}. Default: all")
    add("--tasks", nargs="+", choices=_TASKS, default=_TASKS, help="default: both")
    add("--dtypes", nargs="+", choices=["float32", "bfloat16"], help="default: both on a CPU")
    add("--batch-size", type=int, help="default: 1 on a CPU; else 8, and 2 in training")
    add("--seconds", type=float, default=2, help="how long to repeat each case; default: 2")
    add("--data", help="a data set on which to time the input pipeline")
    add("--output", type=location, help="a JSON file for the results")
    args, overrides = parser.parse_known_args()
    if args.batch_size is not None and args.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    cfg = load_config(args.config, overrides)

    from context_jax.benchmark.suite import Suite

    suite = Suite(cfg.model, args.tasks, args.seconds, args.batch_size, args.output)
    suite.run(args.parts, args.dtypes, args.data)


if __name__ == "__main__":
    run_command(main)
