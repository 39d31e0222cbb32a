"""What a copula is."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import HOST, Array, Scalar, as_floats, backend, is_traced
from jaxuq._core.errors import InputError, listing
from jaxuq._core.evaluate import in_parallel, over_blocks

from .._marginal import with_fields
from ._logits import FARTHEST_SCORE

Columns = Float[Array, "d n"]

# NumPy's temporaries of this many values stay in the cache, and threads seldom wait on Python.
_HOST_BLOCK = 16384


class Copula(eqx.Module):
    """How inputs depend on each other. Every method takes and gives normal scores.

    An input's score is the standard normal value with the same cumulative probability. Unlike
    that probability, it keeps its digits in the upper tail.
    """

    # The inputs' names, if the copula is to be matched to them by name and not by position.
    labels: eqx.AbstractVar[tuple[str, ...] | None]

    @property
    @abc.abstractmethod
    def size(self) -> int | None:
        """How many inputs it joins; None if it suits any number and has not been given one."""

    @abc.abstractmethod
    def correlate(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """The inputs' scores from independent standard normals: the inverse Rosenblatt map."""

    @abc.abstractmethod
    def decorrelate(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Independent standard normals from the inputs' scores: the Rosenblatt map."""

    @abc.abstractmethod
    def log_density(self, z: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        """The copula's log-density at the scores `z`."""

    @abc.abstractmethod
    def subset(self, columns: Sequence[int]) -> "Copula | None":
        """The copula of these columns alone, in this order and without labels.

        None stands for independence.
        """

    def has_exact_subset(self, columns: Sequence[int]) -> bool:
        return True

    @property
    def linked(self) -> Bool[np.ndarray, " d"]:
        """Which columns depend on another. The maps pass the rest through unchanged."""
        return np.ones(self.size or 2, bool)

    def in_order_of(self, names: Sequence[str]) -> "Copula | None":
        """This copula for the inputs `names`, matched by its labels if it has any."""
        order = places(self.labels, names, self.size or len(names))
        return self if self.labels is None else self.subset(order)

    def describe(self, names: Sequence[str] | None = None) -> str:
        """In a few words, for inputs with these names."""
        return type(self).__name__

    def parameters(self, names: Sequence[str]) -> dict[str, Scalar]:
        """The numbers that define it, labelled for inputs with these names."""
        return {}

    def with_parameters(self, names: Sequence[str], values: Mapping[str, Scalar]) -> "Copula":
        """With tracers of the same values in place of `parameters`."""
        return with_fields(self, values)

    def score_correlation(self) -> Float[np.ndarray, "d d"]:
        """The correlation matrix of the scores, to about three digits."""
        both = np.outer(self.linked, self.linked)
        return np.where(both, np.corrcoef(self.even_scores(2**14).T), np.eye(len(both)))

    def even_scores(self, count: int) -> Float[np.ndarray, "count d"]:
        """Quasi-random draws, the same on every call. `count` is a power of two."""
        from scipy.stats import qmc

        points = qmc.Sobol(len(self.linked), rng=0).random(count) + 2.0**-31
        return np.asarray(self.correlate(HOST.ndtri(points)))

    def _checked(self, values: Any) -> Float[Array, "*n d"]:
        values = as_floats("The scores", values)
        if not values.ndim or values.shape[-1] != (self.size or max(values.shape[-1], 2)):
            raise InputError(
                f"The copula joins {self.size or 'two or more'} inputs, but the scores have shape "
                f"{values.shape}."
            )
        return values


class Columnwise(Copula):
    """A copula whose formulas take one column of a block of points at a time."""

    @abc.abstractmethod
    def _correlate(self, u: Columns, xp: Any) -> Columns: ...

    @abc.abstractmethod
    def _decorrelate(self, z: Columns, xp: Any) -> Columns: ...

    @abc.abstractmethod
    def _log_density(self, z: Columns, xp: Any) -> Float[Array, " n"]: ...

    def correlate(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return self._apply(type(self)._correlate, u)

    def decorrelate(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return self._apply(type(self)._decorrelate, z)

    def log_density(self, z: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        return self._apply(type(self)._log_density, z)

    def _apply(self, formula: Callable[..., Array], values: Any) -> Array:
        values = self._checked(values)
        rows = values.reshape(-1, values.shape[-1])
        if is_traced(self, rows):
            result = _compiled(formula, self, rows)
        else:
            blocks = np.split(rows, range(_HOST_BLOCK, len(rows), _HOST_BLOCK))
            task = functools.partial(_on_block, formula, self)
            result = np.concatenate(list(in_parallel(task, blocks, None)))
        return result.reshape(values.shape[:-1] + result.shape[1:])


def _on_block(formula: Callable[..., Array], copula: Copula, block: Float[Array, "n d"]) -> Array:
    xp = backend(copula, block)
    with np.errstate(all="ignore"):  # the branch that `where` discards may overflow
        return formula(copula, xp.clip(block.T.copy(), -FARTHEST_SCORE, FARTHEST_SCORE), xp).T


# Under a bare grad or vmap, the loops within would otherwise compile again on every call.
@functools.partial(jax.jit, static_argnums=0)
def _compiled(formula: Callable[..., Array], copula: Copula, rows: Float[Array, "n d"]) -> Array:
    return over_blocks(functools.partial(_on_block, formula, copula), rows)


def places(labels: Sequence[str] | None, names: Sequence[Any], size: int) -> list[int]:
    """Where each of `names` lies among a copula's columns."""
    if size != len(names):
        raise InputError(f"The copula joins {size} inputs, but there are {len(names)}.")
    if labels is not None and set(labels) != set(names):
        raise InputError(f"The correlations are of {listing(labels)}, not of {listing(names)}.")
    return [labels.index(name) for name in names] if labels else list(range(size))


def stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: backend(leaves).stack(leaves), *trees)


def member(stack: Any, row: Any) -> Any:
    return jax.tree.map(lambda leaf: backend(leaf, row).asarray(leaf)[row], stack)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, rows: Any, xp: Any) -> Any:
    """`jax.lax.scan`, which compiles its step once, or a plain loop on the host."""
    if xp is not HOST or is_traced(state, rows):
        return jax.lax.scan(step, state, rows)
    outputs = []
    for row in range(len(jax.tree.leaves(rows)[0])):
        state, output = step(state, member(rows, row))
        outputs.append(output)
    return state, stacked(outputs)
