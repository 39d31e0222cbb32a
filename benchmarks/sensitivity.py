"""Shapley effects, dependent inputs, derivative measures and screening."""

import importlib.util
import itertools
import math
import warnings
from functools import partial

import numpy as np
from SALib.analyze import dgsm as salib_dgsm
from SALib.analyze import morris as salib_morris
from SALib.sample import finite_diff
from SALib.sample import morris as salib_trajectories
from scipy.special import ndtri
from scipy.stats import qmc

import jaxuq as uq
from jaxuq.models import borehole, morris, piston

from .harness import clocked, compare, comparison_header, header, row, timed


def _jaxgsa():
    """That peer needs Python 3.12, so it is optional."""
    if importlib.util.find_spec("jaxgsa") is None:
        return print("jaxgsa is not installed, so its rows are left out.\n")
    import jaxgsa

    warnings.simplefilter("ignore", jaxgsa.JaxgsaWarning)
    return jaxgsa


def _compare(case, exact, ours, keys=20, **peers):
    """Each estimator is a function of a key. The error is the root mean square over `keys`."""

    def measured(estimator):
        timing = timed(partial(estimator, 1))
        gaps = [np.asarray(estimator(key + 1)) - exact for key in range(keys)]
        return timing, float(np.sqrt(np.mean(np.square(gaps))))

    own = measured(ours)
    for name, estimator in peers.items():
        compare(case, *own, name, *measured(estimator))


def _normals(count, copula):
    return uq.Inputs({f"u{i}": uq.Normal(0, 1) for i in range(count)}, copula)


def _box(inputs):
    bounds = [[m.low, m.high] for m in inputs.marginals]
    return {"num_vars": len(inputs), "names": list(inputs.names), "bounds": bounds}


def _indices(count, left):
    """First, total and Shapley, from `left(held)`, the share of variance that a set leaves."""
    everyone = frozenset(range(count))
    sets = (frozenset(s) for k in range(count + 1) for s in itertools.combinations(everyone, k))
    shares = {held: left(sorted(held)) for held in sets}
    effects = np.zeros(count)
    for held, share in shares.items():
        for i in everyone - held:
            effects[i] += (share - shares[held | {i}]) / (count * math.comb(count - 1, len(held)))
    first = [1 - shares[frozenset([i])] for i in range(count)]
    return np.array([first, [shares[everyone - {i}] for i in range(count)], effects])


def _linear_gaussian(weights, correlation):
    def left(held):
        known = correlation[held] @ weights
        explained = known @ np.linalg.solve(correlation[np.ix_(held, held)], known)
        return 1 - explained / (weights @ correlation @ weights)

    return _indices(len(weights), left)


def dependent():
    """Kucherenko's indices and Shapley effects of a linear NumPy model, under a Gaussian copula."""
    jaxgsa = _jaxgsa()
    comparison_header()
    if jaxgsa is None:
        return
    for count, n in (4, 2**14), (8, 2**12), (12, 2**10):
        weights = 1 / np.arange(1, count + 1)
        correlation = 0.7 ** abs(np.subtract.outer(range(count), range(count)))
        exact = _linear_gaussian(weights, correlation)
        inputs = _normals(count, uq.GaussianCopula(correlation))
        normal = {"dist": "gaussian", "mean": 0.0, "variance": 1.0}
        problem = jaxgsa.Problem.from_dict(dict.fromkeys(inputs.names, normal))
        problem = problem.with_correlation(correlation)

        model = uq.BlackBox(lambda x, weights=weights: x @ weights, vectorized=True)

        def peer(subsets, key, problem=problem, model=model, n=n):
            plan = jaxgsa.kucherenko.sample(
                problem, base_n=n, subsets=subsets, seed=key, verbose=False
            )
            found = jaxgsa.kucherenko.analyze(plan, model.function(plan.samples), verbose=False)
            return found.shapley().Sh if subsets == "all" else [found.S1, found.ST]

        def indices(key, model=model, inputs=inputs, n=n):
            found = uq.sobol(model, inputs, n=n, second_order=False, key=key)
            return [found.first, found.total]

        def effects(key, model=model, inputs=inputs, n=n):
            return uq.shapley(model, inputs, n=n, all_sets=True, key=key).effects

        case = f"{count} inputs, {n:,} base points"
        _compare(f"Kucherenko, {case}", exact[:2], indices, jaxgsa=partial(peer, "singletons"))
        _compare(
            f"Shapley, {case}",
            exact[2],
            effects,
            20 if count < 8 else 3,
            jaxgsa=partial(peer, "all"),
        )


def _bounds(model):
    """For uniform inputs, by central differences in the unit cube."""
    p = qmc.Sobol(len(model.inputs), rng=99).random(2**17) * (1 - 4e-7) + 2e-7

    def at(shift):
        return model(model.inputs.from_uniform(p + shift))

    slopes = np.array([(at(step) - at(-step)) / 2e-7 for step in 1e-7 * np.eye(p.shape[1])])
    return (slopes**2).mean(axis=1) / (np.pi**2 * at(0).var())


