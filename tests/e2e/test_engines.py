"""Runs what docs/many-images.md shows for Hugging Face datasets and for Ray, with a tiny model."""

import io
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from support import GOLDEN, ROOT, encode, needs

from context_jax import Predictor

TINY = GOLDEN / "context_tiny.safetensors"


def example(word):
    page = (ROOT / "docs" / "many-images.md").read_text()
    (code,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if word in x)
    return code


def python(*arguments, code=None, status=0):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "HF_HOME": os.path.abspath("cache")}
    options = {"env": environment, "input": code, "text": True, "capture_output": True}
    done = subprocess.run([sys.executable, *arguments], timeout=600, **options)
    assert done.returncode == status, done.stderr
    return done


def pixels(content):
    return Image.open(io.BytesIO(content)).tobytes()


@pytest.fixture
def photos(tmp_path, monkeypatch, one_device):
    """Writes them, and gives each one's content, and the pixels that a plain call makes of it."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    predictor, found = Predictor.load(TINY, batch_size=1), {}
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (12, 40, 48, 3))):
        Path(f"photos/{number:02}.png").write_bytes(
            content := encode(Image.fromarray(noise.astype("u1")))
        )
        found[f"{number:02}"] = content, predictor(content).erased.tobytes()
    assert all(pixels(content) != erased for content, erased in found.values())
    return found


def test_datasets_maps_in_two_processes_and_finds_its_results_again(photos):
    needs("datasets", "dev")
    code = example("datasets.").replace(".load()", f".load({str(TINY)!r}, batch_size=1)")
    code = f"import context_jax, datasets, multiprocess\n{code}    clean.to_parquet('clean')\n"
    Path("script.py").write_text(code)
    python("script.py")
    found = parquet.read_table("clean")["image"].to_pylist()
    assert [pixels(x["bytes"]) for x in found] == [erased for _, erased in photos.values()]
    cached = {x: x.stat().st_mtime_ns for x in Path("cache").rglob("cache-*.arrow")}
    python("script.py")
    assert {x: x.stat().st_mtime_ns for x in Path("cache").rglob("cache-*.arrow")} == cached
    assert len(cached) == 2

    Path("script.py").write_text(code.replace('"spawn"', '"fork"').replace("=32", "=8"))
    assert "JAX hangs in a forked process" in python("script.py", status=1).stderr


def test_ray_loses_and_doubles_nothing_when_a_worker_is_killed(photos):
    needs("ray", "ray")
    Path("photos/bad.png").write_bytes(b"no")
    photos["bad"] = b"no", None
    Path("tables").mkdir()
    Path("shards").mkdir()
    with tarfile.open("shards/0.tar", "w") as archive:
        for key, (content, _) in photos.items():
            parquet.write_table(pa.table({"key": [key], "jpg": [content]}), f"tables/{key}.parquet")
            archive.add(f"photos/{key}.png", f"{key}.jpg")
            archive.add(TINY.with_name("scenes_mask.png"), f"{key}.other")

    python(ROOT / "tests/local_ray.py", TINY, code=example("ray.").replace("=64", "=2"))
    assert Path("killed").exists()
    assert {x.read_text() for x in Path("workers").iterdir()} == {"0", "1"}
    want = [(key, erased, "erased" if erased else "failed") for key, (_, erased) in photos.items()]
    for folder, key, column in ("clean-tables", "key", "jpg"), ("clean-photos", "path", "bytes"):
        rows = parquet.read_table(folder).to_pylist()
        found = [
            (Path(x[key]).stem, x[column] and pixels(x[column]), x["text_status"]) for x in rows
        ]
        assert sorted(found) == want
    members = []
    for path in Path("clean-shards").iterdir():
        with tarfile.open(path) as archive:
            members += [(x.name, archive.extractfile(x).read()) for x in archive]
    assert sorted((name, pixels(x)) for name, x in members if name.endswith(".jpg")) == [
        (f"{key}.jpg", erased) for key, erased, _ in want[:-1]
    ]
    others = [content for name, content in members if name.endswith(".other")]
    assert others == [TINY.with_name("scenes_mask.png").read_bytes()] * 12
