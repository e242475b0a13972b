"""A rule in place of the network, and the small pictures that it can erase."""

import cv2
import numpy as np
from PIL import ImageCms
from scipy import ndimage
from support import GOLDEN

from context_jax.imaging.photo import Photo

TINY = GOLDEN / "context_tiny.safetensors"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def thin_strokes(cfg, params, grids, hidden):
    """In place of the network: what is narrow is text, be it light or dark."""

    def answer(query):
        ground = ndimage.median_filter(query, (15, 1, 1))
        ground = ndimage.median_filter(ground, (1, 15, 1))
        is_text = cv2.absdiff(query, ground).max(axis=-1, keepdims=True) > 25
        return ground.astype(np.float32), is_text * np.float32(255)

    queries = np.asarray(grids)[:, 0, 64:, :64].astype(np.uint8)
    erased, mask = map(np.stack, zip(*map(answer, queries), strict=True))
    return {"erased": erased, "mask": mask}


def erase(predictor, tmp_path, content, **options):
    (tmp_path / "a").write_bytes(content)
    photo = Photo.read(tmp_path / "a")
    return photo.encode(*next(predictor.run([predictor.query(photo.upright)])), **options)[0][
        "erased"
    ]


def letter(y=20, x=20):
    text = np.zeros((64, 64), bool)
    text[y : y + 16, x : x + 3] = text[y + 13 : y + 16, x : x + 12] = True
    return text


EVEN = np.full((64, 64, 3), (40, 60, 80), np.uint8)
LETTERED = np.where(letter()[..., None], np.uint8(250), EVEN)
