"""StableHLO files from `convert`, opened again and held against the Predictor."""

import dataclasses
import functools
import re
import subprocess
import sys

import cv2
import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import GOLDEN, ROOT, call_main, golden_weights, random_params, scene, write_folder

from context_jax import InputError, Predictor
from context_jax.config import ModelConfig, SmallConfig
from context_jax.inference.small import programs
from context_jax.utils.files import ASSETS
from context_jax.weights import Weights, backbone, single_file
from context_jax.weights.loading import load_weights

pytestmark = pytest.mark.usefixtures("one_device")

TINY = GOLDEN / "context_tiny.safetensors"


@pytest.fixture
def export(tmp_path):
    """Gives each program of the file by name, with its weights."""

    def export(source, *flags):
        if isinstance(source, Weights):
            single_file.save(source, tmp_path / "model.safetensors")
            source = tmp_path / "model.safetensors"
        call_main("convert", source, f"--output={tmp_path / 'model.npz'}", *flags)
        with np.load(tmp_path / "model.npz") as file:
            entries = dict(file)
        weights = [x for name, x in entries.items() if name.startswith("arr_")]

        def program(name):
            if name.endswith("_stablehlo"):
                return entries[name].tobytes(), weights
            call = jax.jit(jax.export.deserialize(bytearray(entries[name])).call)
            return lambda *inputs: jax.device_get(call(weights, *inputs))

        return program

    return export


def assert_same_pictures(got, predictions):
    """Pillow resizes in fixed point, so a byte that is nearly half-way may round the other way."""
    erased, masks = map(np.array, zip(*predictions, strict=True))
    assert 0.02 < (masks > 0).mean() < 0.98
    np.testing.assert_array_equal(got["mask"], masks)
    np.testing.assert_allclose(got["erased"], erased.astype(int), rtol=0, atol=1)


@pytest.mark.parametrize(
    "width, height, shots", [pytest.param(64, 64, 1, marks=pytest.mark.slow), (150, 45, 2)]
)
def test_the_papers_network_gives_the_predictors_pictures(export, tmp_path, width, height, shots):
    options = {"demo": write_folder(tmp_path / "demo", shots), "dilation": 1, "batch_size": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    images = [scene(width, height, seed)[0] for seed in range(2)]
    got = export(TINY, f"--shape={width}x{height}", *flags)("erase")(np.array(images))
    assert_same_pictures(got, Predictor.load(TINY, tile=0, **options)(images))
    assert (got["erased"] == images).all(axis=-1).any()


@pytest.mark.slow
def test_a_two_column_model_makes_one_pass_for_each_output(export, tmp_path):
    cfg = dataclasses.replace(golden_weights().config, fusion="baseline", depth=4)
    image = scene()[0]
    got = export(Weights(cfg, random_params(cfg)), "--threshold=0.4")("erase")(image[None])
    assert_same_pictures(
        got, Predictor.load(tmp_path / "model.safetensors", threshold=0.4)([image])
    )


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_file_for_an_accelerator_is_plain_stablehlo(export, platform):
    """So XLA can run it here, from its bytecode and without `jax.export`."""
    from jax._src.interpreters import mlir
    from jaxlib.mlir.dialects import stablehlo

    image = scene()[0]
    code, weights = export(TINY, f"--platform={platform}")("erase_stablehlo")
    text = str(stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), code))
    dialects = set(re.findall(r'(?:= |^ +)"?(\w+)\.\w+', text, re.MULTILINE))
    assert dialects == {"stablehlo", "func"} and "custom_call" not in text
    assert {x.dtype.name for x in weights} == {"uint16", "float32", "uint8", "bool"}

    device = jax.devices()[0]
    executable = device.client.compile_and_load(code, [device])
    erased, mask = executable.execute(jax.device_put([*weights, image[None]], device))
    want = Predictor.load(TINY, dtype="float32")(image)
    assert (np.asarray(mask)[0] == want.mask).mean() > 0.98  # In bfloat16.
    assert np.median(abs(np.asarray(erased, int)[0] - want.erased)[want.mask > 0]) <= 1


def run_on(program, names, monkeypatch):
    """Puts a file's programs in place of the package's own. Gives the names of those that ran."""
    ran = set()

    def call(name, function, *arguments):
        ran.add(name)
        return function(*arguments[3 if name == "find" else 2 :])  # The file has the others.

    for name in names:
        monkeypatch.setattr(programs, name, functools.partial(call, name, program(name)))
    return ran


