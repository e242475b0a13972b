"""Writes rendered scenes as a plain folder: to look at, to score on, or to demonstrate."""

from typing import Any

from context_jax.config import flags
from context_jax.utils.errors import InputError, run_command
from context_jax.utils.files import unused, write_file

_SHOWN = 8


def main() -> None:
    parser = flags.config_parser(
        "render",
        __doc__,
        epilog="Change the config as for train: --config.data.synthetic.fonts=FOLDER.",
    )
    add = parser.add_argument
    add("--dataset", default="synthetic:test", help="default: %(default)s")
    add("--config", default="configs/context.py", help="gives the scenes' size and settings")
    add("--count", type=int, default=16, help="default: %(default)s")
    add("--output", required=True, type=flags.local_path, help="a new folder")
    args, overrides = parser.parse_known_args()
    cfg = flags.load_config(args.config, overrides)
    if args.count < 1:
        parser.error("--count must be at least 1")
    unused(args.output)

    from context_jax.data import catalog
    from context_jax.imaging import images, sheets
    from context_jax.utils.threads import in_threads

    if catalog.split_spec(args.dataset)[0] not in catalog.RENDERED:
        raise InputError(f"--dataset must be one of {', '.join(catalog.RENDERED)}, and any :split.")
    source = catalog.open_source(args.dataset, cfg.data, cfg.model.size)

    def write(index: int) -> Any:
        example = source[index]
        for role, picture in example._asdict().items():
            if picture:
                write_file(args.output / role / f"{index:06d}.png", images.encode(picture, "PNG"))
        return sheets.row(example, source.example_name(index)) if index < _SHOWN else None

    indices = range(len(source))[: args.count]
    rows = list(filter(None, in_threads(write, indices)))
    sheets.write(args.output / "contact_sheet.png", rows)
    print(
        f"Wrote {len(indices)} examples of {source.name}, and contact_sheet.png, in {args.output}."
    )


if __name__ == "__main__":
    run_command(main)
