"""From each data set's download to the examples that training and evaluation read."""

import json
import shutil

import miniatures
import numpy as np
import pytest
from miniatures import FIRST, GREY, QUADS, SECOND, TEXT, background, photo, write
from PIL import Image
from support import call_main, write_folder

from context_jax import InputError
from context_jax.config import DataConfig
from context_jax.data import catalog
from context_jax.data import prepared as prepared_sets
from context_jax.utils.files import ASSETS


def open_set(root, spec):
    return catalog.open_source(spec, DataConfig(root=str(root)))


def read(root, spec):
    """Each example's triplet and record, by name."""
    source = open_set(root, spec)
    return {source.example_name(i): (source[i], source.record(i)) for i in range(len(source))}


def prepare(name, source, root, *flags):
    call_main("data_prep.__main__", name, source, f"--root={root}", *flags)


def test_hiertext_takes_squashed_erased_labels_from_scenevtg(prepared):
    for split, ids in miniatures.HIERTEXT.items():
        examples = read(prepared, f"hiertext:{split}")
        assert sorted(examples) == ids
        for id, ((_, erased, mask), record) in examples.items():
            assert (
                record.image.content
                == (prepared.parent / f"hiertext/HierText/{split}/{id}.jpg").read_bytes()
            )
            np.testing.assert_array_equal(mask, GREY)
            assert record.notes.words == [(QUADS[0], "CAFÉ", True), (QUADS[1], "", False)]
            assert (erased is None) == (id in ("00a4", "00c1"))
            if erased:
                np.testing.assert_allclose(erased, background(id)[:32, :32], atol=1)


def test_totaltext_has_jpeg_masks_a_rotated_image_and_two_polygon_formats(prepared):
    examples = read(prepared, "totaltext:train") | read(prepared, "totaltext:test")
    assert sorted(examples) == ["img1", "img61", "img651", "img7"]
    for name, ((image, _, mask), _) in examples.items():
        np.testing.assert_array_equal(mask, np.rot90(GREY, -1) if name == "img651" else GREY)
        np.testing.assert_array_equal(np.asarray(image.convert("L")) > 200, np.asarray(mask) > 0)
    words = {name: record.notes.words for name, (_, record) in examples.items()}
    assert words["img61"] == words["img7"] == [(QUADS[0], "CAFE", True)]
    assert words["img1"] == [
        ([[6, 6], [26, 6], [26, 18], [-6, 18]], "it's, ok", True),
        (QUADS[1], "#", False),
        ([[1, 4], [2, 5], [3, 7]], "", True),
    ]


def test_textseg_has_text_at_100_and_keeps_its_ignore_regions(prepared):
    examples, want = read(prepared, "textseg:validation"), GREY.copy()
    want[:4] = 128
    assert sorted(examples) == miniatures.TEXTSEG["val"]
    for id, ((_, erased, mask), record) in examples.items():
        np.testing.assert_array_equal(mask, want)
        np.testing.assert_array_equal(erased, background(id))
        assert [word.polygon for word in record.notes.words] == QUADS


def test_fst_has_exactly_white_background_and_dont_care_colours(prepared):
    (_, _, mask), record = read(prepared, "fst:train")["100"]
    np.testing.assert_array_equal(mask, 255 * FIRST + 128 * SECOND)
    assert record.notes.words == [
        ([[8, 8], [23, 8], [23, 15], [8, 15]], "A ", True),
        ([[40, 32], [55, 32], [55, 39], [40, 39]], "", False),
    ]
    test = read(prepared, "fst:test")
    assert sorted(test) == ["img_1", "img_100"]
    np.testing.assert_array_equal(test["img_100"][0].mask, GREY)


def test_enstext_keeps_its_splits_apart_and_gets_masks_by_difference(prepared):
    for split, quad in zip(("train", "test"), QUADS, strict=True):
        examples = read(prepared, f"scut_enstext:{split}")
        (image, _, mask), record = examples["1"]
        np.testing.assert_allclose(image, photo(split + "1"), atol=3)
        np.testing.assert_array_equal(mask, GREY)
        assert [word.polygon for word in record.notes.words] == [quad]
        assert examples["img_1"][1].notes.words == []


@pytest.mark.parametrize("spec, key", [("scut_syn:test", "syn_test1"), ("clwd:test", "test1")])
def test_the_sets_with_true_backgrounds(prepared, spec, key):
    (_, erased, mask), _ = read(prepared, spec)["1"]
    np.testing.assert_allclose(erased, background(key), atol=1)
    np.testing.assert_array_equal(mask, GREY)


