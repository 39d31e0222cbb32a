"""The runs of a simulator so far. Each is kept as soon as it ends, and none is made twice."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import evaluate
from jaxuq._core.tracing import BlackBox, trace
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Blendable, earlier_runs


class Runs:
    """`x` and `y` hold every run. A failed one has an output that is not finite."""

    def __init__(self, function: Callable[[Any], Any], inputs: Inputs, jit: bool) -> None:
        if not callable(function):
            raise InputError(f"f must be a function, not {type(function).__name__}.")
        self.inputs, self._function = inputs, function
        self._kernel = trace(function, (len(inputs),), False) if jit else None
        self._x: list[np.ndarray] = []
        self._y: list[np.ndarray] = []
        self._shape: tuple[int, ...] | None = None
        self.output_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._x)

    @property
    def x(self) -> Float[np.ndarray, "n d"]:
        return np.reshape(self._x, (len(self), len(self.inputs)))

    @property
    def y(self) -> Float[np.ndarray, "n *out"]:
        return np.array([np.broadcast_to(output, self._shape or ()) for output in self._y])

    @property
    def succeeded(self) -> Bool[np.ndarray, " n"]:
        return np.array([np.isfinite(output).all() for output in self._y], bool)

    def adopt(self, x: Any, y: Any) -> None:
        x, y, self.output_names = earlier_runs(self.inputs, x, y)
        self._keep(x, y)

    def unseen(self, x: Float[np.ndarray, "n d"], method: Blendable) -> Float[np.ndarray, "_ d"]:
        """Without repeats and the points that were run, which a table may have rounded."""
        from scipy.spatial import KDTree

        folded = method.folded(self.inputs, np.vstack([self.x, x]))
        known, new = np.split(np.clip(self.inputs.scores(folded), -8, 8), [len(self)])
        first = np.sort(np.unique(new, axis=0, return_index=True)[1])
        close = min(1e-3, 0.01 * (len(self) + 1) ** (-1 / max(len(self.inputs.varying), 1)))
        gaps = KDTree(known).query(new[first], p=np.inf, distance_upper_bound=close)[0]
        return x[first[np.isinf(gaps)]]

    def run(self, x: Float[np.ndarray, "n d"], advance: Callable[[int], None]) -> None:
        together = isinstance(self._function, BlackBox) and self._function.vectorized
        if len(x) and (self._kernel is not None or together):
            self._keep(x, self._function(x) if self._kernel is None else evaluate(self._kernel, x))
            advance(len(x))
            return
        for point in x:
            self._keep([point], [as_floats("The model's output", self._function(point.copy()))])
            advance(1)

    def _keep(self, x: Any, y: Any) -> None:
        for point, output in zip(x, y, strict=True):
            output = np.array(output, float)  # a copy, since a simulator may reuse its buffer
            if output.shape or math.isfinite(output):  # a lone NaN may stand for any shape
                self._shape = output.shape if self._shape is None else self._shape
                if output.shape != self._shape:
                    raise InputError(
                        f"f returned shape {output.shape} at {point.tolist()}, but {self._shape} "
                        "before."
                    )
            self._x.append(np.array(point))
            self._y.append(output)
