"""XLA compiles attention for each generation of NVIDIA's cards. None has to be there."""

import jax
import pytest

from context_jax.kernels.attention import attention
from context_jax.kernels.common import Bias
from context_jax.planning.topology import CHIPS, Topology

pytestmark = [pytest.mark.cards, pytest.mark.filterwarnings("ignore:The Pallas Triton")]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["t4", "a100", "a10", "l4", "h100", "rtx-pro-6000"])
def test_forward_and_backward_compile(name, dtype):
    if not (mesh := Topology(CHIPS[name], 1).compiler_mesh(1)):
        pytest.skip("Run make test-cards")

    def loss(blocks, bias, aggregation):
        outputs = attention(*[blocks] * 3, Bias(*bias)), attention(*[aggregation] * 3)
        return sum(x.astype("float32").sum() for x in outputs)

    def shape(depth):
        place = jax.sharding.NamedSharding(mesh, jax.P())
        return jax.ShapeDtypeStruct((1, 2048, 2, depth), dtype, sharding=place)

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        lowered = jax.jit(jax.grad(loss, (0, 1, 2))).lower(
            shape(64), (shape(64), shape(32)), shape(128)
        )
        text = lowered.compile().as_text()
    assert ("attention_key_gradient" in text) == (name != "t4")