def test_a_slice_of_a_split(prepared):
    assert len(open_set(prepared, "scut_syn:train[:25%]")) == 1
    with pytest.raises(InputError, match="selects no examples"):
        open_set(prepared, "scut_syn:train[:0]")


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_the_difference_rule_takes_channels_apart_then_grey(tmp_path, orientation):
    erased = np.full((1, 4, 3), 100, np.uint8)
    # Greys of 25 and 26; a change of colour that keeps the brightness; and a strong one in blue.
    image = erased + np.array([[[25, 25, 25], [26, 26, 26], [60, -30, 0], [0, 0, 150]]])
    write(tmp_path / "mine/image/a.png", image.astype(np.uint8), orientation=orientation)
    write(tmp_path / "mine/erased/a.png", erased, orientation=orientation)
    prepare("mine", tmp_path / "mine", tmp_path / "sets")
    want = np.rot90([[0, 255, 255, 0]], {1: 0, 3: 2, 6: -1}[orientation])
    np.testing.assert_array_equal(open_set(tmp_path / "sets", "mine")[0].mask, want)
    prepare("bare", tmp_path / "mine", tmp_path / "sets", "--no-derived-masks")
    assert open_set(tmp_path / "sets", "bare").labels == {"erased"}


def test_prompttext_marks_words_and_labels_only_those(prepared, tmp_path):
    examples, base = read(prepared, "prompttext:test"), read(prepared, "textseg:validation")
    assert sorted(examples) == [f"{id}-{p}" for id in sorted(base) for p in (30, 50, 70)]
    counts = set()
    for triplet, record in examples.values():
        (image, erased, mask), original = (
            map(np.asarray, triplet),
            np.asarray(base[record.notes.origin][0].image),
        )
        color, mark = record.notes.task.split()
        ink = (image == 255 * np.eye(3)[["red", "green", "blue"].index(color)]).all(axis=-1)
        marked = [word for word in (FIRST, SECOND) if (mask[word] == 255).all()]
        counts.add(len(marked))
        chosen = np.any(marked, axis=0)
        np.testing.assert_array_equal(mask == 255, chosen)
        np.testing.assert_array_equal(image[~ink], original[~ink])
        assert (ink == chosen).all() if mark == "stroke" else ink.any() and not (ink & chosen).any()
        np.testing.assert_array_equal(erased[chosen], background(record.notes.origin)[chosen])
        np.testing.assert_array_equal(erased[TEXT & ~chosen], original[TEXT & ~chosen])
    assert counts == {1, 2}
    assert {record.notes.task.split()[1] for _, record in examples.values()} == {
        "stroke",
        "box",
        "circle",
    }

    for seed in (0, 1):
        prepare(
            "prompttext", f"{prepared}/textseg:validation", tmp_path / str(seed), f"--seed={seed}"
        )
    assert (
        read(tmp_path / "0", "prompttext:test")
        == examples
        != read(tmp_path / "1", "prompttext:test")
    )


def test_counts_are_compared_and_a_sheet_is_drawn(tmp_path, capsys):
    miniatures.scut_syn(tmp_path / "raw")
    prepare("scut_syn", tmp_path / "raw/syn_test", tmp_path)
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  train: 0 examples with no labels, but 8000 are published",
        "  test: 2 examples with erased and mask labels, but 800 are published",
    ]
    assert Image.open(tmp_path / "scut_syn/1.0.0/contact_sheet.png").size == (3 * 260, 2 * 212)


def test_a_papers_name_also_takes_a_plain_folder_and_else_says_what_it_expects(tmp_path):
    prepare("hiertext", write_folder(tmp_path / "demo", names=("ori", "rem", "seg")), tmp_path)
    assert len(open_set(tmp_path, "hiertext")) == 3
    write(tmp_path / "example/train_512/1.png", photo("a"))
    with pytest.raises(InputError, match=r"must hold, unpacked: syn_train/img/"):
        prepare("scut_syn", tmp_path / "example", tmp_path)


@pytest.mark.parametrize(
    "damaged, content, message",
    [
        ("annotation/a00001_anno.json", "{", r"a00001_anno\.json is not in the form"),
        ("split.json", '{"train": ["gone"]}', "lists images that are not there:\n  gone"),
        ("image/d00006.jpg", "", r"(?s)1 of the 1 examples.*d00006\.jpg is not an image"),
    ],
)
def test_damage_is_named_and_nothing_is_built(tmp_path, damaged, content, message):
    miniatures.textseg(tmp_path / "raw")
    write(tmp_path / "raw" / damaged, content)
    with pytest.raises(InputError, match=message):
        prepare("textseg", tmp_path / "raw", tmp_path / "sets")
    assert not (tmp_path / "sets").exists()


def recorded(root, name, split):
    metadata = json.loads((root / name / "1.0.0/metadata.json").read_text())
    return metadata["context_jax_splits"][split]


