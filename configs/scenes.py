"""A small model that erases text of any colour, trained from scratch on rendered scenes alone."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """Name your own data.synthetic.fonts and data.synthetic.backgrounds: docs/data.md."""
    config = default_config()
    config.model.update(size=64, patch=8, pixel_scale=1.0, position_grid=8, dtype="float32")
    config.model.update(width=128, depth=4, heads=4, mlp_ratio=2, decoder_width=8)
    config.model.update(fusion="linear", pixel_head=False, drop_path=0.0)

    config.data.train = ("synthetic",)
    config.data.synthetic.update(scenes=1_000_000, min_words=0, max_words=4)
    config.data.synthetic.update(min_height=0.15, max_height=0.8)
    config.data.update(self_prompt=0.0, hidden_share=0.97, hide_query=0.2)
    config.data.augment.update(max_zoom=1.0, jitter=0.0)

    config.batch_size = 16
    config.schedule.steps = 2200
    config.optimizer.update(kind="muon", learning_rate=3e-3, beta2=0.95, weight_decay=0.05)
    config.loss.update(beta=2.0, erased_weight=2.0)
    config.report.update(validate_every=1100, checkpoint_every=550)
    return config
