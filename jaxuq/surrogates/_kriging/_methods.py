"""The options of Kriging, under three names with different defaults."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_choice, check_count, check_type
from jaxuq.kernels import (
    Exponential,
    Gaussian,
    HoleEffect,
    Kernel,
    Matern32,
    Matern52,
    Oscillating,
    SpectralMixture,
    envelope_of,
)

from .._base import Blendable
from .._pce import PCE
from .._training import TrainingData
from ._fitter import KrigingFitter

KernelChoice: TypeAlias = Kernel | Oscillating | Sequence[Kernel | Oscillating] | None
TrendChoice: TypeAlias = (
    Literal["simple", "ordinary", "linear", "quadratic"] | PCE | Callable[[Any], Any]
)

_FAMILIES = Gaussian, Matern52, Matern32, Exponential
ANOVA = tuple(family(form="anova") for family in _FAMILIES)
RADIAL = tuple(family(form="radial") for family in _FAMILIES)

_MOST_EXACT_RUNS = 3000
_MOST_INDUCING = 2000
# Runs times the square of the inducing points, to which a sparse fit's time is proportional.
_MOST_SPARSE_WORK = 4e10


def careful_options(data: TrainingData) -> dict[str, Any]:
    """For the fits that `Auto` and `DRSM` choose: a close search, and inducing points if needed."""
    count, blocks, inducing = len(data.sites), data.block.max() + 1, None
    if count > _MOST_EXACT_RUNS / blocks ** (1 / 3):
        affordable = math.sqrt(_MOST_SPARSE_WORK / (count * blocks))
        inducing = int(np.clip(affordable, 200, _MOST_INDUCING))
    return {"inducing": inducing, "tolerance": 0.01}


@dataclass(frozen=True)
class KrigingOptions(Blendable):
    """See docs/kriging.md for each option."""

    kernel: KernelChoice = None
    trend: TrendChoice = "ordinary"
    _: KW_ONLY
    mean: float = 0.0
    optimal: bool = False
    objective: Literal["reml", "ml", "cv"] = "reml"
    nugget: float | None = None
    lengths: Any = None
    variance: float | None = None
    warp: bool = True
    oblique: bool = False
    transform: bool = False
    starts: int = 3
    tolerance: float = 0.06
    inducing: int | None = None

    # Whether the noise varies over the inputs, and so needs a model.
    stochastic = False

    @property
    def kernels(self) -> tuple[Any, ...]:
        if self.kernel is None:
            return (Matern52(),)
        return tuple(self.kernel) if isinstance(self.kernel, list | tuple) else (self.kernel,)

    @property
    def warps(self) -> bool:
        """Fixed lengths are in the inputs' own units."""
        return self.warp and self.lengths is None

    def for_elements(self) -> "KrigingOptions":
        """A piece of a model is often smoother than the whole, or close to a plain wave."""
        if self.lengths is not None or callable(self.trend):
            raise InputError(
                "Elements scale their inputs, which rules out fixed lengths and a trend function."
            )
        if self.kernel is not None:
            return self
        return dataclasses.replace(
            self, kernel=(Matern52(), Gaussian(), SpectralMixture(), HoleEffect())
        )

    def sketch(self) -> "KrigingOptions":
        changes: dict[str, Any] = {}
        still = tuple(kernel for kernel in self.kernels if not isinstance(kernel, Oscillating))
        if 0 < len(still) < len(self.kernels):
            changes["kernel"] = still
        if isinstance(self.trend, PCE):
            changes |= {"trend": "ordinary", "optimal": False}
        return dataclasses.replace(self, **changes) if changes else self

    @property
    def is_cubic(self) -> bool:
        return self.inducing is None

    def least_runs(self, width: int) -> int:
        if isinstance(self.trend, PCE):
            return self.trend.least_runs(width)
        return math.comb(width + 2, 2) + 2 if self.trend == "quadratic" else width + 3

    def centres(self, sites: int) -> int:
        return min(int(self.inducing or sites), sites)

    def __post_init__(self) -> None:
        envelopes: list[Any] = list(map(envelope_of, self.kernels))
        for kernel in envelopes or [self.kernel]:
            check_type("kernel", kernel, Kernel, "uq.kernels.Gaussian()")
        if isinstance(self.trend, type):
            check_type("trend", self.trend, PCE, "uq.PCE()")
        if not isinstance(self.trend, PCE) and not callable(self.trend):
            check_choice("trend", self.trend, ["simple", "ordinary", "linear", "quadratic"])
        check_choice("objective", self.objective, ["reml", "ml", "cv"])
        for name in "optimal", "warp", "oblique", "transform":
            check_choice(name, getattr(self, name), [False, True])
        check_count("starts", self.starts)
        if self.inducing is not None:
            check_count("inducing", self.inducing, 2)
        if not (isinstance(self.mean, numbers.Real) and math.isfinite(self.mean)):
            raise InputError(f"mean must be a finite number, not {self.mean!r}.")
        if not (isinstance(self.tolerance, numbers.Real) and 0 <= self.tolerance < 1):
            raise InputError(f"tolerance must lie between 0 and 1, not {self.tolerance!r}.")
        if self.mean and self.trend != "simple":
            raise InputError('A known mean needs trend="simple".')
        for name, most_axes in ("nugget", 0), ("variance", 0), ("lengths", 1):
            if (given := getattr(self, name)) is None:
                continue
            value = as_floats(name, given)
            allowed = np.isfinite(value) & (value >= 0 if name == "nugget" else value > 0)
            if value.ndim > most_axes or not allowed.all():
                least = "at least 0" if name == "nugget" else "above 0"
                raise InputError(f"{name} must be None, or finite and {least}, not {given!r}.")
        if self.oblique and self.lengths is not None:
            raise InputError("oblique changes the distances, so it rules out fixed lengths.")
        if np.size(self.lengths) > 1 and any(kernel.isotropic for kernel in envelopes):
            raise InputError("An isotropic kernel has one length, so lengths must be one number.")
        if self.transform and (self.stochastic or self.variance or self.trend == "simple"):
            raise InputError(
                "transform changes the output's scale, so it rules out a known mean or variance, "
                "and stochastic Kriging."
            )

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> KrigingFitter:
        if self.kernel is None and data.slopes is not None:  # which tell how smooth the model is
            return dataclasses.replace(self, kernel=(Matern52(), Gaussian())).fitter(data, rng)
        if data.is_components and (self.trend == "simple" or self.variance):
            raise InputError(
                "These outputs are fitted by their principal components, which rules out a known "
                "mean or variance."
            )
        return KrigingFitter(self, data, rng)


