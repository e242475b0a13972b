"""Folders, prepared sets and rendered scenes, as users have them."""

import shutil
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from support import encode, run_command, strokes, write_folder

from context_jax.config import DataConfig, LabelFormat
from context_jax.data import catalog
from context_jax.data.source import Source
from context_jax.imaging.images import Triplet
from context_jax.utils.errors import InputError


def open_source(spec, **settings):
    return catalog.open_source(str(spec), DataConfig(**settings), 64)


def contents(source):
    return {source.example_name(i): source[i] for i in range(len(source))}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "my scans é")


@pytest.mark.parametrize("names", [("ori", "rem", "seg"), ("Images", "Erased", "masks")])
def test_other_folder_names_give_the_same_examples(folder, tmp_path, names):
    assert contents(open_source(write_folder(tmp_path / "b", names=names))) == contents(
        open_source(folder)
    )


def test_examples_are_paired_by_stem(folder):
    (folder / "erased" / "0.png").rename(folder / "erased" / "0.PNG")
    for index, triplet in enumerate(open_source(folder)):
        np.testing.assert_array_equal(np.asarray(triplet.mask) == 255, strokes())
        assert triplet.image.tobytes() == Image.open(folder / "image" / f"{index}.png").tobytes()
        np.testing.assert_array_equal(*(np.asarray(p)[~strokes()] for p in triplet[:2]))


def test_clutter_changes_nothing(folder):
    clean = contents(open_source(folder))
    for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._0.png", "0.json", "__MACOSX/0.png"):
        for parent in (folder, folder / "image", folder / "mask"):
            (parent / name).parent.mkdir(exist_ok=True)
            (parent / name).write_bytes(b"\0\1")
    (folder / "image" / "loop").symlink_to(folder / "image")
    assert contents(open_source(folder)) == clean


def test_nested_dotted_and_accented_names_pair_up(folder):
    for role, form in (("image", "NFD"), ("erased", "NFC"), ("mask", "NFC")):
        (folder / role / "box").mkdir()
        (folder / role / "0.png").rename(folder / role / "box" / "1.png")
        name = unicodedata.normalize(form, "café.v2.png")
        (folder / role / "2.png").rename(folder / role / name)
    assert list(contents(open_source(folder))) == ["1", "box/1", "café.v2"]


@pytest.mark.parametrize("absent, present", [("erased", "mask"), ("mask", "erased")])
def test_either_label_may_be_absent(folder, caplog, absent, present):
    (folder / absent / "1.png").unlink()
    source = open_source(folder)
    assert [getattr(triplet, absent) is None for triplet in source] == [False, True, False]
    assert f"1.png has no {absent} label" in caplog.text
    shutil.rmtree(folder / absent)
    assert open_source(folder).labels == {present}


def test_every_bad_file_is_named_at_once(folder):
    write_folder(folder, count=6)
    shutil.copy(folder / "image" / "0.png", folder / "image" / "lonely.png")
    shutil.copy(folder / "mask" / "0.png", folder / "mask" / "orphan.png")
    (folder / "image" / "1.png").write_bytes((folder / "image" / "1.png").read_bytes()[:500])
    (folder / "erased" / "2.png").write_text("<html>")
    (folder / "mask" / "3.png").write_bytes(b"")
    Image.new("L", (24, 16)).save(folder / "mask" / "4.png")
    (folder / "mask" / "5.png").unlink()
    (folder / "mask" / "5.png").symlink_to("gone.png")
    with pytest.raises(InputError, match="has 7 problems") as error:
        open_source(folder)
    for expected in (
        "lonely.png has no erased or mask label",
        "orphan.png has no image",
        "image/1.png cannot be read",
        "erased/2.png is not an image",
        "mask/3.png is not an image",
        "mask/4.png is 24x16 but its image is 48x32",
        "mask/5.png cannot be read",
    ):
        assert expected in str(error.value)


def test_two_files_of_one_stem_are_refused(folder):
    shutil.copy(folder / "image" / "0.png", folder / "image" / "0.jpg")
    with pytest.raises(InputError, match=r"the same name.*\n.*0\.jpg and .*0\.png"):
        open_source(folder)


def test_values_that_match_no_pixel_of_any_mask_are_refused(folder):
    with pytest.raises(InputError, match=r"No mask .*text=100.*0\.png has values 0, 255"):
        open_source(folder, labels=LabelFormat("100"))


