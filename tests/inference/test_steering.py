"""Erasing only some of the text, with the shipped weights."""

import io
import pickle

import jax
import numpy as np
import pytest
from fastapi.testclient import TestClient
from photographs import difference, iou, needs_backbone, sky, two_styles, write
from PIL import Image, ImageDraw
from stand_in import TINY
from support import call_main, encode

from context_jax import InputError, Predictor
from context_jax.app import server
from context_jax.app.finding import Finder
from context_jax.inference.small import drawn_marks, scales

pytestmark = [pytest.mark.usefixtures("one_device"), needs_backbone]

SHOWN, QUERY = two_styles("Summer sale", "Book store"), two_styles("Main Street", "Open today")
BOXES = (80, 40, 304, 88), (80, 168, 304, 216)  # Around the white line, and the red one.


def demo(folder, image, strokes, name="a.png", zoom=1):
    for role, picture in {"image": image, "mask": Image.fromarray(strokes)}.items():
        (folder / role).mkdir(exist_ok=True)
        picture.resize((image.width * zoom, image.height * zoom)).save(folder / role / name)
    return folder


def assert_only(index, erased, mask, query=QUERY):
    image, *strokes = query
    assert iou(np.asarray(mask) > 0, strokes.pop(index)) > 0.6
    assert not difference(erased, image)[np.any(strokes, axis=0)].any()


@pytest.mark.parametrize("labelled, zoom, double", [(0, 1, False), (1, 1, True), (0, 4, False)])
def test_text_that_a_demonstration_leaves_unlabelled_stays(tmp_path, labelled, zoom, double):
    folder = demo(tmp_path, SHOWN[0], SHOWN[1 + labelled], zoom=zoom)
    assert_only(labelled, *Predictor.load(demo=folder, double=double)(QUERY[0]))


def test_one_kind_of_text_by_itself_asks_for_no_other(tmp_path):
    folder = demo(tmp_path, *write(sky(384, 256), "Summer sale", 36))
    assert_only(0, *Predictor.load(demo=folder)(QUERY[0]))


def test_an_erased_version_labels_even_a_faint_watermark(tmp_path):
    def marked(words):
        sign, kept = write(sky(384, 256), words, 36, (0.5, 0.75), fill=(150, 0, 0))
        opaque, strokes = write(sign, "Stock photo", 40, (0.5, 0.25))
        return Image.blend(sign, opaque, 0.18), sign, strokes, kept

    for role, picture in zip(("image", "erased"), marked("Book store"), strict=False):
        (tmp_path / role).mkdir()
        picture.save(tmp_path / role / "a.png")
    image, _, *strokes = marked("Open today")
    assert_only(0, *Predictor.load(demo=tmp_path)(image), (image, *strokes))
    (tmp_path / "erased/a.png").write_bytes((tmp_path / "image/a.png").read_bytes())
    with pytest.raises(InputError, match="sees none of the text"):
        Predictor.load(demo=tmp_path)


def test_a_pickle_knows_the_demonstration_that_was_read(tmp_path):
    predictor = Predictor.load(demo=demo(tmp_path, *SHOWN[:2]))
    assert_only(0, *pickle.loads(pickle.dumps(predictor))(QUERY[0]))
    demo(tmp_path, SHOWN[0], SHOWN[2])
    with pytest.raises(InputError, match="have changed"):
        pickle.loads(pickle.dumps(predictor))


@pytest.mark.parametrize("ground", ["grey", (230, 140, 40), (170, 90, 70)])
def test_marks_may_touch_and_a_red_board_is_none(ground):
    picture, strokes = Image.new("RGB", (300, 200), ground), np.zeros((200, 300), np.uint8)
    draw, places = ImageDraw.Draw(picture), ((32, 60), (32, 160), (130, 100))
    for left in (10, 108):
        draw.rectangle((left, 20, left + 100, 44), outline="red", width=4)
    draw.rectangle((40, 90, 200, 170), "red")
    draw.rectangle((90, 115, 110, 145), "white")
    for y, x in places:
        strokes[y - 3 : y + 3, x - 3 : x + 3] = 255
    meant = drawn_marks.find(np.asarray(picture), strokes, "red_box").meant
    assert [meant[place] for place in places] == [255, 255, 0]


