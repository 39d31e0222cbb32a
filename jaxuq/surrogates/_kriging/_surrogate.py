"""The fitted Kriging surrogate."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, safe_sqrt, segment_sum
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.evaluate import Kernel
from jaxuq._core.random import Key, generator
from jaxuq.inputs import Inputs, as_points

from .._base import Fitted, remembered
from .._prediction import Prediction
from .._region import Region
from .._sites import site_means, site_slopes, variances_of_rows
from ._component import Component, Moments
from ._features import Coordinates

_MOST_JOINT_ENTRIES = 2**26


@storable
class Runs(eqx.Module):
    sites: Float[Array, "s d"]
    site_of_row: Int[Array, " n"]
    weights: Float[Array, "n #m"]
    left_out: Float[Array, "3 s m"]  # the `Moments` at each site, were it left out


@storable
class Calibration(eqx.Module):
    """What turns the processes' own variances into those of a prediction."""

    scale: Float[Array, "2 m"]  # of the variance and of the noise, from validation
    # Over `output`, the most that a variance can be, unless the mean is as far from `centre`.
    # Scaling a process with one steep feature can give far more, which would say nothing.
    most: Float[Array, " m"]
    ignorance: Float[Array, ""]  # a share of `output` that is added, if the runs are too few
    centre: Float[Array, " m"]
    output: Float[Array, " m"]
    within: Float[Array, " m"]  # the scatter of repeated rows, where no noise model has it
    loadings: Float[Array, "m rank"]

    def variance(self, moments: Moments) -> Float[Array, "n m"]:
        xp = backend(self, moments)
        most = (self.most * (self.output + 1e-300))[None] + (moments.mean - self.centre[None]) ** 2
        return (
            xp.minimum(moments.variance * self.scale[:1], most) + self.ignorance * self.output[None]
        )

    def prediction(self, moments: Moments, out: tuple[int, ...], outside: Array) -> Prediction:
        variance = self.variance(moments)
        noise = moments.noise * self.scale[1:] + self.within[None]
        return Prediction.of(moments.mean, variance, noise, self.loadings, out, outside)


def in_block_order(parts: Sequence[Float[Array, "n _"]], block: Int[Array, " m"]) -> Any:
    """The blocks' columns, put back among the outputs."""
    if len(parts) == 1:
        return parts[0]
    return backend(parts, block).hstack(parts)[:, block.argsort(stable=True).argsort()]


def joined(parts: Sequence[Moments], block: Int[Array, " m"]) -> Moments:
    return Moments(*(in_block_order(each, block) for each in zip(*parts, strict=True)))