def test_a_wrong_layout_is_told_the_right_one(tmp_path):
    write_folder(tmp_path / "train")
    with pytest.raises(InputError, match=r"image/ and in erased/, mask/ or both.*It has train/"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "picture, want",
    [
        (Image.new("L", (4, 4), 90), (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 90 * 257, np.uint16)), (90, 90, 90)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (128, 128, 128)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
    ],
)
def test_images_of_any_mode_become_rgb(tmp_path, picture, want):
    for role in ("image", "erased"):
        (tmp_path / role).mkdir()
        picture.save(tmp_path / role / "a.tif")
    triplet = open_source(tmp_path)[0]
    assert triplet.image.getpixel((0, 0)) == triplet.erased.getpixel((0, 0)) == want


def test_a_prepared_set_holds_what_its_folder_does(tmp_path, monkeypatch):
    raw, root = tmp_path / "raw", str(tmp_path / "sets")
    write_folder(raw / "train", 5)
    write_folder(raw / "val", 2, ("image", None, "mask"), seed=1)
    (raw / "train" / "erased" / "1.png").unlink()
    for mask in raw.glob("*/mask/*"):
        Image.fromarray(~strokes()).save(mask)
    prepare = "data_prep", "scans", raw, f"--root={root}"
    assert "looks inverted" in run_command(*prepare, status=1)[1]
    assert (
        "validation: 2 examples with mask labels"
        in run_command(*prepare, "--config.data.labels.text=black")[0]
    )
    assert "already exists" in run_command(*prepare, "--config.data.labels.text=black", status=1)[1]

    for spec, split in (("scans", "train"), (f"{root}/scans:validation", "val")):
        source, original = (
            open_source(spec, root=root),
            open_source(raw / split, labels=LabelFormat("black")),
        )
        assert contents(source) == contents(original)
        assert source.labels == original.labels
    assert catalog.validation_spec(DataConfig(train=("scans",), root=root)) == "scans:validation"
    with pytest.raises(InputError, match="no split test, only train, validation"):
        open_source("scans:test", root=root)

    monkeypatch.chdir(write_folder(tmp_path / "here" / "scans").parent)
    with pytest.raises(InputError, match="both a folder and a prepared set"):
        open_source("scans", root=root)
    for damaged in ("*train.array_record*", "dataset_info.json"):
        (file,) = (tmp_path / "sets/scans/1.0.0").glob(damaged)
        file.write_bytes(file.read_bytes()[:50])
        with pytest.raises(InputError, match=r"cannot be read|is damaged"):
            open_source("scans:train", root=root)
    write_folder(raw / "validation")
    assert "both the split validation" in run_command("data_prep", "b", *prepare[2:], status=1)[1]


def test_a_tfds_set_built_elsewhere_is_read_and_checked(tmp_path):
    class Theirs(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION, code_path = "theirs", tfds.core.Version("2.1.0"), None

        def _info(self):
            features = {"image": tfds.features.Image(), "mask": tfds.features.Image()}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            picture = encode(Image.fromarray(~strokes()))
            yield 0, {"image": picture, "mask": picture}

    Theirs(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    with pytest.raises(InputError, match="looks inverted"):
        open_source("theirs", root=str(tmp_path))
    source = open_source("theirs", root=str(tmp_path), labels=LabelFormat("black"))
    np.testing.assert_array_equal(np.asarray(source[0].mask) == 255, strokes())


def test_a_missing_or_half_built_set_gives_the_command_that_makes_it(tmp_path):
    (tmp_path / "hiertext" / "incomplete.X_1.0.0").mkdir(parents=True)
    (tmp_path / "hiertext" / "incomplete.X_1.0.0" / "dataset_info.json").write_text("{}")
    with pytest.raises(
        InputError, match=r"python -m context_jax\.data_prep hiertext FOLDER --root="
    ):
        open_source("hiertext", root=str(tmp_path))


def test_an_example_that_many_threads_read_at_once_leaves_room_for_the_rest():
    together = threading.Barrier(8)

    class Slow(Source):
        example_name = str

        def __len__(self):
            return 2

        def read(self, index):
            if index == 0:
                together.wait()
            return Triplet(Image.new("L", (10, 10)))

    source = Slow("slow", frozenset(), cache_bytes=500)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(source.__getitem__, [0] * 8))
    assert source[1] is source[1]
