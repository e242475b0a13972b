"""The HTTP interface, over a rule for the finder and the real fill."""

import io
import re
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from fastapi.testclient import TestClient
from picture_files import Kind, holds_word, read, write
from PIL import Image
from stand_in import EVEN, LETTERED, TINY, letter, thin_strokes
from support import call_main, encode, write_folder

from context_jax import InputError, Predictor
from context_jax.app import editing, server, uploads
from context_jax.app.finding import Finder
from context_jax.config import LabelFormat
from context_jax.data.folder import open_folder
from context_jax.inference import runner

pytestmark = pytest.mark.usefixtures("one_device")

# A letter, which the rule finds, and in the corner a blot that is too wide for it.
BLOTTED = LETTERED.copy()
BLOTTED[46:, 46:] = 250
OVER_BLOT = {"tool": "erase", "radius": 15, "points": [[55, 55]]}
OVER_LETTER = {"tool": "restore", "radius": 12, "points": [[25, 22], [25, 33]]}


@pytest.fixture
def grids(monkeypatch):
    """What the network was shown."""
    seen = []
    monkeypatch.setattr(
        runner, "predict_panels", lambda *x: seen.append(np.asarray(x[2])) or thin_strokes(*x)
    )
    return seen


@pytest.fixture
def client(grids):
    return connect(Finder(Predictor.load(TINY)))


def connect(finder):
    return TestClient(server.build(finder), base_url="http://127.0.0.1:7860")


def png(pixels):
    return encode(Image.fromarray(pixels))


def pixels_of(response):
    assert response.status_code == 200, response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


def add(client, content):
    response = client.post("/api/pictures", files={"image": ("a.png", content)})
    assert response.status_code == 201, response.text
    return f"/api/pictures/{response.json()['id']}"


def after(client, picture, *strokes):
    response = client.put(f"{picture}/strokes", json=strokes)
    assert response.status_code == 200, response.text
    return client.get(f"{picture}/files/erased")


def refusal(response, status=422):
    assert response.status_code == status
    return response.json()["detail"]


@pytest.mark.parametrize("keep", [False, True])
def test_a_download_is_the_file_that_predict_writes(client, tmp_path, keep):
    content = write(Kind("jpg", "RGB"), LETTERED, has_words=True, orientation=6)
    (tmp_path / "a.jpg").write_bytes(content)
    flags = [f"--checkpoint={TINY}", f"--output={tmp_path}/out", *["--keep-metadata"] * keep]
    with pytest.raises(SystemExit, match="0"):
        call_main("predict", tmp_path / "a.jpg", *flags)
    expected, query = (tmp_path / "out/erased/a.jpg").read_bytes(), f"?keep_metadata={keep}"
    assert holds_word(expected) == keep

    picture = add(client, content)
    assert client.get(f"{picture}/files/erased{query}").content == expected
    assert client.post(f"/api/erase{query}", files={"image": content}).content == expected
    mask = np.asarray(Image.open(tmp_path / "out/mask/a.png"))
    np.testing.assert_array_equal(pixels_of(client.get(f"{picture}/files/mask")), mask)


@pytest.mark.parametrize(
    "kind",
    [
        Kind("png", "RGB"),
        Kind("png", "LA"),
        Kind("png", "L", high=4095, bits=16),
        Kind("png", "RGBA", high=65535, bits=16),
        Kind("tif", "RGBX"),
        Kind("tif", "L", -1000, 1040, 16),
        Kind("gif", "RGB", how="palette"),
    ],
    ids=str,
)
def test_brushes_erase_restore_and_undo_in_the_files_own_levels(client, kind):
    span = kind.high - kind.low
    grey = (kind.low + BLOTTED[..., 0] / 255 * span).round().astype(kind.dtype)
    values = np.dstack(
        [np.full_like(grey, kind.opaque) if x == "A" else grey for x in kind.channels]
    )
    picture = add(client, write(kind, values))
    ground, y, x = values[0, 0].astype(int), *np.indices((64, 64))

    def result(*strokes):
        return read(kind, after(client, picture, *strokes).content)

    first = result()
    assert (first[46:, 46:] == values[46:, 46:]).all()
    assert abs(first[letter()] - ground).max() < 0.05 * span

    erased = result(OVER_BLOT)
    area = pixels_of(client.get(f"{picture}/files/area")) > 0
    assert abs(erased - ground).max() < 0.05 * span
    assert area[np.hypot(y - 55, x - 55) < 14].all() and (erased[~area] == values[~area]).all()

    restored = result(OVER_BLOT, OVER_LETTER)
    assert (restored[letter()] == values[letter()]).all()
    assert (restored[46:, 46:] == erased[46:, 46:]).all()

    np.testing.assert_array_equal(result(OVER_BLOT), erased)
    np.testing.assert_array_equal(result(OVER_BLOT, {"tool": "restore_all"}), values)
    np.testing.assert_array_equal(result(), first)


