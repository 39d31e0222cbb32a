"""Stochastic Kriging on the cases of García-Merino's thesis (2024, Paper C), and on real data."""

import warnings

import numpy as np
import pandas as pd

import jaxuq as uq
from jaxuq import models

from .harness import data_file, header, row

_REPETITIONS = 100
_NAMES = "ordinary", "full PCE", "LAR-PCE", "default"


def _papers_method(trend):
    return uq.StochasticKriging(uq.kernels.Gaussian(), trend, optimal=False, warp=False)


def _scenario(problem, count, budget, degrees, q, published):
    """A row for each method. Without a `budget`, each site has one run of known variance."""
    sparse, full = degrees
    methods = {
        "ordinary": _papers_method("ordinary"),
        "LAR-PCE": _papers_method(uq.PCE(sparse, q, "lar")),
        **({"full PCE": _papers_method(uq.PCE(full, q, "ols"))} if full else {}),
        "default": uq.StochasticKriging(),
    }
    fresh = np.asarray(uq.sample(problem.inputs, 1000, uq.LatinHypercube(), key=999))
    truth, results = problem.mean(fresh), {name: [] for name in methods}
    for key in range(_REPETITIONS):
        x = np.linspace(0.3, 0.9, count)[:, None]
        if len(problem.inputs) > 1:
            x = np.asarray(uq.sample(problem.inputs, count, uq.LatinHypercube(), key=key))
        known = None if budget else problem.variance(x)
        x = np.repeat(x, uq.allocate(budget, problem.variance(x)), axis=0) if budget else x
        y = problem(x, key)
        for name, method in methods.items():
            model = uq.fit(method, problem.inputs, x, y, noise_variance=known, validate=False)
            prediction = model.predict(fresh)
            miss = abs(np.asarray(prediction.mean) - truth)
            covered = np.mean(miss**2 < 1.96**2 * np.asarray(prediction.variance))
            # The paper's NMAE is also divided by the number of validation points.
            results[name].append(
                (np.mean(miss**2) ** 0.5, miss.max() / truth.std() / 1000, covered)
            )
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    cells = [
        f"{means[name][0]:.3f} ({means[name][1]:.1e})" if name in means else "" for name in _NAMES
    ]
    row(count, *cells, f"{means['default'][2]:.0%}", published)


def _table(title):
    print(f"\n{title}\n")
    header(
        "Sites",
        "Ordinary",
        "Full PCE",
        "LAR-PCE",
        "Default",
        "Its coverage",
        "Paper: ordinary, LAR-PCE",
    )


def paper_c():
    """Mean RMSE (and NMAE) of 100 repetitions. Coverage is of the true mean, by `.variance`."""
    queues = (10, 6000, 5), (30, 2000, 10), (50, 1200, 16)
    for title, budget, published in [
        ("M/M/1 queue, known noise", None, ["0.787, 0.516", "0.810, 0.519", "0.832, 0.650"]),
        ("M/M/1 queue, 500 runs", 500, ["0.073, 0.067", "0.107, 0.084", "0.142, 0.127"]),
    ]:
        _table(title)
        for (count, length, degree), figures in zip(queues, published, strict=True):
            _scenario(models.mm1_queue(length), count, budget, (degree, None), 1.0, figures)
    _table("Egg-box, 1,280 runs")
    for count, degrees in (32, (9, 5)), (64, (11, 8)), (128, (12, 10)):
        _scenario(models.egg_box, count, 1280, degrees, 0.8, "")
    _table("Stochastic Ishigami, 2,560 runs")
    for count, degrees, figures in [
        (64, (6, 4), "2.169, 1.418"),
        (128, (8, 6), "1.421, 0.772"),
        (256, (9, 7), "0.983, 0.257"),
    ]:
        _scenario(models.stochastic_ishigami, count, 2560, degrees, 0.8, figures)


def motorcycle():
    """Silverman's motorcycle data, each row held out in five shuffles of ten folds."""
    if not (path := data_file("mcycle.csv")):
        return
    table = pd.read_csv(path)
    times, y = table.iloc[:, :1].to_numpy(), table.iloc[:, 1].to_numpy()
    phase = np.searchsorted([14, 40], times[:, 0])
    header("Method", "Time, ms", "Coverage", "Predicted scatter", "Held-out RMSE")
    for method in uq.StochasticKriging(), uq.Auto(), uq.Kriging():
        rows = []
        for shuffle in range(5):
            for test in np.array_split(np.random.default_rng(shuffle).permutation(len(y)), 10):
                with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                    model = uq.fit(method, None, np.delete(times, test, 0), np.delete(y, test))
                new = model.predict(times[test])
                miss = np.asarray(new.mean) - y[test]
                rows.append(
                    np.c_[phase[test], abs(miss) < 1.96 * new.std, new.noise_variance, miss**2]
                )
        rows = np.concatenate(rows)
        for label, chosen in {
            "under 14": [0],
            "14 to 40": [1],
            "over 40": [2],
            "all": [0, 1, 2],
        }.items():
            _, covered, noise, squares = rows[np.isin(rows[:, 0], chosen)].mean(axis=0)
            row(type(method).__name__, label, f"{covered:.1%}", noise**0.5, squares**0.5)


GROUPS = {"paper-c": paper_c, "motorcycle": motorcycle}