def derivatives():
    """Bounds on total indices, against central differences at 2^17 points."""
    jaxgsa = _jaxgsa()
    comparison_header()
    for name, model, n in ("Borehole", borehole, 2**10), ("Piston", piston, 2**14):
        box = _box(model.inputs)

        def ours(key, model=model, n=n):
            return uq.dgsm(model, model.inputs, n=n, key=key).bound

        def salib(key, model=model, n=n, box=box):
            x = finite_diff.sample(box, n, delta=1e-6, seed=key)
            return salib_dgsm.analyze(box, x, model(x), seed=key)["dgsm"]

        def autodiff(key, resamples=0, model=model, n=n, box=box):
            problem = jaxgsa.Problem(tuple(box["names"]), list(map(tuple, box["bounds"])))
            x = qmc.scale(qmc.Sobol(box["num_vars"], rng=key).random(n), *np.array(box["bounds"]).T)
            options = {"n_bootstrap": resamples, "key": key, "verbose": False}
            return jaxgsa.dgsm.analyze(problem, x, fn=model, **options).upper_bound

        exact = _bounds(model)
        peers = {"SALib": salib}
        if jaxgsa:
            peers["jaxgsa, no intervals"] = autodiff
            peers["jaxgsa, 100 resamples"] = partial(autodiff, resamples=100)
        _compare(f"{name}, {n:,} points", exact, ours, **peers)


def screening():
    """Morris's function as plain NumPy. Each tool's steps define its own mu*, so the error is
    that of mu* as a share of its sum, against the same tool with 10,000 trajectories."""
    jaxgsa = _jaxgsa()
    comparison_header()
    box = _box(morris.inputs)

    def ours(count, key):
        model = uq.BlackBox(morris, vectorized=True)
        return uq.morris(model, morris.inputs, trajectories=count, key=key).mu_star

    def salib(count, key):
        x = salib_trajectories.sample(box, count, seed=key)
        return np.asarray(salib_morris.analyze(box, x, morris(x), seed=key)["mu_star"])

    def other(count, key):
        problem = jaxgsa.Problem(tuple(box["names"]), list(map(tuple, box["bounds"])))
        plan = jaxgsa.morris.sample(problem, count, seed=key, verbose=False)
        return np.asarray(jaxgsa.morris.analyze(plan, morris(plan.samples), verbose=False).mu_star)

    tools = {"ours": ours, "SALib": salib} | ({"jaxgsa": other} if jaxgsa else {})
    limits = {}

    def gap(name, count, key):
        found = tools[name](count, key)
        return found / found.sum() - limits.get(name, 0)

    for name in tools:
        limits[name] = gap(name, 10_000, 99)
    for count in 20, 1000:
        _compare(f"{count:,} trajectories", 0.0, **{t: partial(gap, t, count) for t in tools})


def _exchangeable(weights, copula):
    """The indices of a linear model, by exact conditional draws.

    `correlate` draws each score given those before it, and any inputs can be put first. So the
    score's conditional covariance depends only on how many are held.
    """
    count = len(weights)
    a, b = np.split(ndtri(qmc.Sobol(2 * count, rng=0).random(2**17) + 2.0**-31), 2, axis=1)
    z = np.asarray(copula.correlate(a))
    gaps = (z - copula.correlate(np.c_[a[:, :k], b[:, k:]]) for k in range(count + 1))
    covariances = [gap.T @ gap for gap in gaps]

    def variance(held):
        ordered = weights[held + [i for i in range(count) if i not in held]]
        return ordered @ covariances[len(held)] @ ordered

    return _indices(count, lambda held: variance(held) / variance([]))


def neighbours():
    """Draws from neighbours at the default n, against exact draws, over five keys. The model is
    linear in normal scores, with weights that halve from one input to the next. The vine is fitted
    to 16,384 rows from the Gaussian copula, so its errors include those of that fit."""
    measures = "first", "total", "Shapley"
    header(
        "Copula",
        "Inputs",
        *(f"Error, {measure}" for measure in measures),
        "Least total",
        "Its estimate",
        "Coverage",
        "sobol, s",
        "shapley, s",
    )
    for count in 2, 4, 8, 12:
        weights, correlation = 0.5 ** np.arange(count), 0.6 + 0.4 * np.eye(count)
        gaussian = _normals(count, uq.GaussianCopula(correlation))
        rows = uq.sample(gaussian, 2**14, uq.SobolSequence(), key=0)
        copulas = {
            "Student, 3 df": uq.StudentCopula(correlation, 3.0),
            "Clayton, 2": uq.ClaytonCopula(2.0),
        } | ({"Vine": uq.VineCopula.from_data(rows)} if count <= 8 else {})
        for name, copula in copulas.items():
            inputs = _normals(count, copula)
            exact = (
                _linear_gaussian(weights, correlation)
                if name == "Vine"
                else _exchangeable(weights, inputs.copula)
            )
            found, inside, seconds = [], [], []
            for key in range(5):
                call = (lambda x, weights=weights: x @ weights), inputs
                sobol, first_time = clocked(partial(uq.sobol, *call, second_order=False, key=key))
                shapley, second_time = clocked(partial(uq.shapley, *call, key=key))
                intervals = sobol.interval("first"), sobol.interval("total"), shapley.interval()
                low, high = np.swapaxes(intervals, 0, 1)
                found.append([sobol.first, sobol.total, shapley.effects])
                inside.append((low <= exact) & (exact <= high))
                seconds.append([first_time, second_time])
            errors = np.sqrt(np.mean((np.array(found) - exact) ** 2, axis=(0, 2)))
            least = exact[1, -1], np.mean(found, axis=0)[1, -1]
            row(name, count, *errors, *least, f"{np.mean(inside):.0%}", *np.median(seconds, axis=0))


GROUPS = {
    "dependent": dependent,
    "derivatives": derivatives,
    "screening": screening,
    "neighbours": neighbours,
}
