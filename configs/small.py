"""The model that ships: a small ConText, trained on rendered photographs."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """`make small` gathers its fonts and words, and runs it. docs/small-model.md is its card."""
    config = default_config()
    config.model.update(network="small", size=192, patch=32, pixel_scale=1.0, dtype="float32")
    config.model.small.update(scout_widths=(32, 64, 128, 192), scout_depths=(1, 1, 2, 1))

    config.data.train = ("synthetic_photos",)
    config.data.synthetic.update(scenes=100_000_000, held_out=128)
    config.data.update(self_prompt=0.0, hide_query=1.0)
    config.data.augment.update(max_zoom=1.0, jitter=0.0)  # Each scene is new, and varied already.

    config.batch_size = 6
    config.mesh.device_batch = 64  # On a CPU, convolutions are slow inside an accumulation.
    config.schedule.update(steps=10_000, warmup_epochs=6e-6)
    config.optimizer.update(kind="muon", learning_rate=1.4e-3, beta2=0.98, weight_decay=0.2)
    config.optimizer.clip_norm = 1.0
    config.loss.erased_weight = 0.2
    config.report.update(validate_every=0, checkpoint_every=500)
    return config
