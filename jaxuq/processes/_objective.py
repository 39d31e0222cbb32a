"""What the hyperparameters minimise, with its gradient in closed form."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxuq import kernels
from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend, pad
from jaxuq._core.linalg import cholesky, inverse_from, solve_lower
from jaxuq._core.optimise import Vector

from . import _slopes
from ._regression import Criterion, LeftOut, Regression
from ._warps import PowerMap, warp_slopes, warped
from ._waves import WaveForm, Waves

# Each hyperparameter on the scale on which it is searched: mostly, its logarithm.
Settings = Mapping[str, Float[np.ndarray, " _"]]

# Weak normal priors, as a mean and a standard deviation. They decide only where the runs do not.
PRIORS = {
    "lengths": (1.0, 3.0),
    "skews": (0.0, 0.3),
    "foci": (-3.0, 2.0),
    "shares": (0.0, 3.0),
    "direction": (0.0, 1.0),
    "frequencies": (0.0, 300.0),
    "strengths": (0.0, 5.0),
    "nugget": (-15.0, 30.0),
    "slope_noise": (0.0, 10.0),  # the slopes' nugget, over that of the values
    "variance": (0.0, 10.0),
    "power": (0.0, 1.0),
}


def least_nugget(count: int) -> float:
    """About the smallest with which rounding leaves a correlation matrix positive definite."""
    return 1e-15 * count


# Not an Equinox module, whose overhead would be a tenth of a search.
@storable
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Covariance:
    """The process's correlations, between standardised inputs."""

    kernel: kernels.Resolved
    lengths: Float[Array, " d"]
    shares: Float[Array, " d"] | None
    warp: tuple[Float[Array, " d"], Float[Array, " d"]] | None
    # Its product with the inputs acts as one more, so that features may run across the axes.
    direction: Float[Array, " d"] | None
    waves: Waves | None = None

    def place(self, z: Float[Array, "d n"]) -> Float[Array, "_ n"]:
        """The points in units of the lengths, followed by the features of any waves."""
        rows = [(z if self.warp is None else warped(z, *self.warp)) / self.lengths[:, None]]
        rows += [] if self.direction is None else [self.direction[None] @ z]
        rows += [] if self.waves is None else [self.waves.features(z)]
        return rows[0] if len(rows) == 1 else backend(self, z).vstack(rows)

    @property
    def width(self) -> int:
        """How many rows of `place` the kernel takes."""
        return len(self.lengths) + (self.direction is not None)

    def between(self, u: Float[Array, "_ n"], v: Float[Array, "_ c"]) -> Float[Array, "n c"]:
        own = u[: self.width], v[: self.width], self.shares
        if backend(self, u, v) is HOST:
            return self._swinging(kernels.rectangle(self.kernel, *own), u, v)
        # Fused with the product that follows, XLA's loop over pairs is several times slower.
        return self._swinging(jax.lax.optimization_barrier(self.kernel.matrix(*own)), u, v)

    def envelope(self, u: Float[np.ndarray, "_ n"]) -> Float[np.ndarray, "n n"]:
        return kernels.lower_triangle(self.kernel, u[: self.width], self.shares)

    def lower_triangle(self, u: Float[Array, "_ n"]) -> Float[Array, "n n"]:
        """Under a trace, the upper one is there too."""
        if backend(self, u) is not HOST:
            return self.between(u, u)
        return self._swinging(self.envelope(np.asarray(u)), u, u)

    def _swinging(self, envelope: Any, u: Array, v: Array) -> Array:
        if self.waves is not None:
            envelope *= u[self.width :].T @ v[self.width :]
        return envelope


class Sample(NamedTuple):
    """Runs at standardised inputs. The columns of `y` share one process variance."""

    z: Float[np.ndarray, "d n"]
    trend: Float[np.ndarray, "n p"]
    y: Float[np.ndarray, "n m"]
    noise: Float[np.ndarray, " n"] | None = None

    def take(self, rows: Any) -> "Sample":
        noise = None if self.noise is None else self.noise[rows]
        return Sample(self.z[:, rows], self.trend[rows], self.y[rows], noise)


