"""Fitting and evaluating polynomial chaos."""

from functools import partial

import numpy as np
import openturns as ot

import jaxuq as uq
from jaxuq.models import beam, borehole, ishigami, morris, piston, sobol_g

from . import peers
from .harness import compare, comparison_header, relative_error, timed
from .problems import UNTUNED


def _against_openturns(name, problem, n, method, degrees, key, validate=False):
    x, fresh = uq.sample(problem.inputs, n, key=key), uq.sample(problem.inputs, 20_000, key=99)
    y, truth = problem(x), problem(fresh)
    ours = timed(partial(uq.fit, method, problem.inputs, x, y, validate=validate))
    options = []
    for solver in "OMP", "LARS":
        for degree in degrees:
            theirs = timed(partial(peers.sparse_pce, problem.inputs, x, y, degree, solver))
            error = relative_error(theirs.result.getMetaModel()(fresh), truth)
            options.append((f"{solver}, degree {degree}", theirs, error))
    # The quickest of those within twice the error of its best.
    least = min(error for *_, error in options)
    peer = min((option for option in options if option[2] <= 2 * least), key=lambda o: o[1].warm)
    compare(f"{name}, {n} runs", ours, relative_error(ours.result(fresh), truth), *peer)


def fixed():
    """`PCE(degree)` with `validate=False`, against OpenTURNS on the same candidates."""
    comparison_header()
    cases = [("borehole", borehole, 500, 5, key) for key in range(3)]
    cases += [("Morris", morris, 1000, 3, key) for key in range(3)]
    cases += [
        ("beam", beam, 50, 4, 0),
        ("Ishigami", ishigami, 200, 12, 0),
        ("piston", piston, 3000, 5, 0),
    ]
    for name, problem, n, degree, key in cases:
        _against_openturns(name, problem, n, uq.PCE(degree), [degree], key)


def untuned():
    """As `fixed`, on functions that played no part in choosing the solvers' constants."""
    comparison_header()
    for name, n, degree in ("circuit", 400, 6), ("robot arm", 1000, 5), ("corner peak", 800, 3):
        _against_openturns(name, UNTUNED[name], n, uq.PCE(degree), [degree], 0)


def adaptive():
    """`PCE()`, against the best of OpenTURNS' solvers and degrees, picked in hindsight for free."""
    comparison_header()
    cases = [
        ("Ishigami", ishigami, 100, [6, 9, 12]),
        ("borehole", borehole, 100, [2, 3, 4]),
        ("g-function", sobol_g, 300, [2, 4, 5]),
        ("piston", piston, 1000, [4, 5, 6]),
    ]
    for name, problem, n, degrees in cases:
        for label, validate in ("", False), (" validated", True):
            _against_openturns(name + label, problem, n, uq.PCE(), degrees, 0, validate)


def evaluation():
    """`model(x)`, against OpenTURNS with the very same terms."""
    comparison_header()
    x = uq.sample(borehole.inputs, 500, key=0)
    model = uq.fit(uq.PCE(3, solver="ols"), borehole.inputs, x, borehole(x), validate=False)
    peer = peers.same_expansion(model)
    for n in 1, 1000, 500_000:
        fresh = uq.sample(borehole.inputs, n, key=1)
        ours, theirs = timed(partial(model, fresh)), timed(partial(peer, ot.Sample(fresh)))
        errors = [
            float(np.mean((np.ravel(t.result) - borehole(fresh)) ** 2) / borehole(x).var())
            for t in (ours, theirs)
        ]
        compare(
            f"{len(model.indices)} terms, batch of {n:,}",
            ours,
            errors[0],
            "OpenTURNS",
            theirs,
            errors[1],
        )


GROUPS = {"fixed": fixed, "untuned": untuned, "adaptive": adaptive, "evaluation": evaluation}
