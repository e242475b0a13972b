"""The paper's table 5 at toy size, and a task that only the demonstration can settle.

It runs the project's own commands, goes on where it left off, and prints Markdown tables.
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

TOY = Path(__file__).with_name("toy.py")
CONFIG = f"--config={TOY}"
VARIANTS = {
    "Baseline": ("baseline", 0.0),
    "Linear fusion": ("linear", 0.0),
    "Aggregation": ("aggregation", 0.0),
    "Aggregation, self-prompting 0.2": ("aggregation", 0.2),
}
COLORS = ("red", "green", "blue")
# Lines of coloured text on a dark ground, enough of them for most scenes to hold each colour.
LINES = {"colors": "light", "min_words": 7, "max_words": 7, "max_angle": 0}
LINES |= {"min_height": 0.28, "max_height": 0.28, "min_weight": 0.05, "max_weight": 0.06}
COLORED = [f"--config.data.synthetic.{name}={value}" for name, value in LINES.items()]


def run(command: str, *flags: str, unless: Path) -> None:
    if not unless.exists():
        line = [sys.executable, "-m", f"context_jax.{command}", *flags]
        result = subprocess.run(line, capture_output=True, text=True)
        if result.returncode or not unless.exists():
            sys.exit(f"{' '.join(line)}\n{result.stderr}")


def render(folder: Path, dataset: str, count: int, *flags: str) -> Path:
    options = f"--dataset={dataset}", f"--count={count}", f"--output={folder}"
    if folder.exists() and not (folder / "contact_sheet.png").exists():
        shutil.rmtree(folder)  # It was interrupted.
    run("render", CONFIG, *options, *flags, unless=folder / "contact_sheet.png")
    return folder


def train(workdir: Path, *flags: str) -> None:
    run("train", CONFIG, f"--workdir={workdir}", *flags, unless=workdir / "eval/metrics.json")


def score(workdir: Path, dataset: Path, demo: str, name: str) -> dict[str, float]:
    output = workdir / name
    options = f"--checkpoint={workdir}", f"--dataset={dataset}", f"--demo={demo}", "--trials=1"
    run("evaluate", *options, "--dilation=1", f"--output={output}", unless=output / "metrics.json")
    return json.loads((output / "metrics.json").read_text())


def spread(values: list[float], sign: str = "") -> str:
    deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):{sign}.2f}{deviation}"


def ablation(root: Path, seeds: range, jobs: int, flags: list[str]) -> None:
    test = render(root / "scenes", "synthetic:test", 256, *flags)

    def one(job: tuple[str, int]) -> list[dict[str, float]]:
        (fusion, self_prompt), seed = VARIANTS[job[0]], job[1]
        workdir = root / f"{fusion}-{self_prompt}-{seed}"
        settings = f"model.fusion={fusion}", f"data.self_prompt={self_prompt}", f"seed={seed}"
        train(workdir, *(f"--config.{setting}" for setting in settings), *flags)
        return [score(workdir, test, demo, demo) for demo in ("random", "ground-truth")]

    work = [(name, seed) for seed in seeds for name in VARIANTS]
    with ThreadPoolExecutor(jobs) as pool:
        results = dict(zip(work, pool.map(one, work), strict=True))
    print("| Model | fgIoU | Gain with ground truth | PSNR | Gain with ground truth |")
    print("|---|---|---|---|---|")
    for name in VARIANTS:
        pairs, cells = [results[name, seed] for seed in seeds], [name]
        for metric in ("fgiou", "psnr"):
            cells.append(spread([random[metric] for random, _ in pairs]))
            cells.append(spread([truth[metric] - random[metric] for random, truth in pairs], "+"))
        print(f"| {' | '.join(cells)} |")
    print(f"| Untouched input | | | {results[work[0]][0]['input_psnr']:.2f} | |\n")


def keep_one_scene(folders: list[Path]) -> None:
    """The first that has words of every colour. The demonstrations then differ only in labels."""
    for mask in sorted((folders[0] / "mask").iterdir()):
        if all(Image.open(folder / "mask" / mask.name).getbbox() for folder in folders):
            break
    else:
        sys.exit("No scene has words of every colour.")
    for folder in folders:
        for path in folder.glob("*/*.png"):
            if path.name != mask.name:
                path.unlink()


def colors(root: Path, jobs: int, flags: list[str]) -> None:
    """One model, the same queries, and the labels and the demonstration of each colour."""
    workdir, flags = root / "colors", [*COLORED, *flags]
    sets = ",".join(f"synthetic_{color}" for color in COLORS)
    settings = (
        f"data.train={sets}",
        "data.self_prompt=0",
        "data.hide_query=1",
        "schedule.steps=2000",
    )
    train(workdir, *(f"--config.{setting}" for setting in settings), *flags)
    tests = {c: render(root / c, f"synthetic_{c}:test", 256, *flags) for c in COLORS}
    demos = {c: render(root / f"{c}-demo", f"synthetic_{c}:validation", 8, *flags) for c in COLORS}
    keep_one_scene(list(demos.values()))

    def one(job: tuple[str, ...]) -> float:
        shown, wanted = job
        return score(workdir, tests[wanted], str(demos[shown]), f"{shown}-{wanted}")["fgiou"]

    with ThreadPoolExecutor(jobs) as pool:
        scores = pool.map(one, itertools.product(COLORS, COLORS))
    print(f"| fgIoU against | {' | '.join(f'{c} words' for c in COLORS)} |\n|---|---|---|---|")
    for shown in COLORS:
        print(f"| Shown {shown} | {' | '.join(f'{next(scores):.1f}' for _ in COLORS)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="--config flags go to each run.")
    parser.add_argument("--output", type=Path, default=Path("runs/claims"))
    parser.add_argument("--only", choices=["ablation", "colors"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="commands at a time")
    args, flags = parser.parse_known_args()
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    settings, record = repr([TOY.read_text(), COLORED, flags]), args.output / "settings.txt"
    if args.output.exists() and any(args.output.iterdir()):
        if not record.exists() or record.read_text() != settings:
            parser.error(f"{args.output} holds other files or settings. Choose another --output.")
    else:
        args.output.mkdir(parents=True, exist_ok=True)
        record.write_text(settings)
    if args.only != "colors":
        ablation(args.output, range(args.seeds), args.jobs, flags)
    if args.only != "ablation":
        colors(args.output, args.jobs, flags)


if __name__ == "__main__":
    main()
