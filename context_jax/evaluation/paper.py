"""The paper's sizes and test splits, and the figures that it reports with random demonstrations."""

from context_jax.evaluation.metrics import REMOVAL

TRAINING_SIZE, TEST_SIZE = 1024, 2048  # A panel's side. The second is the official README's.

SPLITS = {
    "hiertext": "validation",
    "totaltext": "test",
    "textseg": "validation",
    "fst": "test",
    "scut_enstext": "test",
    "scut_syn": "test",
    "clwd": "test",
    "prompttext": "test",
}

# ConText: tables 1, 4 and 9. ConTextV: tables 2, 3, 4 and 13.
FIGURES: dict[str, dict[str, dict[str, float]]] = {
    "hiertext": {
        "ConText": {"fgiou": 74.86, "psnr": 39.48, "fid": 6.35},
        "ConTextV": {"fgiou": 81.21, "fscore": 0.896},
    },
    "totaltext": {"ConText": {"fgiou": 78.02}, "ConTextV": {"fgiou": 85.19, "fscore": 0.919}},
    "textseg": {"ConText": {"fgiou": 82.31}, "ConTextV": {"fgiou": 89.74, "fscore": 0.946}},
    "fst": {"ConText": {"fgiou": 71.02}, "ConTextV": {"fgiou": 75.90, "fscore": 0.873}},
    "scut_enstext": {
        "ConText": {"psnr": 37.67, "fid": 12.87},
        "ConTextV": dict(
            zip(REMOVAL, (40.83, 98.76, 0.03, 0.76, 0.0053, 0.0029, 11.63), strict=True)
        ),
    },
    "scut_syn": {
        "ConText": {"psnr": 37.93, "fid": 13.91},
        "ConTextV": dict(zip(REMOVAL, (38.30, 98.30, 0.07, 0.99, 0.0049, 0.0032), strict=False)),
    },
    "clwd": {"ConText": {"psnr": 40.73, "fgiou": 82.16}},
    "prompttext": {
        "ConText": {"psnr": 33.16, "mssim": 98.08, "fid": 41.24, "fgiou": 54.74, "fscore": 0.708},
        "ConTextV": {"psnr": 38.14, "mssim": 99.06, "fid": 33.59, "fgiou": 59.19, "fscore": 0.744},
    },
}
