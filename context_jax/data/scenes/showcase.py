"""The built-in demonstration of the published models: a real photograph, with signs drawn in."""

import cv2
import numpy as np
from PIL import Image

from context_jax.data.scenes import camera, clutter, painting, typesetting
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.painting import moved
from context_jax.data.scenes.typesetting import Face, Setting
from context_jax.imaging import images
from context_jax.imaging.images import TEXT, Triplet
from context_jax.utils import files

_WORDING = "City Library", "OPEN 9 to 17", "Main Entrance", "No Parking", "CAFE & Books", "Gate 24"
_SIDE, _SIGNS = 700, 5
_DRAWN_EM = 64


def showcase(size: int, number: int) -> Triplet:
    """Words on boards and straight on the scene, large and small, dark and light."""
    dice = Dice(f"showcase {number}")
    with Image.open(files.ASSETS / "building.jpg") as photo:
        left = dice.randrange(photo.width - _SIDE)
        erased = np.array(photo.crop((left, 0, left + _SIDE, _SIDE)))
    image, mask = erased.copy(), np.zeros((_SIDE, _SIDE), np.uint8)
    setting = Setting(Face(None, "latin", ""), "title", 0.03, 1.2, 0)

    for row, wording in enumerate(dice.sample(_WORDING, _SIGNS)):
        thin = np.pad(typesetting.set_block([wording], setting, _DRAWN_EM, dice), 16)
        letters = cv2.dilate(thin, np.ones((dice.randint(1, 4),) * 2, np.uint8))
        zoom, slope = dice.uniform(0.35, 1.1), dice.gauss(0, 0.05)
        x = dice.uniform(0, _SIDE - zoom * letters.shape[1])
        place = moved(x, (row + 0.15) * _SIDE / _SIGNS, zoom, zoom)
        place[1, 0] = zoom * slope
        cover, board = (
            cv2.warpPerspective(shape, place, (_SIDE, _SIDE))
            for shape in (letters, clutter.plate(letters.shape[1], len(letters), dice))
        )
        if row % 2 == 0 or cv2.meanStdDev(erased, mask=board)[1].max() > 25:
            color = dice.color()
            paint = painting.gradient(board.shape, color, dice.near(color, 10), dice)
            for picture in (image, erased):
                painting.blend(picture, paint, board)
        ink = dice.against(cv2.mean(erased, cover), 100)
        painting.blend(image, painting.plain(cover.shape, ink), cover)
        mask[cover > 127] = TEXT

    shot = camera.Lens(blur=0.6), False, dice
    pictures = camera.store(camera.expose([image, erased], *shot), *shot)
    return images.resize(Triplet._make(map(Image.fromarray, [*pictures, mask])), (size, size))