@pytest.mark.slow
def test_a_small_network_with_a_scout_and_no_backbone(export, tmp_path, monkeypatch):
    widths, depths = (4, 4, 8, 8), (0,) * 4
    small = SmallConfig("", widths, depths, widths, depths, (4, 4), (0, 0), 4)
    cfg = ModelConfig(network="small", small=small, patch=16, pixel_scale=1.0)
    params = random_params(cfg)
    params["scout"]["text_head"]["bias"] += 3
    params["scout"]["coarse_head"][0]["bias"] += 3  # So that it gives the finder work.
    single_file.save(Weights(cfg, params), path := tmp_path / "toy.safetensors")
    predictor, image = Predictor.load(path, size=64, threshold=0.05), scene(60, 50)[0]

    # `erase` is one look and one fill.
    padded = cv2.copyMakeBorder(image, 0, 14, 0, 4, cv2.BORDER_REPLICATE)[None]
    chances = np.asarray(programs.find(*predictor.weights, {}, padded))[0]
    level = np.percentile(chances[..., 0], 95) + 0.25
    hole = cv2.dilate(np.uint8(chances.max(axis=-1) > level), np.ones((3, 3)))
    program = export(
        path, "--size=64", "--shape=60x50", "--dilation=2", f"--threshold={level / 255}"
    )
    got, filled = (
        program("erase")(image[None]),
        programs.fill(*predictor.weights, padded, hole[None]),
    )
    assert got["mask"].any() and not hole.all()
    np.testing.assert_array_equal(got["mask"][0], 255 * (chances[:50, :60, 0] > level))
    np.testing.assert_array_equal(got["erased"], filled[:, :50, :60])

    want, ran = predictor(image), run_on(program, ["scout", "find", "fill"], monkeypatch)
    np.testing.assert_equal(
        tuple(Predictor.load(path, size=64, threshold=0.05)(image)), tuple(want)
    )
    assert ran == {"scout", "find", "fill"}


@pytest.mark.slow
def test_the_shipped_model_as_in_the_manual(export, tmp_path, monkeypatch):
    small = load_weights("small").config.small
    if small.backbone and not backbone.place(small.backbone).exists():
        pytest.skip("The backbone is not here. `make test` fetches it, if it can go online.")
    page = (ROOT / "docs/serving.md").read_text()
    program = export("small", re.search(r"--shape=\S+", page)[0])
    picture = Image.open(ASSETS / "building.jpg").crop((800, 300, 1200, 700)).resize((1280, 720))
    ImageDraw.Draw(picture).text((500, 300), "Open until nine", "white", font_size=36)
    picture.save(tmp_path / "photo.jpg", quality=95)
    image, predictor = np.asarray(Image.open(tmp_path / "photo.jpg")), Predictor.load()
    want = predictor(image)

    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    barred = "import sys; sys.modules.update(context_jax=None, flax=None, cv2=None)\n"
    subprocess.run([sys.executable, "-c", barred + script], cwd=tmp_path, check=True, timeout=300)
    erased, mask = (np.asarray(Image.open(tmp_path / x), int) for x in ("clean.png", "mask.png"))
    assert (mask & want.mask).sum() > 0.8 * (mask | want.mask).sum()
    assert np.square(erased - want.erased).sum() < 0.02 * np.square(erased - image).sum()

    names = {"find", "fill", *["scout"] * bool(small.scout_widths)}
    ran = run_on(program, names, monkeypatch)
    np.testing.assert_equal(tuple(Predictor.load()(image)), tuple(want))
    assert ran == names


@pytest.mark.parametrize(
    "changes", [{"outputs": ("erased",)}, {"pixel_scale": 1.0, "flat_field": 9}]
)
def test_a_model_that_needs_the_host_is_refused(export, tmp_path, changes):
    cfg, params = golden_weights()
    with pytest.raises(InputError, match="cannot be written as StableHLO"):
        export(Weights(dataclasses.replace(cfg, **changes), params))
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_weights_that_are_not_numbers_are_refused(export):
    cfg, params = golden_weights()
    with pytest.raises(InputError, match="damaged"):
        export(Weights(cfg, jax.tree.map(lambda x: x * np.nan, params)), "--platform=tpu")


def test_a_flag_is_never_ignored(export, tmp_path):
    for flag in ("--shape=0x5", "--shape=720p", "--platform=gpu"):
        with pytest.raises(InputError, match=flag.partition("=")[0]):
            export(TINY, flag)
    for name, flag in (("a.npz", "--double"), ("a.npz", "--native"), ("a", "--shape=8x8")):
        with pytest.raises(SystemExit, match="2"):
            call_main("convert", TINY, f"--output={tmp_path / name}", flag)
    assert not list(tmp_path.iterdir())
