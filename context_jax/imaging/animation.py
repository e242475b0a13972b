"""Animated GIF, PNG, WebP and AVIF, as the whole pictures that a viewer shows one after another.

Pillow's writers merge equal frames, as erased ones often are. So it encodes each frame alone, and
they are joined here.
"""

import io
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageSequence

from context_jax.imaging import containers, deep_files, images, modes
from context_jax.imaging.metadata import Metadata

FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_STAYS, _IS_CLEARED = 1, 2  # What becomes of a GIF's frame once it has been shown.


def count(image: Image.Image) -> int:
    """A PNG may start with a still that only older viewers show. That is dropped."""
    frames, has_still = getattr(image, "n_frames", 1), bool(image.info.get("default_image"))
    if has_still and frames == 2:
        raise ValueError("it shows one picture to some viewers and another to the rest")
    return frames - has_still


def read(image: Image.Image) -> Iterator[Image.Image]:
    """Upright. Each has its time in milliseconds as `info["duration"]`."""
    turn, first = images.orientation(image), int(image.info.get("default_image", 0))
    for shown in itertools.islice(ImageSequence.Iterator(image), first, None):
        frame = modes.bare_copy(shown)
        if image.format == "GIF":  # With a palette, the fill adds no colours.
            frame = _indexed(modes.with_alpha(frame)) or frame
        frame.info["duration"] = shown.info.get("duration", 0)
        yield images.turn_upright(frame, turn)


def write(
    frames: Sequence[Image.Image], times: Sequence[float], source: bytes, kept: Metadata
) -> tuple[bytes, list[str]]:
    """A file like `source`, and what of that it could not keep."""
    like = Image.open(io.BytesIO(source))
    match like.format:
        case "GIF":
            return _gif(frames, times, like, kept)
        case "PNG":
            content, depth = _png(frames, source, kept), source[24]
        case "WEBP":
            content, depth = _webp(frames, times, source, kept), 8
        case _:
            content, depth = _avif(frames, times, kept), deep_files.avif_depth(source)
    return content, ["written with 8 bits a channel"] * (depth > 8)


def _changes(frames: Sequence[Image.Image]) -> Iterator[tuple[int, int, Image.Image]]:
    """The left, the top and the pixels of a part of each frame that holds all that is new in it."""
    yield 0, 0, frames[0]
    for before, frame in itertools.pairwise(frames):
        is_new = np.atleast_3d(np.asarray(before) != np.asarray(frame)).any(axis=-1)
        left, top, *rest = Image.fromarray(is_new).getbbox() or (0, 0, 1, 1)
        left, top = left & ~1, top & ~1  # WebP counts in twos.
        yield left, top, frame.crop((left, top, *rest))  # type: ignore[arg-type]


