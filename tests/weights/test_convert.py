"""Every kind of published checkpoint, from the file to the pixels that `predict` writes."""

import argparse
import collections
import dataclasses
import enum
import hashlib
import http.server
import pathlib
import sys
import threading

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy import ndimage
from support import (
    GOLDEN,
    assert_close,
    golden_tensors,
    golden_weights,
    hide_query,
    needs,
    random_params,
    run_command,
    scene,
)

from context_jax import InputError, Predictor
from context_jax.model.network import bind
from context_jax.weights import store
from context_jax.weights.loading import load_weights
from context_jax.weights.pytorch import export, from_pytorch

TINY = GOLDEN / "context_tiny.safetensors"
CASES = np.load(GOLDEN / "context_tiny.npz")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture
def torch():
    return needs("torch", "torch")


class Stage(enum.Enum):
    GRADIENTS = 2


class Trap:
    """Writes a file when it is unpickled in the ordinary way."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def save_as_deepspeed(torch, path):
    module = collections.OrderedDict((k, torch.from_numpy(v)) for k, v in golden_tensors().items())
    extras = {
        "optimizer": {"state": collections.defaultdict(dict, {0: {"exp_avg": torch.ones(9)}})},
        "sparse_tensor_module_names": set(),
        "args": argparse.Namespace(lr=np.float64(1e-4), output=path),
        "history": collections.deque([np.arange(3)]),
        "zero_stage": Stage.GRADIENTS,
        "loss_scaler": Trap(path.with_name("ran")),
    }
    torch.save({"module": module, **extras}, path)
    return path


def assert_predict_gives(case, checkpoint, folder):
    grids = CASES[f"{case}/grid"]
    size = grids.shape[1] // 2
    roles = ("image", "erased", "mask") if f"{case}/removal" in CASES else ("image", "mask")
    for index, grid in enumerate(grids):
        for role, panel in zip(roles, np.split(grid[:size], len(roles), axis=1), strict=True):
            (folder / "demo" / role).mkdir(parents=True, exist_ok=True)
            Image.fromarray(panel).save(folder / "demo" / role / f"{index}.png")
    Image.fromarray(query := grids[0, size:, :size]).save(folder / "query.png")
    flags = f"--checkpoint={checkpoint}", "--demo=demo", f"--size={size}", "--dtype=float32"
    run_command("predict", "query.png", "--output=out", *flags, cwd=folder)

    def pixels(name):
        return ((CASES[f"{case}/{name}"] * STD + MEAN) * 255).clip(0, 255)

    text = pixels("segmentation").mean(axis=-1) > 127.5
    assert 0 < text.mean() < 1
    np.testing.assert_array_equal(Image.open(folder / "out/mask/query.png"), 255 * text)
    if "erased" in roles:
        area = ndimage.binary_dilation(text, np.ones((7, 7)))
        want = np.where(area[..., None], pixels("removal"), query)
        np.testing.assert_allclose(Image.open(folder / "out/erased/query.png"), want, atol=0.503)
    else:
        assert not (folder / "out/erased").exists()


@pytest.mark.parametrize("case", ["infer64", "infer96", "infer32", "shots3"])
def test_predict_reproduces_the_golden_outputs(tmp_path, case):
    assert_predict_gives(case, TINY, tmp_path)


def test_a_deepspeed_file_loads_and_none_of_its_code_runs(torch, tmp_path):
    assert_predict_gives("infer64", save_as_deepspeed(torch, tmp_path / "contextv.pt"), tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_converted_seggpt_runs_as_seggpt(torch, tmp_path):
    tensors = {name: torch.from_numpy(x) for name, x in golden_tensors(seggpt=True).items()}
    torch.save({"model": tensors}, tmp_path / "seggpt.pth")
    _, errors = run_command("convert", "seggpt.pth", "--output=seggpt", cwd=tmp_path)
    assert "type_token_ins" in errors
    assert_predict_gives("seggpt_shots3", "seggpt", tmp_path)


def test_transformers_seggpt_matches(torch, tmp_path):
    transformers = needs("transformers", "benchmark")
    config = transformers.SegGptConfig(
        hidden_size=32,
        num_hidden_layers=8,
        num_attention_heads=4,
        image_size=[56, 28],
        patch_size=4,
        pretrain_image_size=24,
        decoder_hidden_size=8,
        merge_index=2,
        intermediate_hidden_state_indices=[3, 4, 6, 7],
    )
    torch.manual_seed(0)
    theirs = transformers.SegGptForImageSegmentation(config).eval()
    for name, parameter in theirs.named_parameters():
        torch.nn.init.normal_(parameter, float("norm" in name and "weight" in name), 0.15)
    theirs.save_pretrained(tmp_path / "saved")
    run_command("convert", tmp_path / "saved/model.safetensors", f"--output={tmp_path / 'ours'}")

    grid = np.random.default_rng(0).integers(0, 256, (1, 56, 56, 3), np.uint8)
    x = torch.tensor((grid / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        want = theirs(
            x[..., 28:, :28], x[..., :28, :28], x[..., :28, 28:], embedding_type="semantic"
        )
    cfg, params = load_weights(tmp_path / "ours")
    cfg = dataclasses.replace(cfg, dtype="float32")
    got = jax.jit(lambda p, *x: bind(cfg, p).predict(*x))(
        params, grid[None], hide_query(grid, 4)[None]
    )
    assert_close(got["mask"], want.pred_masks[..., 28:, :].permute(0, 2, 3, 1), 1e-5)


def painter_tensors():
    return {k: x for k, x in golden_tensors(seggpt=True).items() if "type_token" not in k}


def test_painter_does_the_tasks_that_it_is_shown(ideal_model, tmp_path):
    save_file(painter_tensors(), tmp_path / "painter.safetensors")
    erased, mask = Predictor.load(tmp_path / "painter.safetensors", batch_size=1)(scene()[0])
    assert erased is not None and mask is not None
    shown_erased, shown_mask = (batch[0, 0, :64, 64:] for batch in ideal_model)
    assert shown_mask.shape == (64, 64, 3)
    assert set(np.unique(shown_mask)) == {0, 255} != set(np.unique(shown_erased))


@pytest.mark.parametrize(
    "tensors", [golden_tensors(), golden_tensors(seggpt=True), painter_tensors()]
)
def test_each_layout_exports_as_itself(tensors):
    weights, unused = from_pytorch(dict(tensors))
    assert export(weights).keys() == tensors.keys() - set(unused)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_export_then_import_is_exact(tmp_path, suffix):
    torch = needs("torch", "torch") if suffix == ".pt" else None
    cfg = dataclasses.replace(golden_weights().config, dtype="bfloat16")
    params = random_params(cfg)
    store.save(store.Weights(cfg, params), tmp_path / "trained")
    run_command("convert", tmp_path / "trained", f"--output={(file := tmp_path / f'out{suffix}')}")
    tensors = torch.load(file, weights_only=True)["module"] if torch else load_file(file)
    assert all(
        tuple(x.shape) == golden_tensors()[name].shape for name, x in list(tensors.items())[::9]
    )
    assert load_weights(file).config == cfg
    np.testing.assert_equal(load_weights(file).params, params)
    assert "already exists" in run_command("convert", TINY, f"--output={file}", status=1)[1]


def test_export_refuses_what_would_change_the_model():
    cfg, params = golden_weights()

    def with_alphas(*alphas):
        fuse = params["fuse"] | {"alphas": np.array(alphas)}
        return store.Weights(dataclasses.replace(cfg, learn_alphas=True), params | {"fuse": fuse})

    assert export(with_alphas(0, 0)).keys() == export(golden_weights()).keys()
    with pytest.raises(InputError, match="learn_alphas=false"):
        export(with_alphas(0, 1e-6))
    both = dataclasses.replace(with_alphas(0, 1).config, context_heads=2)
    with pytest.raises(InputError, match=r"context_heads 2, where it has 8\n.*alphas"):
        export(store.Weights(both, with_alphas(0, 1).params))
    for setting in ({"context_heads": 4}, {"tap_blocks": (4, 11, 17, 23)}, {"fusion": "linear"}):
        changed = dataclasses.replace(cfg, **setting)
        with pytest.raises(InputError, match="cannot describe a model with"):
            export(store.Weights(changed, random_params(changed)))


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_bfloat16_files_load(torch, tmp_path, suffix):
    from safetensors.torch import save_file

    tensors = {name: torch.from_numpy(x).bfloat16() for name, x in golden_tensors().items()}
    (torch.save if suffix == ".pt" else save_file)(tensors, tmp_path / f"a{suffix}")
    got = load_weights(tmp_path / f"a{suffix}").params["features"]["norm"]["bias"]
    np.testing.assert_array_equal(got, tensors["norm.bias"].float())


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\3\4" + bytes(99)])
def test_a_damaged_file_gets_one_line(torch, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=rf"\A.*{name} cannot be read as .*\Z"):
        load_weights(tmp_path / name)


def test_without_pytorch_a_published_checkpoint_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(
        InputError, match=r'contextv\.pt needs PyTorch.*pip install -e "\.\[torch\]"'
    ):
        Predictor.load("contextv")


@pytest.mark.slow
def test_a_published_checkpoint_is_fetched_and_converted_once(torch, tmp_path, monkeypatch):
    content, requests = save_as_deepspeed(torch, tmp_path / "served.pt").read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            exists = self.path == "/ferenas/ConText/resolve/main/contextv.pt"
            self.send_response(200 if exists else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content) * exists))
            self.end_headers()
            self.wfile.write(content * (exists and self.command == "GET"))

        do_GET = do_HEAD

    Image.fromarray(scene()[0]).save(tmp_path / "a.png")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        try:
            _, errors = run_command(
                "convert", "hf://a/b/c.pt", "--output=c", cwd=tmp_path, status=1
            )
            assert "hf://a/b/c.pt cannot be fetched" in errors
            run_command("predict", "a.png", "--checkpoint=contextv", "--output=first", cwd=tmp_path)
            assert ("GET", "/ferenas/ConText/resolve/main/contextv.pt") in requests
            requests.clear()
            run_command(
                "predict", "a.png", "--checkpoint=contextv", "--output=second", cwd=tmp_path
            )
        finally:
            hub.shutdown()
    assert requests == []
    assert (tmp_path / "first/erased/a.png").read_bytes() == (
        tmp_path / "second/erased/a.png"
    ).read_bytes()
    np.testing.assert_equal(
        load_weights("hf://ferenas/ConText/contextv.pt").params, golden_weights().params
    )
