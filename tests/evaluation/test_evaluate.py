"""The evaluate command: its protocols, its demonstrations and its report."""

import dataclasses
import json
import shutil
import socket
import sys
from unittest import mock

import miniatures
import numpy as np
import pytest
from PIL import Image
from support import (
    GOLDEN,
    call_main,
    golden_weights,
    needs,
    random_params,
    run_command,
    scene,
    start_command,
    write_folder,
)

from context_jax import InputError
from context_jax.inference import demonstrations
from context_jax.weights import single_file, store

TINY = f"--checkpoint={GOLDEN / 'context_tiny.safetensors'}"
SCORES = ("fgiou", "fscore", "psnr", "mssim", "mse", "age", "peps", "pceps", "input_psnr")


def report(folder):
    lines = (folder / "per_image.jsonl").read_text().splitlines()
    return json.loads((folder / "metrics.json").read_text()), [json.loads(line) for line in lines]


def scores(result):
    return {name: result[name] for name in SCORES}


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(dataset, *flags):
        names = {flag.partition("=")[0] for flag in flags}
        method = [] if "--predictions" in names else ["--batch-size=1"]
        method += [] if names & {"--predictions", "--checkpoint"} else [TINY]
        call_main(
            "evaluate", f"--dataset={dataset}", f"--output={tmp_path / 'out'}", *method, *flags
        )
        return report(tmp_path / "out")

    return evaluate


@pytest.fixture
def folder(tmp_path):
    """Five examples: one grey, one oblong enough to be tiled, and all with small erased labels."""
    folder = tmp_path / "set"
    for role in ("image", "erased", "mask"):
        (folder / role).mkdir(parents=True)
    for index, size in enumerate([(64, 64), (90, 70), (200, 40), (50, 50), (33, 47)]):
        pixels, text = scene(*size, seed=index)
        Image.fromarray(pixels[..., 0] if index == 3 else pixels).save(
            folder / f"image/={index}.png"
        )
        Image.new("RGB", (32, 32), (85, 85, 85)).save(folder / f"erased/={index}.png")
        Image.fromarray(text).save(folder / f"mask/={index}.png")
    return folder


def test_the_default_never_shows_a_querys_labels(ideal_model, evaluate, tmp_path):
    folder = write_folder(tmp_path / "set", count=4)
    for role in ("image", "erased", "mask"):  # A twin would give the answer away just as well.
        shutil.copy(folder / role / "0.png", folder / role / "twin.png")
    result, lines = evaluate(folder)
    grids = np.concatenate(ideal_model)[:, 0]
    assert not grids[:, 64:, 64:].any()
    assert all((grid[:64, :64] != grid[64:, :64]).any() for grid in grids)
    assert len({batch.tobytes() for batch in ideal_model}) == 3  # Each trial draws anew.
    assert (result["protocol"], result["images"], len(result["trials"])) == ("honest", 5, 3)
    assert sorted((line["trial"], line["name"]) for line in lines) == [
        (trial, name) for trial in range(3) for name in ["0", "1", "2", "3", "twin"]
    ]
    assert evaluate(folder)[0] == result


def test_erasing_nothing_scores_as_the_input_except_by_the_official_protocol(
    ideal_model, evaluate, tmp_path, capsys
):
    folder = write_folder(tmp_path / "set")
    honest, _ = evaluate(folder, "--threshold=1")
    pairs = [
        [np.asarray(Image.open(folder / role / f"{i}.png")) / 255 for role in ("image", "erased")]
        for i in range(3)
    ]
    want = np.mean([-10 * np.log10(np.square(image - erased).mean()) for image, erased in pairs])
    assert honest["psnr"] == honest["input_psnr"] == pytest.approx(want)
    assert honest["fgiou"] == 0 and "*" not in capsys.readouterr().out

    flags = "--threshold=1", "--protocol=official", "--size=256", "--demo=built-in"
    official, lines = evaluate(folder, *flags)
    assert official["psnr"] > honest["psnr"] + 20 and official["input_psnr"] == honest["input_psnr"]
    assert official["scores_that_read_the_label"] == list(SCORES[2:8])
    assert {line["protocol"] for line in lines} == {"official"}
    marked = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "*" in line]
    assert marked == [*SCORES[2:8], "*"]