def _indexed(rgba: Image.Image) -> Image.Image | None:
    """With a palette of exactly its colours, if they are few enough."""
    codes = np.asarray(rgba).view("<u4")[..., 0]
    codes = codes * (codes >= 2**31)  # All that is transparent is one colour, and the first.
    if len(colors := np.unique(codes)) > 256:
        return None
    image = Image.fromarray(np.searchsorted(colors, codes).astype(np.uint8))
    image.putpalette(colors.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    image.info = {} if colors[0] else {"transparency": 0}
    return image


def _gif(
    frames: Sequence[Image.Image], times: Sequence[float], like: Image.Image, kept: Metadata
) -> tuple[bytes, list[str]]:
    is_opaque = all(modes.with_alpha(x).getchannel("A").getextrema() == (255, 255) for x in frames)
    parts: list[bytes] = []
    losses, shown = set(), np.zeros((*frames[0].size[::-1], 4), np.uint8)
    for frame, time in zip(frames, times, strict=True):
        pixels = np.asarray(modes.with_alpha(frame))
        new = Image.fromarray(pixels * (pixels != shown).any(axis=-1, keepdims=True))
        box = (new.getbbox() or (0, 0, 1, 1)) if is_opaque else (0, 0, *new.size)
        image = _indexed(new := new.crop(box)) or _indexed(Image.fromarray(pixels).crop(box))
        if not image:
            losses.add("written with some colours rounded, since a frame can add only 256")
            rounded = new.convert("RGB").quantize(255, Image.Quantize.MEDIANCUT).convert("RGBA")
            rounded.putalpha(new.getchannel("A"))
            image = _indexed(rounded)
            assert image
        if (
            not is_opaque
            and "transparency" not in image.info
            and len(image.getpalette() or ()) < 768
        ):
            # Some viewers clear a frame that names no transparent entry to a solid colour.
            image.info["transparency"] = len(palette := image.getpalette() or []) // 3
            image.putpalette([*palette, 0, 0, 0])
        options: dict[Any, Any] = image.info | {"duration": time}
        options["disposal"] = _STAYS if is_opaque else _IS_CLEARED
        if not parts:
            about = options | {"loop": like.info.get("loop"), "comment": kept.comment}
            parts += GifImagePlugin.getheader(image.copy(), info=about | {"optimize": False})[0]
            parts[0] = b"GIF89a" + parts[0][6:]
        parts += GifImagePlugin.getdata(image, box[:2], include_color_table=True, **options)
        shown = pixels if is_opaque else shown
    return b"".join([*parts, b";"]), list(losses)


def _png(frames: Sequence[Image.Image], source: bytes, kept: Metadata) -> bytes:
    old = list(containers.png_chunks(source))
    delays = [data[20:24] for name, data in old if name == b"fcTL"]  # As exact fractions.
    chunks: list[containers.Part] = []
    numbers = (number.to_bytes(4) for number in itertools.count())
    for (left, top, part), delay in zip(_changes(frames), delays, strict=True):
        still = images.encode(part, "PNG", **modes.display_info(part))
        is_first = not chunks
        if is_first:
            labels = [x for x in old if x[0] in containers.PNG_COLORS]
            head = containers.png_chunks(containers.png(still, kept, labels))
            chunks += [x for x in head if x[0] not in (b"IDAT", b"IEND")]
            chunks.append((b"acTL", dict(old)[b"acTL"]))
        place = struct.pack(">4I", *part.size, left, top)
        chunks.append((b"fcTL", next(numbers) + place + delay + bytes(2)))
        for name, data in containers.png_chunks(still):
            if name == b"IDAT":
                chunks.append((name, data) if is_first else (b"fdAT", next(numbers) + data))
    return containers.png_file([*chunks, (b"IEND", b"")])


def _webp(
    frames: Sequence[Image.Image], times: Sequence[float], source: bytes, kept: Metadata
) -> bytes:
    old = list(containers.webp_chunks(source))
    chunks = [x for x in old if x[0] in (b"VP8X", b"ICCP", b"ANIM")]
    inner = (containers.riff_chunks(data[16:]) for name, data in old if name == b"ANMF")
    is_lossless = b"VP8 " not in dict(itertools.chain.from_iterable(inner))
    for (left, top, part), time in zip(_changes(frames), times, strict=True):
        still = images.encode(part, "WEBP", quality=deep_files.QUALITY, lossless=is_lossless)
        numbers = left // 2, top // 2, part.width - 1, part.height - 1, int(time)
        head = b"".join(x.to_bytes(3, "little") for x in numbers) + b"\2"  # Not blended.
        coded = (x for x in containers.webp_chunks(still) if x[0] in (b"ALPH", b"VP8 ", b"VP8L"))
        chunks.append((b"ANMF", head + containers.riff(coded)))
    return containers.webp_file(chunks, kept)


def _avif(frames: Sequence[Image.Image], times: Sequence[float], kept: Metadata) -> bytes:
    options: dict[str, Any] = {"quality": deep_files.QUALITY, "duration": list(times)}
    options |= {"exif": kept.exif or b"", "xmp": kept.xmp, **modes.display_info(frames[0])}
    return images.encode(frames[0], "AVIF", save_all=True, append_images=frames[1:], **options)