def test_demonstrations_add_up(tmp_path):
    for name, fill in {"a.png": "white", "b.png": (150, 0, 0)}.items():
        demo(tmp_path, *write(sky(384, 256), "Summer sale", 36, fill=fill), name)
    image, other = write(QUERY[0], "Third line", 36, fill="yellow", stroke_width=2, stroke_fill=0)
    assert_only(0, *Predictor.load(demo=tmp_path)(image), (image, QUERY[1] | QUERY[2], other))


def test_a_demonstration_is_read_once(tmp_path, monkeypatch):
    looks, look = [], scales.look
    monkeypatch.setattr(scales, "look", lambda *x: looks.append(1) or look(*x))
    predictor = Predictor.load(demo=demo(tmp_path, *SHOWN[:2]))
    predictor([QUERY[0]] * 2), predictor(QUERY[0])
    assert len(looks) == 4


@pytest.mark.parametrize("index", [0, 1])
def test_a_box_makes_the_demonstration(tmp_path, index):
    SHOWN[0].save(path := tmp_path / "shown.png")
    assert_only(index, *Predictor.load(demo=path, demo_boxes=np.array([BOXES[index]]))(QUERY[0]))


def test_more_of_the_boxed_text_is_not_taken_for_text_to_keep():
    image, second = write(SHOWN[0], "Winter boots", 36)
    mask = np.asarray(Predictor.load().pointed(image, BOXES[:1]).mask)
    assert iou(mask == 255, SHOWN[1] | second) > 0.6 and not mask[SHOWN[2]].any()


def test_the_command_makes_its_results_again_for_another_box_or_picture(tmp_path):
    QUERY[0].save(query := tmp_path / "a.png")

    def run(shown, box, *more):
        shown.save(tmp_path / "shown.png")
        flags = f"--demo={tmp_path}/shown.png", f"--demo-box={','.join(map(str, box))}"
        with pytest.raises(SystemExit, match="0"):
            call_main("predict", query, *flags, *more, f"--output={tmp_path}/clean")
        return (Image.open(tmp_path / "clean" / x / "a.png") for x in ("erased", "mask"))

    assert_only(0, *run(SHOWN[0], BOXES[0], "--also=area"))
    assert (area := tmp_path / "clean/area/a.png").exists()
    assert_only(1, *run(SHOWN[0], BOXES[1]))
    assert not area.exists()
    assert_only(0, *run(write(sky(384, 256), "Book store", 36, (0.5, 0.75))[0], BOXES[1]))


def test_a_misspelt_demonstration_does_not_pass_for_none(tmp_path):
    QUERY[0].save(query := tmp_path / "a.png")
    with pytest.raises(SystemExit, match="0"):
        call_main("predict", query, f"--output={tmp_path}/clean")
    with pytest.raises(InputError, match="does not exist"):
        call_main("predict", query, f"--demo={tmp_path}/exampels", f"--output={tmp_path}/clean")


def test_an_example_that_cannot_be_followed_is_refused(tmp_path):
    SHOWN[0].save(path := tmp_path / "shown.png")
    misplaced = np.zeros_like(SHOWN[1])
    misplaced[115:140, 100:200] = True
    for options, message in [
        ({"demo": path, "demo_boxes": [(0, 110, 60, 140)]}, r"no text in \[0, 110, 60, 140\]"),
        ({"demo": path, "demo_boxes": [(900, 0, 950, 9)]}, "outside its 384x256 image"),
        ({"demo": path}, "--demo-box=LEFT"),
        ({"demo": path, "demo_boxes": BOXES[0]}, "must be a list"),
        ({"demo": SHOWN[0], "demo_boxes": BOXES}, "not Image"),
        ({"demo_boxes": BOXES}, "one picture as --demo"),
        ({"demo": path, "demo_boxes": BOXES, "checkpoint": TINY}, "needs labelled examples"),
        ({"demo": demo(tmp_path, SHOWN[0], misplaced)}, "sees none of the text"),
        ({"demo": tmp_path, "marks": "red_box"}, "Give one of them"),
        ({"marks": "pink_box"}, "red_box"),
    ]:
        with pytest.raises(InputError, match=message):
            Predictor.load(**options)


