"""A toy ConText that learns from rendered scenes in two minutes on a laptop's CPU."""

from ml_collections import ConfigDict

from context_jax.config import default_config


def get_config() -> ConfigDict:
    """Light, bold words on darker gradients, at 64 x 64. It is no use on photographs."""
    config = default_config()
    config.model.update(size=64, patch=8, width=96, depth=4, heads=2, decoder_width=8, mlp_ratio=2)
    config.model.update(context_heads=2, position_grid=8, dtype="float32", remat=False)
    # Every scene is new to the model, so there is nothing to regularise.
    config.model.update(drop_path=0.0, context_dropout=0.0, context_drop_path=0.0)

    config.data.train = ("synthetic",)
    config.data.validation = "synthetic:test"
    config.data.synthetic.update(colors="light", max_words=3, min_height=0.25, max_height=0.45)
    config.data.synthetic.update(effects=0.0, min_weight=0.03, max_weight=0.06)
    config.data.augment.update(min_area=1.0, max_aspect=1.0, jitter=0.0)

    config.batch_size = 8
    config.schedule.steps = 400
    config.optimizer.update(learning_rate=3e-3, beta2=0.95, weight_decay=0.01)
    config.loss.erased_weight = 1.0
    config.report.update(validate_every=100, validation_examples=32, checkpoint_every=100)
    return config
