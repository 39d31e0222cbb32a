"""`Auto()` against the best of its peers, and at size."""

import collections
import time

import numpy as np

import jaxuq as uq
from jaxuq import models

from . import peers
from .harness import header, relative_error, row
from .problems import UNTUNED, UNTUNED_FOR_AUTO, problem_of

_FLOOR = 1e-10
# These were among the functions on which the search's constants were chosen.
_TUNED = {
    "Ishigami": (models.ishigami, 15),
    "piston": (models.piston, 20),
    "borehole": (models.borehole, 10),
    "Sobol g (kinks)": (models.sobol_g, 30),
    "Morris": (models.morris, 20),
}


def _against_peers(problems):
    header(
        "Function",
        "Inputs",
        "Runs",
        "Error",
        "Best peer",
        "Its error",
        "Ratio",
        "Coverage",
        "Fit, s",
    )
    ratios, coverages = [], []
    for name, (problem, per_input) in problems.items():
        inputs, errors, own = problem.inputs, collections.defaultdict(list), []
        fresh = np.asarray(uq.sample(inputs, 5000, key=99))
        for key in range(3):
            x = np.asarray(uq.sample(inputs, per_input * len(inputs), uq.LatinHypercube(), key=key))
            start = time.perf_counter()
            model = uq.fit(uq.Auto(), inputs, x, problem(x))
            seconds = time.perf_counter() - start
            truth = uq.validate(model, fresh, problem(fresh))
            own.append((max(truth.error, _FLOOR), truth.coverage, seconds))
            for peer, mean in peers.every_surrogate(inputs, x, problem(x)):
                errors[peer].append(max(relative_error(mean(fresh), problem(fresh)), _FLOOR))
        best = min(errors, key=lambda peer: np.median(errors[peer]))
        (error, _, seconds), covered = np.median(own, axis=0), np.transpose(own)[1]
        ratios.append(error / np.median(errors[best]))
        coverages.extend(covered)
        span = f"{covered.min():.0%}-{covered.max():.0%}"
        row(
            name,
            len(inputs),
            len(x),
            error,
            best,
            np.median(errors[best]),
            ratios[-1],
            span,
            seconds,
        )
    print(
        f"\nRatio: geometric mean {np.exp(np.mean(np.log(ratios))):.2g}, worst {max(ratios):.2g}. "
        f"Coverage: mean {np.mean(coverages):.1%}, worst fit {min(coverages):.1%}."
    )


def untuned():
    """No constant was tuned on these functions. Medians of three designs; coverage is a range."""
    _against_peers(UNTUNED_FOR_AUTO)


def tuned():
    """The same, on functions that helped to choose the constants."""
    _against_peers(_TUNED)


def at_size():
    """Many rows, and many inputs."""
    wide = problem_of(
        lambda *x: np.sin(sum(v / (i + 1) for i, v in enumerate(x))) + abs(x[0] - x[50]),
        *[uq.Uniform(0, 1)] * 100,
    )
    header("Function", "Inputs", "Runs", "Fit, s", "Estimated error", "Error", "Coverage")
    for name, problem, count in ("robot arm", UNTUNED["robot arm"], 10_000), ("ridge", wide, 1000):
        x, fresh = (uq.sample(problem.inputs, n, key=n) for n in (count, 4000))
        start = time.perf_counter()
        model = uq.fit(uq.Auto(), problem.inputs, x, problem(x))
        seconds, truth = time.perf_counter() - start, uq.validate(model, fresh, problem(fresh))
        row(name, x.shape[1], count, seconds, model.error, truth.error, f"{truth.coverage:.1%}")


GROUPS = {"auto": untuned, "auto-tuned": tuned, "auto-size": at_size}
