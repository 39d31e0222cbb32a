"""What a calibrated model predicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import first_bad_row
from jaxuq._core.errors import InputError, ModelFailure, check_choice, check_count, check_level
from jaxuq._core.evaluate import evaluate
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval, Result, frame
from jaxuq._core.tracing import trace
from jaxuq.inputs import Constant, Inputs
from jaxuq.surrogates import Prediction, Subject

from ._likelihood import Setup, as_conditions

if TYPE_CHECKING:
    import pandas as pd


class Predictive(Result):
    """For each draw of the parameters, the model's output and a new measurement of it.

    `outputs` include a surrogate's error. `measurements` is None where the noise is unknown.
    """

    outputs: Float[np.ndarray, "n *out"]
    measurements: Float[np.ndarray, "n *out"] | None
    outside: float | None

    @property
    def mean(self) -> Float[np.ndarray, "*out"]:
        return self.outputs.mean(axis=0)

    def band(self, level: float = 0.95) -> Interval:
        """Where the model's output lies."""
        return _equal_tailed(self.outputs, level)

    def interval(self, level: float = 0.95) -> Interval:
        """Where a new measurement should fall."""
        if self.measurements is None:
            raise InputError("Your own likelihood gives no way to draw measurements. Use band().")
        return _equal_tailed(self.measurements, level)

    def to_pandas(self) -> "pd.DataFrame":
        columns = {"mean": self.mean, "band 2.5%": self.band().low, "band 97.5%": self.band().high}
        if self.measurements is not None:
            columns |= {"2.5%": self.interval().low, "97.5%": self.interval().high}
        return frame(columns, "output", range(self.mean.size), ())


def _equal_tailed(draws: Float[np.ndarray, "n *out"], level: float) -> Interval:
    check_level(level)
    return Interval(*np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0))


def _drawn(prediction: Prediction, rng: np.random.Generator) -> Float[np.ndarray, "n *out"]:
    count = len(prediction.mean)
    total = np.square(prediction.std).reshape(count, -1)
    factor = prediction.output_factor.reshape(*total.shape, -1)
    own = np.sqrt(np.maximum(total - (factor**2).sum(axis=-1), 0)) * rng.standard_normal(
        total.shape
    )
    shared = factor @ rng.standard_normal((count, factor.shape[-1], 1))
    return prediction.mean + (own + shared[..., 0]).reshape(prediction.mean.shape)


def predictive(
    names: Sequence[str],
    parameters: Float[np.ndarray, "n d"],
    setups: tuple[Setup, ...],
    model: Any,
    conditions: Mapping[str, float] | None,
    experiment: int,
    observe: Callable[[Any], Any] | None,
    draws: int,
    key: Key,
) -> Predictive:
    setups = setups or (Setup(tuple(names), tuple(names), None, (), False),)
    check_choice("experiment", experiment, range(len(setups)))
    setup, rng, count = setups[experiment], generator(key), check_count("draws", draws, 2)
    if setup.has_observe and observe is None:
        raise InputError("That experiment has an observe function. Pass it again, as observe=.")
    sources = dict(zip(setup.inputs, setup.sources, strict=True))
    for name, value in as_conditions({} if conditions is None else conditions).items():
        check_choice("A condition", name, setup.inputs)
        if not isinstance(value, Constant):
            raise InputError(f"The condition {name!r} must be a number here.")
        sources[name] = float(value.value)
    parameters = parameters[np.arange(count) * len(parameters) // count]
    points = replace(setup, sources=tuple(sources.values())).points(names, parameters)

    subject = Subject(model, Inputs(dict.fromkeys(setup.inputs, 0.0)), differentiated=False)
    if subject.surrogate is None:
        outputs = evaluate(subject.kernel, points).astype(float)
    else:
        outputs = _drawn(evaluate(subject.prediction_kernel(), points), rng)
    if observe is not None:
        outputs = evaluate(trace(observe, outputs.shape[1:], differentiated=False), outputs)
    if bad := first_bad_row(outputs):
        row, _, failed = bad
        point = dict(zip(setup.inputs, points[row].tolist(), strict=True))
        raise ModelFailure(
            f"The output is not finite at {failed} of {count} draws, such as {point}."
        )
    measurements = None
    if setup.noise is not None:
        setup.noise.check(outputs.shape[1:])
        unknowns = parameters[:, [names.index(name) for name in setup.noise_names]]
        measurements = setup.noise.draw(outputs, unknowns, rng)
    outside = subject.share_outside(points)
    return Predictive(outputs, measurements, outside, notes=subject.notes(outside=outside))
