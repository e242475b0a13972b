"""The page. The browser gets small previews; the model and the downloads get the file itself."""

import contextlib
import functools
import html
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image, ImageChops

from context_jax.app.request import LIMIT, Paint, answer, can_show_tasks
from context_jax.imaging import marks, sheets
from context_jax.imaging.images import Triplet
from context_jax.imaging.photo import Photo
from context_jax.inference import channels
from context_jax.inference.predictor import Predictor
from context_jax.utils.errors import InputError

_PREVIEW = 1280
_AUTOMATIC = "Automatic"
_MEANINGS = [("Erase only there", LIMIT), *((f"Mark with a {m}", m) for m in marks.MARKS)]
_HOUR = 3600


def build(predictor: Predictor, demonstrations: Mapping[str, Sequence[Triplet]]) -> gr.Blocks:
    def show(path: str | None) -> Image.Image | None:
        with _errors_shown(path):
            return _preview(Photo.read(Path(path)).upright) if path else None

    def erase(path: str | None, drawn: Any, meaning: str, color: str, choice: str) -> Iterator[Any]:
        with _errors_shown(path):
            if not path:
                raise InputError("Drop an image first.")
            photo, paint = Photo.read(Path(path)), Paint(_painted(drawn), meaning, color)
            result = answer(predictor, photo.upright, paint, demonstrations.get(choice, ()))
        (erased, mask), name = result.prediction, Path(path)
        files, losses = photo.encode(erased, mask)
        for loss in losses:
            gr.Warning(f"The download is {html.escape(loss)}.")
        names = {"erased": f"erased-{name.name}", "mask": f"mask-{name.stem}.png"}
        after, shown = erased or mask, result.demonstration
        pair = _preview(result.seen), after and _preview(after)
        # Gradio copies the files before it asks for the next value.
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{names[label]}" for label in files]
            for target, content in zip(paths, files.values(), strict=True):
                Path(target).write_bytes(content)
            yield pair, mask and _preview(mask), paths, shown and sheets.row(shown)

    with gr.Blocks(title="ConText", analytics_enabled=False, delete_cache=(_HOUR, _HOUR)) as page:
        gr.Markdown("# ConText\nErase the text in an image, and find its strokes.")
        with gr.Row():
            with gr.Column():
                file = gr.File(label="Image", height=120, elem_id="file")
                editor = gr.ImageEditor(
                    label="Paint here, if you wish",
                    type="pil",
                    format="png",
                    sources=(),
                    transforms=(),
                    layers=False,
                    brush=gr.Brush(colors=["#ffd60080"], color_mode="fixed"),
                    height=440,
                    elem_id="editor",
                )
                radio = functools.partial(gr.Radio, visible=can_show_tasks(predictor))
                meaning = radio(_MEANINGS, value=LIMIT, label="What the paint means")
                with gr.Row():
                    color = radio(list(marks.COLORS), value="red", label="Colour of marks")
                    choice = gr.Dropdown([_AUTOMATIC, *demonstrations], label="Demonstration")
                button = gr.Button("Erase", variant="primary")
            with gr.Column():
                # No download buttons on previews, which are not of full size.
                fixed: dict[str, Any] = {"format": "png", "interactive": False, "buttons": []}
                pair = gr.ImageSlider(
                    label="Before and after", max_height=440, elem_id="pair", **fixed
                )
                downloads = gr.File(label="Full size", interactive=False, elem_id="downloads")
                with gr.Row():
                    mask = gr.Image(label="Strokes", height=220, elem_id="mask", **fixed)
                    shown = gr.Image(label="Demonstration shown", height=220, **fixed)
        results: list[Any] = [pair, mask, downloads, shown]
        stale = [editor, *results]
        file.change(lambda: [None] * len(stale), None, stale).then(show, file, editor)
        button.click(erase, [file, editor, meaning, color, choice], results)
    return page


def _painted(drawn: dict[str, Any] | None) -> Image.Image | None:
    area = None
    for layer in drawn["layers"] if drawn else ():
        alpha = layer.convert("RGBA").getchannel("A")
        area = ImageChops.lighter(area, alpha) if area else alpha
    return area


def _preview(picture: Image.Image) -> Image.Image:
    preview = channels.shown(picture).copy()
    preview.thumbnail((_PREVIEW, _PREVIEW))
    preview.info = {}  # It is upright already.
    return preview


@contextlib.contextmanager
def _errors_shown(path: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = str(error).replace(path, Path(path).name) if path else str(error)
        raise gr.Error(html.escape(message), print_exception=False) from error  # It shows HTML.
