"""Times the functions that `predict` and `train` call, on one device, with made-up weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from context_jax.benchmark.measure import Case, Measurement, fastest, peak_resident_bytes
from context_jax.config import Config, MeshConfig, ModelConfig
from context_jax.data.batch import batch_shapes
from context_jax.imaging import panel_grid
from context_jax.inference.runner import predict_panels, stored_type
from context_jax.model import Params
from context_jax.model.network import param_shapes
from context_jax.parallel import compilation, sharding
from context_jax.training.step import init_state, make_train_step


def measure(case: Case) -> Measurement:
    compilation.use_cache()
    device, rng = jax.devices()[0], np.random.default_rng(0)
    mesh = Mesh([[device]], sharding.AXES)
    shapes = batch_shapes(case.model, case.batch)
    batch = shapes._replace(
        grid=rng.integers(256, size=shapes.grid.shape, dtype=np.uint8),
        hidden=rng.random(shapes.hidden.shape) < 0.85,
        scored=np.ones(shapes.scored.shape, bool),
        ignored=np.zeros(shapes.ignored.shape, bool),
        position=np.arange(case.batch, dtype=np.int32),
    )
    with jax.set_mesh(mesh):
        params = _made_up(case.model, for_inference=case.task == "inference")
        if case.task == "inference":
            shown = np.tile([True, False], (case.model.columns - 1, 1))
            hidden = np.stack([panel_grid.hide_unfilled(shown, case.model.grid[1])] * case.batch)
            inputs = sharding.global_batch((batch.grid[:, None], hidden[:, None]), mesh)

            def run() -> None:
                jax.block_until_ready(predict_panels(case.model, params, *inputs))

        else:
            one_pass = MeshConfig(device_batch=case.batch)
            cfg = Config(model=case.model, batch_size=case.batch, mesh=one_pass)
            step = make_train_step(cfg, lambda _: cfg.optimizer.learning_rate, mesh)
            state, batch = init_state(cfg, mesh, params), sharding.global_batch(batch, mesh)

            def run() -> None:
                nonlocal state
                state, _ = jax.block_until_ready(step(state, batch))

        seconds = fastest(run, case.seconds)
    stats = device.memory_stats()  # A CPU keeps none.
    return Measurement(seconds, stats["peak_bytes_in_use"] if stats else peak_resident_bytes())


def _made_up(cfg: ModelConfig, for_inference: bool) -> Params:
    """Noise of the usual size, repeated: drawing each weight would take longer than the test."""

    @jax.jit
    def fill(noise: Array) -> Params:
        def weights(path: tuple, shape: jax.ShapeDtypeStruct) -> Array:
            index = jnp.arange(shape.size, dtype=jnp.uint32) % len(noise)
            values = noise[index].reshape(shape.shape) + (path[-1].key == "scale")
            return values.astype(stored_type(cfg, path)) if for_inference else values

        return jax.tree.map_with_path(weights, param_shapes(cfg))

    return fill(np.random.default_rng(0).normal(0, 0.02, 65537).astype(np.float32))
