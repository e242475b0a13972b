"""From a command line to settings: `--config=FILE`, `--config.a.b=VALUE` and shared flags."""

import argparse
import ast
import contextlib
import dataclasses
import difflib
import runpy
import traceback
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from context_jax.config import Config, Kernel, LabelFormat, freeze
from context_jax.config.options import CHECKPOINT_HELP, DEFAULT_CHECKPOINT, PredictConfig
from context_jax.config.section import Section
from context_jax.utils.errors import InputError
from context_jax.utils.files import PACKAGE, is_url, location

_PREFIX = "--config."


class Once(argparse.Action):
    """For a flag that names a file. By default, argparse would drop all but the last in silence."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{flag} takes one value, and was given more than once")
        setattr(namespace, self.dest, value)


def load_config(path: str, overrides: Sequence[str] = ()) -> Config:
    """Runs a config file's `get_config()`, applies the flags in `overrides` and checks it all."""
    config = _run(_find(Path(path)))
    kinds = dict(setting_types())
    flags = list(overrides)
    while flags:
        flag, equals, text = flags.pop(0).partition("=")
        name = flag.removeprefix(_PREFIX)
        if not flag.startswith(_PREFIX) or name not in kinds:
            raise InputError(_unknown(flag, list(kinds)))
        if not equals:
            if flags and not flags[0].startswith("--"):
                text = flags.pop(0)
            elif kinds[name] is bool:
                text = "true"
            else:
                raise InputError(f"{flag} needs a value.")
        with config.ignore_type():  # `freeze` checks types, and names the field.
            config.update_from_flattened_dict({name: _parse(text, kinds[name])})
    return freeze(config)


def config_parser(command: str, description: str | None, epilog: str) -> argparse.ArgumentParser:
    """For a command that leaves its unknown flags to `load_config`, and so abbreviates none."""
    return argparse.ArgumentParser(
        f"python -m context_jax.{command}",
        description=description,
        epilog=epilog,
        allow_abbrev=False,
    )


def from_arguments[Settings: Section](
    section: type[Settings], args: argparse.Namespace, **values: Any
) -> Settings:
    """Each field is the flag of its name, if that was given."""
    given = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(section)}
    return section(**{name: value for name, value in given.items() if value is not None} | values)


def add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the predictor").add_argument
    add("--shots", type=int, help="demonstrations to use; at most 16")
    add("--double", action="store_true", help="run again, with the first result as demonstration")
    add("--marks", metavar="COLOR_KIND", help="erase only text with this mark, such as red_box")
    add("--threshold", type=float, help="lower finds more text")
    add("--dilation", type=int, help="margin erased around text")
    add("--size", type=int, help="the side of the model's panels; default: the checkpoint's")
    add("--tile", type=int, help="a tile's side in image pixels, or 0 for none; default: automatic")
    add("--dtype", choices=["float32", "bfloat16"], help="default: what suits the device")
    add("--attention", choices=typing.get_args(Kernel), help="the paper's network's kernel")
    add("--batch-size", type=int, help="tiles for each device at a time")
    add_aggregation_flag(parser)


def add_aggregation_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--aggregation",
        action=Once,
        metavar="FILE.py:Class",
        help="the code of a checkpoint that was trained with model.aggregation",
    )


def add_load_flags(parser: argparse.ArgumentParser) -> None:
    """All that `Predictor.load` takes."""
    add = parser.add_argument
    add("--checkpoint", action=Once, default=DEFAULT_CHECKPOINT, help=CHECKPOINT_HELP)
    add(
        "--demo",
        action=Once,
        type=local_path,
        help="a folder of labelled examples, or a picture with --demo-box; default: all text goes",
    )
    add(
        "--demo-box",
        type=_box,
        action="append",
        metavar="LEFT,TOP,RIGHT,BOTTOM",
        help="around the text in the --demo picture that is meant; may be repeated",
    )
    add_predict_flags(parser)
    add_label_flags(parser, "masks of --demo")


