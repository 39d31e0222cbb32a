"""A fit to the runs so far, and its errors over the inputs rather than over those runs."""

import math
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import UQWarning
from jaxuq.surrogates import Blendable, beyond_folds, training_data

from ._by_error import Survey
from ._runs import Runs


class Round:
    """`draws` stand for the inputs. Each run counts by the share of them that lies nearest."""

    def __init__(
        self,
        runs: Runs,
        method: Blendable,
        draws: Float[np.ndarray, "c d"],
        validate: bool,
        seed: int,
    ) -> None:
        self.good, rng = runs.succeeded, np.random.default_rng(seed)
        x, y = runs.x[self.good], runs.y[self.good]
        with warnings.catch_warnings(action="ignore", category=UQWarning):  # they are in its notes
            self._data = data = training_data(
                runs.inputs, x, y, None, method.stochastic, designed=True
            )
            fitter = method.fitter(data, rng)
            held_out = fitter.held_out(data, rng) if validate else None
            self.model = fitter.surrogate(held_out)
        self._runs, self.draws = (method.folded(runs.inputs, each) for each in (runs.x, draws))
        self.survey = self.at(self.draws)
        squares = ((fitter.hopeful_residuals() * data.importance) ** 2).sum(axis=1)
        self.misses = np.zeros(len(runs))
        self.misses[self.good] = squares[data.site_of_row]
        masses = np.bincount(data.site_of_row, self.survey.masses()[self.good]) + 1e-12
        centred = data.means - np.average(data.means, 0, masses)
        variance = np.average(centred**2, 0, masses) + data.within
        self.hope = np.average(squares, 0, masses) / (variance @ data.importance**2 or math.inf)
        self.errors: dict[str, Any] = {}
        if held_out is not None:
            validated = np.average(held_out.residuals**2, 0, masses[held_out.sites]) + data.within
            beyond = beyond_folds(self.model, held_out, data)
            self.errors = data.errors(validated + beyond, variance)

    def at(self, draws: Float[np.ndarray, "c d"]) -> Survey:
        return Survey.of(self.model, self._data.importance, draws, self._runs)
