"""A neural network that learns to rebuild the inputs, and then to serve the cheap surrogate."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, bucket, pad
from jaxuq._core.errors import check_count

from ._encoders import Encoder
from ._inner import INNER_RUNS, Inner, scaled
from ._reduction import Reduction, Tuned
from ._table import Table

_MOST_COMPONENTS, _MOST_CODES = 128, 32
_BATCH, _STEPS, _TUNING_STEPS, _PATIENCE = 64, 1500, 150, 15


@dataclass(frozen=True)
class Autoencoder(Reduction):
    """The code of an autoencoder with one layer of `hidden` units on each side.

    It suits inputs on a curved surface of few dimensions, and needs several hundred runs.
    """

    hidden: int = 48

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("hidden", self.hidden)

    def _tuned(self, table: Table) -> Tuned:
        s = table.scores[:, :_MOST_COMPONENTS]
        unit, width = 1 / s[:, 0].std(), s.shape[1]
        s, most = s * unit, min(self.dimension or min(self.most(table), _MOST_CODES), width)
        rng = np.random.default_rng(0)
        batches = rng.integers(len(s), size=(_STEPS, _BATCH))
        # Each row is rebuilt from the first few of its codes, which puts them in order.
        kept = most + 1 if self.dimension else (most + 1.0) ** rng.random(batches.shape)
        layers = [
            Layers.initial(a, int(self.hidden), b, rng) for a, b in ((width, most), (most, width))
        ]
        rows = pad(s, bucket(len(s)))
        trained = _trained(layers, rows, batches, np.broadcast_to(kept, batches.shape))
        coder = jax.tree.map(np.asarray, trained)
        size = self.leading(coder(s), table)
        coder = coder._replace(direct=coder.direct[:, :size], outer=coder.outer[:, :size])
        coder = _fine_tuned(coder, s[:INNER_RUNS], table.few_y)
        encoder = Network(table.linear_map(unit * np.eye(width)), tuple(coder))
        return Tuned(encoder, None, f"{size} codes of an autoencoder")


class Layers(NamedTuple):
    """A linear map, plus a hidden layer for what bends."""

    direct: Float[Array, "k m"]
    inner: Float[Array, "k h"]
    bias: Float[Array, "1 h"]
    outer: Float[Array, "h m"]

    @classmethod
    def initial(cls, width: int, hidden: int, size: int, rng: np.random.Generator) -> "Layers":
        """It starts as principal components."""
        inner = rng.normal(size=(width, hidden)) / math.sqrt(min(width, 8))
        bias, outer = rng.normal(size=(1, hidden)) / 2, np.zeros((hidden, size))
        return cls(np.eye(width, size), inner, bias, outer)

    def __call__(self, s: Float[Array, "n k"]) -> Float[Array, "n m"]:
        return s @ self.direct + backend(self, s).tanh(s @ self.inner + self.bias) @ self.outer


@storable
class Network(Encoder):
    source: Encoder
    layers: tuple[Array, ...]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        return Layers(*self.layers)(self.source(x))


@jax.jit
def _trained(
    layers: list[Layers],
    s: Float[Array, "n k"],
    batches: Array,
    kept: Float[Array, "steps batch"],
) -> Layers:
    import optax

    method = optax.adam(optax.cosine_decay_schedule(0.01, _STEPS))

    def loss(layers: list[Layers], rows: Array, kept: Array) -> Array:
        codes = layers[0](rows)
        used = jnp.arange(1, codes.shape[1] + 1)[None] <= kept[:, None]
        return jnp.mean((layers[1](codes * used) - rows) ** 2)

    def step(carry: Any, batch: Any) -> tuple[Any, None]:
        layers, state = carry
        change, state = method.update(jax.grad(loss)(layers, s[batch[0]], batch[1]), state)
        return (optax.apply_updates(layers, change), state), None

    return jax.lax.scan(step, (layers, method.init(layers)), (batches, kept))[0][0][0]


def _tuner() -> Any:
    import optax

    return optax.adam(0.003)


@jax.jit
def _tuning_step(coder: Layers, state: Any, s: Array, by_codes: Array) -> tuple[Layers, Any]:
    slopes = jax.grad(lambda layers: jnp.vdot(layers(s), by_codes))(coder)
    change, state = _tuner().update(slopes, state)
    return jax.tree.map(jnp.add, coder, change), state


def _fine_tuned(coder: Layers, s: Float[np.ndarray, "n k"], y: Float[np.ndarray, "n q"]) -> Layers:
    """A quarter of the rows give no gradient, and say when to stop."""
    check, size = len(s) // 4, bucket(len(s))
    z = np.asarray(coder(s))
    (log_factor,), first = scaled(z @ z.T, y)
    factor, state = math.exp(log_factor), _tuner().init(coder)
    best, least, best_step = coder, math.inf, 0
    for step in range(_TUNING_STEPS * (check >= 5)):
        z = np.asarray(coder(s))
        products = factor * z @ z.T
        error = np.mean(Inner(products, y, first.log_nugget).left_out.residuals[:check] ** 2)
        if error < least:
            best, least, best_step = coder, error, step
        if step > best_step + _PATIENCE:
            break
        slope = Inner(products[check:, check:], y[check:], first.log_nugget).slopes()[0]
        by_codes = pad(2 * factor * slope @ z[check:], size)
        stepped, state = _tuning_step(coder, state, pad(s[check:], size), by_codes)
        coder = jax.tree.map(np.asarray, stepped)
    return best
