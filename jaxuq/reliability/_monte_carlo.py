"""Plain Monte Carlo, on the very samples of `propagate`."""

import numpy as np
from jaxtyping import UInt64

from jaxuq._core.arrays import HOST
from jaxuq._core.random import Key, stream_seed, uniforms

from ._estimator import Estimate, Estimator
from ._limit_state import LimitState
from ._tally import Sample, Tally


def _at(kernel, inputs, seed, index):
    from jaxuq.design import draw

    return kernel(draw(inputs, seed, index))


def sampled(subject, seed, n, reduce):
    from jax.tree_util import Partial

    from jaxuq._core.evaluate import HostKernel, chunk_size, evaluate_chunk, in_parallel

    kernel = Partial(_at, subject.kernel, subject.inputs, seed)
    if subject.is_black_box:
        kernel = HostKernel(kernel)
    size = chunk_size(n, subject.rows_at_once())

    def work(start):
        index = np.arange(start, min(start + size, n), dtype=np.uint64)
        y, failed = subject.screen(evaluate_chunk(kernel, index, size), None)
        return len(index), failed, reduce(index, y)

    return in_parallel(work, range(0, n, size), kernel)


class Counting(Estimator):
    """It makes every call that it may, unless it has a `precision` to stop at."""

    default_calls = 10**7
    least_calls = 2

    def __init__(self, precision: float) -> None:
        self._precision = precision

    def estimate(self, state: LimitState, key: Key) -> Estimate:
        inputs, seed, tally = state.subject.inputs, stream_seed(key), Tally(state.width)

        def failing(index: UInt64[np.ndarray, " n"], y: np.ndarray) -> UInt64[np.ndarray, " _"]:
            return index[state.event.margin(y) < 0]

        for count, failures, index in sampled(state.subject, seed, state.left, failing):
            state.count(count)
            state.failures += failures
            kept = index[: max(tally.room, 0)]
            u = HOST.ndtri(uniforms(seed, kept, len(inputs)))[:, inputs.varying or [0]]
            tally.add(count, Sample(u, np.ones(len(u)), np.arange(len(u))))
            tally.add_contributions(np.ones(len(index) - len(kept)))
            if tally.needed(self._precision) <= 0:
                break
        return Estimate.of("Monte Carlo", tally)
