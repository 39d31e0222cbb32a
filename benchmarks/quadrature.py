"""Projection on grids, and fits to gradients."""

import time
import warnings
from functools import partial

import jax
import numpy as np
import openturns as ot

import jaxuq as uq
from jaxuq.models import beam, borehole, ishigami, morris, piston, sobol_g

from . import peers
from .harness import compare, comparison_header, header, relative_error, row, timed
from .problems import UNTUNED, UNTUNED_FOR_AUTO


def _project(problem, degree, grid):
    method = uq.Projection(degree, grid)
    x = method.points(problem.inputs)
    with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
        return uq.fit(method, problem.inputs, x, problem(x))


def _openturns_projection(problem, degree, grid):
    """On the same nodes. Its inputs are the germs, which spares it their transformation."""
    basis, size = peers.total_degree(problem.inputs, degree)
    germs, width = basis.getMeasure(), len(problem.inputs)
    if grid == "gauss":
        experiment = ot.GaussProductExperiment(germs, [degree + 1] * width)
    else:
        rules = [ot.GaussProductExperiment(germs.getMarginal(i)) for i in range(width)]
        experiment = ot.SmolyakExperiment(rules, degree + 1)
    z, weights = experiment.generateWithWeights()
    families = uq.polynomials.families(problem.inputs, 1)
    y = problem(families.points(np.array(z).T))
    algorithm = ot.IntegrationExpansion(z, weights, y[:, None], germs, basis, size)
    algorithm.run()
    return lambda x: algorithm.getResult().getMetaModel()(families.germs(x).T)


def projection():
    """From the inputs to a fitted model, against OpenTURNS on the same grid; then `model.error`."""
    comparison_header()
    cases = [
        ("Ishigami", ishigami, 6, "gauss"),
        ("Ishigami", ishigami, 14, "gauss"),
        ("beam", beam, 4, "gauss"),
        ("circuit", UNTUNED["circuit"], 3, "gauss"),
        ("Ishigami", ishigami, 10, "sparse"),
        ("borehole", borehole, 2, "sparse"),
        ("borehole", borehole, 4, "sparse"),
        ("piston", piston, 5, "sparse"),
        ("corner peak", UNTUNED["corner peak"], 3, "sparse"),
    ]
    for name, problem, *plan in cases:
        fresh = uq.sample(problem.inputs, 5000, key=99)
        ours, theirs = (
            timed(partial(f, problem, *plan), 0.3) for f in (_project, _openturns_projection)
        )
        errors = [relative_error(each.result(fresh), problem(fresh)) for each in (ours, theirs)]
        case = f"{name}, {plan[1]} {plan[0]}, {len(ours.result.projector.sites):,} runs"
        compare(case, ours, errors[0], "OpenTURNS", theirs, errors[1])
    print()
    header(
        "Function", "Inputs", "Degree", "Runs", "Error", "Estimate", "Ratio", "Coverage", "Warns"
    )
    for name, (problem, _) in UNTUNED_FOR_AUTO.items():
        width, fresh = len(problem.inputs), uq.sample(problem.inputs, 5000, key=99)
        for degree in (4, 9) if width < 4 else (3, 5) if width < 10 else (3,):
            model = _project(problem, degree, None)
            found = uq.validate(model, fresh, problem(fresh))
            errors = float(found.error), float(model.error), float(model.error / found.error)
            verdict = float(found.coverage), "yes" if model.notes else "no"
            row(name, width, degree, len(model.projector.sites), *errors, *verdict)


def _runs(problem, n, key):
    x = uq.sample(problem.inputs, n, uq.LatinHypercube(), key=key)
    return x, problem(x), np.asarray(jax.jit(jax.vmap(jax.grad(problem)))(x))


def _gekpls(x, y, g, extra_points):
    """SMT's gradient-enhanced Kriging, on inputs scaled to [0, 1]."""
    from smt.design_space import DesignSpace
    from smt.surrogate_models import GEKPLS

    low, span = x.min(axis=0), np.ptp(x, axis=0)
    model = GEKPLS(
        design_space=DesignSpace(np.tile([0.0, 1.0], (len(low), 1))),
        n_comp=extra_points,
        extra_points=extra_points,
        print_global=False,
    )
    model.set_training_values((x - low) / span, y)
    for column, slopes in enumerate((g * span).T):
        model.set_training_derivatives((x - low) / span, slopes, column)
    with warnings.catch_warnings(action="ignore"):
        model.train()
    return lambda new: model.predict_values((new - low) / span)


def gradients():
    """Errors at equal runs without and with gradients; then `Kriging()` against SMT's GEKPLS."""
    cases = [
        ("Ishigami", ishigami, 40),
        ("beam", beam, 10),
        ("borehole", borehole, 20),
        ("piston", piston, 40),
        ("g-function", sobol_g, 40),
        ("Morris", morris, 25),
    ]
    header("Case", "Method", "Without", "With", "Estimate", "Coverage", "Fit, s")
    for name, problem, n in cases:
        (x, y, g), fresh = _runs(problem, n, 5), uq.sample(problem.inputs, 5000, key=99)
        for method in uq.PCE(), uq.Kriging():
            plain = uq.fit(method, problem.inputs, x, y, validate=False)
            start = time.perf_counter()
            model = uq.fit(method, problem.inputs, x, y, gradients=g)
            seconds, found = time.perf_counter() - start, uq.validate(model, fresh, problem(fresh))
            figures = found.error, model.error, found.coverage, seconds
            without = relative_error(plain(fresh), problem(fresh))
            row(f"{name}, {n} runs", type(method).__name__, without, *map(float, figures))
    print()
    comparison_header()
    for name, problem, n in cases[:4]:
        (x, y, g), fresh = _runs(problem, n, 5), uq.sample(problem.inputs, 5000, key=99)
        fit = partial(uq.fit, uq.Kriging(), problem.inputs, x, y, gradients=g, validate=False)
        ours, options = timed(fit, 0.3), []
        for extra in 2, len(problem.inputs):
            theirs = timed(partial(_gekpls, x, y, g, extra), 0)
            error = relative_error(theirs.result(fresh), problem(fresh))
            options.append((f"GEKPLS, {extra} extra points", theirs, error))
        error = relative_error(ours.result(fresh), problem(fresh))
        for option in options:
            compare(f"{name}, {n} runs", ours, error, *option)


GROUPS = {"projection": projection, "gradients": gradients}
