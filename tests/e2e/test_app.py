"""The page in a headless browser."""

import base64
import io
import shutil
import socket
import threading

import numpy as np
import pytest
import uvicorn
from photographs import difference, needs_backbone, two_styles
from PIL import Image
from stand_in import TINY, thin_strokes
from support import encode, needs

from context_jax import Predictor
from context_jax.app import server
from context_jax.app.finding import Finder
from context_jax.inference import runner

sync_api = needs("playwright.sync_api", "dev")
expect = sync_api.expect
expect.set_options(timeout=60_000)
pytestmark = [
    pytest.mark.usefixtures("one_device"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="Run apt-get install chromium"),
]

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
}
on_both_screens = pytest.mark.parametrize("page", SCREENS, indirect=True)

GROUND, INK = (40, 60, 80), (250, 250, 250)
LETTER, BLOT = (66, 100), (128, 128)  # Places, as (x, y), in a picture of 256 x 256.


def sign(ground=GROUND, has_text=True):
    """A bar, which the rule takes for a letter, and a blot that is too wide for it."""
    picture = Image.new("RGB", (256, 256), ground)
    if has_text:
        picture.paste(INK, (60, 70, 72, 130))
        picture.paste(INK, (106, 106, 150, 150))
    return picture


def as_file(picture, name="sign.png"):
    return {"name": name, "mimeType": "image/png", "buffer": encode(picture)}


def is_like(color, expected):
    return abs(np.subtract(color[:3], expected)).max() < 13


class Site:
    """The server, in this process, so that a test can hold up its model or restart it."""

    def __init__(self):
        self.port, self.grids = 0, []
        self.entered, self.may_go_on = threading.Event(), threading.Event()
        self.may_go_on.set()

    def predict(self, *arguments):
        self.grids.append(np.asarray(arguments[2]))
        self.entered.set()
        assert self.may_go_on.wait(60)
        return thin_strokes(*arguments)

    def start(self, mark=None, checkpoint=TINY):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        app = server.build(Finder(Predictor.load(checkpoint), mark=mark))
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self.may_go_on.set()
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def site(monkeypatch):
    site = Site()
    monkeypatch.setattr(runner, "predict_panels", site.predict)
    site.start()
    yield site
    site.stop()


@pytest.fixture(scope="module")
def browser():
    quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def page(browser, site, request):
    screen = SCREENS[getattr(request, "param", "desktop")]
    with browser.new_context(reduced_motion="reduce", **screen) as context:
        context.set_default_timeout(60_000)
        page, faults, address = context.new_page(), [], f"http://127.0.0.1:{site.port}/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda x: address in x.url or faults.append(x.url))
        page.on("console", lambda x: "Security Policy" in x.text and faults.append(x.text))
        page.on("filechooser", lambda _: None)  # Asked for later, a quick one could be missed.
        page.goto(address)
        yield page
    assert not faults


def settle(page):
    expect(page.locator("#status")).not_to_have_attribute("data-kind", "busy")
    page.evaluate("new Promise(requestAnimationFrame)")


def choose(page, file):
    with page.expect_file_chooser() as chooser:
        press(page, "Open")
    chooser.value.set_files(file)
    settle(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def on_screen(page, place):
    """The picture lies in the middle of the canvas, at the zoom that the page states."""
    box, zoom = page.locator("#view").bounding_box(), int(page.inner_text("#fit")[:-1]) / 100
    x, y = np.subtract(place, 128) * zoom
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def color_at(page, place):
    settle(page)
    x, y = on_screen(page, place)
    spot = page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})
    return Image.open(io.BytesIO(spot)).getpixel((0, 0))


def drag(page, *paths):
    """One path for each finger. A desktop has a mouse in place of the one."""
    if page.viewport_size == SCREENS["desktop"]["viewport"]:
        page.mouse.move(*paths[0][0])
        page.mouse.down()
        for place in paths[0][1:]:
            page.mouse.move(*place)
        page.mouse.up()
    else:
        session = page.context.new_cdp_session(page)
        for step, places in enumerate([*zip(*paths, strict=True), ()]):
            kind = "touchStart" if step == 0 else "touchMove" if places else "touchEnd"
            points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    settle(page)