def test_the_official_protocol_counts_textsegs_ignore_regions_as_background(
    evaluate, prepared, tmp_path
):
    found = miniatures.GREY.copy()
    found[:2] = 255  # 128 pixels of the ignore region, beside 256 of text.
    for name in miniatures.TEXTSEG["val"]:
        miniatures.write(tmp_path / f"theirs/mask/{name}.png", found)
    flags = f"--root={prepared}", f"--predictions={tmp_path / 'theirs'}"
    assert evaluate("textseg", *flags)[0]["fgiou"] == 100
    assert evaluate("textseg", *flags, "--protocol=official")[0]["fgiou"] == pytest.approx(200 / 3)


def test_the_official_protocol_draws_from_the_test_set_and_says_when_that_is_the_query(
    ideal_model, one_device, evaluate, prepared
):
    flags = f"--root={prepared}", "--protocol=official", "--no-ocr"
    result, _ = evaluate("textseg", *flags)
    grids = np.concatenate(ideal_model)[:, 0, :, :64]
    shown, queries = ([x.tobytes() for x in rows] for rows in (grids[:, :64], grids[:, 64:]))
    own = sum(a == b for a, b in zip(shown, queries, strict=True))
    assert set(shown) <= set(queries) and result["query_labels_shown"]
    assert result["demonstrations_from"] == {"textseg:validation": 9 - own, "ground truth": own}
    # Its test images have no erased labels to show.
    assert evaluate("totaltext", *flags)[0]["demonstrations_from"] == {"totaltext:train": 6}


@pytest.mark.parametrize(
    "trained, flags, size",
    [
        (1024, ["--protocol=official"], 2048),
        (1024, ["--protocol=official", "--size=64"], 64),
        (64, ["--protocol=official"], 64),
        (1024, [], 1024),
    ],
)
def test_the_official_protocol_runs_a_model_of_the_papers_size_at_2048(
    ideal_model, one_device, evaluate, tmp_path, trained, flags, size
):
    cfg = dataclasses.replace(golden_weights().config, size=trained)
    single_file.save(store.Weights(cfg, random_params(cfg)), tmp_path / "a.safetensors")
    folder = write_folder(tmp_path / "set", count=1)
    model = f"--checkpoint={tmp_path / 'a.safetensors'}", f"--demo={folder}"
    result, _ = evaluate(folder, *model, *flags)
    assert result["options"]["size"] == size and ideal_model[0].shape[2:4] == (2 * size, 3 * size)


@pytest.mark.parametrize("own_demo", [False, True])
def test_scoring_the_files_of_predict_gives_the_same_figures(evaluate, folder, tmp_path, own_demo):
    demo = [f"--demo={write_folder(tmp_path / 'demo', 2)}"] * own_demo
    direct, direct_lines = evaluate(folder, *(demo or ["--demo=built-in"]))
    flags = TINY, "--format=png", "--batch-size=1", f"--output={tmp_path / 'files'}", *demo
    with pytest.raises(SystemExit, match="0"):
        call_main("predict", folder / "image", *flags)
    from_files, lines = evaluate(folder, f"--predictions={tmp_path / 'files'}")
    assert 0 < direct["fgiou"] < 100
    assert scores(from_files) == scores(direct)
    assert [scores(line) for line in lines] == [scores(line) for line in direct_lines]


def test_fixed_demonstrations_are_prepared_once(ideal_model, evaluate, folder):
    with mock.patch.object(demonstrations, "as_panels", wraps=demonstrations.as_panels) as spy:
        result, _ = evaluate(folder, "--demo=built-in")
    assert (result["images"], spy.call_count) == (5, 1)


