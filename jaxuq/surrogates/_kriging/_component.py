"""One process, which serves a block of outputs, and its predictions in their own units."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, safe_sqrt, typical
from jaxuq.processes import Covariance, PowerMap, Process, condition, condition_on_slopes

from ._features import Trend
from ._sloped import Sloped


@storable
class NoiseModel(eqx.Module):
    """The logarithm of a run's variance, as a process over the inputs and the output's mean."""

    process: Process
    variance: Float[Array, ""]

    def __call__(self, z: Float[Array, "d n"], mean: Float[Array, "n m"]) -> Float[Array, " n"]:
        """`mean` is standardised."""
        xp = backend(self, z, mean)
        k, f = self.process.correlations(self.features(z, mean)), np.ones((len(mean), 1))
        # The mean of a lognormal, within reason: doubt about the scatter adds to it.
        doubt = xp.minimum(self.variance * self.process.variance(k, f), 2.0)
        return xp.exp(self.process.mean(k, f)[:, 0] + doubt / 2)

    @staticmethod
    def features(z: Float[Array, "d n"], mean: Float[Array, "n m"]) -> Float[Array, "d+1 n"]:
        return backend(z, mean).vstack([z, mean.mean(axis=1)[None]])


@storable
class Structure(eqx.Module):
    """All that a fit chooses for one block. Noises are over the process variance."""

    covariance: Covariance
    trend: Trend
    # Turns the trend's terms into columns that are independent at the sites.
    mixing: Float[Array, "terms k"]
    order: Int[Array, " s"]  # of the sites, with the inducing points first
    inducing: int = eqx.field(static=True)
    nugget: Float[Array, ""]
    site_noise: Float[Array, " s"]
    term_doubt: Float[Array, ""]  # the variance that comes of choosing the trend's terms
    power: Float[Array, ""] | None = None
    reach: Any = 3.0  # of the power, past the runs
    known_mean: Float[Array, ""] | None = None
    # The process variance is this if it is given, and otherwise `gain` times its best estimate.
    known_variance: Float[Array, " m"] | None = None
    gain: Any = 1.0
    # A new run's noise is `noise_levels` times the model's value.
    noise_model: NoiseModel | None = None
    noise_levels: Float[Array, " m"] | None = None
    sloped: Sloped | None = None

    def fit(
        self,
        x: Float[Array, "s d"],
        z: Float[Array, "k s"],
        y: Float[Array, "s m"],
        slopes: Any = None,
    ) -> tuple["Component", "Moments"]:
        """The process given these site means, and its predictions at each site without it."""
        xp = backend(self, y, slopes)
        output_map = (
            None if self.power is None else PowerMap.around(y[:, 0], self.power, self.reach)
        )
        t = y if output_map is None else output_map.forward(y)
        offset = typical(t) if self.known_mean is None else self.known_mean * np.ones(y.shape[1])
        centred, order = xp.asarray(t - offset[None]), self.order
        x, z, noise = (backend(order, a).asarray(a) for a in (x, z, self.site_noise))
        if (sloped := self.sloped) is None:
            given = condition(
                self.covariance,
                z[:, order],
                self.trend(x[order]) @ self.mixing,
                centred[order],
                self.nugget + noise[order],
                self.inducing,
            )
        else:
            sloped = sloped.take(order)
            given = condition_on_slopes(
                self.covariance,
                z[:, order],
                sloped.terms(self.trend, x[order]) @ self.mixing,
                sloped.steps.rows(centred[order], xp.asarray(slopes)[order]),
                (self.nugget, sloped.nugget),
                sloped.along,
            )
        by_centre, by_term = given.process.doubt
        process = dataclasses.replace(
            given.process,
            coefficients=self.mixing @ given.process.coefficients,
            doubt=(by_centre, by_term @ self.mixing.T),
        )
        variance = self.known_variance
        if variance is None:
            variance = self.gain * given.misfit / given.freedom
        spread = safe_sqrt((centred**2).mean())
        component = Component(self, process, output_map, offset, spread + (spread == 0), variance)
        back = order.argsort()
        doubt = xp.maximum(given.left_out_variance[back] - self.nugget - noise, 0)
        return component, component.moments(centred - given.left_out[back], doubt, noise[:, None])


class Moments(NamedTuple):
    mean: Float[Array, "n m"]
    variance: Float[Array, "n m"]
    noise: Float[Array, "n m"]


@storable
class Component(eqx.Module):
    """`process` models the outputs, after `output_map` if there is one, less `offset`."""

    structure: Structure
    process: Process
    output_map: PowerMap | None
    offset: Float[Array, " m"]
    spread: Float[Array, ""]
    variance: Float[Array, " m"]

    def padded(self, with_variance: bool) -> "Component":
        """Only what a prediction needs, in one of a few shapes."""
        structure, noise = self.structure, self.structure.noise_model
        if noise is not None:
            noise = NoiseModel(noise.process.padded(1, True), noise.variance)
        unused: Any = dict.fromkeys(
            ["covariance", "mixing", "order", "inducing", "site_noise", "sloped"]
        )
        trend = structure.trend.padded()
        return dataclasses.replace(
            self,
            structure=dataclasses.replace(
                structure, trend=trend, noise_model=noise if with_variance else None, **unused
            ),
            process=self.process.padded(trend.size, with_variance),
        )

    def mean(self, x: Float[Array, "n d"], z: Float[Array, "k n"]) -> Float[Array, "n m"]:
        return self._mean(self.process.mean(self.process.correlations(z), self.structure.trend(x)))

    def predict(self, x: Float[Array, "n d"], z: Float[Array, "k n"], noise: Any = None) -> Moments:
        """`noise`, over the process variance, replaces that of a new run."""
        structure = self.structure
        k, f = self.process.correlations(z), structure.trend(x)
        centred = self.process.mean(k, f)
        if noise is None and structure.noise_model and structure.noise_levels is not None:
            shape = structure.noise_model(z, centred / self.spread)
            noise = shape[:, None] * structure.noise_levels[None]
        noise = np.zeros((len(x), 1)) if noise is None else noise
        return self.moments(centred, self.process.variance(k, f), noise)

    def draws(
        self, x: Float[Array, "n d"], z: Float[Array, "k n"], scores: Float[Array, "count n m"]
    ) -> Float[Array, "count n m"]:
        """Outputs at these numbers of the process's standard deviations from its mean."""
        k, f = self.process.correlations(z), self.structure.trend(x)
        doubt = self.process.variance(k, f)[:, None] + self.structure.term_doubt
        t = self.process.mean(k, f)[None] + safe_sqrt(doubt * self.variance[None])[None] * scores
        return self._mean(t.reshape(-1, t.shape[-1])).reshape(t.shape)

    def moments(
        self, centred: Float[Array, "n m"], doubt: Float[Array, " n"], noise: Float[Array, "n #m"]
    ) -> Moments:
        variance = (doubt[:, None] + self.structure.term_doubt) * self.variance[None]
        noise = (noise + self.structure.nugget) * self.variance[None]
        if self.output_map is not None:
            # The chord across the interval, since the map can bend much within it.
            t, step = centred + self.offset[None], 2 * safe_sqrt(variance + noise) + 1e-7
            (above, _), (_, past), (below, _) = map(
                self.output_map.inverse, (t + step, t, t - step)
            )
            stretch = ((above - below) / (2 * step)) ** 2
            variance, noise = variance * stretch + past**2, noise * stretch
        return Moments(self._mean(centred), variance, noise)

    def _mean(self, centred: Float[Array, "n m"]) -> Float[Array, "n m"]:
        t = centred + self.offset[None]
        if self.output_map is None:
            return t
        # Noise that passes through a curved map moves the mean.
        step = safe_sqrt(self.structure.nugget * self.variance)[None]
        return (self.output_map.inverse(t + step)[0] + self.output_map.inverse(t - step)[0]) / 2
