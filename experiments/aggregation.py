"""The paper's table 5, on episodes that only the demonstration can settle. It prints Markdown.

Every variant reads the same samples through the same layers, and differs in how the
demonstration's labels reach the query.
"""

import argparse
import dataclasses
import statistics

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.model.small.aggregation import Aggregation
from context_jax.model.small.looks import Context
from context_jax.training.steering import episodes, fit
from context_jax.training.steering.specimens import Samples
from context_jax.weights.loading import load_weights

HELD_OUT = 0.1
BLOCKS, HEADS = 2, 2


class Block(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.qkv, self.out = (nnx.Linear(width, n * width, rngs=rngs) for n in (3, 1))
        self.up = nnx.Linear(width, 2 * width, rngs=rngs)
        self.down = nnx.Linear(2 * width, width, rngs=rngs)

    def __call__(self, x: Float[Array, "b n d"]) -> Float[Array, "b n d"]:
        # With the heads first, which on a CPU is several times as fast as `jax.nn`'s attention.
        q, k, v = einops.rearrange(
            self.qkv(jax.nn.standardize(x)), "b n (p h c) -> p (b h) n c", p=3, h=HEADS
        )
        mixed = jax.nn.softmax(q / q.shape[-1] ** 0.5 @ k.mT) @ v
        x += self.out(einops.rearrange(mixed, "(b h) n c -> b n (h c)", h=HEADS))
        return x + self.down(jax.nn.gelu(self.up(jax.nn.standardize(x))))


class LinearFusion(Aggregation):
    """Each label is added to its cell's token, and plain self-attention does the rest."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(cfg, rngs=rngs)
        width = cfg.small.style_width
        self.label_head = nnx.Embed(4, width, embedding_init=nnx.initializers.normal(1), rngs=rngs)
        self.blocks = nnx.Sequential(*(Block(width, rngs=rngs) for _ in range(BLOCKS)))
        self.answer_head = nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, styles: Float[Array, "b q d"], context: Context) -> Float[Array, "b q"]:
        asked, kinds = styles.shape[1], (jnp.asarray(context.shares) > 0) @ jnp.array([1, 2])
        labels = self.label_head(jnp.pad(kinds, [(0, 0), (0, asked)], constant_values=3))
        shown = context.styles * (kinds[..., None] > 0)
        cells = jnp.concatenate([shown, styles], axis=1) * styles.shape[-1] ** 0.5
        return self.answer_head(self.blocks(self.tokens(cells, labels))[:, -asked:])[..., 0]

    def tokens(
        self, cells: Float[Array, "b n d"], labels: Float[Array, "b n d"]
    ) -> Float[Array, "b _ d"]:
        return cells + labels


class Baseline(LinearFusion):
    """As in Painter, a cell and its label are two tokens, which only their position joins."""

    def tokens(
        self, cells: Float[Array, "b n d"], labels: Float[Array, "b n d"]
    ) -> Float[Array, "b _ d"]:
        # Drawn anew for each episode, since a cell's place in the list would give its kind away.
        key = jax.random.fold_in(
            jax.random.key(0), jax.lax.stop_gradient(cells).sum().view(jnp.int32)
        )
        positions = jax.random.normal(key, cells.shape)
        return jnp.concatenate([cells + positions, labels + positions], axis=1)


VARIANTS = {
    "Baseline": (Baseline, 0.0),
    "Linear fusion": (LinearFusion, 0.0),
    "Aggregation": (Aggregation, 0.0),
    "Aggregation, self-prompting 0.2": (Aggregation, 0.2),
}


def split(samples: Samples) -> tuple[Samples, Samples]:
    parts = (np.split(x, [round(HELD_OUT * len(x))]) for x in samples)
    test, train = map(Samples._make, zip(*parts, strict=True))
    return train, test


def spread(values: list[float], sign: str = "") -> str:
    return f"{statistics.mean(values):{sign}.1f} ± {statistics.stdev(values):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", help="from python -m context_jax.training.steering")
    parser.add_argument("--checkpoint", default="small", help="that the samples came from")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    cfg = dataclasses.replace(load_weights(args.checkpoint).config, dtype="float32")
    train, test = split(Samples._make(np.load(args.samples).values()))
    others = episodes.draw(test, 2000, np.random.default_rng(0))
    itself = episodes.self_prompted(others, np.ones(2000, bool))

    keeping = 100 * np.average(~others.goes, weights=others.weights)
    print(f"Keeping all text is right for {keeping:.1f}%.\n")
    print("| Model | Cells | Pieces | Gain |\n|---|---|---|---|")
    for name, (variant, self_prompt) in VARIANTS.items():
        cells, pieces, gains = [], [], []
        for seed in range(args.seeds):
            model = variant(cfg, rngs=nnx.Rngs(seed))
            fit.fit(model, train, args.steps, seed, self_prompt)
            cells.append(fit.accuracy(model, others))
            pieces.append(fit.accuracy(model, others, episodes.ASKED_CELLS))
            gains.append(fit.accuracy(model, itself, episodes.ASKED_CELLS) - pieces[-1])
        print(f"| {name} | {spread(cells)} | {spread(pieces)} | {spread(gains, '+')} |", flush=True)


if __name__ == "__main__":
    main()