def test_a_downloads_truncated_file_is_named_skipped_and_recorded(tmp_path, capsys, caplog):
    miniatures.scut_syn(raw := tmp_path / "raw")
    labels = [raw / f"syn_train/label/{name}.png" for name in "12"]
    labels[0].write_bytes(labels[0].read_bytes()[:-60])
    prepare("scut_syn", raw, tmp_path / "one")
    assert sorted(read(tmp_path / "one", "scut_syn")) == ["0", "2", "3"]
    assert f"{labels[0]} cannot be read" in caplog.text
    assert "1 damaged, skipped" in capsys.readouterr().out
    assert [recorded(tmp_path / "one", "scut_syn", x)["skipped"] for x in ("train", "test")] == [
        ["1"],
        [],
    ]

    labels[1].write_bytes(b"")
    with pytest.raises(InputError, match="2 of the 4 examples of scut_syn:train are damaged"):
        prepare("scut_syn", raw, tmp_path / "two")
    (write_folder(tmp_path / "own") / "erased/1.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"1\.png is not an image"):  # Its owner can mend it.
        prepare("own", tmp_path / "own", tmp_path / "two")
    assert not (tmp_path / "two").exists()


def test_each_label_with_swapped_channels_is_mended_before_its_mask_is_derived(tmp_path, capsys):
    ground = np.array(Image.open(ASSETS / "building.jpg").resize((64, 48))) // 2
    orders = {"sound": [0, 1, 2], "bgr": [2, 1, 0], "rotated": [1, 2, 0]}
    for name, order in orders.items():
        write(tmp_path / f"syn_test/img/{name}.png", np.where(TEXT[..., None], 255, ground))
        write(tmp_path / f"syn_test/label/{name}.png", ground[..., order])
    # Red words on a blue sign of their own size, which looks swapped just there.
    sign = np.where(FIRST[..., None], np.uint8([0, 0, 255]), ground)
    write(tmp_path / "syn_test/img/sign.png", np.where(FIRST[..., None], sign[..., ::-1], sign))
    write(tmp_path / "syn_test/label/sign.png", sign)
    prepare("scut_syn", tmp_path / "syn_test", tmp_path)

    examples = read(tmp_path, "scut_syn:test")
    for name in orders:
        np.testing.assert_array_equal(examples[name][0].erased, ground)
        np.testing.assert_array_equal(examples[name][0].mask, GREY)
    np.testing.assert_array_equal(examples["sign"][0].erased, sign)
    assert recorded(tmp_path, "scut_syn", "test")["reordered"] == ["bgr", "rotated"]
    assert "2 with swapped channels" in capsys.readouterr().out


def test_an_interrupted_build_leaves_no_set_and_can_be_repeated(tmp_path, monkeypatch):
    def interrupt(record):
        raise KeyboardInterrupt

    folder = write_folder(tmp_path / "raw")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prepared_sets, "to_features", interrupt)
        prepare("mine", folder, tmp_path)
    with pytest.raises(InputError, match="neither a folder here nor a data set"):
        open_set(tmp_path, "mine")
    prepare("mine", folder, tmp_path)
    assert len(open_set(tmp_path, "mine")) == 3


def test_erased_labels_are_never_guessed_between_splits(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / "raw" / split / "image/0.png", photo(split))
        write(tmp_path / "by_split" / split / "0.png", background(split))
    write(tmp_path / "flat/0.png", background("train"))
    with pytest.raises(InputError, match="ambiguous"):
        prepare("mine", tmp_path / "raw", tmp_path, f"--erased={tmp_path / 'flat'}")
    prepare("mine", tmp_path / "raw", tmp_path, f"--erased={tmp_path / 'by_split'}")
    np.testing.assert_array_equal(open_set(tmp_path, "mine:test")[0].erased, background("test"))


def test_missing_masks_are_never_made_up_and_namesakes_never_taken(tmp_path):
    miniatures.hiertext(tmp_path / "raw"), miniatures.scenevtg(tmp_path / "vtg")
    shutil.rmtree(tmp_path / "raw/HierText/validation_gt")
    write(tmp_path / "vtg/other/images_re/00c1.jpg", 255 - background("00c1"))
    prepare("hiertext", tmp_path / "raw", tmp_path, f"--erased={tmp_path / 'vtg'}")
    assert open_set(tmp_path, "hiertext:validation").labels == {"erased"}
    assert open_set(tmp_path, "hiertext:test").labels == {"mask"}

    miniatures.textseg(tmp_path / "raw2")
    shutil.rmtree(tmp_path / "raw2/semantic_label")
    with pytest.raises(InputError, match="must hold, unpacked: image/<id>"):
        prepare("textseg", tmp_path / "raw2", tmp_path, f"--erased={tmp_path / 'eraser'}")
