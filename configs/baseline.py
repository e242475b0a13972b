"""The paper's baseline: SegGPT, with its two columns, fine-tuned on HierText for both tasks."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """Table 1's "SegGPT -> Rem. + Seg.", for which the paper reports 65.23 fgIoU on HierText."""
    config = default_config()
    config.init = "checkpoints/seggpt"
    config.model.update(fusion="baseline", pixel_head=False)
    config.data.self_prompt = 0.0
    config.loss.erased_weight = 1.0  # Its one loss, whichever task an example draws.
    return config
