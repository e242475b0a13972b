"""Image features for FID, from pytorch-fid's Inception network."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from context_jax.utils.errors import InputError

_SIDE = 299


def inception_features(weights: str) -> Callable[[Image.Image], Float[np.ndarray, " 2048"]]:
    """Without `weights`, pytorch-fid's own are downloaded."""
    try:
        import torch
        from pytorch_fid import inception
    except ImportError as error:
        raise InputError(
            'FID needs an extra. In the context_jax folder, run: pip install -e ".[fid]"'
        ) from error

    try:
        network = _from_file(weights) if weights else inception.fid_inception_v3()
    except Exception as error:  # A failed download, a damaged file, or another network's weights.
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The Inception weights cannot be loaded ({reason}). Download "
            f"{inception.FID_WEIGHTS_URL} and pass it as --fid-weights."
        ) from error
    network.fc = torch.nn.Identity()  # The features are what the classifier would read.
    network.eval()

    def features(picture: Image.Image) -> Float[np.ndarray, " 2048"]:
        pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None] / 255
        with torch.inference_mode():
            pixels = torch.nn.functional.interpolate(pixels, (_SIDE, _SIDE), mode="bilinear")
            return network(2 * pixels - 1)[0].numpy()

    return features


def _from_file(path: str) -> Any:
    """pytorch-fid builds its network only from a download, so this assembles it from its blocks."""
    import torch
    import torchvision
    from pytorch_fid import inception

    network = torchvision.models.Inception3(1008, aux_logits=False, init_weights=False)
    for name, block in list(network.named_children()):
        # Its blocks have torchvision's parameters, and pool as TensorFlow's did.
        if isinstance(block, torchvision.models.inception.InceptionA):
            shape = block.branch1x1.conv.in_channels, block.branch_pool.conv.out_channels
            setattr(network, name, inception.FIDInceptionA(*shape))
        elif isinstance(block, torchvision.models.inception.InceptionC):
            shape = block.branch1x1.conv.in_channels, block.branch7x7_1.conv.out_channels
            setattr(network, name, inception.FIDInceptionC(*shape))
    network.Mixed_7b = inception.FIDInceptionE_1(1280)
    network.Mixed_7c = inception.FIDInceptionE_2(2048)
    network.load_state_dict(torch.load(path, "cpu", weights_only=True))
    return network