def heic(pixels):
    file = pillow_heif.from_pillow(Image.fromarray(pixels))
    file.save(buffer := io.BytesIO(), quality=95, chroma=444)
    return buffer.getvalue()


def floats(pixels):
    tifffile.imwrite(buffer := io.BytesIO(), pixels / np.float32(255), photometric="rgb")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (heic, lambda x: np.asarray(pillow_heif.open_heif(io.BytesIO(x)))),
        (imagecodecs.jpegxl_encode, imagecodecs.jpegxl_decode),
        (floats, lambda x: 255 * tifffile.imread(io.BytesIO(x))),
    ],
    ids=["heic", "jpeg-xl", "float-tiff"],
)
def test_files_that_a_browser_cannot_show_are_previewed_and_corrected(client, pack, unpack):
    picture = add(client, pack(BLOTTED))
    erased = unpack(after(client, picture, OVER_BLOT, OVER_LETTER).content)
    for pixels in (erased, pixels_of(client.get(f"{picture}/previews/after"))):
        assert abs(pixels - np.int16(LETTERED)).max() < 13


def test_a_stroke_refills_only_its_own_part(client, grids, monkeypatch):
    wide = np.tile(BLOTTED, (10, 12, 1))
    picture, sizes, fill = add(client, png(wide)), [], Finder.fill
    before = pixels_of(after(client, picture))
    monkeypatch.setattr(Finder, "fill", lambda *x: sizes.append(x[1].size) or fill(*x))
    grids.clear()

    changed = client.put(f"{picture}/strokes", json=[OVER_BLOT]).json()["changed"]
    differs = (pixels_of(client.get(f"{picture}/files/erased")) != before).any(axis=-1)
    assert not grids and len(sizes) == 1 and max(sizes[0]) < 256 and max(changed) < 100
    assert differs.sum() == differs[changed[1] : changed[3], changed[0] : changed[2]].sum() > 0

    outside = {"tool": "erase", "points": [[-500, -500]]}
    assert client.put(f"{picture}/strokes", json=[OVER_BLOT, outside]).json()["changed"] is None
    assert len(sizes) == 1


def test_undo_reaches_past_what_memory_holds(client, monkeypatch):
    monkeypatch.setattr(editing, "_MOST_UNDO_PIXELS", 1)
    picture = add(client, png(BLOTTED))
    expected = after(client, picture, OVER_BLOT).content
    assert after(client, picture, OVER_BLOT, OVER_LETTER).content != expected
    assert after(client, picture, OVER_BLOT).content == expected


def test_the_preview_of_a_transparent_picture_is_its_download(client):
    alpha = np.full((64, 64), 255, np.uint8)
    alpha[:, 48:], alpha[48:] = 0, 90
    picture = add(client, png(original := np.dstack([LETTERED, alpha])))

    def visible(path):
        pixels = pixels_of(client.get(f"{picture}/{path}"))
        return np.where(pixels[..., 3:] > 0, pixels, 0)

    np.testing.assert_array_equal(visible("previews/before"), original * (alpha[..., None] > 0))
    for strokes in ([], [OVER_BLOT], [OVER_BLOT, OVER_LETTER]):
        after(client, picture, *strokes)
        np.testing.assert_array_equal(visible("previews/after"), visible("files/erased"))