@dataclass(frozen=True)
class Form:
    """A family of processes. Settings in `fixed` are not searched."""

    kernel: kernels.Resolved
    criterion: Criterion = "reml"
    warp: bool = False
    oblique: bool = False
    # The change of the output's power for each unit of its setting, or 0 to keep it at 1.
    power_step: float = 0.0
    fixed: Settings = field(default_factory=dict)
    # A search ends with a step that lowers the error by less than about this share, at 500 runs.
    tolerance: float = 0.06
    # Factors on the spreads of these priors, with one value for each input.
    looseness: Settings = field(default_factory=dict)
    # Inputs whose values recur, and may stand for a batch or a day as well as for an amount.
    labels: tuple[int, ...] = ()
    # The search turns a wish for waves into `waves`, once it has seen the runs' spectrum.
    oscillating: kernels.Oscillating | None = None
    waves: WaveForm | None = None
    # If given, each run of the sample is followed by a row, at the same point, for each slope.
    along: _slopes.Along | None = None

    def sizes(self, sample: Sample) -> dict[str, int]:
        width = len(sample.z)
        sizes = {
            "lengths": 1 if self.kernel.isotropic else width,
            "skews": width * self.warp,
            "foci": width * self.warp,
            "shares": width * (self.kernel.form == "anova"),
            "direction": width * self.oblique,
            **(self.waves.sizes(width) if self.waves else {}),
            "nugget": 1,
            "slope_noise": int(self.along is not None),
            # Without a known noise to compare it with, the best variance has a closed form.
            "variance": int(sample.noise is not None),
            "power": int(self.power_step > 0),
        }
        return {name: size for name, size in sizes.items() if size and name not in self.fixed}

    def covariance(self, settings: Settings, width: int) -> Covariance:
        shares = None
        if "shares" in settings:
            shares = HOST.expit(np.minimum(np.append(settings["shares"], [30] * self.oblique), 30))
        return Covariance(
            self.kernel,
            np.exp(settings["lengths"]) * np.ones(width),
            shares,
            (settings["skews"], np.exp(settings["foci"])) if self.warp else None,
            settings["direction"] if self.oblique else None,
            self.waves and self.waves.waves(settings["frequencies"], settings["strengths"]),
        )


class Objective:
    def __init__(self, form: Form, sample: Sample) -> None:
        self.form, self.sample, self.sizes = form, sample, form.sizes(sample)
        ends = np.cumsum([0, *self.sizes.values()])
        self._slices = dict(zip(self.sizes, map(slice, ends[:-1], ends[1:]), strict=True))
        priors = np.reshape([PRIORS[name] for name in self.sizes], (-1, 2))
        self.centre, self.spread = np.repeat(priors, list(self.sizes.values()), axis=0).T
        for name in self._slices.keys() & form.looseness.keys():
            self.spread[self._slices[name]] *= form.looseness[name][: self.sizes[name]]
        if form.power_step:
            self.identity = PowerMap.around(sample.y[:, 0])
            # The map's mean log slope is then the same at every power, so deviances compare.
            self.unit = self.identity.scale / (sample.y.std() or 1)

    def at(self, settings: Settings, like: "Trial | None" = None) -> "Trial":
        """What `settings` lacks is at its prior's mean. `like` lends its correlation matrix."""
        point = self.centre.copy()
        for name in self._slices.keys() & settings.keys():
            point[self._slices[name]] = settings[name][: self.sizes[name]]
        return self(point, like)

    def __call__(self, point: Vector, like: "Trial | None" = None) -> "Trial":
        settings = {name: point[part] for name, part in self._slices.items()}
        return Trial(self, point, {**settings, **self.form.fixed}, like)


