"""ConTextV: ConText trained on all the paper's real data sets."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """The paper reports 85.19 fgIoU on Total-Text, after 12 hours on 16 A100s."""
    config = default_config()
    config.init = "checkpoints/seggpt"
    config.data.train = ("hiertext", "textseg", "totaltext")
    config.data.finetune = ("scut_enstext",)  # Its masks are noisy, so it is added last.
    config.schedule.finetune_epochs = 2.0  # Appendix B.1.
    return config
