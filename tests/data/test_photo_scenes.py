"""The rendered photographs that the shipped model learns from, and the built-in demonstration."""

import pickle

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from context_jax.config import ModelConfig, SyntheticConfig
from context_jax.data.scenes.photo_set import PhotoSource
from context_jax.evaluation.pairing import RandomExamples
from context_jax.inference.demonstrations import built_in
from context_jax.utils.errors import InputError


def change_and_strokes(example):
    image, erased, mask = (np.asarray(picture, int) for picture in example)
    return abs(image - erased).max(axis=-1), mask > 0


def test_a_scene_depends_on_its_split_and_number_alone():
    source = PhotoSource(SyntheticConfig(), 64)
    scenes = [source[index] for index in range(4)]
    assert pickle.loads(pickle.dumps(source))[3] == scenes[3]
    scenes.append(PhotoSource(SyntheticConfig(), 64, "test")[0])
    assert len({scene.image.tobytes() for scene in scenes}) == 5


def test_the_image_differs_from_its_erased_label_at_the_strokes():
    source, inside, far = PhotoSource(SyntheticConfig(), 128), [], []
    for change, strokes in map(change_and_strokes, map(source.read, range(60))):
        inside.append(change[strokes])
        far.append(change[~ndimage.maximum_filter(strokes, 41)])
    assert 5 <= sum(not each.size for each in inside) <= 20  # Some scenes have no text.
    assert (np.concatenate(inside) > 12).mean() > 0.95
    assert (np.concatenate(far) > 12).mean() < 0.002


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (700, 500)])
def test_backgrounds_of_any_shape_show_in_the_scenes(tmp_path, size):
    def red_share(color):
        Image.new("RGB", size, color).save(tmp_path / "a.png")
        source = PhotoSource(SyntheticConfig(backgrounds=str(tmp_path)), 64)
        pixels = np.array([source[index].erased for index in range(40)], int)
        return (pixels[..., 0] > pixels[..., 1:].max(axis=-1) + 80).mean()

    assert red_share((200, 0, 0)) > 3 * red_share((100, 100, 100))


def test_a_steered_scene_is_shown_its_partner_and_no_other_scene_is():
    source = PhotoSource(SyntheticConfig(scenes=20, steered=0.5), 32)
    partners = {index: source.partner(index) for index in range(20)}
    steered = {source[x].image.tobytes(): x for x in partners.values() if x is not None}
    assert 0 < len(steered) < 20
    choose = RandomExamples([source], ModelConfig(), 32)
    for index, partner in partners.items():
        ((_, shown),) = choose(source, index, source[index])
        assert steered.get(shown.image.tobytes()) == partner
        assert partner is None or partners[partner] == index


def test_a_word_list_without_words_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("open\nshut\n", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        PhotoSource(SyntheticConfig(words=str(tmp_path / "words.txt")), 32)


def test_the_published_models_are_shown_a_photograph_with_all_its_text_labelled():
    scenes = built_in(ModelConfig(), 448, shots=16)
    assert len({scene.image.tobytes() for scene in scenes}) == 16
    for scene in scenes:
        change, strokes = change_and_strokes(scene)
        assert 0.01 < strokes.mean() < 0.2 and np.median(change[strokes]) > 60
        assert (change[~ndimage.maximum_filter(strokes, 9)] > 30).mean() < 1e-4
        assert abs(np.diff(np.asarray(scene.erased, int), axis=1)).mean() > 2  # No gradient.
