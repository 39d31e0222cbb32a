"""Designs, Monte Carlo, Sobol indices by sampling, and calibration."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import openturns as ot
from SALib.analyze import sobol as salib_analysis
from SALib.sample import sobol as salib_design
from scipy.stats import qmc

import jaxuq as uq
from jaxuq.models import borehole, sobol_g

from . import peers
from .harness import compare, comparison_header, timed


def designs():
    """Space-filling Latin hypercubes of 8 inputs. The measure is the wrap-around discrepancy."""
    comparison_header("Discrepancy")
    for n in 50, 1000:
        ours = timed(partial(uq.sample, sobol_g.inputs, n, uq.LatinHypercube(), key=0))
        plain = ot.LHSExperiment(peers.distribution(sobol_g.inputs), n, True, True)
        annealed = timed(ot.SimulatedAnnealingLHS(plain, ot.SpaceFillingC2()).generate)
        swapped = timed(
            lambda n=n: qmc.LatinHypercube(8, optimization="random-cd", rng=0).random(n)
        )
        for peer, theirs in ("OpenTURNS", annealed), ("SciPy", swapped):
            errors = [qmc.discrepancy(np.array(t.result), method="WD") for t in (ours, theirs)]
            compare(f"{n} points", ours, errors[0], peer, theirs, errors[1])


def monte_carlo():
    """Mean, variance and two quantiles through a PCE. The error is that of the mean."""
    comparison_header()
    inputs, x = borehole.inputs, uq.sample(borehole.inputs, 500, key=0)
    model = uq.fit(uq.PCE(3, solver="ols"), inputs, x, borehole(x))
    function, source, exact = (
        peers.same_expansion(model),
        peers.distribution(inputs),
        uq.moments(model).mean,
    )

    def peer(n):
        y = function(source.getSample(n))
        return y.computeMean()[0], y.computeVariance(), y.computeQuantile([0.5, 0.99])

    for n in 10_000, 1_000_000:
        ours = timed(partial(uq.propagate, model, inputs, n, key=0, quantiles=[0.5, 0.99]))
        theirs = timed(partial(peer, n))
        errors = abs(ours.result.mean / exact - 1), abs(theirs.result[0] / exact - 1)
        compare(f"{n:,} samples", ours, errors[0], "OpenTURNS", theirs, errors[1])


def sobol():
    """Indices of the g-function by sampling. The error is the largest among the total indices."""
    comparison_header()
    parts = 1 / (3 * (1 + np.array([0, 1, 4.5, 9, 99, 99, 99, 99])) ** 2)
    exact = parts / (1 + parts) * np.prod(1 + parts) / (np.prod(1 + parts) - 1)
    problem = {"num_vars": 8, "names": list(sobol_g.inputs.names), "bounds": [[0, 1]] * 8}

    def peer(n):
        return salib_analysis.analyze(
            problem, sobol_g(salib_design.sample(problem, n, seed=1)), seed=1
        )["ST"]

    for n in 2**10, 2**15:
        ours, theirs = (
            timed(partial(uq.sobol, sobol_g, sobol_g.inputs, n=n)),
            timed(partial(peer, n)),
        )
        errors = [float(abs(total - exact).max()) for total in (ours.result.total, theirs.result)]
        compare(f"{n:,} base points", ours, errors[0], "SALib", theirs, errors[1])


def calibration():
    """A decay curve and its noise, 4 chains of 1,000 draws. The measure is the least bulk ESS."""
    comparison_header("ESS")
    t = np.linspace(0, 5, 40)

    def curve(x):
        return x[0] * jnp.exp(-x[1] * t) + x[2]

    observed = np.asarray(curve([3.0, 0.7, 1.0])) + 0.05 * np.random.default_rng(0).normal(size=40)
    prior = uq.Inputs({name: uq.Uniform(0, 10) for name in ("size", "rate", "floor")})

    def program():
        x = numpyro.sample("x", numpyro.distributions.Uniform(jnp.zeros(3), 10))
        std = numpyro.sample("std", numpyro.distributions.HalfNormal(1))
        numpyro.sample("y", numpyro.distributions.Normal(curve(x), std), obs=observed)

    def peer(key):
        options = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4, "progress_bar": False}
        sampler = numpyro.infer.MCMC(
            numpyro.infer.NUTS(program, dense_mass=True), chain_method="vectorized", **options
        )
        sampler.run(key)
        return jnp.dstack([*sampler.get_samples(group_by_chain=True).values()])

    noise = uq.GaussianNoise(uq.HalfNormal(1))
    ours = timed(partial(uq.calibrate, curve, prior, observed, noise, key=0))
    for name, run in ("numpyro", peer), ("numpyro in jit", jax.jit(peer)):
        theirs = timed(partial(run, jax.random.key(0)))
        ess = numpyro.diagnostics.effective_sample_size(np.asarray(theirs.result)).min()
        compare("3 inputs", ours, f"{ours.result.ess.min():.0f}", name, theirs, f"{ess:.0f}")


GROUPS = {
    "designs": designs,
    "monte-carlo": monte_carlo,
    "sobol": sobol,
    "calibration": calibration,
}
