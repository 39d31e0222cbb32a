"""`sample`, and the designs that need no search."""

import abc
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, UInt64

from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, check_count, check_type
from jaxuq._core.random import Key, generator, stream_seed, uniforms
from jaxuq.inputs import Inputs, check_inputs

_MOST_VALUES = 2**30


class Design(abc.ABC):
    """A way to place points. It works in the unit cube, so it suits any distribution."""

    @abc.abstractmethod
    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]: ...


def widen(inputs: Inputs, points: Float[np.ndarray, "n varying"]) -> Float[np.ndarray, "n d"]:
    """Add the columns of constant inputs, on which a design spends nothing."""
    full = np.full((len(points), len(inputs)), 0.5)
    full[:, inputs.varying] = points
    return full


@dataclass(frozen=True)
class MonteCarlo(Design):
    """Independent draws: the very points that `propagate` uses with the same key."""

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        return np.asarray(uniforms(stream_seed(key), np.arange(n, dtype=np.uint64), len(inputs)))


def draw(
    inputs: Inputs, seed: UInt64[Array, ""], index: UInt64[Array, " n"]
) -> Float[Array, "n d"]:
    """The Monte Carlo points with these indices."""
    return inputs.from_uniform(uniforms(seed, index, len(inputs)))


@dataclass(frozen=True)
class Grid(Design):
    """The centres of cells of equal probability. `n` must be the product of the `levels`.

    By default every input that varies has the same number of levels.
    """

    levels: Sequence[int] | None = None

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        width = len(inputs.varying)
        if self.levels is None:
            side = int(n ** (1 / max(width, 1)) + 1e-9)
            if side**width != n:
                raise InputError(
                    f"A grid of {width} inputs cannot have n = {n} points. Take {side**width} or "
                    f"{(side + 1) ** width}, or give Grid(levels=...)."
                )
        levels = [check_count("levels", count) for count in self.levels or [side] * width]
        if len(levels) != width or math.prod(levels) != n:
            raise InputError(f"levels must be {width} counts whose product is n = {n}: {levels}.")
        return widen(inputs, (np.indices(levels).reshape(width, n).T + 0.5) / levels)


def sobol_stream(width: int, rng: np.random.Generator) -> Callable[[int], Float[np.ndarray, "n w"]]:
    """A function that gives the next points of one scrambled Sobol sequence."""
    from scipy.stats import qmc

    if width > qmc.Sobol.MAXDIM:
        raise InputError(f"Sobol points have at most {qmc.Sobol.MAXDIM} dimensions, not {width}.")
    engine = qmc.Sobol(width, rng=rng)
    # The engine's points are corners of cells, and a corner at 0 would map to minus infinity.
    return lambda count: engine.random(count) + 2.0**-31


@dataclass(frozen=True)
class SobolSequence(Design):
    """Scrambled Sobol points, best when `n` is a power of two. A larger `n` extends a smaller."""

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            return widen(inputs, sobol_stream(len(inputs.varying), generator(key))(n))


@dataclass(frozen=True)
class Halton(Design):
    """Scrambled Halton points, even at any `n`. A larger `n` extends a smaller."""

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        from scipy.stats import qmc

        return widen(inputs, qmc.Halton(len(inputs.varying), rng=generator(key)).random(n))


def sample(
    inputs: Inputs, n: Any, design: Design | None = None, *, key: Key
) -> Float[Array, "n d"]:
    """`n` points from `inputs`, placed by `design` (by default `MonteCarlo()`)."""
    check_inputs(inputs)
    n = check_count("n", n)
    design = MonteCarlo() if design is None else design
    check_type("design", design, Design, "uq.LatinHypercube()")
    if n * len(inputs) > _MOST_VALUES:
        raise InputError(
            f"{n:,} points of {len(inputs)} inputs are too many to hold at once. "
            "uq.propagate streams any number."
        )
    if not inputs.varying:
        design = MonteCarlo()
    if inputs.whole is not None and isinstance(design, MonteCarlo):
        whole, columns = inputs.for_sampling()
        return sample(whole, n, key=key)[:, columns]
    return inputs.from_uniform(design.unit_points(inputs, n, key))
