"""Plain Monte Carlo, on the very samples of `propagate`."""

import numpy as np

from jaxuq._core.arrays import HOST
from jaxuq._core.evaluate import evaluate
from jaxuq._core.random import Key, stream_seed, uniforms

from ._estimator import Estimate, Estimator
from ._limit_state import LimitState
from ._tally import Sample, Tally

_MOST_OUTPUTS = 2**20


class Counting(Estimator):
    """It makes every call that it may, unless it has a `precision` to stop at."""

    default_calls = 10**7
    least_calls = 2

    def __init__(self, precision: float) -> None:
        self._precision = precision

    def estimate(self, state: LimitState, key: Key) -> Estimate:
        subject, seed, tally = state.subject, stream_seed(key), Tally(state.width)
        kernel, inputs = subject.at_indices(seed), subject.inputs
        least = subject.rows_at_once()
        most = max(_MOST_OUTPUTS // subject.output_size(), least)
        while state.left and tally.needed(self._precision) > 0:
            count = min(max(tally.count, least) if self._precision else most, most, state.left)
            index = np.arange(tally.count, tally.count + count, dtype=np.uint64)

            def normals(rows: np.ndarray, index: np.ndarray = index) -> np.ndarray:
                return HOST.ndtri(uniforms(seed, index[rows], len(inputs)))[:, state.columns]

            y = state.screened(evaluate(kernel, index), normals)
            failed = np.flatnonzero(state.event.margin(y) < 0)
            kept = failed[: max(tally.room, 0)]
            tally.add(count, Sample(normals(kept), np.ones(len(kept)), np.arange(len(kept))))
            tally.add_contributions(np.ones(len(failed) - len(kept)))
        return Estimate.of("Monte Carlo", tally)
