"""ConText: SegGPT's ViT-L, trained on HierText alone."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """The paper reports 74.86 fgIoU on HierText, after 8 hours on 16 A100s."""
    config = default_config()
    config.init = "checkpoints/seggpt"
    config.data.train = ("hiertext",)
    return config
