"""RapidOCR, kept off the network. The benchmark's peer imports this, so it must stay light."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from context_jax.utils.errors import InputError

INSTALL = 'In the context_jax folder, run: pip install -e ".[ocr]"'

# RapidOCR's defaults, which its wheel holds. Unless they are named, it may download them again.
_MODELS = {
    "Det": "PP-OCRv6_det_small.onnx",
    "Cls": "ch_ppocr_mobile_v2.0_cls_mobile.onnx",
    "Rec": "PP-OCRv6_rec_small.onnx",
}


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("rapidocr", "onnxruntime")))


def open_engine(threads: int) -> Any:
    """It takes pictures as OpenCV holds them, blue first."""
    if not is_installed():
        raise InputError(f"This needs the ocr extra. {INSTALL}")
    # ONNX Runtime reports to its maker unless it finds this as it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import rapidocr

    onnxruntime.disable_telemetry_events()  # In case it had started already.
    settings: dict[str, Any] = {
        "Global.log_level": "error",
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
    }
    for stage, name in _MODELS.items():
        path = Path(rapidocr.__file__).with_name("models") / name
        if not path.is_file():
            raise InputError(f"This rapidocr lacks {name}: it is another version. {INSTALL}")
        settings[f"{stage}.model_path"] = str(path)
    return rapidocr.RapidOCR(params=settings)