def test_parts_of_a_shrunk_deep_preview_fit_the_whole(client, monkeypatch):
    monkeypatch.setattr(editing, "_MOST_PREVIEW_SIDE", 22)
    picture = add(client, png(BLOTTED[..., 0] * np.uint16(16)))
    stroke = {"tool": "restore", "radius": 4, "points": [[8, 9]]}
    state = client.put(f"{picture}/strokes", json=[stroke]).json()
    whole = pixels_of(client.get(f"{picture}/previews/after"))
    part = pixels_of(client.get(f"{picture}/previews/after", params={"box": state["changed"]}))
    left, top, right, bottom = (edge // 3 for edge in state["changed"])
    assert state["shrink"] == 3 and whole.shape == (22, 22, 3) and whole.max() > 240
    np.testing.assert_array_equal(part, whole[top:bottom, left:right])


def test_demonstrations_reach_the_model_and_the_default_returns(grids, tmp_path):
    folder = write_folder(tmp_path, count=2)
    predictor = Predictor.load(TINY, demo=folder, shots=1)
    client = connect(Finder(predictor, open_folder(folder, LabelFormat())))

    def shown(name=None, **files):
        data = {"demonstration": name} if name else {}
        pixels_of(client.post("/api/erase", data=data, files={"image": png(EVEN), **files}))
        return grids[-1][0, 0, :64]

    names = client.get("/api/model").json()["demonstrations"]
    default, *others = (shown(name).tobytes() for name in names)
    assert names[:4] == ["The --demo folder", "All text", "Like 0", "Like 1"]
    assert default == others[1] and len(set(others)) == len(others)

    own = {"demo_image": png(BLOTTED), "demo_erased": png(EVEN), "demo_mask": png(letter())}
    np.testing.assert_array_equal(shown(**own)[:, :128], np.hstack([BLOTTED, EVEN]))
    assert shown().tobytes() == default

    response = client.post("/api/erase", files={"image": png(EVEN), "demo_image": png(EVEN)})
    assert "its erased version and its mask" in refusal(response)


def test_marks_are_offered_only_on_request(client):
    assert client.get("/api/model").json()["marks"] is None
    strokes = [OVER_LETTER | {"tool": "mark"}]
    assert "--marks" in refusal(client.put(f"{add(client, png(EVEN))}/strokes", json=strokes))


def test_a_model_that_cannot_learn_marks_refuses_them():
    predictor = Predictor.load(TINY)
    object.__setattr__(predictor.config, "flat_field", 9)
    with pytest.raises(InputError, match="cannot follow marks"):
        Finder(predictor, mark="red_box")


@pytest.mark.parametrize("mark", ["box", "circle", "stroke"])
def test_a_mark_reaches_the_model_and_never_the_result(grids, monkeypatch, mark):
    def smearing(*arguments):
        return rule(*arguments) | {"erased": np.full((1, 64, 64, 3), (255.0, 0, 0))}

    def red(pixels):
        return (pixels @ [1, -1, -1]) > 0

    rule = runner.predict_panels
    monkeypatch.setattr(runner, "predict_panels", smearing)
    client = connect(Finder(Predictor.load(TINY), mark=f"red_{mark}"))
    marked, other = letter(8, 8), letter(44, 48)
    picture = add(client, png(np.where((marked | other)[..., None], np.uint8(250), EVEN)))
    stroke = {"tool": "mark", "radius": 10, "points": [[13, 12], [13, 20]]}
    erased = pixels_of(after(client, picture, stroke))

    demonstration, query = np.split(grids[-1][0, 0, :, :64], 2)
    assert red(demonstration).any() and red(query[:40, :40]).any() and not red(query[42:]).any()
    assert (erased[other] == 250).all() and abs(erased - np.int16(EVEN))[~other].max() < 13


def test_a_mark_erases_the_alpha_too(grids):
    client = connect(Finder(Predictor.load(TINY), mark="red_box"))
    picture = add(client, png(np.dstack([np.full_like(EVEN, 255), letter() * np.uint8(255)])))
    assert not pixels_of(after(client, picture, OVER_LETTER | {"tool": "mark"}))[..., 3].any()


def test_a_model_of_masks_alone_erases_with_the_shipped_fill(monkeypatch):
    predictor = Predictor.load(TINY)
    object.__setattr__(predictor.config, "outputs", ("mask",))
    monkeypatch.setattr(runner, "predict_panels", lambda *x: {"mask": thin_strokes(*x)["mask"]})
    response = connect(Finder(predictor)).post("/api/erase", files={"image": png(LETTERED)})
    assert abs(pixels_of(response) - np.int16(EVEN)).max() < 13


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:7860", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # Forwarded.
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "site.example:7860", "Origin": "http://site.example:7860"}, 400),
        ({"Host": "localhost.site.example"}, 400),
    ],
)
def test_other_origins_and_hosts_are_refused(client, grids, headers, status):
    response = client.post("/api/erase", files={"image": png(EVEN)}, headers=headers)
    assert (response.status_code, bool(grids)) == (status, status == 200)