def brush(page, tool, place):
    """Around a square of 32 pixels, which covers the blot."""
    page.get_by_role("radio", name=tool).check()
    page.get_by_label("Size").fill("100" if page.viewport_size["width"] > 400 else "48")
    corners = np.add(place, [(-16, -16), (16, -16), (16, 16), (-16, 16), (0, 0)])
    drag(page, [on_screen(page, corner) for corner in corners])


def download(page, start=None):
    with page.expect_download() as event:
        (start or (lambda: press(page, "Download")))()
    return Image.open(event.value.path()), event.value.suggested_filename


def send(page, how, file):
    """As when a file comes from outside the browser."""
    script = """([how, name, content]) => {
        const data = new DataTransfer();
        data.items.add(new File([Uint8Array.fromBase64(content)], name));
        const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
        const event = new (how === "drop" ? DragEvent : ClipboardEvent)(how, options);
        return !document.querySelector("#view").dispatchEvent(event);
    }"""
    assert page.evaluate(script, [how, file["name"], base64.b64encode(file["buffer"]).decode()])


@on_both_screens
def test_the_example_is_cleaned_with_one_click(page):
    press(page, "Try an example")
    expect(page.get_by_role("slider", name="Before and after")).to_be_visible()
    erased, name = download(page)
    original = Image.open(server.STATIC / "example.jpg")
    assert (erased.format, erased.size, name) == ("JPEG", original.size, "erased-example.jpg")
    assert abs(np.asarray(erased, int) - original).max() > 50


@on_both_screens
def test_compare_erase_restore_undo_and_redo(page):
    def has_ink():
        shown = [not is_like(color_at(page, x), GROUND) for x in (LETTER, BLOT)]
        erased = download(page)[0]
        assert shown == [is_like(erased.getpixel(x), INK) for x in (LETTER, BLOT)]
        return shown

    choose(page, as_file(sign()))
    assert has_ink() == [False, True]
    drag(page, [on_screen(page, (2, 128)), on_screen(page, (90, 128))])
    assert is_like(color_at(page, LETTER), INK)

    brush(page, "Erase", BLOT)
    assert has_ink() == [False, False]
    brush(page, "Restore", np.add(LETTER, (-5, 0)))
    page.get_by_role("radio", name="Erase").check()
    assert has_ink() == [True, False]
    for button, expected in [
        ("Undo", [False, False]),
        ("Undo", [False, True]),
        ("Redo", [False, False]),
        ("Restore all", [True, True]),
        ("Undo", [False, False]),
        ("Undo", [False, True]),
    ]:
        press(page, button)
        assert has_ink() == expected, button
    # Undo stops short of the picture itself.
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    page.keyboard.press("Control+z")
    assert has_ink() == [False, True]

    press(page, "Highlight")
    assert color_at(page, LETTER)[0] > 100 and is_like(color_at(page, (200, 200)), GROUND)
    press(page, "Other downloads")
    area, name = download(page, page.get_by_role("button", name="Erased area").click)
    assert (area.getpixel(LETTER), area.getpixel(BLOT), name) == (255, 0, "area-sign.png")


def test_the_keyboard_does_it_all(page):
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Control+o")
    chooser.value.set_files(as_file(sign()))
    settle(page)
    page.get_by_role("slider", name="Before and after").press("End")
    assert is_like(color_at(page, LETTER), INK)
    for key in ["e", *"]" * 22, "ArrowUp", "Shift+ArrowDown", "Shift+ArrowDown"]:
        page.keyboard.press(key)
    for key in ["ArrowUp", "ArrowLeft", "Shift+ArrowRight", "Shift+ArrowRight"]:
        page.keyboard.press(key)
    erased, _ = download(page, lambda: page.keyboard.press("Control+s"))
    assert is_like(erased.getpixel(BLOT), GROUND)
    for _ in range(4):
        page.keyboard.press("Control+z")
    assert is_like(color_at(page, np.add(BLOT, (-15, -15))), INK)


