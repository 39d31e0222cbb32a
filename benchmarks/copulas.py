"""Copulas: speed beside pyvinecopulib and OpenTURNS, and the talk's two approaches on CCPP."""

import warnings
from functools import partial

import numpy as np
import openturns as ot
import pandas as pd
import pyvinecopulib as pv
from jax.tree_util import Partial
from scipy import stats
from scipy.special import ndtr, ndtri

import jaxuq as uq
from jaxuq._core.evaluate import WORKERS, evaluate

from .harness import clocked, compare, comparison_header, data_file, header, row, timed

POINTS = 2**17
FAMILY = pv.BicopFamily
PARAMETRIC = [FAMILY.gaussian, FAMILY.student, FAMILY.clayton, FAMILY.gumbel, FAMILY.frank]


def _vinecop(families, width, trees):
    """A random structure, with Kendall's tau 0.5 in the first tree and less above it."""

    def pair(tree, edge):
        family, tau = families[(tree + edge) % len(families)], 0.5 / (tree + 1)
        if family == FAMILY.student:
            return pv.Bicop.from_family(family, 0, np.array([[np.sin(np.pi / 2 * tau)], [4.5]]))
        return pv.Bicop.from_family(family, 0, pv.Bicop.from_family(family).tau_to_parameters(tau))

    structure = pv.RVineStructure.sample(width, seeds=[1])
    structure.truncate(trees)
    pairs = [[pair(tree, edge) for edge in range(width - 1 - tree)] for tree in range(trees)]
    return pv.Vinecop.from_structure(structure=structure, pair_copulas=pairs)


def _vinecops():
    yield "5 families, 10 inputs, 45 pairs", _vinecop(PARAMETRIC, 10, 9)
    yield "5 families, 40 inputs, 77 pairs", _vinecop(PARAMETRIC, 40, 2)
    yield "Archimedean, 10 inputs, 45 pairs", _vinecop(PARAMETRIC[2:], 10, 9)
    p = _vinecop(PARAMETRIC, 6, 5).sample(2000, seeds=[1])
    controls = pv.FitControlsVinecop(family_set=[FAMILY.tll])
    yield "smoothed, 6 inputs, 15 pairs", pv.Vinecop.from_data(p, controls)


def _ways(method, copula, p, output):
    """From and to probabilities, as the peers work: on the host, then as the analyses run it."""
    inputs = uq.Inputs({f"p{i}": uq.Uniform(0, 1) for i in range(p.shape[1])}, copula)
    yield "NumPy", timed(lambda: output(method(inputs, p)), budget=0.5)
    yield "compiled", timed(lambda: output(evaluate(Partial(method, inputs), p)), budget=0.5)


def _same(values):
    return values


def _uniform_points(width):
    return np.random.default_rng(0).uniform(size=(POINTS, width))


def _gap(ours, theirs):
    """At the 99th percentile, since pyvinecopulib clips probabilities at 1e-10."""
    return float(np.quantile(abs(np.reshape(theirs, np.shape(ours)) - ours), 0.99))


def vine_speed():
    """131,072 points through the same vine. The peer has as many threads as compiled calls."""
    comparison_header("Gap")
    for case, vinecop in _vinecops():
        copula, p = uq.VineCopula.from_pyvinecopulib(vinecop), _uniform_points(vinecop.dim)
        x = vinecop.inverse_rosenblatt(p)
        for task, method, output, peer, points in [
            ("sample", uq.Inputs.from_uniform, _same, vinecop.inverse_rosenblatt, p),
            ("density", uq.Inputs.log_pdf, _same, vinecop.logpdf, x),
            ("Rosenblatt", uq.Inputs.to_normal, ndtr, vinecop.rosenblatt, x),
        ]:
            theirs = timed(partial(peer, np.asfortranarray(points), num_threads=WORKERS), 0.5)
            for way, ours in _ways(method, copula, points, output):
                gap = _gap(ours.result, theirs.result)
                compare(f"{case}: {task}, {way}", ours, gap, "pyvinecopulib", theirs, "")


