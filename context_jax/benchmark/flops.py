"""The arithmetic that a model needs, in its matrix products and convolutions.

Nothing recomputed or padded is counted, nor what inference could skip without a change in the
result, whether or not it does.
"""

import math

from context_jax.config import ModelConfig


def inference_flops(cfg: ModelConfig) -> int:
    """For one query with one demonstration."""
    tokens, cols = math.prod(cfg.grid), cfg.grid[1]
    # Of the demonstration, the decoder reads one row of pixels. The last block needs only the
    # keys and values of the tokens above that row.
    unread = (tokens // 2 - cols) * (_block(cfg) - 4 * cfg.width**2)
    pixels = cfg.size**2
    decoder = (pixels + cfg.size) * _expansion(cfg) + pixels * _head(cfg, 3)
    return _embedding(cfg) + _encoder(cfg) + _late_streams(cfg) * (decoder - unread)


def training_flops(cfg: ModelConfig) -> int:
    """For one example. The backward pass makes two products for each of the forward one."""
    per_pixel = _late_streams(cfg) * (_expansion(cfg) + _head(cfg, 3))
    if cfg.pixel_head and "mask" in cfg.outputs:
        per_pixel += _head(cfg, 2)
    # The pixels that go in need no gradient.
    return 2 * _embedding(cfg) + 3 * (_encoder(cfg) + 2 * cfg.size**2 * per_pixel)


def _late_streams(cfg: ModelConfig) -> int:
    return 1 if cfg.one_label else len(cfg.outputs)


def _embedding(cfg: ModelConfig) -> int:
    return cfg.columns * 2 * cfg.size**2 * 2 * 3 * cfg.width


def _encoder(cfg: ModelConfig) -> int:
    tokens, width, streams = math.prod(cfg.grid), cfg.width, _late_streams(cfg)
    blocks = cfg.columns * len(cfg.early_blocks) + streams * len(cfg.late_blocks)
    total = blocks * tokens * _block(cfg)
    if cfg.has_aggregation:
        context = 3 * tokens // 2
        total += streams * tokens * (4 * (1 + cfg.mlp_ratio) * width**2 + 4 * context * width)
        total += 3 * tokens * 4 * width**2  # Keys and values, which the streams share.
    return total


def _block(cfg: ModelConfig) -> int:
    """For one token: its linear layers, attention, and the two terms of its bias."""
    linear = 4 * (2 + cfg.mlp_ratio) * cfg.width**2
    return linear + 4 * math.prod(cfg.grid) * cfg.width + 2 * sum(cfg.grid) * cfg.width


def _expansion(cfg: ModelConfig) -> int:
    """For one pixel."""
    return 2 * len(cfg.taps) * cfg.width * cfg.decoder_width


def _head(cfg: ModelConfig, channels: int) -> int:
    """For one pixel."""
    return 2 * cfg.decoder_width * (9 * cfg.decoder_width + channels)
