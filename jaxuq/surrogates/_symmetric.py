"""Models whose output stays the same when groups of inputs change places."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, same_tree
from jaxuq._core.errors import InputError, UQWarning
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs

from ._base import Blendable, Fitted, Fitter
from ._nested import Nested, Wrapper, beyond_folds
from ._prediction import Prediction
from ._training import TrainingData, training_data
from ._validation import HeldOut, Rows

_MOST_GROUPS = 4


@dataclass(frozen=True)
class Symmetric(Wrapper):
    """`method` for a model that cannot tell its `groups` of inputs apart, such as two traps.

    Each group is a name or a sequence of names. Every run then also stands for those with its
    groups in any other order, and predictions are exactly symmetric.
    """

    groups: Sequence[str | Sequence[str]]

    def __post_init__(self) -> None:
        super().__post_init__()
        listed = isinstance(self.groups, list | tuple) and 2 <= len(self.groups) <= _MOST_GROUPS
        names = [name for group in self._groups for name in group] if listed else []
        if not names or len(set(map(len, self._groups))) > 1 or len(set(names)) < len(names):
            raise InputError(
                f"groups must be 2 to {_MOST_GROUPS} groups of equally many different inputs, such "
                f'as [("a1", "b1"), ("a2", "b2")], not {self.groups!r}.'
            )

    @property
    def _groups(self) -> list[list[str]]:
        return [np.ravel(group).tolist() for group in self.groups]

    def _columns(self, inputs: Inputs) -> Int[np.ndarray, "groups size"]:
        for first, *others in zip(*self._groups, strict=True):
            for other in others:
                if not same_tree(inputs[first], inputs[other]):
                    raise InputError(
                        f"{first!r} and {other!r} change places, so inputs must give them one "
                        f"distribution, not {inputs[first]} and {inputs[other]}."
                    )
        return np.array([list(map(inputs.index, group)) for group in self._groups])

    def orders(self, inputs: Inputs) -> Int[np.ndarray, "orders d"]:
        columns, orders = self._columns(inputs), []
        for moved in itertools.permutations(columns):
            orders.append(np.arange(len(inputs)))
            orders[-1][columns] = moved
        return np.array(orders)

    def folded(self, inputs: Inputs, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        columns, folded = self._columns(inputs), np.array(self.method.folded(inputs, x))
        order = np.argsort(folded[:, columns[:, 0]], axis=1, kind="stable")
        folded[:, columns] = np.take_along_axis(folded[:, columns], order[..., None], 1)
        return folded

    def for_elements(self) -> Blendable:
        raise InputError("An element is not symmetric. Use Symmetric(MultiElement(...), groups).")

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        return _SymmetricFitter(self, data, rng)


def _images(x: Float[Array, "n d"], orders: Int[Array, "orders d"]) -> Float[Array, "orders*n d"]:
    return backend(x, orders).asarray(x)[:, orders].swapaxes(0, 1).reshape(-1, x.shape[1])


def _repeated(y: Any, count: int) -> Any:
    return None if y is None else backend(y).concatenate([y] * count)


class _SymmetricFitter(Fitter):
    def __init__(self, options: Symmetric, data: TrainingData, rng: np.random.Generator) -> None:
        self._data, self._orders = data, options.orders(data.inputs)
        x, count = _images(data.sites[data.site_of_row], self._orders), len(self._orders)
        noise = None if data.noise is None else _repeated(data.noise.reshape(data.y.shape), count)
        with warnings.catch_warnings(action="ignore", category=UQWarning):  # given already
            images = training_data(data.inputs, x, _repeated(data.y, count), noise, True)
        images = images.changed(
            notes=data.notes, given_block=data.given_block, is_components=data.is_components
        )
        self._sites = np.empty((count, len(data.sites)), int)
        self._sites[:, data.site_of_row] = images.site_of_row.reshape(count, -1)
        if len(np.unique(self._sites.min(axis=0))) < 3:
            raise InputError("x must hold at least three points that are not images of each other.")
        fitter = options.method.fitter(images, rng)
        self._inner = Nested(fitter, images)
        self.take_findings(fitter)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        fitted = self._inner.data.means - self._inner.fitter.hopeful_residuals()
        return self._data.means - fitted[self._sites].mean(axis=0)

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """A run's images are held out with it."""
        new, place = np.unique(self._sites[:, test], return_inverse=True)
        mean, variance = self._inner.predict(np.setdiff1d(self._sites[:, train], new), new)
        return mean[place].mean(axis=0), variance[place].mean(axis=0)

    def surrogate(self, held_out: HeldOut | None) -> "Symmetrised":
        data, (base, own) = self._data, self._inner.surrogate(held_out is not None)
        squared_error = np.full(data.means.shape[1], np.nan)
        if held_out and own:
            squared_error = np.mean(held_out.residuals**2, axis=0) + data.within
            squared_error += beyond_folds(base, own, self._inner.data)
        return Symmetrised(
            inputs=data.inputs,
            base=base,
            orders=self._orders,
            run_count=len(data.y),
            output_names=data.output_names,
            notes=base.notes,
            **data.errors(squared_error),
        )


@storable
class Symmetrised(Fitted):
    """What `fit(Symmetric(method, groups), ...)` returns: the mean of `base` over the orders."""

    inputs: Inputs
    base: Fitted
    orders: Int[Array, "orders d"]
    error: Any
    output_errors: Float[Array, "*out"]
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def work(self) -> int:
        return len(self.orders) * self.base.work

    @property
    def is_stochastic(self) -> bool:
        return self.base.is_stochastic

    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.base.mean_kernel(), self.orders)

    def prediction_kernel(self) -> Kernel:
        return Partial(_prediction, self.base.prediction_kernel(), self.orders)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.base.is_outside(x)

    def refit(self, y: Float[Array, "n *out"]) -> "Symmetrised":
        rows = self._new_outputs(y, self.run_count).reshape(-1, *self.output_errors.shape)
        return self._unvalidated(base=self.base.refit(_repeated(rows, len(self.orders))))

    def describe(self) -> str:
        return f"the mean over {len(self.orders)} orders of {self.base.describe()}"


def _by_order(kernel: Kernel, orders: Int[Array, "orders d"], x: Float[Array, "n d"]) -> Any:
    parts = kernel(_images(x, orders))
    return jax.tree.map(lambda part: part.reshape(len(orders), len(x), *part.shape[1:]), parts)


def _mean(kernel: Kernel, orders: Int[Array, "orders d"], x: Float[Array, "n d"]) -> Array:
    return _by_order(kernel, orders, x).mean(axis=0)


def _prediction(
    kernel: Kernel, orders: Int[Array, "orders d"], x: Float[Array, "n d"]
) -> Prediction:
    """The orders were fitted to the same runs, so their errors count as one."""
    parts = _by_order(kernel, orders, x)
    means = jax.tree.map(lambda part: part.mean(axis=0), parts)
    return dataclasses.replace(means, outside=parts.outside[0])
