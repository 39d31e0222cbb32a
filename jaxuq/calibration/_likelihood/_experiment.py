"""An experiment as users describe it, and as a posterior remembers it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_type
from jaxuq.inputs import Constant, Marginal, as_marginal
from jaxuq.surrogates import in_output_order

from ._noise import Data, Noise, Shape, is_prior
from ._pointwise import Likelihood


def as_noise(noise: Any) -> Noise:
    if callable(noise) and not isinstance(noise, type):
        return Likelihood(noise)
    check_type("noise", noise, Noise, "uq.GaussianNoise(std=0.5)")
    return noise


def as_conditions(conditions: Any) -> dict[str, Marginal]:
    if hasattr(conditions, "to_dict"):  # a row of a DataFrame
        conditions = conditions.to_dict()
    check_type("conditions", conditions, Mapping, '{"depth": 5.0}')
    settings = {}
    for name, value in conditions.items():
        if not is_prior(value):
            number = as_floats(f"The condition {name!r}", value)
            if number.shape or not np.isfinite(number):
                raise InputError(f"The condition {name!r} must be a finite number or a prior.")
            value = float(number)
        settings[name] = as_marginal(value, f"The condition {name!r}")
    return settings


@dataclass(frozen=True, eq=False)
class Experiment:
    """Measurements, and the inputs that were set while they were taken.

    A condition is a number, or a prior for a value that belongs to this experiment alone.
    `observe` maps the model's output to what was measured. `mask` is True for the measurements to
    use. `noise` replaces the one given to `calibrate`.
    """

    observed: Any
    conditions: Mapping[str, Any] = field(default_factory=dict)
    observe: Callable[[Any], Any] | None = None
    mask: Any = None
    noise: Any = None

    def __post_init__(self) -> None:
        given = {} if self.conditions is None else self.conditions
        object.__setattr__(self, "conditions", as_conditions(given))
        if self.noise is not None:
            object.__setattr__(self, "noise", as_noise(self.noise))
        if self.observe is not None and not callable(self.observe):
            raise InputError("observe must be a function of the model's output.")

    def data(self, shape: Shape, output_names: Sequence[str]) -> Data:
        """The measurements, checked against the shape of what the model predicts for them."""
        values = as_floats("observed", in_output_order(self.observed, output_names))
        used = np.ones(values.shape, bool)
        if isinstance(self.observed, np.ma.MaskedArray):
            used &= ~np.ma.getmaskarray(self.observed)
        if self.mask is not None:
            mask = as_floats("mask", in_output_order(self.mask, output_names))
            if mask.shape not in (values.shape, shape) or not np.isin(mask, (0, 1)).all():
                raise InputError(
                    f"mask must hold True or False for each measurement, in shape {values.shape}."
                )
        fits = shape in (values.shape, values.shape[1:]) or (shape == (1,) and values.ndim < 2)
        if not fits or not values.size:
            source = "the model's output" if self.observe is None else "what observe returns"
            raise InputError(
                f"observed has shape {values.shape}, but {source} has shape {shape}. Repeated "
                "measurements go along one more leading axis."
            )
        used = used if self.mask is None else used & (mask == 1)
        for place in np.argwhere(np.atleast_1d(used & ~np.isfinite(values)))[:1]:
            raise InputError(
                f"observed is not finite at index {place.tolist()}. To leave measurements out, "
                "give uq.Experiment(observed, mask=numpy.isfinite(observed))."
            )
        values, used = (array.reshape(-1, math.prod(shape)) for array in (values, used))
        first = values[used.argmax(axis=0), np.arange(values.shape[1])]
        first = np.where(used.any(axis=0), first, values[used][0] if used.any() else 1.0)
        return Data(np.where(used, values, first), used, shape)


@storable
@dataclass(frozen=True, eq=False)
class Setup:
    """Where one experiment's inputs and noise come from, among the parameters."""

    inputs: tuple[str, ...]
    # For each input, a parameter's name or a number.
    sources: tuple[str | float, ...]
    noise: Noise | None  # None for a likelihood of the user's own, which is code
    noise_names: tuple[str, ...]
    has_observe: bool

    def points(
        self, names: Sequence[str], x: Float[np.ndarray, "n d"]
    ) -> Float[np.ndarray, "n inputs"]:
        return np.column_stack(
            [
                x[:, names.index(s)] if isinstance(s, str) else np.full(len(x), s)
                for s in self.sources
            ]
        )


def source_of(name: str, marginal: Marginal) -> str | float:
    return float(marginal.value) if isinstance(marginal, Constant) else name