def test_the_brush_follows_the_zoom_and_the_pan(page):
    choose(page, as_file(sign()))
    fitted, start = page.inner_text("#fit"), np.array(on_screen(page, LETTER))
    page.mouse.move(*start)
    for _ in range(3):
        zoom = page.inner_text("#fit")
        page.mouse.wheel(0, -200)
        expect(page.locator("#fit")).not_to_have_text(zoom)
    drag(page, [start, start + np.array([60, -90])])
    page.get_by_role("radio", name="Restore").check()
    drag(page, [start + np.array([60, -90])])
    erased = download(page)[0]
    assert is_like(erased.getpixel((66, 100)), INK) and is_like(erased.getpixel((66, 108)), GROUND)
    page.keyboard.press("0")
    expect(page.locator("#fit")).to_have_text(fitted)


@pytest.mark.parametrize("page", ["phone"], indirect=True)
def test_on_a_phone_all_is_in_reach_and_moving_does_not_paint(page):
    choose(page, as_file(sign()))
    controls = page.locator("button:visible, input:visible").all()
    assert len(controls) >= 15
    for control in controls:
        box = control.bounding_box()
        assert min(box["width"], box["height"]) >= 44 and min(box["x"], box["y"]) >= 0, control
        assert box["x"] + box["width"] <= 360 and box["y"] + box["height"] <= 640, control

    fitted = int(page.inner_text("#fit")[:-1])
    drag(page, [(180, 400), (180, 300), (180, 200)])
    page.get_by_role("radio", name="Erase").check()
    drag(page, [(150, 300), (120, 300)], [(210, 300), (240, 300)])
    assert int(page.inner_text("#fit")[:-1]) == pytest.approx(2 * fitted, abs=2)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()


def test_the_last_of_several_quick_pictures_is_the_one_shown(page, site):
    site.may_go_on.clear()
    send(page, "drop", as_file(sign((120, 0, 0)), "first.png"))
    assert site.entered.wait(60)
    send(page, "paste", as_file(sign((0, 120, 0)), "second.png"))
    send(page, "drop", as_file(sign(), "third.png"))
    site.may_go_on.set()
    assert is_like(color_at(page, LETTER), GROUND)
    brush(page, "Erase", BLOT)
    erased, name = download(page)
    assert name == "erased-third.png" and is_like(erased.getpixel(BLOT), GROUND)

    send(page, "paste", as_file(sign((0, 120, 0))))
    assert is_like(color_at(page, LETTER), (0, 120, 0))


def test_corrections_are_not_discarded_unasked(page):
    choose(page, as_file(sign()))
    brush(page, "Erase", BLOT)
    page.once("dialog", lambda dialog: dialog.dismiss())
    choose(page, as_file(sign((0, 120, 0))))
    assert is_like(color_at(page, np.add(BLOT, 8)), GROUND)
    page.once("dialog", lambda dialog: dialog.accept())
    choose(page, as_file(sign((0, 120, 0))))
    assert is_like(color_at(page, np.add(BLOT, 8)), INK)


def test_letters_on_a_clear_layer_leave_the_screen_and_the_download(page):
    layer = Image.new("RGBA", (256, 256))
    layer.paste((200, 0, 0, 255), (60, 70, 72, 130))
    choose(page, as_file(layer))
    assert np.ptp(color_at(page, LETTER)[:3]) == 0  # The grey of the checks.
    assert download(page)[0].getpixel(LETTER)[3] == 0
    brush(page, "Restore", LETTER)
    assert is_like(color_at(page, LETTER), (200, 0, 0))
    press(page, "Undo")
    page.get_by_role("radio", name="Compare").check()
    assert np.ptp(color_at(page, LETTER)[:3]) == 0


