"""Adapts the shipped model to your own pictures, on a laptop's CPU."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """The shipped model's own recipe, shorter and gentler. docs/own-data.md goes through it."""
    config = default_config()
    config.init = "small"
    config.model.update(network="small", size=192, patch=32, pixel_scale=1.0, dtype="float32")
    config.model.small.update(scout_widths=(32, 64, 128, 192), scout_depths=(1, 1, 2, 1))

    config.data.train = ("my_data/train",)
    config.data.update(self_prompt=0.0, hide_query=1.0)

    config.batch_size = 6
    config.mesh.device_batch = 64  # On a CPU, convolutions are slow inside an accumulation.
    config.schedule.steps = 500
    config.optimizer.update(kind="muon", learning_rate=3e-4, beta2=0.98, weight_decay=0.2)
    config.optimizer.clip_norm = 1.0
    config.loss.erased_weight = 0.2
    config.report.update(validate_every=100, validation_examples=32, checkpoint_every=100)
    return config
