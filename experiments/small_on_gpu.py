"""A candidate for the shipped model: no backbone, and about half of the cost a pixel."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """For one GPU and 16 cores. It has taken a few steps on a CPU, and has not been trained."""
    config = default_config()
    config.model.update(network="small", size=256, patch=32, pixel_scale=1.0)
    config.model.small.update(
        backbone="",
        scout_widths=(32, 64, 128, 192),
        scout_depths=(1, 1, 2, 1),
        finder_widths=(24, 48, 96, 160, 192),
        finder_depths=(1, 1, 2, 2, 1),
        fill_widths=(16, 32, 64, 96, 128),
        fill_depths=(0, 1, 2, 2, 0),
    )

    config.data.train = ("synthetic_photos",)
    config.data.synthetic.update(scenes=100_000_000, held_out=128)
    config.data.update(self_prompt=0.0, hide_query=1.0, echoes=8, workers=14)
    config.data.augment.update(max_zoom=1.0, jitter=0.0)  # Each scene is new, and varied already.

    config.batch_size = 64
    config.mesh.device_batch = 64
    config.schedule.update(steps=30_000, warmup_epochs=2e-4)
    config.optimizer.update(kind="muon", learning_rate=1.5e-3, beta2=0.98, weight_decay=0.1)
    config.optimizer.clip_norm = 1.0
    config.loss.erased_weight = 0.2
    config.report.update(validate_every=0, checkpoint_every=5000)
    return config
