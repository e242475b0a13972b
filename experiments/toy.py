"""The model and the budget that every row of the small-scale experiments shares."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """Words of any colour on gradients, at 32 x 32."""
    config = default_config()
    config.model.update(size=32, patch=8, position_grid=4, dtype="float32")
    config.model.update(width=96, depth=4, heads=2, context_heads=2, mlp_ratio=2, decoder_width=8)
    config.model.update(drop_path=0.0, context_dropout=0.0, context_drop_path=0.0, pixel_head=False)

    config.data.train = ("synthetic",)
    config.data.synthetic.update(effects=0.0, max_words=2, min_height=0.4, max_height=0.7)
    config.data.synthetic.update(min_weight=0.02, max_weight=0.05)
    config.data.augment.update(min_area=1.0, max_aspect=1.0, jitter=0.0)

    config.batch_size = 16
    config.schedule.steps = 1500
    config.optimizer.update(kind="muon", learning_rate=3e-3, beta2=0.95, weight_decay=0.01)
    config.loss.update(beta=1.0, erased_weight=1.0)
    config.report.update(validate_every=0, checkpoint_every=0)
    return config
