"""Data echoing (Choi et al., 2019), for a device that is faster than the hosts that feed it.

A step's batch is a part that is new, and the parts that were new 64, 128 and so on steps before.
Those stay on the devices. The step number is still all the state there is.
"""

import collections
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from context_jax.data.batch import Batch
from context_jax.parallel import sharding

GAP = 64  # Steps. By then the optimiser's momentum has forgotten an example.


def first_needed(step: int, echoes: int) -> int:
    """The earliest step whose new part is used at `step` or later."""
    return max(step - (echoes - 1) * GAP, 0)


def echoed(parts: Iterable[Batch], start: int, echoes: int, mesh: Mesh) -> Iterator[Batch]:
    """The batches from step `start` on, of `parts` that begin at `first_needed(start, echoes)`."""
    join = jax.jit(_join, out_shardings=NamedSharding(mesh, sharding.BY_EXAMPLE))
    recent: collections.deque[Batch] = collections.deque(maxlen=(echoes - 1) * GAP + 1)
    for step, part in enumerate(parts, first_needed(start, echoes)):
        recent.appendleft(part)
        if step >= start:
            yield join([recent[i * GAP % (step + 1)] for i in range(echoes)])


def _join(parts: list[Batch]) -> Batch:
    """Interleaved, which leaves each example on its device."""
    return jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, axis=1), 0, 2), *parts)
