"""Image features for FID, from pytorch-fid's Inception network."""

from collections.abc import Callable
from unittest import mock

import numpy as np
from jaxtyping import Float
from PIL import Image

from context_jax.utils.errors import InputError


def inception_features(weights: str) -> Callable[[Image.Image], Float[np.ndarray, " 2048"]]:
    """Without `weights`, pytorch-fid downloads its own."""
    try:
        import torch
        from pytorch_fid import inception
    except ImportError as error:
        raise InputError(
            'FID needs an extra. In the context_jax folder, run: pip install -e ".[fid]"'
        ) from error

    try:
        load = inception.load_state_dict_from_url
        if weights:  # pytorch-fid takes no file, only its own download.
            load = mock.Mock(return_value=torch.load(weights, "cpu", weights_only=True))
        with mock.patch.object(inception, "load_state_dict_from_url", load):
            network = inception.InceptionV3().eval()
    except Exception as error:  # A failed download, a damaged file, or another network's weights.
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The Inception weights cannot be loaded ({reason}). Download "
            f"{inception.FID_WEIGHTS_URL} and pass it as --fid-weights."
        ) from error

    def features(picture: Image.Image) -> Float[np.ndarray, " 2048"]:
        pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None] / 255
        with torch.inference_mode():
            return network(pixels)[0].flatten().numpy()

    return features
