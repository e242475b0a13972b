"""A small model that finds the ink on scanned pages, trained from scratch on a laptop's CPU."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """For pages with masks that are black on white. docs/own-data.md goes through it."""
    config = default_config()
    # Small tiles at the page's own scale, since a stroke is a few pixels wide.
    config.model.update(size=96, patch=8, pixel_scale=1.0, position_grid=8)
    config.model.flat_field = 65  # What a tile cannot see: how dark its page's ink is.
    config.model.update(width=96, depth=4, heads=2, mlp_ratio=2, dtype="float32")
    config.model.update(tap_blocks=(0, 3), decoder_width=6)
    # With masks alone, the third column would be empty.
    config.model.update(fusion="baseline", pixel_head=False, drop_path=0.0)

    config.data.train = ("documents",)
    config.data.labels.text = "black"
    config.data.cache_gb = 4.0
    # The task is always the same, so nearly all of both rows can be scored.
    config.data.update(self_prompt=0.0, hidden_share=0.97, hide_query=0.2)
    config.data.augment.update(max_zoom=1.5, ghost=0.6, grain=0.4, stain=0.15)
    config.data.augment.update(brightness=0.1, contrast=0.2)  # More would undo the flat field.

    config.batch_size = 8
    config.schedule.update(steps=5000, warmup_epochs=50.0)
    config.optimizer.update(kind="muon", learning_rate=3e-3, beta2=0.95, weight_decay=0.05)
    # Ink is rare. A loss near L1 settles for the median, which is a blank page.
    config.loss.beta = 4.0
    config.report.update(validate_every=1250, checkpoint_every=500)
    return config
