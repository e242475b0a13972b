"""Each of the paper's data sets as its owners ship it, in miniature and with its traps."""

import gzip
import json
import zlib

import numpy as np
import scipy.io
from PIL import Image
from support import call_main, encode

TEXT = np.zeros((48, 64), bool)
TEXT[8:16, 8:24] = TEXT[32:40, 40:56] = True
FIRST, SECOND = TEXT & (np.arange(48) < 24)[:, None], TEXT & (np.arange(48) >= 24)[:, None]
QUADS = [[[6, 6], [26, 6], [26, 18], [6, 18]], [[38, 30], [58, 30], [58, 42], [38, 42]]]
GREY = TEXT * np.uint8(255)


def background(key):
    """Another grey for each `key`, smooth so that JPEG keeps it."""
    return np.full((48, 64, 3), 20 + zlib.crc32(key.encode()) % 100, np.uint8)


def photo(key):
    return np.where(TEXT[..., None], np.uint8(255), background(key))


def write(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        format = Image.registered_extensions()[path.suffix.lower()]
        content = encode(Image.fromarray(content), format, quality=95, **options)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


HIERTEXT = {
    "train": ["00a1", "00a2", "00a3", "00a4"],
    "validation": ["00b1", "00b2"],
    "test": ["00c1"],
}


def hiertext(root):
    words = [
        {"vertices": q, "text": t, "legible": bool(t)}
        for q, t in zip(QUADS, ["CAFÉ", ""], strict=True)
    ]
    for split, ids in HIERTEXT.items():
        for id in ids:
            write(root / "HierText" / split / f"{id}.jpg", photo(id))
            write(root / "HierText" / f"{split}_gt" / f"{id}.png", GREY)
        paragraphs = [{"lines": []}, {"lines": [{"words": words}]}]
        document = {
            "info": {},
            "annotations": [{"image_id": id, "paragraphs": paragraphs} for id in ids],
        }
        write(
            root / "gt" / f"{split}.jsonl.gz",
            gzip.compress(json.dumps(document, indent=1).encode()),
        )


def scenevtg(root):
    """Squashed erased labels beside copies of the inputs. One HierText image is left out."""
    ids = {"hier": [*HIERTEXT["train"][:3], *HIERTEXT["validation"]], "total": ["img61", "img7"]}
    for source, stems in ids.items():
        for stem in stems:
            write(root / "LVTR_data/data" / source / "images_ori" / f"{stem}.jpg", photo(stem))
            write(
                root / "LVTR_data/data" / source / "images_re" / f"{stem}.jpg",
                background(stem)[:32, :32],
            )


def totaltext(root):
    for split, stem in [
        ("Train", "img61"),
        ("Train", "img7"),
        ("Test", "img1"),
        ("Test", "img651"),
    ]:
        suffix = ".JPG" if stem == "img61" else ".jpg"
        write(
            root / "Images" / split / f"{stem}.jpg", photo(stem), orientation=6 * (stem == "img651")
        )
        write(root / "groundtruth_pixel" / split / f"{stem}{suffix}", GREY)
        write(root / "Text_Region_Mask" / split / f"{stem}.png", np.full_like(GREY, 255))
    write(
        root / "txt_format/Test/poly_gt_img1.txt",
        "x: [[  6  26\r\n 26 -6]], y: [[6 6 18 18]], ornt: [u'h'], "
        'transcriptions: [u"it\'s, ok"]\r\n'
        "x: [[38 58 58 38]], y: [[30 30 42 42]], ornt: [u'#'], transcriptions: [u'#']\r\n"
        "x: [[1 2 3]], y: [[4 5 7]], ornt: [], transcriptions: []\r\n",
    )
    for name, variable in [("poly_gt_img61.mat", "polygt"), ("gt_img7.mat", "gt")]:
        table = np.empty((2, 6), object)
        table[0] = ["x:", np.array([6, 26, 26, 6]), "y:", np.array([6, 6, 18, 18]), "CAFE", "h"]
        table[1] = ["x:", np.array([1, 2]), "y:", np.array([1, 2]), "#", "#"]
        (root / "Polygon/Train").mkdir(parents=True, exist_ok=True)
        scipy.io.savemat(root / "Polygon/Train" / name, {variable: table})


TEXTSEG = {"train": ["a00001", "b00002"], "val": ["c00003", "c00004", "c00005"], "test": ["d00006"]}


def textseg(root):
    labels = TEXT * np.uint8(100)
    labels[16:20, 8:24], labels[:4] = 200, 255
    words = {f"{i:04}": {"text": "AB", "bbox": np.ravel(q).tolist()} for i, q in enumerate(QUADS)}
    write(root / "split.json", json.dumps(TEXTSEG))
    for id in (id for ids in TEXTSEG.values() for id in ids):
        write(root / "image" / f"{id}.jpg", photo(id))
        write(root / "semantic_label" / f"{id}_maskfg.png", labels)
        write(root / "semantic_label_v1" / f"{id}_maskfg.png", 0 * labels)
        write(root / "annotation" / f"{id}_mask.png", GREY)
        write(root / "annotation" / f"{id}_anno.json", json.dumps(words))
        write(root.with_name("eraser") / "erased" / f"{id}.png", background(id))
        write(root.with_name("eraser") / "mask" / f"{id}.png", GREY)


def fst(root):
    colors = np.full((48, 64, 3), 255, np.uint8)
    colors[FIRST], colors[SECOND] = (254, 255, 255), (0, 0, 0)
    listing = '254 255 255 16 12 8 8 15 15 "A"\r\n9 9 9 16 12 16 8 23 15 " "\r\n'
    listing += '\r\n#0 0 0 48 36 40 32 55 39 ""\r\n'
    for number in (100, 101):
        write(root / "Challenge2_Training_Task12_Images" / f"{number}.jpg", photo(str(number)))
        write(root / "Challenge2_Training_Task2_GT" / f"{number}_GT.bmp", colors)
        write(root / "Challenge2_Training_Task2_GT" / f"{number}_GT.txt", listing)
    for name in ("img_1", "img_100"):
        write(root / f"{name}.jpg", photo(name))
        write(root / f"gt_{name}.png", np.dstack([colors, np.full_like(GREY, 255)]))


def scut_enstext(root):
    for split, quad in zip(("train", "test"), QUADS, strict=True):
        for name in ("1", "img_1"):
            write(root / split / "all_images" / f"{name}.jpg", photo(split + name))
            write(root / split / "all_labels" / f"{name}.jpg", background(split + name) + 4)
            write(root / split / "mask" / f"{name}.jpg", 255 - GREY)
            line = ",".join(map(str, np.ravel(quad))) + "\r\n"
            write(root / split / "all_gts" / f"{name}.txt", line * (name == "1"))


def scut_syn(root):
    for split, count in (("syn_train", 4), ("syn_test", 2)):
        for name in map(str, range(count)):
            for folder, picture in (("img", photo), ("label", background)):
                pixels = np.dstack([picture(split + name), np.full_like(GREY, 255)])
                write(root / split / folder / f"{name}.png", pixels)


def clwd(root):
    for split in ("train", "test"):
        for name in ("1", "2"):
            write(root / "CLWD" / split / "Watermarked_image" / f"{name}.jpg", photo(split + name))
            write(
                root / "CLWD" / split / "Watermark_free_image" / f"{name}.jpg",
                background(split + name),
            )
            write(root / "CLWD" / split / "Mask" / f"{name}.png", np.dstack([GREY] * 3))
            write(root / "CLWD" / split / "Alpha" / f"{name}.png", GREY // 2)


def prepare_all(folder):
    root, erased = folder / "prepared", {"textseg": "eraser", "hiertext": "vtg", "totaltext": "vtg"}
    scenevtg(folder / "vtg")
    for make in (hiertext, totaltext, textseg, fst, scut_enstext, scut_syn, clwd):
        name = make.__name__
        make(folder / name)
        flags = [f"--erased={folder / erased[name]}"] if name in erased else []
        call_main("data_prep.__main__", name, folder / name, f"--root={root}", *flags)
    call_main("data_prep.__main__", "prompttext", "textseg:validation", f"--root={root}")
    return root
