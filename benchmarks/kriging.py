"""Kriging's fit and predictions, beside its peers'."""

import subprocess
import sys

import equinox as eqx
import gpjax
import jax
import jax.numpy as jnp
import numpy as np

import jaxuq as uq
from jaxuq.models import borehole

from . import peers
from .harness import compare, comparison_header, header, relative_error, row, timed
from .problems import UNTUNED


def _runs(problem, count, key=0):
    x = np.asarray(uq.sample(problem.inputs, count, uq.LatinHypercube(), key=key))
    return x, problem(x)


def _fit(problem, x, y):
    return uq.fit(uq.Kriging(), problem.inputs, x, y, validate=False)


def fit():
    """`Kriging()` without validation, and pylibkriging's defaults; medians of three designs."""
    header("Case", "Warm, s", "Error", "Peer, s", "Peer's error", "Ratio", "Least ratio")
    cases = [("borehole", borehole, count) for count in (100, 500, 1500)]
    cases += [(name, problem, count) for name, problem in UNTUNED.items() for count in (100, 700)]
    for name, problem, count in cases:
        fresh, results = uq.sample(problem.inputs, 5000, key=99), []
        for key in range(3):
            x, y = _runs(problem, count, key)
            ours = timed(lambda: _fit(problem, x, y), 0.5)  # noqa: B023
            theirs = timed(lambda: peers.libkriging(x, y), 0.5)  # noqa: B023
            errors = [relative_error(t.result(fresh), problem(fresh)) for t in (ours, theirs)]
            results.append([ours.warm, errors[0], theirs.warm, errors[1], theirs.warm / ours.warm])
        *medians, ratio = np.median(results, axis=0)
        row(f"{name}, {count}", *medians, f"{ratio:.1f}x", f"{np.min(results, axis=0)[-1]:.1f}x")


_FIRST_CALL = """
import time, numpy as np, jaxuq as uq
{imports}
problem = uq.models.borehole
x = np.asarray(uq.sample(problem.inputs, {count}, uq.LatinHypercube(), key=0))
fresh = np.asarray(uq.sample(problem.inputs, 5000, key=99))
start, y = time.perf_counter(), problem(x)
mean = {call}
seconds = time.perf_counter() - start
print(seconds, np.mean((np.ravel(mean(fresh)) - problem(fresh)) ** 2) / problem(fresh).var())
"""


def first_call():
    """The first fit to the borehole function in a new process. The peers are already imported."""
    header("Runs", "Library", "First call, s", "Error")
    ours = "", "uq.fit(uq.Kriging(), problem.inputs, x, y, validate=False)"
    imports = "import smt.surrogate_models; from benchmarks import peers"
    calls = {
        name: (imports, f"peers.{name}(x, y)") for name in ("scikit_learn", "smt", "libkriging")
    }
    for count in 500, 1500:
        for name, (imports, call) in ({"jaxuq": ours} | calls).items():
            script = _FIRST_CALL.format(imports=imports, count=count, call=call)
            printed = subprocess.check_output([sys.executable, "-c", script], text=True)
            row(count, name, *map(float, printed.split()[-2:]))


def _gpjax_posterior(model, x, y):
    """GPJax's radial Matérn 5/2 on the same runs, conditioned once. It is the cheaper kernel."""
    lengths = jnp.asarray(np.minimum(model.lengths, 30 * x.std(axis=0)))
    kernel = gpjax.kernels.Matern52(lengthscale=lengths, variance=float(model.process_variance))
    constant = gpjax.mean_functions.Constant(jnp.asarray(y.mean()))
    prior = gpjax.gps.Prior(mean_function=constant, kernel=kernel)
    joint = prior * gpjax.likelihoods.Gaussian(obs_stddev=1e-4 * y.std())
    return joint.condition(gpjax.Dataset(X=jnp.asarray(x), y=jnp.asarray(y[:, None])))


def _gpjax_mean(posterior, x):
    """Straight from the cached weights and in pieces, which is quicker than GPJax's own call."""

    def piece(points):
        cross = posterior.prior.kernel.cross_covariance(points, posterior.train_data.X)
        return cross @ posterior.representer_weights + posterior.prior.mean_function(points)

    return jax.lax.map(piece, x.reshape(-1, 1000, x.shape[1])).ravel()


def _gpjax_moments(posterior, x):
    normal = posterior(x, covariance="diagonal")
    return normal.mean, normal.variance


def predict():
    """Predictions, against GPJax under jit with its factorisation cached."""
    comparison_header()
    for name, problem, count, points in [
        ("borehole", borehole, 500, 100_000),
        ("circuit", UNTUNED["circuit"], 100, 1_000_000),
        ("corner peak", UNTUNED["corner peak"], 1500, 20_000),
        ("robot arm", UNTUNED["robot arm"], 300, 1000),
    ]:
        x, y = _runs(problem, count)
        model = _fit(problem, x, y)
        posterior = _gpjax_posterior(model, x, y)
        fresh = np.asarray(uq.sample(problem.inputs, points, key=99))
        for what, at, ours, theirs in [
            ("mean", fresh, model, _gpjax_mean),
            ("and variance", fresh[: points // 10], model.predict, _gpjax_moments),
        ]:
            theirs, there = eqx.filter_jit(theirs), jax.device_put(at)
            timings = timed(lambda: ours(at)), timed(lambda: theirs(posterior, there))  # noqa: B023
            errors = [relative_error(jax.tree.leaves(t.result)[0], problem(at)) for t in timings]
            case = f"{name}, {count} runs: {what}, {len(at):,}"
            compare(case, timings[0], errors[0], "GPJax", timings[1], errors[1])


def likelihood():
    """The jitted likelihood and its gradient, against GPJax's, which is found by autodiff."""
    header("Runs", "First, s", "Warm, s", "GPJax first, s", "GPJax warm, s", "Warm ratio")
    for count in 500, 1500:
        x, y = _runs(borehole, count)
        x, y = jnp.asarray((x - x.mean(axis=0)) / x.std(axis=0)), jnp.asarray(y / y.std())
        kernel, lengths = uq.kernels.Matern52(form="radial"), jnp.full(8, 3.0)
        prior = gpjax.gps.Prior(
            mean_function=gpjax.mean_functions.Constant(),
            kernel=gpjax.kernels.Matern52(lengthscale=lengths),
        )
        joint, data = prior * gpjax.likelihoods.Gaussian(), gpjax.Dataset(X=x, y=y[:, None])
        own = eqx.filter_jit(jax.value_and_grad(uq.kriging_log_likelihood))
        peer = eqx.filter_jit(eqx.filter_value_and_grad(gpjax.objectives.conjugate_mll))
        ours = timed(lambda: own(lengths, x, y, kernel=kernel))  # noqa: B023
        theirs = timed(lambda: peer(joint, data))  # noqa: B023
        row(count, *ours[:2], *theirs[:2], f"{theirs.warm / ours.warm:.1f}x")


GROUPS = {
    "kriging-fit": fit,
    "kriging-first-call": first_call,
    "kriging-predict": predict,
    "kriging-likelihood": likelihood,
}
