"""The log-likelihood of many experiments as one program, in which the model appears once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, backend
from jaxuq._core.batching import map_rows
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import HostKernel, Kernel, evaluate, over_blocks
from jaxuq.surrogates import Prediction, linearised

from ._bias import Bias
from ._noise import Score, Shape

_MOST_ENTRIES = 2**22


class Term(NamedTuple):
    """One experiment. Each input of the model and each unknown is a parameter or a number."""

    inputs: tuple[str | float, ...]
    unknowns: tuple[str | float, ...]
    observe: Kernel | None
    score: Score
    unmeasured: Float[np.ndarray, " m"]  # what stands in for a masked output; NaN for the others
    entries: int  # the size of the largest array that scoring one point takes


class _Picks(eqx.Module):
    """Rows of values, each taken from the parameters or from `numbers`, which follow them."""

    # Static, so that the usual case is a slice, whose derivative needs no scatter.
    columns: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    numbers: Float[Array, " k"]

    @classmethod
    def of(cls, rows: Sequence[tuple[str | float, ...]], names: Sequence[str]) -> "_Picks":
        numbers: list[float] = []

        def column(source: str | float) -> int:
            if isinstance(source, str):
                return names.index(source)
            numbers.append(source)
            return len(names) + len(numbers) - 1

        return cls(tuple(tuple(map(column, row)) for row in rows), np.array(numbers))

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n rows width"]:
        xp, first = backend(self, x), self.columns[0]
        if len(self.numbers):
            x = xp.hstack([x, xp.broadcast_to(self.numbers, (len(x), len(self.numbers)))])
        start = first[0] if first else 0
        if set(self.columns) == {tuple(range(start, start + len(first)))}:
            shape = len(x), len(self.columns), len(first)
            return xp.broadcast_to(x[:, None, start : start + len(first)], shape)
        return x[:, np.array(self.columns)]


class _Group(eqx.Module):
    """Experiments of one structure, stacked, so that a thousand compile as quickly as one."""

    runs: Int[Array, " e"] | None  # None for all, in order
    unknowns: _Picks
    overlaps: Float[Array, " e"]
    observe: Kernel | None
    score: Score
    unmeasured: Float[Array, "e m"]
    stochastic: bool = eqx.field(static=True)

    def __call__(self, x: Float[Array, " d"], outputs: Any) -> Float[Array, ""]:
        if self.runs is not None:
            outputs = jax.tree.map(lambda part: part[self.runs], outputs)
        unknowns = self.unknowns(x[None])[0]
        each = self.observe, self.score, self.unmeasured, self.overlaps, unknowns, outputs
        return map_rows(self._one, *each).sum()

    def _one(
        self,
        observe: Kernel | None,
        score: Score,
        unmeasured: Array,
        overlap: Array,
        unknowns: Array,
        output: Any,
    ) -> Float[Array, ""]:
        uncertain = isinstance(output, Prediction)
        if observe is not None:
            row = jax.tree.map(lambda part: part[None], output)
            seen = linearised(observe, row) if uncertain else observe(row)
            output = jax.tree.map(lambda part: part[0], seen)
        mean = (output.mean if uncertain else output).astype(float).ravel()
        mean = jnp.where(jnp.isnan(unmeasured), mean, unmeasured)
        bias = Bias.of(output, self.stochastic, overlap) if uncertain else None
        return jnp.where(jnp.isfinite(mean).all(), score(unknowns, mean, bias), jnp.nan)


def _arrange(
    names: Sequence[str], terms: list[Term], overlaps: Any = None, stochastic: bool = False
) -> tuple[_Picks, tuple[_Group, ...]]:
    runs = {inputs: run for run, inputs in enumerate(dict.fromkeys(t.inputs for t in terms))}
    overlaps = np.ones(len(terms)) if overlaps is None else overlaps
    kinds: dict[Any, list[int]] = {}
    for number, term in enumerate(terms):
        leaves, structure = jax.tree.flatten((term.observe, term.score))
        kinds.setdefault((structure, *map(np.shape, leaves)), []).append(number)
    groups = []
    for numbers in kinds.values():
        members = [terms[number] for number in numbers]
        own = [runs[term.inputs] for term in members]
        observe, score, unmeasured = jax.tree.map(
            lambda *each: np.stack(each), *((t.observe, t.score, t.unmeasured) for t in members)
        )
        unknowns = _Picks.of([term.unknowns for term in members], names)
        which = None if own == list(range(len(runs))) else np.array(own)
        groups.append(
            _Group(which, unknowns, overlaps[numbers], observe, score, unmeasured, stochastic)
        )
    return _Picks.of(list(runs), names), tuple(groups)


def _total(groups: tuple[_Group, ...], x: Float[Array, "n d"], outputs: Any) -> Float[Array, " n"]:
    return map_rows(lambda *point: jnp.stack([group(*point) for group in groups]).sum(), x, outputs)


def _rows_at_once(shape: Shape, terms: list[Term]) -> int:
    """Few enough that the model's own arrays, and any covariance matrices, stay small."""
    entries = sum(256 + math.prod(shape) + term.entries for term in terms)
    return 2 ** max(0, int(math.log2(_MOST_ENTRIES / entries)))


@dataclass(frozen=True)
class _Compiled:
    rows_at_once: int

    def __call__(
        self, model: Kernel, runs: _Picks, groups: tuple[_Group, ...], x: Float[Array, "n d"]
    ) -> Float[Array, " n"]:
        def block(rows: Array) -> Array:
            points = runs(rows)
            outputs = model(points.reshape(-1, points.shape[-1]))
            shaped = jax.tree.map(lambda y: y.reshape(*points.shape[:2], *y.shape[1:]), outputs)
            return _total(groups, rows, shaped)

        return over_blocks(block, x, self.rows_at_once)


def compiled_kernel(
    model: Kernel,
    shape: Shape,
    names: Sequence[str],
    terms: list[Term],
    overlaps: Float[np.ndarray, " experiments"] | None = None,
    stochastic: bool = False,
) -> Kernel:
    runs, groups = _arrange(names, terms, overlaps, stochastic)
    return Partial(_Compiled(_rows_at_once(shape, terms)), model, runs, groups)


@dataclass(frozen=True)
class _OfOutputs:
    """The likelihood of rows that hold the parameters and then every run's output."""

    width: int
    shape: Shape
    rows_at_once: int

    def __call__(self, groups: tuple[_Group, ...], rows: Array) -> Float[Array, " n"]:
        def block(part: Array) -> Array:
            outputs = part[:, self.width :].reshape(len(part), *self.shape)
            return _total(groups, part[:, : self.width], outputs)

        return over_blocks(block, rows, self.rows_at_once)


def black_box_kernel(
    model: Kernel, shape: Shape, names: Sequence[str], terms: list[Term]
) -> Kernel:
    runs, groups = _arrange(names, terms)
    layout = _OfOutputs(len(names), (len(runs.columns), *shape), _rows_at_once(shape, terms))
    of_outputs = jax.device_put(Partial(layout, groups))

    def log_likelihood(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        points = runs(x)
        outputs = model(points.reshape(-1, points.shape[-1]))
        if outputs.ndim == 1 and not np.isfinite(outputs).any():
            return np.full(len(x), np.nan)
        if outputs.shape[1:] != shape:
            raise InputError(f"The model's output had shape {shape}, and then {outputs.shape[1:]}.")
        return evaluate(of_outputs, np.hstack([x, outputs.reshape(len(x), -1)]))

    return HostKernel(log_likelihood)