@pytest.mark.slow
def test_batches_devices_and_hosts_change_no_score(evaluate, folder, tmp_path):
    want, want_lines = evaluate(folder, "--trials=2", "--dtype=float32")  # On eight devices.
    flags = TINY, f"--dataset={folder}", "--trials=2", "--dtype=float32"
    run_command("evaluate", *flags, "--batch-size=3", f"--output={tmp_path / 'one'}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    flags += address, "--hosts=2", "--batch-size=1", f"--output={tmp_path / 'two'}"
    hosts = [start_command("evaluate", *flags, f"--host-index={i}", devices=2) for i in (0, 1)]
    printed = [host.communicate(timeout=300) for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0], printed
    assert ["fgiou" in output for output, _ in printed] == [True, False]
    for name in ("one", "two"):
        got, lines = report(tmp_path / name)
        assert scores(got) == pytest.approx(scores(want), rel=1e-4)
        assert [line["name"] for line in lines] == [line["name"] for line in want_lines]
    assert want["spread"]["psnr"] == pytest.approx(abs(want["trials"][0]["psnr"] - want["psnr"]))


def test_another_methods_files(evaluate, folder, tmp_path):
    shutil.copytree(folder / "mask", tmp_path / "theirs/mask")
    Image.new("L", (20, 20)).save(tmp_path / "theirs/mask/=1.png")
    result, lines = evaluate(folder, f"--predictions={tmp_path / 'theirs'}")
    assert [line["fgiou"] for line in lines] == [100, 0, 100, 100, 100]
    assert result["psnr"] is None and len(result["trials"]) == 1
    worst, best = (
        np.asarray(Image.open(tmp_path / f"out/{name}.png")) for name in ("worst", "best")
    )
    np.testing.assert_array_equal(worst[:276], best[-276:])
    assert not worst[16:272, 522:778].any()  # The blank mask comes first among the worst.

    (tmp_path / "theirs/mask/=2.png").unlink()
    with pytest.raises(InputError, match="lacks 1 predictions:\n  mask/=2"):
        evaluate(folder, f"--predictions={tmp_path / 'theirs'}")


@pytest.mark.parametrize(
    "dataset, flags, origins",
    [
        ("hiertext", [], {"hiertext:train": 2}),
        (
            "hiertext",
            ["--shots=5"],
            {"hiertext:train": 6, "built-in": 4},
        ),  # Three have both labels.
        ("fst", [], {"built-in": 2}),
        ("fst", ["--fallback-demo=clwd", "--double"], {"clwd:train": 2}),
        ("totaltext", ["--demo=ground-truth"], {"ground truth": 2}),
    ],
)
def test_the_report_says_where_demonstrations_came_from(
    ideal_model, evaluate, prepared, dataset, flags, origins
):
    result, _ = evaluate(dataset, f"--root={prepared}", "--trials=1", *flags)
    assert result["demonstrations_from"] == origins


def test_the_papers_sets_go_untiled_beside_the_papers_figures(
    ideal_model, evaluate, prepared, capsys
):
    result, _ = evaluate("textseg", f"--root={prepared}", "--size=128")
    assert (result["dataset"], result["options"]["tile"]) == ("textseg:validation", 0)
    assert ideal_model[0].shape[2:] == (256, 384, 3) and result["fgiou"] == 100
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("fgiou")]
    assert line.split() == ["fgiou", "100.00", "+-", "0.00", "82.31", "89.74"]


def test_a_model_of_one_scale_is_tiled_even_on_the_papers_sets(
    ideal_model, evaluate, prepared, tmp_path
):
    cfg, params = golden_weights()
    store.save(store.Weights(dataclasses.replace(cfg, pixel_scale=4.0), params), tmp_path / "model")
    flags = f"--root={prepared}", f"--checkpoint={tmp_path / 'model'}", "--demo=built-in"
    result, images = evaluate("textseg", *flags)
    assert result["options"]["tile"] is None and sum(map(len, ideal_model)) > 4 * len(images)


