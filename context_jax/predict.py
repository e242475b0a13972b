"""Erases the text in images and segments its strokes."""

import argparse
import atexit
import functools
import gc
import re
import sys

from context_jax.config import flags
from context_jax.config.options import EXTRAS
from context_jax.utils.errors import run_command
from context_jax.utils.files import location

_AREAS = {
    "mask": "exactly what to erase, in place of the text that the model finds",
    "keep": "what must not change",
    "region": "where erasing is allowed",
}


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if not (args.paths or args.list):
        parser.error("name some images or folders, or give --list")
    if args.find_only and (args.mask or args.also):
        parser.error("--find-only takes neither --mask nor --also")
    options = flags.load_options(args)

    from context_jax.inference.area_files import AreaFiles
    from context_jax.inference.naming import plan_jobs, protect_inputs, read_list, shard_of
    from context_jax.inference.recipe import Recipe, files_of

    extras = [kind for kind in EXTRAS if kind in args.also]
    listed = read_list(args.list) if args.list else []
    paths, output = [location(path) for path in args.paths], location(args.output)
    jobs = plan_jobs(paths, output, args.format == "png", extras, listed)
    areas = [AreaFiles(role, path) for role in _AREAS if (path := getattr(args, role))]
    shown = files_of(args.demo)
    read = [*(job.source for job in jobs), *shown, *(x for each in areas for x in each.files)]
    jobs = [job for job in jobs if shard_of(job.name, args.shard[1]) == args.shard[0]]

    from context_jax.inference.file_run import FileRun
    from context_jax.inference.predictor import Predictor
    from context_jax.parallel import compilation
    from context_jax.weights.loading import resolve

    # Not yet: bad files are named before any download.
    recipe = functools.cache(lambda: Recipe(resolve(args.checkpoint), options))
    settings = functools.cache(lambda: recipe().fingerprint())
    run = FileRun(
        output, args.overwrite, args.keep_metadata, areas, extras, args.find_only, args.shard
    )
    jobs = run.unfinished(jobs, settings)
    protect_inputs(jobs, output, read, extras)
    if sound := run.screen(jobs):
        compilation.use_cache()
        run.run(Predictor.load(recipe().checkpoint, **options), sound, settings())
    print(f"{output}: {run.finish()}.")
    sys.exit(1 if run.counts["failed"] else 0)


def _extras(text: str) -> list[str]:
    if unknown := set(kinds := text.split(",")) - set(EXTRAS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(EXTRAS)}")
    return kinds


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, with I from 0 to N - 1")
    return int(match[1]), int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.predict", description=__doc__)
    add, path = parser.add_argument, flags.local_path
    add("paths", nargs="*", metavar="PATH", help="images, WebDataset tars and folders; also gs://")
    add("--list", action=flags.Once, metavar="FILE", help="more paths, one a line; - is stdin")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do only part I, from 0")
    add("--find-only", action="store_true", help="write a report and no images")
    add("--output", required=True, action=flags.Once, help="the folder for erased/ and mask/")
    add("--format", choices=["same", "png"], default="same", help="of the erased images")
    add(
        "--keep-metadata",
        action="store_true",
        help="keep captions, titles and comments, which may repeat the erased words",
    )
    for role, meaning in _AREAS.items():
        forms = "a picture that is white there, a .json list of boxes, or a folder of those"
        add(f"--{role}", type=path, action=flags.Once, help=f"{meaning}: {forms}")
    add(
        "--also",
        type=_extras,
        action="extend",
        default=[],
        metavar="KIND,...",
        help=f"more results to write: {', '.join(EXTRAS)}",
    )
    add("--overwrite", action="store_true", help="replace whatever is in the way of a result")
    flags.add_load_flags(parser)
    return parser


if __name__ == "__main__":
    atexit.register(gc.freeze)  # Or else Python's exit searches all JAX's objects for cycles.
    run_command(main)