@storable
class GaussianProcess(Fitted):
    """What `fit` returns for `Kriging`, `PCK` and `StochasticKriging`."""

    inputs: Inputs
    coordinates: Coordinates
    components: tuple[Component, ...]
    block: Int[Array, " m"]  # the component of each output
    runs: Runs
    calibration: Calibration
    region: Region
    error: Any
    output_errors: Float[Array, "*out"]
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    def _by_output(self, values: Sequence[Any]) -> Any:
        stacked = backend(values, self.block).asarray(values)[self.block]
        return stacked.reshape(self.output_errors.shape + stacked.shape[1:])

    @property
    def lengths(self) -> Float[Array, "*out d"]:
        """In the inputs' units, and infinite for a constant one. With `warp`, on its scale."""
        columns, scale = self.coordinates.columns, self.coordinates.families.scale
        xp, own = backend(self), np.arange(len(scale))[:, None] == columns[None]
        lengths = [own @ component.process.covariance.lengths for component in self.components]
        return self._by_output(
            [xp.where(own.any(axis=1), each * scale, np.inf) for each in lengths]
        )

    @property
    def nugget(self) -> Float[Array, "*out"]:
        """The constant noise, over the process variance."""
        return self._by_output([c.structure.nugget for c in self.components])

    @property
    def process_variance(self) -> Float[Array, "*out"]:
        variances = in_block_order([c.variance[None] for c in self.components], self.block)
        return variances.reshape(self.output_errors.shape)

    @property
    def work(self) -> int:
        return sum(component.process.centres.size for component in self.components)

    @property
    def is_stochastic(self) -> bool:
        return any(component.structure.noise_model for component in self.components)

    def _outputs_by_block(self) -> list[Int[Array, " _"]]:
        ends = np.cumsum([len(component.offset) for component in self.components])
        return backend(self.block).split(self.block.argsort(stable=True), ends[:-1])

    def _parts(self, with_variance: bool) -> tuple[Any, ...]:
        components = tuple(component.padded(with_variance) for component in self.components)
        return self.coordinates, components, self.block, self.output_errors

    @remembered
    def mean_kernel(self) -> Kernel:
        return Partial(_mean, *self._parts(False))

    @remembered
    def prediction_kernel(self) -> Kernel:
        return Partial(_prediction, self.calibration, self.region, *self._parts(True))

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.region.outside(x)

    def leave_one_out(self) -> Prediction:
        """For each row of the fit, the prediction without its site, at the fitted settings."""
        site = self.runs.site_of_row
        mean, variance, noise = self.runs.left_out[:, site]
        if self.is_stochastic:  # from the noise of a site's mean to that of one row
            share = (
                self.runs.weights / segment_sum(self.runs.weights, site, len(self.runs.sites))[site]
            )
            noise = noise / share
        moments, outside = Moments(mean, variance, noise), np.zeros(len(site), bool)
        return self.calibration.prediction(moments, self.output_errors.shape, outside)

    def _correlations(self, x: Any, copies: int) -> tuple[Array, list[Float[Array, "n n"]]]:
        x = as_points(x, self.inputs.names).reshape(-1, len(self.inputs))
        if len(x) ** 2 * copies > _MOST_JOINT_ENTRIES:
            most = math.isqrt(_MOST_JOINT_ENTRIES // copies)
            raise InputError(
                f"x has {len(x):,} points, and a joint covariance takes at most {most:,}."
            )
        z, matrices = self.coordinates(x), []
        for component in self.components:
            joint = component.process.joint(z, component.structure.trend(x))
            root = safe_sqrt(joint.diagonal())
            matrices.append(joint / (root[:, None] * root[None]))
        return x, matrices

    def correlation(self, x: Any) -> Float[Array, "n n"]:
        """Between the errors of the means at these points, averaged over the outputs' processes."""
        matrices = self._correlations(x, len(self.components))[1]
        return sum(matrices[1:], matrices[0]) / len(matrices)

    def covariance(self, x: Any) -> Float[Array, "n n *out"]:
        """Between the means at these points, for each output. Its diagonal is `.variance`."""
        x, matrices = self._correlations(x, len(self.block))
        variance = self.predict(x).variance
        xp = backend(matrices, variance)
        std = safe_sqrt(xp.asarray(variance))
        correlations = xp.moveaxis(self._by_output(matrices), (-2, -1), (0, 1))
        return jax.device_put(correlations * std[:, None] * std[None])

    def sample_paths(self, x: Any, count: int, *, key: Key) -> Float[Array, "count n *out"]:
        """Joint draws of the function at these points, without the noise of a run."""
        count, rng = check_count("count", count), generator(key)
        x, matrices = self._correlations(x, len(self.components))
        xp, calibration = backend(self, x), self.calibration
        own = safe_sqrt(xp.maximum(1 - (calibration.loadings**2).sum(axis=1), 0))
        draws = (
            rng.normal(size=(count, len(x), calibration.loadings.shape[1])) @ calibration.loadings.T
        )
        draws = draws + rng.normal(size=draws.shape) * own[None, None]
        z, parts = self.coordinates(x), []
        raw = joined([component.predict(x, z) for component in self.components], self.block)
        widening = safe_sqrt(calibration.variance(raw) / (raw.variance + 1e-300))
        for component, matrix, outputs in zip(
            self.components, matrices, self._outputs_by_block(), strict=True
        ):
            # Near the runs the matrix is singular to rounding, where a Cholesky factor fails.
            values, vectors = xp.linalg.eigh(matrix)
            root = (vectors * safe_sqrt(xp.maximum(values, 0))[None]) @ vectors.T
            scores = xp.einsum("ij,cjm->cim", root, xp.asarray(draws)[..., outputs], optimize=True)
            scores = scores * xp.asarray(widening)[:, outputs][None]
            parts.append(component.draws(x, z, scores).reshape(count * len(x), -1))
        return jax.device_put(
            in_block_order(parts, self.block).reshape(count, len(x), *self.output_errors.shape)
        )

    def refit(self, y: Float[Array, "n *out"], gradients: Any = None) -> "GaussianProcess":
        """The same settings and trend terms for new outputs; fit for jit, vmap and grad."""
        runs, calibration = self.runs, self.calibration
        rows = self._new_outputs(y, len(runs.site_of_row))
        means = site_means(rows, runs.site_of_row, len(runs.sites), runs.weights)
        sloped = self.components[0].structure.sloped
        gradients = self._new_gradients(gradients, len(rows), sloped is not None)
        xp = backend(self, means, gradients)
        slopes: Any = sloped and xp.asarray(
            site_slopes(gradients, runs.site_of_row, len(runs.sites))
        )
        z, means = self.coordinates(runs.sites), xp.asarray(means)
        components, left_out = zip(
            *(
                component.structure.fit(runs.sites, z, means[:, own], sloped and slopes[..., own])
                for component, own in zip(self.components, self._outputs_by_block(), strict=True)
            ),
            strict=True,
        )
        output, within = variances_of_rows(rows, means, runs.site_of_row)
        moments = joined(left_out, self.block)
        return self._unvalidated(
            components=components,
            runs=dataclasses.replace(runs, left_out=backend(moments).stack(moments)),
            calibration=dataclasses.replace(
                calibration,
                centre=means.mean(axis=0),
                output=output,
                within=within * (not self.is_stochastic),
            ),
        )

    def describe(self) -> str:
        """The kernel, trend and other choices of the fit, in words."""
        return "; ".join(dict.fromkeys(map(_describe, self.components)))

    @property  # type: ignore[misc]
    def run_count(self) -> int:  # type: ignore[override]
        return len(self.runs.site_of_row)


def _describe(component: Component) -> str:
    structure, covariance = component.structure, component.process.covariance
    kernel, terms = covariance.kernel, structure.trend.size
    noisy = structure.nugget * component.variance.mean() > 1e-4 * component.spread**2
    waves = 0 if covariance.waves is None else len(covariance.waves.amplitudes)
    words = [
        f"Kriging with a {kernel.name} kernel in {kernel.form} form",
        terms > 1 and f"a trend of {terms} terms",
        waves and f"{waves} wave{'s' * (waves > 1)}",
        structure.sloped is not None and "gradients",
        covariance.warp is not None and "warped inputs",
        covariance.direction is not None and "an oblique direction",
        structure.power is not None and f"the output to the power {structure.power:.2g}",
        structure.noise_model is not None and "varying noise",
        noisy and "constant noise",
        structure.inducing < len(structure.order) and f"{structure.inducing} inducing points",
    ]
    return ", ".join(word for word in words if word)


def _mean(
    coordinates: Coordinates,
    components: tuple[Component, ...],
    block: Int[Array, " m"],
    like: Float[Array, "*out"],
    x: Float[Array, "n d"],
) -> Float[Array, "n *out"]:
    z = coordinates(x)
    means = in_block_order([component.mean(x, z) for component in components], block)
    return means.reshape(len(x), *like.shape)


def _prediction(
    calibration: Calibration,
    region: Region,
    coordinates: Coordinates,
    components: tuple[Component, ...],
    block: Int[Array, " m"],
    like: Float[Array, "*out"],
    x: Float[Array, "n d"],
) -> Prediction:
    z = coordinates(x)
    moments = joined([component.predict(x, z) for component in components], block)
    return calibration.prediction(moments, like.shape, region.outside(x))