def load_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Predictor.load`, checked."""
    options = dataclasses.asdict(from_arguments(PredictConfig, args))
    labels, boxes = from_arguments(LabelFormat, args), getattr(args, "demo_box", None)
    return options | {"demo": args.demo, "demo_boxes": boxes, "demo_labels": labels}


def _box(text: str) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        if len(box := tuple(map(float, text.split(",")))) == 4:
            return box
    raise argparse.ArgumentTypeError(f"{text!r} is not four numbers, such as 20,410,300,450")


def add_label_flags(parser: argparse.ArgumentParser, title: str) -> None:
    """The label settings of training, under the same names, so that one message serves all."""
    group = parser.add_argument_group(title)
    for field, meaning in {
        "text": "white, black, or the mask values that are text, such as 100 or 1-255",
        "ignore": "the mask values to leave out of losses and scores",
        "orientation": "auto, stored or upright: how labels lie on images with an EXIF rotation",
    }.items():
        group.add_argument(f"{_PREFIX}{LabelFormat.prefix}{field}", dest=field, help=meaning)


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts, except on Slurm and Cloud TPU").add_argument
    add("--coordinator", metavar="HOST:PORT", help="the address of host 0, and a free port")
    add("--hosts", type=int, help="how many there are")
    add("--host-index", type=int, help="this one's number, from 0")


def local_path(text: str) -> Path:
    """An argument's type. `Path` would take gs://bucket for a folder named "gs:"."""
    if is_url(text):
        raise argparse.ArgumentTypeError(f"{text} is not on this machine")
    return location(text)  # A shell does not, after an equals sign.


def setting_types(section: Any = Config) -> Iterator[tuple[str, Any]]:
    """The dotted name and the type of every setting."""
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from setting_types(field.type)
        else:
            yield section.prefix + field.name, field.type


def _find(path: Path) -> Path:
    """From any directory, configs/NAME falls back to the shipped file of that name."""
    # They are inside an installed package, and beside a clone's.
    roots = [Path(), PACKAGE, PACKAGE.parent] if path.parent == Path("configs") else [Path()]
    for root in roots:
        if (root / path).is_file():
            return root / path
    raise InputError(f"The config file {path} does not exist. Try configs/demo.py.")


def _run(path: Path) -> Any:
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        if isinstance(error, KeyError) and not lines:
            raise InputError(f"{path} must define get_config().") from error
        reason = " ".join(str(error).split())
        raise InputError(f"{path}{''.join(lines[-1:])}: {reason}") from error
    if not hasattr(config, "to_dict"):
        raise InputError(f"get_config() in {path} must return the edited default_config().")
    return config


def _unknown(flag: str, names: list[str]) -> str:
    name = flag.removeprefix(_PREFIX).lstrip("-")
    same_leaf = [other for other in names if other.split(".")[-1] == name.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {_PREFIX}{close[0]}?" if close else "docs/configuration.md lists them."
    return f"There is no setting {flag}. {hint}"


def _parse(text: str, kind: Any) -> Any:
    """Converts a flag's text. What does not convert stays text, for `freeze` to refuse."""
    try:
        if typing.get_origin(kind) is tuple:
            return tuple(_parse(item, typing.get_args(kind)[0]) for item in _split(text))
        if kind is bool:
            return {"true": True, "false": False, "1": True, "0": False}[text.lower()]
        return kind(text) if kind in (int, float) else text
    except KeyError, ValueError:
        return text


def _split(text: str) -> list[str]:
    """Splits `a,b`, or the Python form `('a', 'b')` that also lets a name hold a comma."""
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        text = text[1:-1].strip().removesuffix(",")
        if text.startswith(("'", '"')):
            try:
                return [str(item) for item in ast.literal_eval(f"[{text}]")]
            except SyntaxError as error:
                raise ValueError(text) from error
    return [item.strip() for item in text.split(",") if item.strip()]
