"""The runs of a simulator so far. Each is kept as soon as it ends, and none is made twice."""

from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np
from jaxtyping import Bool, Float

from jaxuq import simulate
from jaxuq._core.random import Key
from jaxuq.inputs import Inputs
from jaxuq.simulate import Campaign, Options, Outcome, Simulator
from jaxuq.surrogates import Blendable, earlier_runs


class Runs:
    """`x` and `y` hold every run, with NaN as a failed one's output.

    Use it in `with`, which frees the store and the workers, and gives any exception the runs so
    far, with `advice` on how to go on without a store.
    """

    def __init__(
        self,
        function: Simulator,
        inputs: Inputs,
        jit: bool,
        *,
        key: Key | None = None,
        advice: str = "With store=, the same call resumes.",
        **options: Unpack[Options],
    ) -> None:
        self._campaign = Campaign(function, inputs, jit=jit, key=key, here=True, **options)
        self.inputs, self.notes = inputs, self._campaign.notes
        self._advice = "The same call resumes." if options.get("store") else advice
        self._given_names: tuple[str, ...] = ()
        self._outcomes: list[Outcome | None] = []
        self.x: Float[np.ndarray, "n d"] = np.empty((0, len(inputs)))
        self._keep(self.x, [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            # Without runs that raised, which may be the setup's fault and deserve another try.
            settled = np.array([not (o and o.is_error) for o in self._outcomes], bool)
            simulate.attach(error, self.x[settled], self.y[settled], self._advice)
        self._campaign.__exit__()

    def __len__(self) -> int:
        return len(self.x)

    @property
    def y(self) -> Float[np.ndarray, "n *out"]:
        return simulate.padded(self.result)

    @property
    def succeeded(self) -> Bool[np.ndarray, " n"]:
        return np.isin(np.arange(len(self)), self.result.rows)

    @property
    def output_names(self) -> tuple[str, ...]:
        named = self.result.output_names if self.result.y.ndim == 2 else ()
        return named or self._given_names

    def adopt(self, x: Any, y: Any) -> None:
        x, y, self._given_names = earlier_runs(self.inputs, x, y)
        self._keep(x, [*simulate.outcomes_of(y)])

    def unseen(
        self, x: Float[np.ndarray, "n d"], method: Blendable, closest: float = 1e-3
    ) -> Float[np.ndarray, "_ d"]:
        """Without repeats and the points that were run, which a table may have rounded."""
        from scipy.spatial import KDTree

        folded = method.folded(self.inputs, np.vstack([self.x, x]))
        known, new = np.split(np.clip(self.inputs.scores(folded), -8, 8), [len(self)])
        first = np.sort(np.unique(new, axis=0, return_index=True)[1])
        close = min(closest, 0.01 * (len(self) + 1) ** (-1 / max(len(self.inputs.varying), 1)))
        gaps = KDTree(known).query(new[first], p=np.inf, distance_upper_bound=close)[0]
        return x[first[np.isinf(gaps)]]

    def run(self, x: Float[np.ndarray, "n d"], advance: Callable[[int], None]) -> None:
        """Takes from the store what is there, and makes the rest."""
        x = np.array(x, float)
        try:
            self._campaign.run(x, advance)
        finally:
            self._keep(x, self._campaign.latest)

    def catch_up(self, x: Float[np.ndarray, "n d"], advance: Callable[[int], None]) -> bool:
        """Before the next points `x` cost a run, takes in the store's other runs, if it has any.

        The same call retraces its steps and finds none. One with a larger budget soon goes another
        way, and must not waste what is there.
        """
        stored = self._campaign.unused()
        if not len(stored) or not self._campaign.lacks(x):
            return False
        low, high = np.array([marginal.support for marginal in self.inputs.marginals], float).T
        taken = set(map(tuple, np.vstack([self.x, x]).tolist()))
        others = [point not in taken for point in map(tuple, stored.tolist())]
        stored = stored[((low <= stored) & (stored <= high)).all(axis=1) & others]
        self.run(stored, advance)
        return len(stored) > 0

    def _keep(self, x: Float[np.ndarray, "n d"], outcomes: list[Outcome | None]) -> None:
        ended = [row for row, outcome in enumerate(outcomes) if outcome is not None]
        self.x = np.vstack([self.x, x[ended]])
        self._outcomes += [outcomes[row] for row in ended]
        self.result = simulate.collect(self.inputs.names, self.x, self._outcomes)
