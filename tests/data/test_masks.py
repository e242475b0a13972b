"""A mask means the same however it was saved, or stops the run with the setting that it needs."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage
from support import encode, strokes

from context_jax.config import LabelFormat
from context_jax.data.records import File, Record, decode
from context_jax.utils.errors import InputError

TEXT = strokes()
GREY = TEXT * np.uint8(255)


def two_colors(background, text, where=TEXT):
    return Image.fromarray(np.where(where[..., None], text, background).astype(np.uint8))


def palette(indices, *colors):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette([level for color in colors for level in color])
    return picture


def read(content, **settings):
    size = Image.open(io.BytesIO(content)).size
    record = Record(
        "a", File("a.png", encode(Image.new("RGB", size))), None, File("m.png", content)
    )
    return np.asarray(decode(record, LabelFormat(**settings), check=True).mask)


SAME_MASK = {
    "0/255": encode(Image.fromarray(GREY)),
    "0/1": encode(Image.fromarray(TEXT.astype(np.uint8))),
    "0/100": encode(Image.fromarray(TEXT * np.uint8(100))),
    "1/2": encode(Image.fromarray(TEXT + np.uint8(1))),
    "1-bit": encode(Image.fromarray(TEXT)),
    "1-bit TIFF": encode(Image.fromarray(TEXT), "TIFF", compression="group4"),
    "16-bit 0/1": encode(Image.fromarray(TEXT.astype(np.uint16))),
    "16-bit 0/255": encode(Image.fromarray(GREY.astype(np.uint16))),
    "16-bit 0/65535": encode(Image.fromarray(TEXT * np.uint16(65535))),
    "32-bit": encode(Image.fromarray(TEXT.astype(np.int32)), "TIFF"),
    "float": encode(Image.fromarray(TEXT.astype(np.float32)), "TIFF"),
    "palette": encode(palette(TEXT, (0, 0, 0), (255, 255, 255))),
    "palette, text first": encode(palette(~TEXT, (255, 255, 255), (0, 0, 0))),
    "palette, VOC": encode(palette(TEXT, (0, 0, 0), (128, 0, 0))),
    "palette, clear": encode(palette(TEXT, (255, 255, 255), (0, 0, 0)), transparency=0),
    "GIF": encode(Image.fromarray(GREY), "GIF"),
    "BMP": encode(two_colors((0, 0, 0), (255, 255, 255)), "BMP"),
    "RGB": encode(two_colors((0, 0, 0), (255, 255, 255))),
    "RGB 0/1": encode(two_colors((0, 0, 0), (1, 1, 1))),
    "RGB, class in red": encode(two_colors((0, 0, 0), (1, 0, 0))),
    "RGB blue": encode(two_colors((0, 0, 0), (0, 0, 255))),
    "viridis": encode(two_colors((68, 1, 84, 255), (253, 231, 36, 255))),
    "JPEG": encode(Image.fromarray(GREY), "JPEG"),
    "JPEG RGB": encode(two_colors((0, 0, 0), (255, 255, 255)), "JPEG", quality=60),
    "JPEG red": encode(two_colors((0, 0, 0), (255, 0, 0)), "JPEG", quality=90),
    "WebP": encode(Image.fromarray(GREY), "WEBP"),
    "opaque RGBA": encode(two_colors((0, 0, 0, 255), (255, 255, 255, 255))),
    "alpha, white": encode(two_colors((255, 255, 255, 0), (255, 255, 255, 255))),
    "alpha, black": encode(two_colors((0, 0, 0, 0), (0, 0, 0, 255))),
    "alpha, half-clear red": encode(two_colors((0, 0, 0, 0), (255, 0, 0, 100))),
    "alpha, grey": encode(two_colors((0, 0), (0, 255))),
    "alpha over the photo": encode(
        Image.fromarray(
            np.dstack([np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8), GREY])
        )
    ),
    "alpha unused": encode(two_colors((0, 0, 0, 0), (255, 255, 255, 0))),
}


@pytest.mark.parametrize("form", SAME_MASK)
def test_every_form_gives_the_same_mask(form):
    np.testing.assert_array_equal(read(SAME_MASK[form]), GREY)


@pytest.mark.parametrize("radius", [1, 2])
def test_soft_edges_are_cut_at_half(radius):
    soft = Image.fromarray(GREY).resize((384, 256), 0).filter(ImageFilter.GaussianBlur(radius))
    np.testing.assert_array_equal(read(encode(soft)) == 255, np.asarray(soft) > 127)


def lettering():
    """Thin strokes, as in a photograph's small print: no part of them is a flat area."""
    page = Image.new("1", (200, 120))
    ImageDraw.Draw(page).multiline_text(
        (3, 3), "The quick brown fox\njumps over it\n" * 3, 1, font_size=15
    )
    return page.convert("L")


@pytest.mark.parametrize(
    "soft",
    [
        lettering().reduce(2),
        lettering().resize((150, 90), Image.Resampling.BILINEAR),
        lettering().resize((333, 200), Image.Resampling.LANCZOS),
        Image.open(io.BytesIO(encode(lettering(), "JPEG", quality=100))).copy(),
    ],
    ids=["supersampled", "shrunk", "enlarged", "once a JPEG"],
)
def test_soft_small_print_has_two_classes(soft):
    np.testing.assert_array_equal(read(encode(soft)) == 255, np.asarray(soft) > 127)