def test_prompttext_is_shown_its_own_kind_of_mark_on_another_picture(
    ideal_model, evaluate, prepared
):
    result, _ = evaluate("prompttext", f"--root={prepared}", "--trials=1")
    matched = 0
    for grid in np.concatenate(ideal_model)[:9, 0].astype(int):
        shown, query = grid[:64, :64], grid[64:, :64]
        if (shown[-1, 0] == shown[-1, 0, 0]).all():  # Grey, so not the built-in scene.
            inks = [
                np.square(x - x.min(axis=-1, keepdims=True)).sum(axis=(0, 1)).argmax()
                for x in (shown, query)
            ]
            assert inks[0] == inks[1] and (shown[-1, 0] != query[-1, 0]).all()
            matched += 1
    assert matched == result["demonstrations_from"]["prompttext:test"] > 0


def test_fid_without_its_extra_says_what_to_install(evaluate, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_fid", None)
    with pytest.raises(InputError, match=r"\[fid\]"):
        evaluate(folder, "--fid")


def test_fid_uses_pytorch_fids_network_with_the_users_weights(
    evaluate, folder, tmp_path, monkeypatch
):
    inception = needs("pytorch_fid.inception", "fid")
    import torch
    from pytorch_fid.fid_score import get_activations

    from context_jax.evaluation.metrics import frechet_distance

    torch.manual_seed(0)
    network = inception._inception_v3(num_classes=1008, aux_logits=False, weights=None)
    for parameter in (p for p in network.parameters() if p.ndim == 4):
        torch.nn.init.kaiming_normal_(parameter)
    torch.save(network.state_dict(), tmp_path / "inception.pth")
    write_folder(tmp_path / "labels"), write_folder(tmp_path / "theirs", seed=1)
    flags = f"--predictions={tmp_path / 'theirs'}", f"--fid-weights={tmp_path / 'inception.pth'}"
    result, _ = evaluate(tmp_path / "labels", *flags)

    monkeypatch.setattr(
        inception, "load_state_dict_from_url", lambda *_, **__: network.state_dict()
    )
    files = (sorted((tmp_path / name / "erased").iterdir()) for name in ("theirs", "labels"))
    features = [get_activations(each, inception.InceptionV3(), 3, num_workers=0) for each in files]
    assert 0 < result["fid"] == pytest.approx(frechet_distance(*features), rel=1e-3)


def test_every_score_is_marked_when_a_query_was_shown_its_labels(
    ideal_model, evaluate, folder, tmp_path
):
    cfg, params = golden_weights()
    pilot = dataclasses.replace(cfg, outputs=("erased",), given="mask")
    store.save(store.Weights(pilot, params), tmp_path / "pilot")
    pilot_flags = f"--checkpoint={tmp_path / 'pilot'}", "--protocol=official"
    for flags in (["--demo=ground-truth"], [f"--demo={folder}", "--shots=1"], pilot_flags):
        result, _ = evaluate(folder, *flags)
        scored = {name for name in SCORES[:-1] if result[name] is not None}
        assert result["query_labels_shown"] and scored <= set(result["scores_that_read_the_label"])
    assert not evaluate(folder)[0]["query_labels_shown"]


def test_other_methods_may_ignore_exif_and_write_probabilities(evaluate, prepared, tmp_path):
    faint = miniatures.GREY // 4
    faint[0, 0] = 1
    miniatures.write(tmp_path / "theirs/mask/img1.png", faint)
    miniatures.write(tmp_path / "theirs/mask/img651.png", miniatures.GREY)
    result, lines = evaluate(prepared / "totaltext", f"--predictions={tmp_path / 'theirs'}")
    assert (result["dataset"], [line["fgiou"] for line in lines]) == ("totaltext:test", [0, 100])


def test_upright_predictions_for_a_rotated_tiff_stay_upright(evaluate, tmp_path):
    upright = np.rot90(miniatures.GREY, -1)
    Image.fromarray(miniatures.GREY).save(file := tmp_path / "a.tif", tiffinfo={274: 6})
    miniatures.write(tmp_path / "set/image/a.tif", file.read_bytes())
    for folder in ("set", "theirs"):
        miniatures.write(tmp_path / folder / "mask/a.png", upright)
    assert evaluate(tmp_path / "set", f"--predictions={tmp_path / 'theirs'}")[0]["fgiou"] == 100
