"""Figures that need no peer."""

import numpy as np

import jaxuq as uq
from jaxuq import models

from .harness import header, in_new_process, row
from .problems import UNTUNED, problem_of


def ishigami():
    """`PCE()` on 100 runs of the Ishigami function: the worst of 20 designs of each kind."""
    problem = models.ishigami
    parts = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225])
    exact = (
        np.array([[parts[0], parts[1], 0], [parts[0] + parts[2], parts[1], parts[2]]]) / parts.sum()
    )
    fresh = uq.sample(problem.inputs, 20_000, key=99)
    header("Design", "Error", "Error of a Sobol index")
    for design in uq.LatinHypercube(), uq.SobolSequence(), uq.MonteCarlo():
        errors = []
        for key in range(20):
            x = uq.sample(problem.inputs, 100, design, key=key)
            model = uq.fit(uq.PCE(), problem.inputs, x, problem(x), validate=False)
            indices = uq.sobol(model)
            miss = abs(exact - [indices.first, indices.total]).max()
            errors.append((uq.validate(model, fresh, problem(fresh)).error, miss))
        row(type(design).__name__, *np.max(errors, axis=0))


# The last three put much of the error in tails that no run sees.
_HONESTY_PROBLEMS = {
    name: getattr(models, name)
    for name in ("beam", "borehole", "ishigami", "morris", "piston", "sobol_g")
} | {
    "tanh": problem_of(lambda a, b, c: np.tanh(a) + b * c / 2, *[uq.Normal(0, 1)] * 3),
    "ratio": problem_of(
        lambda a, b, c: c / (a + b), uq.LogNormal(1, 0.5), uq.Gamma(4, scale=1), uq.Gumbel(5, 1)
    ),
    "root": problem_of(
        lambda a, b, c: np.sqrt(a + b) * c, uq.Weibull(1.5, 2), uq.Exponential(1), uq.Uniform(1, 2)
    ),
}


def honesty():
    """`model.error` against the truth, floored at 1e-10; 5, 15 and 40 runs an input, 6 seeds."""
    header("Function", "Truth above 3x the estimate", "Median estimate / truth", "Coverage of 95%")
    results = {}
    for name, problem in (_HONESTY_PROBLEMS | UNTUNED).items():
        results[name] = []
        fresh = uq.sample(problem.inputs, 20_000, key=99)
        for runs in 5, 15, 40:
            for key in range(6):
                design = uq.LatinHypercube() if key % 2 else uq.MonteCarlo()
                x = uq.sample(problem.inputs, runs * len(problem.inputs), design, key=key)
                model = uq.fit(uq.PCE(), problem.inputs, x, problem(x))
                truth = uq.validate(model, fresh, problem(fresh))
                results[name].append(
                    (max(model.error, 1e-10) / max(truth.error, 1e-10), truth.coverage)
                )
    for name, fits in (results | {"all": np.concatenate(list(results.values()))}).items():
        ratios, coverage = np.transpose(fits)
        row(
            name,
            f"{(ratios < 1 / 3).sum()} of {len(ratios)}",
            np.median(ratios),
            f"{coverage.mean():.1%}",
        )


_LARGE_RUN = """
import time, jaxuq as uq
problem = uq.models.borehole
x = uq.sample(problem.inputs, 500, key=0)
model = uq.fit(uq.PCE(3, solver="ols"), problem.inputs, x, problem(x))
start = time.perf_counter()
uq.propagate(model, problem.inputs, 10**8, key=0, quantiles=[0.5, 0.999], thresholds=[250])
print(len(model.indices), time.perf_counter() - start)
"""


def memory():
    """1e8 samples with two quantiles and a threshold, in a new process (Linux only)."""
    terms, seconds, gigabytes = in_new_process(_LARGE_RUN)
    header("Terms", "Seconds", "Peak memory of the process, MB")
    row(int(terms), seconds, gigabytes * 1e9 / 2**20)


GROUPS = {"ishigami": ishigami, "honesty": honesty, "memory": memory}
