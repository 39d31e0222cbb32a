"""A method fitted where the inputs are independent and standard."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend, same_tree
from jaxuq._core.errors import check_choice
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Constant, Discrete, Inputs, Marginal, Normal, Uniform

from ._base import Fitted, Fitter
from ._nested import Wrapper
from ._prediction import Prediction
from ._region import Region, region_of
from ._sites import column_order
from ._training import TrainingData
from ._validation import HeldOut, Rows


@dataclass(frozen=True)
class Transformed(Wrapper):
    """`method` fitted on the runs after the Rosenblatt map, `to` "normal" or "uniform" variables.

    A PCE there has exact moments under dependent inputs. It must follow the map as well as the
    model, so it can be far less accurate than `method` alone. By default the variables are
    uniform if every input is bounded, as kernel densities are, and normal otherwise.
    """

    to: Literal["normal", "uniform"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("to", self.to, ["normal", "uniform", None])

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        return _TransformedFitter(self, data, rng)


@storable
class Rosenblatt(eqx.Module):
    """Points to independent variables, column for column."""

    inputs: Inputs  # in the order in which each is conditioned on those before
    order: Int[Array, " d"]
    # What counts for a value at or past each end of a support, whose score would be infinite.
    stand_ins: Float[Array, "2 d"]
    to: str = eqx.field(static=True)

    @classmethod
    def of(cls, data: TrainingData, to: str) -> "Rosenblatt":
        # The order of a table's columns is an accident, which must not change the fit.
        order = column_order(data.sites) if data.inferred else np.arange(len(data.inputs))
        inputs = data.inputs.subset([data.inputs.names[column] for column in order])
        scores = inputs.scores(data.sites[:, order])
        usual = -HOST.ndtri(0.5 / len(scores))
        reach = [np.max(s * scores, 0, initial=usual, where=abs(scores) != 8) for s in (-1, 1)]
        stand_ins = inputs.from_scores(np.array(reach) * [[-1], [1]])
        if to == "uniform":  # there an independent input can reach its ends
            alone = True if inputs.copula is None else ~inputs.copula.linked
            stand_ins = np.where(alone & np.isfinite(_ends(inputs)), _ends(inputs), stand_ins)
        discrete = [isinstance(marginal, Discrete) for marginal in inputs.marginals]
        return cls(inputs, order, np.where(discrete, _ends(inputs), stand_ins), to)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        xp = backend(self, x)
        x, (low, high) = xp.asarray(x)[:, self.order], _ends(self.inputs)[:, None]
        x = xp.where(x <= low, self.stand_ins[:1], xp.where(x >= high, self.stand_ins[1:], x))
        u = self.inputs.scores(x)
        u = u if self.inputs.copula is None else self.inputs.copula.decorrelate(u)
        return (u if self.to == "normal" else 2 * xp.ndtr(u) - 1)[:, xp.argsort(self.order)]

    def standard(self, marginal: Marginal) -> Marginal:
        if isinstance(marginal, Constant):
            return Constant(0.0)
        return Normal(0, 1) if self.to == "normal" else Uniform(-1, 1)


def _ends(inputs: Inputs) -> Float[Array, "2 d"]:
    supports = [marginal.support for marginal in inputs.marginals]
    return backend(supports).asarray(supports, float).T


class _TransformedFitter(Fitter):
    def __init__(self, options: Transformed, data: TrainingData, rng: np.random.Generator) -> None:
        to = options.to or ("uniform" if np.isfinite(_ends(data.inputs)).all() else "normal")
        self._data, self._map = data, Rosenblatt.of(data, to)
        marginals = {name: self._map.standard(data.inputs[name]) for name in data.inputs.names}
        inputs = Inputs(marginals, table_rows=data.inputs.table_rows)
        sites = np.asarray(self._map(data.sites))
        mapped = data.changed(
            inputs=inputs,
            sites=sites,
            population=self._map(data.population),
            region=region_of(sites, inputs, inferred=False),
        )
        self._inner = options.method.fitter(mapped, rng)
        self.take_findings(self._inner)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        return self._inner.hopeful_residuals()

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        return self._inner.predict(train, test)

    def surrogate(self, held_out: HeldOut | None) -> "Composed":
        data, base = self._data, self._inner.surrogate(held_out)
        return Composed(
            inputs=data.inputs,
            base=base,
            transform=self._map,
            region=data.region.known_only_at(data.inputs, range(len(data.inputs))),
            error=base.error,
            output_errors=base.output_errors,
            run_count=len(data.y),
            output_names=data.output_names,
            notes=base.notes,
        )


@storable
class Composed(Fitted):
    """What `fit(Transformed(method), ...)` returns: `base(transform(x))`.

    It is no polynomial of the inputs. Each of the base's variables mixes several of them, so its
    coefficients give moments, but no input's share of the variance.
    """

    inputs: Inputs
    base: Fitted
    transform: Rosenblatt
    region: Region
    error: Any
    output_errors: Float[Array, "*out"]
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def work(self) -> int:
        return self.base.work

    @property
    def is_stochastic(self) -> bool:
        return self.base.is_stochastic

    def has_law_of_base(self, inputs: Inputs) -> bool:
        """Whether its output under `inputs` is distributed as the base's under its own.

        A discrete input reaches only a few values of its standard variable.
        """
        own = self.inputs
        same = inputs.names == own.names and same_tree(
            (inputs.marginals, inputs.copula), (own.marginals, own.copula)
        )
        return same and not any(isinstance(marginal, Discrete) for marginal in own.marginals)

    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.base.mean_kernel(), self.transform)

    def prediction_kernel(self) -> Kernel:
        return Partial(_prediction, self.base.prediction_kernel(), self.transform, self.region)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.region.outside(x) | self.base.is_outside(np.asarray(self.transform(x)))

    def refit(self, y: Float[Array, "n *out"]) -> "Composed":
        return self._unvalidated(base=self.base.refit(y))

    def describe(self) -> str:
        return f"in independent {self.transform.to} variables, {self.base.describe()}"


def _mean(kernel: Kernel, transform: Rosenblatt, x: Float[Array, "n d"]) -> Array:
    return kernel(transform(x))


def _prediction(
    kernel: Kernel, transform: Rosenblatt, region: Region, x: Float[Array, "n d"]
) -> Prediction:
    prediction = kernel(transform(x))
    return dataclasses.replace(prediction, outside=prediction.outside | region.outside(x))
