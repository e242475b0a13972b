"""The page: what it asks of the predictor, and the real thing in a headless browser."""

import io
import os
import shutil
import signal
import socket
import time
import urllib.error
import urllib.request

import numpy as np
import psutil
import pytest
from PIL import Image
from support import GOLDEN, encode, needs, scene, start_command

from context_jax import InputError, Predictor
from context_jax.app.request import Paint, answer
from context_jax.inference import runner

TINY = GOLDEN / "context_tiny.safetensors"


def two_words():
    pixels, text = (np.hstack([x, x]) for x in scene())
    area = np.zeros((32, 64), np.uint8)  # At half size, over the left word.
    area[2:18, 2:14] = 90
    return Image.fromarray(pixels), text, Image.fromarray(area)


def test_paint_limits_the_erasing(ideal_model):
    image, text, area = two_words()
    erased, mask = answer(Predictor.load(TINY), image, Paint(area), ()).prediction
    changed = (np.asarray(erased) != np.asarray(image)).any(axis=-1)
    assert changed[:, :64][text[:, :64]].all() and not changed[:, 64:].any()
    assert not np.asarray(mask)[:, 64:].any()


@pytest.mark.parametrize("mark", ["box", "circle", "stroke"])
def test_marks_reach_the_model_in_both_rows_and_never_the_result(ideal_model, mark):
    image, _, area = two_words()
    result = answer(Predictor.load(TINY), image, Paint(area, mark, "blue"), ())

    def blue(pixels):
        return (np.asarray(pixels, int) @ [-1, -1, 1]) > 80

    demonstration, query = np.split(ideal_model[-1][0, 0, :, :64], 2)
    assert blue(demonstration).any() and blue(query[:, :20]).any()
    assert not blue(query[:, 32:]).any()
    np.testing.assert_array_equal(result.demonstration.image, demonstration)
    assert not blue(result.prediction.erased).any()
    with pytest.raises(InputError, match="Paint over the words"):
        answer(Predictor.load(TINY), image, Paint(None, mark), ())


def test_a_model_that_copies_the_mark_leaves_none_of_it(ideal_model, monkeypatch):
    def copying(cfg, params, grids, hidden):
        query = np.asarray(grids)[:, 0, 64:, :64].astype(np.float32)
        return ideal(cfg, params, grids, hidden) | {"erased": (query - 1).clip(0)}

    ideal = runner.predict_panels
    monkeypatch.setattr(runner, "predict_panels", copying)
    area = Image.new("L", (64, 64))
    area.paste(255, (6, 6, 26, 34))
    result = answer(Predictor.load(TINY), Image.fromarray(scene()[0]), Paint(area, "box"), ())
    assert (np.asarray(result.prediction.erased, int) @ [1, -1, -1]).max() < 0


@pytest.fixture
def served(tmp_path, monkeypatch):
    needs("gradio", "app")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = start_command("app", f"--checkpoint={TINY}", f"--port={port}", cwd=tmp_path)
    try:
        # Gradio prints its address, checks the page within 3 s, and then prints one line more.
        assert any(str(port) in line for line in process.stdout), process.stderr.read()
        assert process.stdout.readline(), process.stderr.read()
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)


def paint_on_the_left(page):
    """Goes by the screen, since the editor drops strokes made before its grey picture is ready."""
    editor, deadline = page.locator("#editor"), time.monotonic() + 120
    while time.monotonic() < deadline:
        if not (box := editor.locator("canvas").first.bounding_box()):
            continue
        x, y = box["x"] + box["width"] * 0.42, box["y"] + box["height"] * 0.3
        spot = page.screenshot(clip={"x": x, "y": y + 50, "width": 1, "height": 1})
        red, _, blue = Image.open(io.BytesIO(spot)).convert("RGB").getpixel((0, 0))
        if red > blue + 60:
            return
        if red < 128:
            editor.get_by_role("button", name="Brush", exact=True).click()
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x, y + 100)
            page.mouse.up()
    pytest.fail("The paint never showed.")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Run apt-get install chromium")
def test_the_page_in_a_browser(served, tmp_path):
    playwright = needs("playwright.sync_api", "dev")
    photo, hostile = tmp_path / "shop.png", tmp_path / "<b>bold.png"
    pixels = scene(1500, 900)[0]
    photo.write_bytes(encode(Image.fromarray(pixels)))
    hostile.write_text("no picture")
    elsewhere = []

    def only_here(route):
        if route.request.url.startswith(served):
            return route.continue_()
        elsewhere.append(route.request.url)
        return route.abort()

    with playwright.sync_playwright() as driver:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.set_default_timeout(60_000)
        page.route("http*://**", only_here)
        page.goto(served)

        def download(name):
            with page.expect_download() as event:
                page.locator(f"#downloads a[download^={name}]").click()
            return np.asarray(Image.open(event.value.path()))

        page.locator("#file input[type=file]").set_input_files(photo)
        paint_on_the_left(page)
        page.get_by_role("button", name="Erase", exact=True).last.click()
        erased, mask = download("erased"), download("mask")
        playwright.expect(page.locator("#pair img")).to_have_count(2, timeout=60_000)
        page.locator("#mask img").wait_for()
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/page.png", full_page=True)
        changed = (erased != pixels).any(axis=-1)
        assert mask.shape == (900, 1500) and changed[:, :750].any()
        assert not changed[:, 750:].any()

        page.locator("#file").get_by_role("button", name="Clear").click()
        page.locator("#file input[type=file]").set_input_files(hostile)
        page.get_by_text("is not an image").first.wait_for()
        assert not page.locator(".toast-body b").count()
        browser.close()

    assert not elsewhere
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{served}/gradio_api/file={photo}")