class Trial:
    """The objective at one setting: a deviance, plus the priors' charge."""

    def __init__(
        self, objective: Objective, point: Vector, settings: Settings, like: "Trial | None"
    ) -> None:
        form, (z, trend, y, noise) = objective.form, objective.sample
        self.objective, self.point, self.settings = objective, point, settings
        self.covariance = form.covariance(settings, len(z))
        self.nugget = math.exp(min(settings["nugget"][0], 20))
        self.output_map, tame = None, True
        if form.power_step:
            power = 1 + form.power_step * settings["power"][0]
            self.output_map = dataclasses.replace(objective.identity, power=np.asarray(power))
            if tame := self.output_map.is_tame():
                y = np.asarray(self.output_map.forward(y) * objective.unit)
        self._u = np.asarray(self.covariance.place(z))
        self._lower: Any = like._lower if like else self._matrix()
        variance = math.exp(settings["variance"][0]) if "variance" in settings else None
        self._noise = np.zeros(len(y)) if noise is None else noise / variance
        least = least_nugget(len(y))
        diagonal = 1 + least + self.nugget + self._noise
        if form.along is not None:
            self.slope_nugget = self.nugget * math.exp(min(settings["slope_noise"][0], 100))
            prior, shares = np.diag(self._lower), (least + self.nugget, least + self.slope_nugget)
            diagonal = prior + _slopes.row_noise(prior, 1 + len(form.along), *shares)
        with np.errstate(all="ignore"):
            self.fit = Regression.of(cholesky(self._lower, diagonal), trend, y)
            self.variance = variance or float(self.fit.best_variance(form.criterion)) + 1e-30
            if form.criterion == "cv":
                deviance = self.left_out.deviance()
            else:
                deviance = float(self.fit.deviance(form.criterion, self.variance))
        charge = (((point - objective.centre) / objective.spread) ** 2).sum() / 2
        self.value = float(deviance + charge) if np.isfinite(deviance) and tame else math.inf

    def _matrix(self) -> Array:
        if (along := self.objective.form.along) is None:
            return self.covariance.lower_triangle(self._u)
        z = self.objective.sample.z
        # A part of a sample may end among the slopes of a run.
        return _slopes.matrix(self.covariance, z[:, :: 1 + len(along)], along)[
            : len(z.T), : len(z.T)
        ]

    @functools.cached_property
    def left_out(self) -> LeftOut:
        return LeftOut.of(self.fit)

    def errors_by_terms(self, trend: Float[np.ndarray, "_ p"]) -> Float[np.ndarray, " p"]:
        """The weighted leave-one-out error with the first 1, 2, ... columns as the trend."""
        _, _, raw, noise = self.objective.sample
        y = raw if self.output_map is None else self.output_map.forward(raw)
        fit: Any = Regression.of(self.fit.factor, trend[: len(y)], y)
        directions, inverse = (
            fit.unwhiten(fit.q),
            np.diag(inverse_from(fit.factor, fit.q[:, :0]))[:, None],
        )
        precision = np.maximum(inverse - np.cumsum(directions**2, axis=1), 1e-12 * inverse)
        weights = np.ones(len(y)) if noise is None else 1 / (noise + noise.mean() / 10 + 1e-300)
        errors = np.zeros(len(fit.r))
        for whitened in solve_lower(fit.factor, y).T:
            explained = np.cumsum(directions * (whitened @ fit.q), axis=1)
            errors += weights @ ((fit.unwhiten(whitened[:, None]) - explained) / precision) ** 2
        return np.nan_to_num(errors / weights.sum(), nan=np.inf)

    def mean(self, z: Float[np.ndarray, "d k"]) -> Float[np.ndarray, "k m"]:
        """At new points, with the trend held at its mean over the runs."""
        covariance, fit = self.covariance, self.fit
        level = self.objective.sample.trend.mean(axis=0) @ fit.coefficients
        return level + covariance.between(covariance.place(z), self._u) @ fit.unwhiten(
            fit.residuals
        )

    def steepest_direction(self) -> Float[np.ndarray, " d"]:
        """The unit vector along which the mean varies most, over the runs."""
        z = self.objective.sample.z[:, :100]
        here, moves = self.mean(z), 1e-3 * np.eye(len(z))
        slopes = np.array([(self.mean(z + move[:, None]) - here).ravel() for move in moves])
        return np.linalg.eigh(slopes @ slopes.T)[1][:, -1]

    def slopes(self) -> tuple[Vector, Any]:
        """The stand-in for the Hessian is the average information (Gilmour et al., 1995)."""
        objective, fit = self.objective, self.fit
        form, columns = objective.form, fit.residuals.shape[1]
        weights: Any = fit.unwhiten(fit.residuals)
        by_variance = 0.0
        by_matrix: Any
        if form.criterion == "cv":
            by_matrix, by_y = self.left_out.slopes()
        else:
            by_matrix = fit.deviance_slope(form.criterion, self.variance)
            by_y = weights / (self.variance * columns)
            by_variance = float(fit.variance_slope(form.criterion, self.variance))
        # For each setting: twice the slope, and the change of the matrix times `vector`.
        vector, diagonal = weights.sum(axis=1), np.diag(by_matrix)
        if form.along is None:
            parts = self._by_covariance(by_matrix, vector)
            parts["nugget"] = self.nugget * diagonal.sum(), self.nugget * vector
        else:
            parts = self._by_sloped_covariance(form.along, by_matrix, vector)
        outputs = fit.factor @ fit.residuals.sum(axis=1)
        parts["variance"] = by_variance - diagonal @ self._noise, outputs - self._noise * vector
        if self.output_map is not None:
            bend = self.output_map.power_slope(objective.sample.y)
            bend *= form.power_step * objective.unit
            parts["power"] = 2 * np.vdot(by_y, bend), -(2**0.5) * bend.T
        gradient = np.hstack([parts[name][0] for name in objective.sizes]) / 2
        gradient += (self.point - objective.centre) / objective.spread**2
        changes: Any = solve_lower(
            fit.factor, np.vstack([parts[name][1] for name in objective.sizes]).T
        )
        changes -= fit.q @ (fit.q.T @ changes)
        if "variance" not in self.settings:  # the variance follows, and takes up part of a change
            total = fit.residuals.sum(axis=1)
            changes -= np.outer(total, total @ changes) / (total @ total + 1e-300)
        information = changes.T @ changes / (2 * self.variance * columns)
        return gradient, information + np.diag(objective.spread**-2)

    def _by_sloped_covariance(
        self, along: _slopes.Along, by_matrix: np.ndarray, vector: Any
    ) -> dict[str, tuple[Any, Any]]:
        count, per_site, diagonal = len(vector), 1 + len(along), np.diag(by_matrix)
        z = self.objective.sample.z[:, ::per_site]
        size, lower = z.shape[1] * per_site, np.tril(by_matrix, -1)
        weights = lower + lower.T
        # The slopes' noise grows with their variance.
        np.fill_diagonal(weights, diagonal * (1 + least_nugget(count) + self.slope_nugget))
        whole: Any = pad(pad(weights, size), size, 1), pad(vector, size)
        sums = _slopes.setting_sums(self.covariance, z, along, *whole)
        parts = {name: (traces, products[:, :count]) for name, (traces, products) in sums.items()}
        if self.covariance.kernel.isotropic:
            parts["lengths"] = tuple(part.sum(axis=0) for part in parts["lengths"])
        for name, of_values in ("nugget", self.nugget), ("slope_noise", 0.0):
            noise = _slopes.row_noise(np.diag(self._lower), per_site, of_values, self.slope_nugget)
            parts[name] = diagonal @ noise, noise * vector
        return parts

    def _by_covariance(self, by_matrix: np.ndarray, vector: Any) -> dict[str, tuple[Any, Any]]:
        covariance: Any = self.covariance
        z = self.objective.sample.z
        u = self._u[: len(z)]
        motions = {"lengths": -u}
        if covariance.warp is not None:
            lengths = covariance.lengths[:, None]
            slopes = warp_slopes(z, u * lengths, *covariance.warp)
            motions["skews"], motions["foci"] = (slope / lengths for slope in slopes)
        width, rates = len(z), list(np.stack(list(motions.values()), axis=1))
        oblique = [] if covariance.direction is None else [z]
        moved, by_share = kernels.pair_sums(
            covariance.kernel,
            self._u[: covariance.width],
            covariance.shares,
            self._lower,
            rates + oblique,
            by_matrix,
            vector,
        )
        traces, products = map(np.array, zip(*moved[:width], strict=True))
        parts = {name: (traces[:, j], products[:, j]) for j, name in enumerate(motions)}
        parts["shares"] = by_share.traces[:width], by_share.products[:width]
        parts["direction"] = moved[-1]
        if waves := self.objective.form.waves:
            features, envelope = self._u[covariance.width :], covariance.envelope(self._u)
            parts["frequencies"], parts["strengths"] = waves.slopes(
                covariance.waves, z, features, envelope, by_matrix, vector
            )
        if covariance.kernel.isotropic:
            parts["lengths"] = traces[:, 0].sum(), products[:, 0].sum(axis=0)
        return parts