@pytest.mark.parametrize("kind", ["box", "circle", "stroke"])
def test_only_marked_text_goes_and_its_mark_with_it(kind):
    marked = QUERY[0].copy()
    if kind == "stroke":
        marked.paste((0, 255, 0), mask=Image.fromarray(QUERY[1]))
    else:
        draw = getattr(ImageDraw.Draw(marked), {"box": "rectangle", "circle": "ellipse"}[kind])
        draw((70, 25, 314, 103), outline=(0, 255, 0), width=3)
    marked = Image.open(io.BytesIO(encode(marked, "JPEG", quality=90)))
    erased, mask = Predictor.load(marks=f"green_{kind}")(marked)
    assert_only(0, erased, mask, (marked, *QUERY[1:]))
    assert (difference(erased, sky(384, 256))[:128] > 40).mean() < 0.002


def test_the_page_takes_boxes_and_marks():
    def connect(mark):
        app = server.build(Finder(Predictor.load(), mark=mark))
        return TestClient(app, base_url="http://127.0.0.1")

    def outputs(client, answer, strokes=()):
        picture = f"/api/pictures/{answer.json()['id']}"
        client.put(f"{picture}/strokes", json=strokes)
        return (Image.open(io.BytesIO(client.get(f"{picture}/files/{x}").content)) for x in kinds)

    client, files, kinds = connect(None), {"image": encode(QUERY[0])}, ("erased", "mask")
    boxes = {"demo_box": "80,168,304,216"}
    assert_only(1, *outputs(client, client.post("/api/pictures", files=files, data=boxes)))
    for text in ("1,2", "9,9,1,1", "no"):
        assert client.post("/api/erase", files=files, data={"demo_box": text}).status_code == 422
    unseen = {"demo_image": encode(SHOWN[0]), "demo_erased": encode(SHOWN[0])}
    assert client.post("/api/erase", files=files | unseen).status_code == 422

    client, kinds = connect("red_box"), ("erased",)
    stroke = {"tool": "mark", "radius": 24, "points": [[100, 64], [284, 64]]}
    (erased,) = outputs(client, client.post("/api/pictures", files=files), [stroke])
    changed = difference(erased, QUERY[0]) > 30
    assert changed[QUERY[1]].mean() > 0.9 and not changed[128:].any()


@pytest.mark.slow
def test_a_stablehlo_file_follows_its_demonstration(tmp_path):
    flags = f"--demo={demo(tmp_path, *SHOWN[:2])}", "--shape=384x256"
    call_main("convert", "small", f"--output={tmp_path / 'a.npz'}", *flags)
    file = np.load(tmp_path / "a.npz")
    weights = [file[name] for name in file if name.startswith("arr_")]
    got = jax.export.deserialize(bytearray(file["erase"])).call(weights, np.array([QUERY[0]]))
    assert_only(0, got["erased"][0], got["mask"][0])


def test_a_picture_that_is_pointed_at_is_searched_once_and_a_changed_one_again(monkeypatch):
    looks, look, image = [], scales.look, SHOWN[0].copy()
    monkeypatch.setattr(scales, "look", lambda *x: looks.append(x) or look(*x))
    predictor = Predictor.load()
    shown = [predictor.pointed(image, BOXES[:1])]
    assert_only(0, *next(predictor.run([predictor.query(image, None, shown)])), SHOWN)
    assert len(looks) == 1
    image.paste(QUERY[0])
    assert_only(0, *next(predictor.run([predictor.query(image, None, shown)])))