def test_only_the_page_is_served(client):
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert "<title>ConText" in page.text
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert "/api/erase" in client.get("/openapi.json").json()["paths"]
    for path in ("/docs", "/redoc", "/%2e%2e/server.py"):
        assert client.get(path).status_code == 404


def test_what_is_too_large_is_refused_before_it_is_decoded(client):
    header = b"IHDR" + struct.pack(">2I5B", 9000, 8000, 8, 2, 0, 0, 0)
    small = png(EVEN)
    large = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    message = refusal(client.post("/api/erase", files={"image": ("big.png", large)}))
    assert message.startswith("big.png has over 64,000,000 pixels") and "predict" in message
    promised = {"Content-Length": "100000001"}
    assert client.post("/api/erase", files={"image": small}, headers=promised).status_code == 413


def test_bad_input_gets_one_sentence_and_loses_nothing(client):
    def upload(name, content):
        return refusal(client.post("/api/pictures", files={"image": (name, content)}))

    picture = add(client, png(BLOTTED))
    expected = after(client, picture, OVER_BLOT).content
    assert upload("../notes.png", b"no picture").startswith("notes.png is not an image")
    assert upload("cut.png", png(BLOTTED)[:-40]).startswith("cut.png cannot be read")
    first, second = map(Image.fromarray, (EVEN, LETTERED))
    pages = encode(first, "TIFF", save_all=True, append_images=[second])
    assert re.match("two.tif has 2 pages.*predict", upload("two.tif", pages))
    assert "image" in refusal(client.post("/api/pictures", data={"demonstration": "All text"}))
    assert "not inside" in refusal(client.get(f"{picture}/previews/after?box=0&box=0&box=99&box=9"))
    for change, words in [
        ({"radius": 200}, "whole picture"),
        ({"radius": -1}, "radius"),
        ({"points": []}, "needs points"),
        ({"points": [["nan", 0]]}, "points"),
    ]:
        strokes = [OVER_BLOT, OVER_BLOT | change]
        assert words in refusal(client.put(f"{picture}/strokes", json=strokes))
    assert client.get(f"{picture}/files/erased").content == expected


def test_the_picture_that_was_used_longest_ago_is_forgotten(client, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_PIXELS", 2 * 64 * 64)
    first, second = add(client, png(EVEN)), add(client, png(EVEN))
    after(client, first)
    third = add(client, png(EVEN))
    client.delete(third)
    statuses = [client.get(f"{x}/files/area").status_code for x in (first, second, third)]
    assert statuses == [200, 404, 404]


def test_a_request_that_was_given_up_is_not_worked_on(client, grids):
    async def hanging_up(scope, receive, send):
        messages = [{"type": "http.disconnect"}, await receive()]

        async def next_message():
            return messages.pop()

        await client.app(scope, next_message, send)

    impatient = TestClient(hanging_up, base_url=str(client.base_url))
    response = impatient.post("/api/erase", files={"image": png(EVEN)})
    assert response.status_code == 408 and not grids
