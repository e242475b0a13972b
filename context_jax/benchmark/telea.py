"""The eraser that people put together today: RapidOCR's boxes, filled by OpenCV's Telea.

`python -m context_jax.benchmark.telea IN.jpg OUT.jpg THREADS` erases one file. It imports no more
than such a script would, so that its time to start is fair.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from context_jax.evaluation import ocr
from context_jax.utils.errors import run_command

if TYPE_CHECKING:
    from jaxtyping import UInt8

JPEG_QUALITY = 90  # Of the timed pictures too, and `predict` keeps its input's.
_RADIUS = 3


class Eraser:
    def __init__(self, threads: int) -> None:
        self._engine = ocr.open_engine(threads)
        cv2.setNumThreads(threads)

    def __call__(self, bgr: "UInt8[np.ndarray, 'h w 3']") -> "UInt8[np.ndarray, 'h w 3']":
        boxes = self._engine(bgr).boxes
        if boxes is None:
            return bgr
        area = np.zeros_like(bgr[..., 0])
        for corners in np.asarray(boxes, np.int32):  # One call would leave their overlaps empty.
            cv2.fillPoly(area, [corners], 1)
        return cv2.inpaint(bgr, area, _RADIUS, cv2.INPAINT_TELEA)

    def erase_file(self, source: Path, target: Path) -> None:
        picture = cv2.imread(str(source))
        assert picture is not None, source
        cv2.imwrite(str(target), self(picture), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])


def main() -> None:
    source, target, threads = sys.argv[1:]
    Eraser(int(threads)).erase_file(Path(source), Path(target))


if __name__ == "__main__":
    run_command(main)