def test_finding_nothing_is_a_warning(page):
    choose(page, as_file(sign(has_text=False)))
    expect(page.get_by_role("status")).to_contain_text("No text was found")
    expect(page.get_by_role("status")).to_have_attribute("data-kind", "warning")
    choose(page, as_file(sign()))
    expect(page.get_by_role("status")).to_have_attribute("data-kind", "hint")


def test_a_bad_file_is_named_as_text_and_the_picture_stays(page):
    choose(page, as_file(sign(), name := "<b>bold é.png"))
    send(page, "drop", {"name": "<i>notes.png", "buffer": b"no picture"})
    expect(page.get_by_role("alert")).to_contain_text("<i>notes.png is not an image")
    expect(page.locator("#name")).to_have_text(name)
    assert not page.locator("b, i").count() and is_like(color_at(page, BLOT), INK)


def test_a_lost_connection_is_explained_and_loses_no_work(page, site):
    choose(page, as_file(sign()))
    brush(page, "Restore", np.add(LETTER, (-5, 0)))
    site.stop()
    brush(page, "Erase", BLOT)
    expect(page.get_by_role("alert")).to_contain_text("connection to the server is lost")
    site.start()
    press(page, "Try again")
    assert is_like(color_at(page, BLOT), GROUND) and is_like(color_at(page, LETTER), INK)
    expect(page.get_by_role("alert")).to_be_hidden()


@on_both_screens
def test_a_demonstration_of_ones_own_and_the_way_back(page, site):
    def shown():
        settle(page)
        return site.grids[-1][0, 0, :64, :64]

    choose(page, as_file(sign()))
    default = shown()
    brush(page, "Erase", BLOT)
    press(page, "Demonstration")
    page.get_by_label("Show the model").select_option("")
    page.get_by_label("A picture with text").set_input_files(as_file(sign((0, 99, 0))))
    page.get_by_label("The same picture").set_input_files(as_file(sign((0, 99, 0), False)))
    page.get_by_label("A mask").set_input_files(as_file(sign((0, 0, 0))))
    press(page, "Apply")
    assert tuple(shown()[0, 0]) == (0, 99, 0) and is_like(color_at(page, BLOT), GROUND)
    press(page, "Demonstration")
    press(page, "Use the default")
    np.testing.assert_array_equal(shown(), default)


def test_marks_are_offered_only_on_request(page, site):
    choose(page, as_file(sign()))
    expect(page.get_by_role("radio")).to_have_count(3)
    site.stop()
    site.start(mark="red_box")
    page.reload()
    choose(page, as_file(sign()))
    assert is_like(color_at(page, LETTER), INK)
    brush(page, "Mark", np.add(LETTER, (-5, 0)))
    assert is_like(color_at(page, LETTER), GROUND)


@needs_backbone
def test_a_click_on_one_word_steers_this_picture_and_the_next(page, site):
    site.stop()
    site.start(checkpoint="small")
    page.reload()

    def is_erased(image, *strokes):
        erased = download(page)[0]
        return [(difference(erased, image)[x] > 30).mean().round(1) for x in strokes]

    first, second = (
        two_styles(*x, size=(256, 256)) for x in (("Summer", "Books"), ("Main", "Open"))
    )
    choose(page, as_file(first[0]))
    assert min(is_erased(*first)) > 0.8
    page.get_by_role("radio", name="Point").check()
    drag(page, [on_screen(page, (128, 64))])
    expect(page.get_by_role("radio", name="Compare")).to_be_checked()
    assert is_erased(*first) == [1, 0]
    press(page, "Undo")
    settle(page)
    assert min(is_erased(*first)) > 0.8
    page.get_by_role("radio", name="Point").check()
    drag(page, [on_screen(page, (128, 64))])
    choose(page, as_file(second[0]))
    assert is_erased(*second) == [1, 0]
