"""The HTTP interface, which docs/app.md describes."""

import asyncio
import urllib.parse
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Form, HTTPException, Query, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.middleware import Middleware
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, BeforeValidator, Field

from context_jax.app import guard, uploads
from context_jax.app.editing import Editor, Layer, Output, Stroke
from context_jax.app.finding import Finder
from context_jax.app.pieces import Box
from context_jax.config import LabelFormat
from context_jax.config.options import MOST_SHOTS
from context_jax.utils.errors import InputError

STATIC = Path(__file__).parent / "static"
_MOST_STROKES, _MOST_STROKE_BYTES = 2000, 4_000_000


class Upload(BaseModel, extra="forbid"):
    image: UploadFile
    demonstration: str | None = None
    demo_image: UploadFile | None = None
    demo_erased: UploadFile | None = None
    demo_mask: UploadFile | None = None
    demo_box: list[Annotated[Box, BeforeValidator(lambda x: str(x).split(","))]] = Field(
        [], max_length=MOST_SHOTS
    )


class State(BaseModel):
    id: str
    width: int
    height: int
    shrink: int  # How many times smaller the previews are.
    found: bool  # Whether the model found any text.
    erased: bool  # Whether anything is erased now.
    changed: Box | None


def build(finder: Finder, labels: LabelFormat = LabelFormat()) -> FastAPI:  # noqa: B008
    shelf, lock = uploads.Shelf(), asyncio.Lock()

    async def take_turn(request: Request) -> AsyncIterator[None]:
        """One request at a time bounds the memory. One that was given up meanwhile is skipped."""
        async with lock:
            if await request.is_disconnected():
                raise HTTPException(408)
            yield

    app = FastAPI(
        title="ConText",
        docs_url=None,  # These two pages load scripts from other hosts.
        redoc_url=None,
        telemetry={"auto_configure": False},
        max_body_size=uploads.MOST_BYTES,
        dependencies=[Depends(take_turn, scope="function")],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=guard.HOSTS),
            Middleware(guard.same_origin_only),
        ],
        exception_handlers={InputError: _explain, RequestValidationError: _explain},
    )
    app.frontend("/", directory=STATIC, fallback=None)

    def clean(form: Upload) -> Editor:
        photo = uploads.read_photo(form.image)
        shown = finder.choices.get(form.demonstration or next(iter(finder.choices)))
        if shown is None:
            raise InputError(f"The demonstration must be one of: {', '.join(finder.choices)}.")
        if form.demo_box:
            if form.demo_erased or form.demo_mask:
                raise InputError("Give demo_box or labels, not both.")
            example = uploads.read_photo(form.demo_image) if form.demo_image else photo
            shown = finder.pointed(example, form.demo_box)
        elif form.demo_image or form.demo_erased or form.demo_mask:
            own = form.demo_image and uploads.read_demonstration(
                form.demo_image, form.demo_erased, form.demo_mask, labels
            )
            if not (own and finder.has_labels(own)):
                raise InputError(f"A demonstration needs a picture, and {finder.labels_needed}.")
            finder.predictor.check(shown := [own], "the demonstration")
        return Editor(finder, photo, uploads.name_of(form.image), shown)

    def state(id: str, changed: Box | None) -> State:
        editor = shelf.get(id)
        return State(
            id=id,
            width=editor.whole[2],
            height=editor.whole[3],
            shrink=editor.shrink,
            found=editor.found,
            erased=bool(editor.area.any()),
            changed=changed,
        )

    @app.get("/api/model")
    def describe_model() -> dict[str, Any]:
        return {
            "demonstrations": list(finder.choices),
            "labels_needed": finder.labels_needed,
            "marks": finder.mark,
            "can_point": finder.can_point and not finder.mark,
            "has_mask": "mask" in finder.predictor.config.outputs and not finder.mark,
        }

    @app.post("/api/erase")
    def erase(form: Annotated[Upload, Form()], keep_metadata: bool = False) -> Response:
        """The picture without its text. Nothing is kept."""
        return _download(clean(form), "erased", keep_metadata)

    @app.post("/api/pictures", status_code=201)
    def add_picture(form: Annotated[Upload, Form()]) -> State:
        """Erases a picture's text, and keeps the picture for corrections."""
        return state(shelf.add(clean(form)), None)

    @app.put("/api/pictures/{id}/strokes", max_body_size=_MOST_STROKE_BYTES)
    def set_strokes(
        id: str, strokes: Annotated[list[Stroke], Body(max_length=_MOST_STROKES)]
    ) -> State:
        """Takes all the strokes so far, so leaving out the last one undoes it."""
        return state(id, shelf.get(id).set_strokes(strokes))

    @app.get("/api/pictures/{id}/previews/{layer}")
    def preview(id: str, layer: Layer, box: Annotated[Box | None, Query()] = None) -> Response:
        """A PNG for the screen, of the whole picture or of a box."""
        editor = shelf.get(id)
        return Response(editor.preview(layer, box or editor.whole), media_type="image/png")

    @app.get("/api/pictures/{id}/files/{output}")
    def download(id: str, output: Output, keep_metadata: bool = False) -> Response:
        """A result at full size."""
        return _download(shelf.get(id), output, keep_metadata)

    @app.delete("/api/pictures/{id}", status_code=204)
    def forget(id: str) -> None:
        shelf.remove(id)

    return app


def _download(editor: Editor, output: Output, keep_metadata: bool) -> Response:
    content, losses = editor.file(output, keep_metadata)
    name = editor.name if output == "erased" else f"{Path(editor.name).stem}.png"
    quoted = urllib.parse.quote(f"{output}-{name}", safe="", errors="replace")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quoted}"}
    if losses:
        headers["X-Losses"] = ", and ".join(losses)
    return Response(content, headers=headers, media_type="application/octet-stream")


async def _explain(_: Request, error: Exception) -> Response:
    """Every refusal of an input is one sentence."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    return JSONResponse({"detail": str(error)}, 422)