def copula_speed():
    """131,072 points. OpenTURNS samples by its own `getSample`, so only densities have a gap."""
    comparison_header("Gap")
    correlation = 0.5 + 0.5 * np.eye(10)
    matrix = ot.CorrelationMatrix(correlation.tolist())
    for case, copula, peer in [
        ("Gaussian, 10 inputs", uq.GaussianCopula(correlation), ot.NormalCopula(matrix)),
        ("Student, 10 inputs", uq.StudentCopula(correlation, 4.5), ot.StudentCopula(4.5, matrix)),
        ("Clayton, 2 inputs", uq.ClaytonCopula(2.0), ot.ClaytonCopula(2.0)),
        ("Gumbel, 2 inputs", uq.GumbelCopula(2.0), ot.GumbelCopula(2.0)),
        ("Frank, 2 inputs", uq.FrankCopula(5.0), ot.FrankCopula(5.0)),
    ]:
        p = _uniform_points(peer.getDimension())
        theirs = timed(partial(peer.getSample, POINTS), 0.5)
        for way, ours in _ways(uq.Inputs.from_uniform, copula, p, _same):
            compare(f"{case}: sample, {way}", ours, "", "OpenTURNS", theirs, "")
        x = theirs.result
        theirs = timed(partial(peer.computeLogPDF, x), 0.5)
        for way, ours in _ways(uq.Inputs.log_pdf, copula, np.array(x), _same):
            gap = _gap(ours.result, np.array(theirs.result))
            compare(f"{case}: density, {way}", ours, gap, "OpenTURNS", theirs, "")


def _halves(table, count):
    for seed in range(count):
        shuffled = table.sample(frac=1, random_state=seed)
        yield shuffled.iloc[: len(table) // 2], shuffled.iloc[len(table) // 2 :]


def ccpp_distribution():
    """Ten random halves: Kolmogorov's distance from the held-out PE, and the error in MW."""
    if not (path := data_file("ccpp.csv")):
        return
    table = pd.read_csv(path)
    header("Copula", "Method", "Distance", "Worst", "With noise", "Worst", "MAE", "Fit, s")
    for copula, name, method in [
        ("independent", "PCE()", uq.PCE()),
        ("gaussian", "PCE()", uq.PCE()),
        ("vine", "PCE()", uq.PCE()),
        ("vine", 'Transformed(PCE(), "uniform")', uq.Transformed(uq.PCE(), "uniform")),
        ("vine", 'Transformed(PCE(), "normal")', uq.Transformed(uq.PCE(), "normal")),
    ]:
        figures = []
        for train, test in _halves(table, 10):

            def fit(x=train.drop(columns="PE"), y=train.PE, method=method, copula=copula):  # noqa: B008
                with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                    return uq.fit(method, uq.Inputs.from_data(x, copula=copula), x, y)

            model, seconds = clocked(fit)
            draws = (
                each(uq.sample(each.inputs, 2**15, uq.SobolSequence(), key=0))
                for each in (model, model.with_noise())
            )
            distances = [stats.ks_2samp(y, test.PE).statistic for y in draws]
            figures.append([*distances, np.mean(abs(np.asarray(model(test)) - test.PE)), seconds])
        mean, worst = np.mean(figures, axis=0), np.max(figures, axis=0)
        row(copula, name, mean[0], worst[0], mean[1], worst[1], mean[2], mean[3])
    floor = [stats.ks_2samp(train.PE, test.PE).statistic for train, test in _halves(table, 10)]
    row("none", "the training half's own PE", np.mean(floor), np.max(floor), "", "", "", "")


def vine_selection():
    """Held-out log-likelihood of the copula, a row, and seconds to fit. Three random halves."""
    header("Table", "Gaussian", "Parametric vine", "Vine", "Fit, s", "pyvinecopulib", "Its fit, s")
    for name in "ccpp.csv", "winequality-red.csv", "winequality-white.csv":
        if not (path := data_file(name)):
            continue
        table, figures = pd.read_csv(path, sep=None, engine="python").drop_duplicates(), []
        # Ranks of the whole table, so that every copula is judged on the same points.
        ranks = table.iloc[:, :-1].rank() / (len(table) + 1)
        for train, test in _halves(ranks, 3):
            vine, seconds = clocked(partial(uq.VineCopula.from_data, train))
            peer, peer_seconds = clocked(partial(pv.Vinecop.from_data, train.to_numpy()))
            parametric = uq.VineCopula.from_data(train, nonparametric=False)
            copulas = uq.GaussianCopula.from_data(train), parametric, vine
            ours = [copula.log_density(ndtri(test.to_numpy())).mean() for copula in copulas]
            figures.append([*ours, seconds, peer.logpdf(test.to_numpy()).mean(), peer_seconds])
        row(name, *np.mean(figures, axis=0))


GROUPS = {
    "vine-speed": vine_speed,
    "copula-speed": copula_speed,
    "vine-selection": vine_selection,
    "ccpp-distribution": ccpp_distribution,
}
