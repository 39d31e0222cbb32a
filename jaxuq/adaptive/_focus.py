"""A posterior as the region of interest: draws from it, and whether it has stopped moving."""

import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, UQWarning, check_type, listing
from jaxuq.calibration import Posterior
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Surrogate

_LEVELS = np.linspace(0.025, 0.975, 39)
# The mean shift of a parameter's quantiles, over its standard deviation, that counts as rest.
_AT_REST = 0.1


class Focus:
    def __init__(self, calibrate: Callable[[Surrogate], Posterior], inputs: Inputs) -> None:
        if not callable(calibrate):
            raise InputError(
                "posterior must be a function of the surrogate, such as "
                "lambda model: uq.calibrate(model, inputs, observed, noise, key=0)."
            )
        self._calibrate, self._inputs, self._rests = calibrate, inputs, 0
        self.latest: Posterior | None = None

    def update(self, model: Surrogate) -> bool:
        """Whether two rounds in a row have left the posterior where it was."""
        with warnings.catch_warnings(action="ignore", category=UQWarning):
            before, now = self.latest, self._calibrate(model)
        check_type("The result of posterior", now, Posterior, "that of uq.calibrate")
        if not set(now.names) & set(self._inputs.names):
            raise InputError(f"The posterior has {listing(now.names)}, and none of the inputs.")
        self.latest = now
        if before is not None:
            old, new = (np.quantile(each.draws, _LEVELS, axis=(0, 1)) for each in (before, now))
            # Few independent draws move the quantiles by chance.
            allowed = (_AT_REST + 2 / np.sqrt(np.fmax(now.ess, 100))) * now.std
            self._rests = self._rests + 1 if (abs(new - old).mean(axis=0) <= allowed).all() else 0
        return self._rests >= 2

    def draws(self, x: Float[np.ndarray, "c d"], rng: np.random.Generator) -> np.ndarray:
        """`x`, with posterior draws in the columns that it has, moved a little past its rim."""
        assert self.latest is not None
        flat, x = self.latest.draws.reshape(-1, len(self.latest.names)), np.array(x)
        here, there = flat[rng.integers(len(flat), size=(2, len(x)))]
        steps = rng.normal(size=(len(x), 1)) * 0.2
        for column, name in enumerate(self.latest.names):
            if name in self._inputs.names:
                marginal = self._inputs[name]
                a, b = (
                    np.clip(marginal.to_normal(each[:, column]), -8, 8) for each in (here, there)
                )
                x[:, self._inputs.index(name)] = marginal.from_normal(a + steps[:, 0] * (b - a))
        return x
