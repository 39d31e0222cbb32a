"""Designs, Monte Carlo, and Sobol indices by sampling."""

from functools import partial

import numpy as np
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


GROUPS = {
    "designs": designs,
    "monte-carlo": monte_carlo,
    "sobol": sobol,
}
