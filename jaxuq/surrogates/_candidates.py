"""Which methods `Auto` tries on these runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq.inputs import Unmodelled

from ._base import Blendable, Fitter
from ._drsm import DRSM, FEW_VARIABLES
from ._elements import MultiElement
from ._kriging import ANOVA, PCK, RADIAL, Kriging, StochasticKriging, careful_options
from ._pce import PCE
from ._sites import MANY_COLUMNS
from ._training import TrainingData

# An error that only an exact model reaches.
_EXACT = 1e-17
CLEARLY = 0.7
# Elements are not tried below this error of the PCE's.
_SMOOTH = 1e-6
# With more, inputs are reduced rather than cut into elements.
_FEW_INPUTS = 20


def relative(squares: Float[np.ndarray, " m"], data: TrainingData) -> Any:
    """For each block of outputs, since a model may suit one alone."""
    block = data.block
    variance = np.bincount(block, data.output_variance)
    return np.bincount(block, squares) / np.where(variance, variance, np.inf)


def hope(fitter: Fitter, data: TrainingData) -> Any:
    return relative(np.mean(fitter.hopeful_residuals() ** 2, axis=0), data)


def proposals(data: TrainingData, fitted: Sequence[Fitter]) -> Iterator[Blendable]:
    """Each may depend on those before it, which the caller adds to `fitted`."""
    width = len(data.inputs.varying)
    if isinstance(data.inputs, Unmodelled) or width > max(MANY_COLUMNS, len(data.sites)):
        yield DRSM()
        return
    if data.is_replicated:
        yield from [DRSM()] * _is_reducible(data)
        yield from _stochastic(data) if width <= MANY_COLUMNS else ()
        return
    yield PCE()
    # On a grid, any function is a polynomial.
    if not data.levels and (hope(fitted[0], data) < _EXACT).all():
        return
    yield from [DRSM()] * _is_reducible(data)
    if width <= MANY_COLUMNS:
        yield from _processes(data, fitted)


def _is_reducible(data: TrainingData) -> bool:
    runs = len(data.sites)
    return len(data.inputs.varying) > (min(_FEW_INPUTS, runs) if runs >= 5 else _FEW_INPUTS)


def _stochastic(data: TrainingData) -> Iterator[Blendable]:
    yield StochasticKriging(**careful_options(data))
    yield StochasticKriging(ANOVA, "ordinary", **careful_options(data))
    yield StochasticKriging(RADIAL, "ordinary", warp=False, oblique=True, **careful_options(data))


def _processes(data: TrainingData, fitted: Sequence[Fitter]) -> Iterator[Blendable]:
    """`fitted` starts with the PCE, and then DRSM if there are many inputs."""
    common, width = careful_options(data), len(data.inputs.varying)
    radial = Kriging(RADIAL, warp=False, oblique=True, **common)
    if many := width > _FEW_INPUTS:
        yield radial
        # The others have four settings for each input, which take long and need many runs.
        reducing: Any = fitted[1]
        bar = (1.1 if reducing.dimension <= FEW_VARIABLES else CLEARLY) * hope(fitted[2], data)
        if 2 * width > len(data.sites) or (hope(reducing, data) < bar).all():
            return
    yield Kriging(ANOVA, oblique=True, **common)
    is_noisy = fitted[-1].is_noisy
    if data.block.max() + 1 == data.means.shape[1]:
        yield Kriging(ANOVA, oblique=True, transform=True, **common)
    yield from [radial] * (not many)
    yield PCK(ANOVA[:3], PCE(), optimal=False, warp=False, **common)
    if data.conflicts or is_noisy:
        yield StochasticKriging(ANOVA, "ordinary", **common)
    rough = (hope(fitted[0], data) > _SMOOTH).any()
    # A long table of measurements gains nothing for the time that many elements take.
    if rough and not many and not (common["inducing"] and data.inferred):
        yield MultiElement(Kriging())
