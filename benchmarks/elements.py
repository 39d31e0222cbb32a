"""Multi-element surrogates and adaptive designs."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxuq as uq
from jaxuq.models import drop_wave

from . import peers, tds_cases
from .harness import clocked, header, row, timed
from .problems import UNTUNED_FOR_AUTO

_ELEMENTS = uq.MultiElement(uq.PCK())
_RUNS = 360, 720, 1440, 2880
# García-Merino et al., Table 3: 1 - R² and seconds, for each number of cells along an input.
_PAPER = {
    1: ((1.589, 34), (0.870, 151), (0.863, 662), (2.65e-4, 2906)),
    2: ((1.208, 20), (1.198, 44), (0.497, 132), (2.56e-3, 595)),
    3: ((1.123, 29), (0.862, 42), (0.355, 86), (6.71e-3, 245)),
}


def _pooled(predicted, y):
    return float(np.mean((np.asarray(predicted) - y) ** 2, axis=0).sum() / y.var(axis=0).sum())


def _judge(function, inputs, count=20_000):
    x = np.asarray(uq.sample(inputs, count, key=99))
    y = np.asarray(function(x))
    return lambda model: _pooled(np.ravel(model(x)).reshape(y.shape), y)


def table():
    """`MultiElement(PCK(), splits)` on nested MIPT designs, without validation."""
    inputs, error_of = drop_wave.inputs, _judge(drop_wave, drop_wave.inputs)
    x = np.asarray(uq.sample(inputs, _RUNS[-1], uq.MIPT(), key=0))
    uq.fit(uq.Kriging(), inputs, x[:50], drop_wave(x[:50]))  # the optimiser compiles once
    header("Elements", "Runs", "Error", "Paper's", "Fit, s", "Paper's, s")
    for side, published in _PAPER.items():
        method = uq.MultiElement(uq.PCK(), (side, side))
        for n, (error, seconds) in zip(_RUNS, published, strict=True):
            runs = x[:n], drop_wave(x[:n])
            model, own = clocked(lambda m=method, r=runs: uq.fit(m, inputs, *r, validate=False))
            row(side**2, n, error_of(model), error, own, seconds)
    model, seconds = clocked(lambda: uq.fit_adaptive(drop_wave, inputs, _ELEMENTS, 1440, jit=True))
    row(f"{len(model.base.elements)}, by `fit_adaptive`", 1440, error_of(model), 0.355, seconds, 86)


def speed():
    """Nine elements on 2,880 runs of Drop-Wave, and the peer on the same runs."""
    inputs, error_of = drop_wave.inputs, _judge(drop_wave, drop_wave.inputs)
    x = np.asarray(uq.sample(inputs, 2880, uq.MIPT(), key=1))
    y = drop_wave(x)
    peer, theirs = clocked(lambda: peers.libkriging(x, y))
    header("Fit", "First, s", "Warm, s", "Error", "First ratio", "Warm ratio")
    row("pylibkriging", theirs, "", error_of(peer), "", "")
    for inner, validate in (uq.PCK(), False), (uq.PCK(), True), (uq.Kriging(), False):
        method = uq.MultiElement(inner, (3, 3))
        ours = timed(lambda m=method, v=validate: uq.fit(m, inputs, x, y, validate=v), 6)
        ratios = (f"{theirs / seconds:.0f}x" for seconds in ours[:2])
        name = f"`{type(inner).__name__}()`" + ", validated" * validate
        row(name, *ours[:2], error_of(ours.result), *ratios)


def _box(width):
    return uq.Inputs({f"x{k}": uq.Uniform(-1, 1) for k in range(width)})


_BROKEN = {
    "Jump along a line": (2, 200, lambda a, b: np.exp(a * b) + (2 + a) * (b - 1.7 * a > 0.3)),
    "Jump along a parabola": (2, 300, lambda a, b: np.cos(2 * a + b) - 1.5 * (b > a**2 - 0.4)),
    "Jump across an input": (3, 200, lambda a, b, c: np.where(b > 0.21, np.sin(2 * a), 2 + a * c)),
    "Jump on a plane": (4, 500, lambda a, b, c, d: a * d + np.sin(b) + 2 * (a + b - c + d > 0.2)),
    "Kink where two modes meet": (3, 300, lambda a, b, c: np.minimum(np.exp(a) + b, 1 + b * c)),
}


def jumps():
    """Median errors of three designs. The last gain is over the better global model."""
    names = "Global", "Elements", "Gain", "Adaptive global", "Adaptive elements", "Gain"
    header("Function", "Inputs", "Runs", *names)
    methods = uq.Kriging(), uq.MultiElement(uq.Kriging())
    for name, (width, n, formula) in _BROKEN.items():
        inputs, f = _box(width), uq.BlackBox(lambda x, g=formula: g(*x.T), vectorized=True)
        error_of, errors = _judge(f, inputs, 200_000), []
        for key in range(3):
            x = np.asarray(uq.sample(inputs, n, uq.LatinHypercube(), key=key))
            errors.append([error_of(uq.fit(m, inputs, x, f(x), validate=False)) for m in methods])
            errors[-1] += [error_of(uq.fit_adaptive(f, inputs, m, n, key=key)) for m in methods]
        whole, cut, *adaptive = np.median(errors, axis=0)
        gains = whole / cut, min(whole, adaptive[0]) / adaptive[1]
        row(name, width, n, whole, cut, gains[0], *adaptive, gains[1])


def criteria():
    """The error over that of a Latin hypercube of as many runs: geometric means of three keys."""
    trials = [(uq.Kriging(), c) for c in ("mepe", "variance", "mipt")]
    trials += [(uq.PCE(), c) for c in ("mepe", "d-optimal", "coherence")]
    header("Function", "Runs", *(f"{type(m).__name__}, {c}" for m, c in trials))
    every = []
    for name, (problem, per_input) in UNTUNED_FOR_AUTO.items():
        inputs, f = problem.inputs, uq.BlackBox(problem, vectorized=True)
        n, error_of, logs = per_input * len(inputs), _judge(problem, inputs), []
        for key in range(3):
            x = np.asarray(uq.sample(inputs, n, uq.LatinHypercube(), key=key))
            plain = {m: error_of(uq.fit(m, inputs, x, f(x), validate=False)) for m, _ in trials}
            chosen = (uq.fit_adaptive(f, inputs, m, n, key=key, criterion=c) for m, c in trials)
            ratios = zip(map(error_of, chosen), trials, strict=True)
            logs.append([np.log(max(e, 1e-12) / max(plain[m], 1e-12)) for e, (m, _) in ratios])
        every.append(np.mean(logs, axis=0))
        row(name, n, *np.exp(every[-1]))
    row("Geometric mean", "", *np.exp(np.mean(every, axis=0)))


def desorption():
    """`fit_adaptive` with `MultiElement(PCK())` over the box, and experiment EI on the result."""
    box, solve = tds_cases.BOX, jax.jit(jax.vmap(tds_cases.two_traps))
    x = np.asarray(uq.sample(box, 8192, key=99))
    solver = timed(lambda: solve(x))
    y, models = np.asarray(solver.result), []
    traps = [(f"enthalpy_{trap}", f"log10_density_{trap}") for trap in (1, 2)]
    header(
        "Symmetry", "Solves", "R²", "Its estimate", "Coverage", "Time, s", "Curve, µs", "Solver's"
    )
    for method, n in (_ELEMENTS, 10_800), (uq.Symmetric(_ELEMENTS, traps), 5400):
        model, seconds = clocked(
            lambda m=method, n=n: uq.fit_adaptive(tds_cases.two_traps, box, m, n, jit=True)
        )
        curves, coverage = timed(lambda m=model: m(x)), uq.validate(model, x, y).coverage
        scores = (f"{1 - error:.6f}" for error in (_pooled(curves.result, y), model.error))
        costs = (1e6 * each.warm / len(x) for each in (curves, solver))
        row("declared" * len(models), n, *scores, f"{np.mean(coverage):.1%}", seconds, *costs)
        models.append(model)
    function, _, observed, noise = tds_cases.ei_problem()
    measured = np.linspace(*tds_cases.TEMPERATURES[[0, -1]], len(observed))
    read = [
        uq.Experiment(observed, observe=lambda y: jnp.interp(measured, tds_cases.TEMPERATURES, y))
    ]
    print()
    header("EI", "Time, s", "ΔH 80%", "log N 80%")
    for name, model, data, sampler in [
        ("Solver, SMC", function, observed, uq.SMC()),
        ("Surrogate, DRAM", models[0], read, uq.DRAM()),
        ("Surrogate, NUTS", models[0], read, uq.NUTS()),
    ]:
        found, seconds = clocked(
            lambda m=model, d=data, s=sampler: uq.calibrate(m, box, d, noise, s, key=1)
        )
        regions = (found.hdr(each, 0.8) for each in ("enthalpy_1", "log10_density_1"))
        row(name, seconds, *(", ".join(f"({a:.4g}, {b:.4g})" for a, b in r) for r in regions))


GROUPS = {
    "drop-wave": table,
    "drop-wave-speed": speed,
    "jumps": jumps,
    "criteria": criteria,
    "tds-surrogate": desorption,
}