def test_small_print_with_other_classes_is_noticed():
    text = np.asarray(lettering()) > 0
    dim = text * np.uint8(100)
    dim[100:110, 180:190] = 255
    numbered = ndimage.label(text, np.ones((3, 3)))[0].astype(np.uint16)
    for content in (encode(Image.fromarray(dim), "JPEG"), encode(Image.fromarray(numbered))):
        with pytest.raises(InputError, match="more than two classes"):
            read(content)


def test_a_jpeg_of_zeros_and_ones_is_not_taken_for_blank():
    with pytest.raises(InputError, match="too close together"):
        read(encode(Image.fromarray(TEXT.astype(np.uint8)), "JPEG", quality=95))


@pytest.mark.parametrize(
    "blank",
    [
        encode(Image.new("L", (9, 9))),
        encode(Image.new("RGB", (9, 9), (2, 1, 0)), "JPEG"),
        encode(Image.new("RGBA", (9, 9), (255, 255, 255, 0))),
        encode(Image.new("RGB", (9, 9), (68, 1, 84))),
        encode(Image.new("1", (1, 1))),
    ],
)
def test_a_blank_mask_has_no_text(blank):
    assert not read(blank).any()


@pytest.mark.parametrize(
    "inverted",
    [
        encode(Image.fromarray(~TEXT)),
        encode(Image.fromarray((~TEXT).astype(np.uint8))),
        encode(Image.fromarray(255 - GREY), "JPEG"),
        encode(two_colors((255, 255, 255), (200, 0, 0))),
        encode(two_colors((0, 0, 0, 255), (0, 0, 0, 0))),  # Holes, as inpainting tools save them.
    ],
)
def test_an_inverted_mask_names_the_setting_that_reads_it(inverted):
    with pytest.raises(InputError, match=r"m\.png looks inverted.*--config.data.labels.text=black"):
        read(inverted)
    np.testing.assert_array_equal(read(inverted, text="black"), GREY)


def test_the_wrong_polarity_is_noticed_in_a_black_on_white_set_too():
    with pytest.raises(InputError, match=r"labels\.text=white"):
        read(SAME_MASK["0/255"], text="black")


def test_a_close_up_of_a_bold_letter_is_not_inverted():
    letter = np.pad(np.ones((32, 32), bool), 4)
    np.testing.assert_array_equal(read(encode(Image.fromarray(letter))) == 255, letter)


def with_classes(text, *others):
    values = TEXT * np.uint8(text)
    for index, value in enumerate(others):
        values[12:17, 22 + 6 * index : 27 + 6 * index] = value
    return values


INSTANCES = np.kron(
    np.arange(24, dtype=np.uint8).reshape(4, 6), np.pad(np.ones((5, 5), np.uint8), 3)
)


@pytest.mark.parametrize(
    "content",
    [
        encode(Image.fromarray(with_classes(100, 200, 255))),
        encode(Image.fromarray(with_classes(1, 2))),
        encode(Image.fromarray(with_classes(1, 255))),
        encode(Image.fromarray(with_classes(255, 128)).resize((192, 128), 0), "JPEG", quality=90),
        encode(palette(with_classes(1, 2), (0, 0, 0), (255, 0, 0), (0, 255, 0))),
        encode(Image.fromarray(INSTANCES)),
        encode(Image.fromarray(INSTANCES.astype(np.uint16))),
        encode(Image.linear_gradient("L")),
        encode(Image.effect_noise((64, 64), 40)),
    ],
    ids=range(9),
)
def test_more_than_two_classes_name_the_setting(content):
    with pytest.raises(InputError, match=r"more than two classes.*--config.data.labels.text="):
        read(content)


def test_values_choose_the_text_and_what_to_ignore():
    values = with_classes(100, 200, 255)
    want = np.select([values == 100, values == 255], [255, 128])
    np.testing.assert_array_equal(
        read(encode(Image.fromarray(values)), text="100", ignore="255"), want
    )
    np.testing.assert_array_equal(
        read(encode(Image.fromarray(INSTANCES)), text="1-255") > 0, INSTANCES > 0
    )
    by_index = encode(palette(with_classes(1, 2), (0, 0, 0), (255, 0, 0), (0, 255, 0)))
    np.testing.assert_array_equal(read(by_index, text="1"), GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_follow_their_image_upright(orientation):
    stored = Image.fromarray(GREY)
    content = encode(stored, orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    cases = [(content, "auto"), (encode(stored), "stored"), (encode(upright), "upright")]
    if orientation >= 5:
        cases += [(encode(stored), "auto"), (encode(upright), "auto")]
    for label, setting in cases:
        record = Record("a", File("a", content), File("e", label), File("m", label))
        for part in decode(record, LabelFormat(orientation=setting)):
            np.testing.assert_array_equal(part.convert("L"), upright)


@pytest.mark.parametrize("orientation, size", [(3, (48, 32)), (2, (48, 32)), (6, (20, 20))])
def test_an_orientation_that_sizes_cannot_settle_names_the_setting(orientation, size):
    image = File("a", encode(Image.fromarray(GREY), orientation=orientation))
    record = Record("a", image, File("erased/a.png", encode(Image.new("RGB", size))))
    with pytest.raises(InputError, match=r"erased/a\.png .*--config.data.labels.orientation"):
        decode(record, LabelFormat())