@dataclass(frozen=True)
class Kriging(KrigingOptions):
    """A Gaussian process: the choice for local features, and for error bars that vary in space.

    By default it has an unknown constant mean, a Matérn 5/2 kernel with one length for each input,
    and as much noise as the runs call for. Its cost grows with the cube of the runs.
    """

    uses_gradients = True


@dataclass(frozen=True)
class PCK(KrigingOptions):
    """Kriging around a sparse polynomial trend, for a global shape with local detail on top.

    The trend keeps the best step along the path of least-angle regression, or with
    `optimal=False` all that the PCE chose (sequential PC-Kriging).
    """

    trend: TrendChoice = PCE(solver="lar")  # noqa: RUF009
    _: KW_ONLY
    optimal: bool = True

    uses_gradients = True


@dataclass(frozen=True)
class StochasticKriging(KrigingOptions):
    """Kriging for a simulator whose runs scatter, by an amount that varies over the inputs.

    Repeated rows are replications, or `fit` takes `noise_variance=`. The scatter gets a model of
    its own, so single runs work too, and it is predicted apart from the mean's uncertainty.
    """

    kernel: KernelChoice = (Gaussian(form="anova"), Matern52(form="anova"))
    trend: TrendChoice = PCE()  # noqa: RUF009
    _: KW_ONLY
    optimal: bool = True
    nugget: float | None = 0.0
    tolerance: float = 0.01

    stochastic = True
