"""Erases the text in images and segments its strokes."""

import argparse
import sys
from typing import Any

from context_jax.config import flags
from context_jax.utils.errors import run_command
from context_jax.utils.files import digest, list_files, location

# The options that a result does not depend on. For --demo, its files count instead.
_NO_EFFECT = dict.fromkeys(["batch_size", "demo"])


def main() -> None:
    args = _parser().parse_args()
    options = flags.load_options(args)

    from context_jax.inference.naming import plan_jobs, protect_inputs

    as_png = args.format == "png"
    jobs = plan_jobs(args.paths, args.output, as_png)
    shown, regions = (
        list_files(path) if path and path.is_dir() else [path] * bool(path)
        for path in (args.demo, args.region)
    )
    protect_inputs(jobs, args.output, [*(job.source for job in jobs), *shown, *regions])

    from context_jax.inference.file_run import FileRun
    from context_jax.inference.predictor import Predictor
    from context_jax.parallel import compilation
    from context_jax.weights.loading import resolve

    run = FileRun(args.output, as_png, args.region, args.overwrite, args.keep_metadata)
    if jobs := run.screen(jobs):
        compilation.use_cache()
        checkpoint = resolve(args.checkpoint)
        predictor = Predictor.load(checkpoint, **options)
        files = [(x.relative_to(args.demo), digest(x)) for x in shown]
        if code := options.pop("aggregation"):
            files.append((code, digest(location(code.rpartition(":")[0]))))
        run.run(predictor, jobs, repr([_checkpoint_stamp(checkpoint), files, options | _NO_EFFECT]))
    print(f"{args.output}: {run.summary()}.")
    sys.exit(1 if run.failed else 0)


def _checkpoint_stamp(path: Any) -> object:
    if not path.is_dir():
        return digest(path)
    # Orbax keeps the numbers themselves in d/, under random names that its manifests list.
    return sorted((x.name, _checkpoint_stamp(x)) for x in path.iterdir() if x.name != "d")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.predict", description=__doc__)
    add, path = parser.add_argument, flags.local_path
    add("paths", nargs="+", type=path, metavar="PATH", help="image files and folder trees")
    add(
        "--output",
        required=True,
        action=flags.Once,
        type=path,
        help="the folder for erased/ and mask/",
    )
    add("--format", choices=["same", "png"], default="same", help="of the erased images")
    add(
        "--keep-metadata",
        action="store_true",
        help="keep captions, titles and comments, which may repeat the erased words",
    )
    add(
        "--region",
        type=path,
        action=flags.Once,
        help="a mask, or a folder of masks, white where erasing is allowed",
    )
    add("--overwrite", action="store_true", help="replace whatever is in the way of a result")
    flags.add_load_flags(parser)
    return parser


if __name__ == "__main__":
    run_command(main)
