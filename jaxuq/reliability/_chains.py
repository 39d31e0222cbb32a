"""Markov chains that keep a standard normal distribution, within a level of the margin.

Chains lie along the last axis, in blocks, which is how XLA runs them quickest on a CPU.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import Array, backend, is_traced
from jaxuq._core.evaluate import Kernel, Repeated
from jaxuq._core.random import quick_normals, quick_words

from ._event import Event
from ._limit_state import LimitState, Points

Margin: TypeAlias = Callable[[Points], Float[np.ndarray, " n"]]
# Each chain's point and margin, the size of its steps, its bound and its random key.
Starts: TypeAlias = Float[Array, "2*k+3 n"]
# Each state's point and margin.
States: TypeAlias = Float[np.ndarray, "blocks length k+1 lanes"]


def _walk(margin: Any, length: int, starts: Starts) -> Float[Array, "length _ n"]:
    """Conditional sampling (Papaioannou, Betz, Zwirglmaier and Straub, 2015).

    `margin` gives rows, of which the first is the margin and any others go with each state.
    """
    xp, width = backend(starts), (len(starts) - 3) // 2
    steps, bound = starts[width + 1 : -2], starts[-2]
    pull = xp.sqrt(1 - steps**2)

    def move(state: tuple[Array, Array], words: Array) -> tuple[tuple[Array, Array], Array]:
        trial = pull * state[0] + steps * quick_normals(words)
        value, *others = margin(trial.T)
        refused = value >= bound  # NaN is taken, so that the point shows
        u, value = xp.where(refused[None], state[0], trial), xp.where(refused, state[1], value)
        return (u, value), xp.concatenate([u, xp.stack([value, *others])])

    state = starts[:width], starts[width]
    words = quick_words(starts[-1].astype(np.uint32), (length, width))
    if is_traced(starts):
        return jax.lax.scan(move, state, words)[1]
    states = np.empty((length, width + 1, starts.shape[1]))
    for turn in range(length):
        state, states[turn] = move(state, words[turn])
    return states


class Chains:
    """Of `length` states each, stepped together by NumPy. They come in multiples of `lanes`."""

    def __init__(self, margin: Margin, width: int, length: int = 10) -> None:
        self._margin, self.width, self.length, self.lanes = margin, width, length, 1

    def __call__(
        self, seeds: Float[np.ndarray, "n k+1"], steps: Any, bound: float, rng: np.random.Generator
    ) -> States:
        starts = np.empty((2 * self.width + 3, len(seeds)))
        starts[: self.width + 1], starts[self.width + 1 : -2] = seeds.T, np.reshape(steps, (-1, 1))
        starts[-2], starts[-1] = bound, rng.integers(2**32, size=len(seeds))
        return self._states(starts)

    def _states(self, starts: np.ndarray) -> States:
        return np.asarray(_walk(lambda u: [self._margin(u)], self.length, starts))[None]


class CompiledChains(Chains):
    """A whole level in a call or two."""

    def __init__(self, state: LimitState, length: int, most_lanes: int) -> None:
        super().__init__(state, state.width, length)
        self._state, subject = state, state.subject
        lanes = min(most_lanes, max(2**12 // state.width, 8), subject.rows_at_once())
        self.lanes = 1 << lanes.bit_length() - 1
        self._fill = np.float64("nan" if subject.on_failure == "raise" else subject.on_failure)
        kernel = Partial(_compiled, state.kernel, state.event, self._fill, np.empty((length, 0)))
        blocks = np.clip(2**18 // (length * (state.width + 2) * self.lanes), 2, 16)
        self._walk = Repeated(kernel, 1, int(blocks))

    def _states(self, starts: np.ndarray) -> States:
        state = self._state
        states = self._walk(starts.reshape(len(starts), -1, self.lanes).swapaxes(0, 1))
        state.count(starts.shape[1] * self.length)
        state.failures += (broken := int(np.count_nonzero(states[:, :, -1])))
        if broken and np.isnan(self._fill):
            flat = states.swapaxes(2, 3).reshape(-1, states.shape[2])
            state.subject.screen(flat[:, -2], lambda row: state.physical(flat[[row], :-2])[0])
        return states[:, :, :-1]


def _compiled(outputs: Kernel, event: Event, fill: Array, turns: Array, blocks: Array) -> Array:
    def margin(u: Array) -> list[Array]:
        # Always true. Without a branch, XLA would compute the model anew for each use of it.
        like = jax.eval_shape(outputs, u)
        y = jax.lax.cond(fill != np.inf, outputs, lambda _: jnp.zeros_like(like), u).astype(float)
        finite = jnp.isfinite(y)
        broke = ~finite.reshape(len(y), -1).all(axis=1)
        return [event.margin(jnp.where(finite, y, fill)), broke.astype(float)]

    # An accelerator is given many blocks at once.
    starts = blocks.swapaxes(0, 1).reshape(blocks.shape[1], -1)
    states = _walk(margin, len(turns), starts)
    return states.reshape(*states.shape[:2], len(blocks), -1).transpose(2, 0, 1, 3)
