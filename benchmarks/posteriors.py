"""Posteriors with known answers, for the benchmarks and the tests."""

import json
from typing import Any, NamedTuple

import diffrax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy import stats

import jaxuq as uq


class Reference(NamedTuple):
    """`arguments` are the first four of `calibrate`. The moments are of `scale` of the draws."""

    arguments: tuple
    mean: Any
    std: Any
    scale: Any = np.asarray

    def gaps(self, draws):
        """The largest error of a mean, in standard deviations, and of a standard deviation."""
        flat = self.scale(np.reshape(draws, (-1, len(self.std))))
        return abs((flat.mean(0) - self.mean) / self.std).max(), abs(
            flat.std(0) / self.std - 1
        ).max()


def solve(rates, start, times, parameters):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Tsit5(),
        0.0,
        times[-1],
        0.1,
        start,
        parameters,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(1e-5, 1e-5),
        max_steps=1000,
        throw=False,
    )
    return uq.checked(solution)


def _read(path):
    case = json.loads(path.read_text())
    return case["data"], case["reference"]


def kilpisjarvi(path):
    data, known = _read(path)
    year = np.array(data["x"], float)
    prior = uq.Inputs({"a": uq.Normal(data["pmualpha"], 100), "b": uq.Normal(0, 1 / 30)})
    noise = uq.GaussianNoise(uq.Uniform(0, 100))
    return Reference(
        (lambda x: x[0] + x[1] * year, prior, data["y"], noise), known["mean"], known["sd"]
    )


def lotka_volterra(path):
    data, known = _read(path)

    def rates(_, y, k):
        return jnp.array([(k[0] - k[1] * y[1]) * y[0], (k[3] * y[0] - k[2]) * y[1]])

    growth, meeting = uq.TruncatedNormal(1, 0.5, low=0), uq.TruncatedNormal(0.05, 0.05, low=0)
    start = uq.LogNormal.from_log(np.log(10), 1)
    prior = uq.Inputs(dict(a=growth, b=meeting, c=growth, d=meeting, hares=start, lynx=start))
    noise = uq.LogNormalNoise([uq.LogNormal.from_log(-1, 1)] * 2)
    observed = np.array([data["y_init"], *data["y"]])
    arguments = lambda x: solve(rates, x[4:], np.arange(21.0), x[:4]), prior, observed, noise
    return Reference(arguments, known["mean"], known["sd"])


def one_compartment(path):
    data, known = _read(path)

    def rate(t, level, k):
        return 15 * k[0] * jnp.exp(-k[0] * t) - k[2] / 2 * level / (k[1] + level)

    prior = uq.Inputs(dict.fromkeys(["ka", "Km", "Vm"], uq.HalfCauchy(1)))
    times, noise = np.array(data["times"], float), uq.LogNormalNoise(uq.HalfCauchy(1))
    arguments = lambda x: solve(rate, 0.0, times, x), prior, data["C_hat"], noise
    return Reference(arguments, known["mean_unconstrained"], known["sd_unconstrained"], np.log)


REFERENCES = {case.__name__: case for case in (kilpisjarvi, lotka_volterra, one_compartment)}


def correlated_gaussian(width=10):
    """The log-density for NumPy or JAX, of a point or of rows, and the standard deviations."""
    std, order = np.linspace(1, 10, width), np.arange(width)
    precision = np.linalg.inv(0.9 ** abs(order - order[:, None]) * np.outer(std, std))
    return lambda x: -((x @ precision) * x).sum(axis=-1) / 2, std


class Exact(NamedTuple):
    """`share` of the posterior has a positive first parameter."""

    prior: uq.Inputs
    log_likelihood: Any
    log_evidence: float
    share: float

    @property
    def arguments(self):
        noise = uq.Likelihood(lambda x, _: self.log_likelihood(x))
        return lambda x: x, self.prior, np.zeros(len(self.prior)), noise


def _box(width, half):
    return uq.Inputs({f"x{i + 1}": uq.Uniform(-half, half) for i in range(width)})


def linear_gaussian(width, std):
    rng = np.random.default_rng(width)
    design = rng.normal(size=(3 * width, width))
    y = design @ rng.normal(size=width) + std * rng.normal(size=len(design))
    covariance = np.linalg.inv(np.eye(width) + design.T @ design / std**2)
    mean = covariance @ design.T @ y / std**2
    return Exact(
        uq.Inputs({f"x{i + 1}": uq.Normal(0, 1) for i in range(width)}),
        lambda x: norm.logpdf(y, design @ x, std).sum(),
        stats.multivariate_normal(cov=design @ design.T + std**2 * np.eye(len(y))).logpdf(y),
        stats.norm.cdf(mean[0] / covariance[0, 0] ** 0.5),
    )


def two_modes(width, share, narrow, wide):
    def log_likelihood(x):
        parts = norm.logpdf(x, 3, narrow).sum(), norm.logpdf(x, -3, wide).sum()
        return jnp.logaddexp(np.log(share) + parts[0], np.log(1 - share) + parts[1])

    return Exact(_box(width, 10), log_likelihood, -width * np.log(20), share)


def banana(width):
    def log_likelihood(x):
        return norm.logpdf(x[0], 0.5, 0.5) + norm.logpdf(x[1:], x[0] ** 2, 0.1).sum()

    return Exact(_box(width, 15), log_likelihood, -width * np.log(30), stats.norm.cdf(1))
