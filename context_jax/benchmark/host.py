"""The host's side of training: how many grids one core makes in a second."""

import time

from context_jax.config import Config, DataConfig, ModelConfig
from context_jax.data import catalog, pipeline

_GRIDS = 60


def grids_per_second(dataset: str, model: ModelConfig) -> float:
    """With the paper's augmentation, decoding each file for each use as a large data set must."""
    cfg = Config(model=model, batch_size=_GRIDS, data=DataConfig(cache_gb=0))
    source = catalog.open_source(dataset, cfg.data, model.size)
    examples = pipeline.examples(cfg, [([source], 1)])
    start = time.perf_counter()
    for index in range(_GRIDS):
        examples[index]
    return _GRIDS / (time.perf_counter() - start)
