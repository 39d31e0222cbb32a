"""Vines: evaluation against pyvinecopulib, selection, and margins."""

import sys

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import pyvinecopulib as pv
from helpers import joined, normals, random_vinecop
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import ndtr

import jaxuq as uq


def bent(count, seed=0):
    """The second column is a noisy parabola of the first, and the third is independent."""
    x = np.random.default_rng(seed).normal(size=(count, 3))
    x[:, 1] = x[:, 0] ** 2 + 0.3 * x[:, 1]
    return x


@pytest.mark.parametrize(("width", "trees", "seed"), [(2, 1, 0), (6, 5, 1), (7, 6, 2), (12, 2, 3)])
def test_evaluation_matches_pyvinecopulib(width, trees, seed):
    peer = random_vinecop(width, trees, seed)
    vine = uq.VineCopula.from_pyvinecopulib(peer)
    u = np.random.default_rng(0).normal(size=(300, width))
    z = vine.correlate(u)
    assert_allclose(ndtr(z), peer.inverse_rosenblatt(ndtr(u)), atol=1e-7)
    assert_allclose(ndtr(vine.decorrelate(z)), peer.rosenblatt(ndtr(z)), atol=1e-7)
    assert_allclose(vine.log_density(z), peer.logpdf(ndtr(z)), atol=1e-6)


def test_the_program_does_not_grow_with_the_vine():
    def length(width):
        vine = uq.VineCopula.from_pyvinecopulib(random_vinecop(width, 3))
        program = jax.make_jaxpr(uq.VineCopula.correlate)(vine, np.zeros(width))
        return str(program).count(" = ")

    assert length(40) < 1.1 * length(12)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("joe", [2.5]),
        ("joe", [12.0]),
        ("bb1", [0.8, 1.7]),
        ("bb6", [1.6, 1.5]),
        ("bb7", [2.0, 1.3]),
        ("bb8", [4.0, 0.7]),
        ("tawn", [0.4, 0.9, 3.0]),
        ("tawn", [1.0, 0.5, 2.0]),
    ],
)
def test_pyvinecopulibs_other_families(family, parameters):
    kind, values = getattr(pv.BicopFamily, family), np.array(parameters)[:, None]
    a, b, c, d = (pv.Bicop.from_family(kind, turn, values) for turn in (0, 90, 180, 270))
    rng = np.random.default_rng(0)
    u, far = rng.normal(size=(200, 3)).clip(-2, 2), rng.choice([-8.0, 0, 8], (50, 3))
    for pairs in [[a, b], [pv.Bicop()]], [[c, d], [b]]:
        peer = pv.Vinecop.from_structure(pv.DVineStructure([1, 2, 3]), pair_copulas=pairs)
        vine = uq.VineCopula.from_pyvinecopulib(peer)
        z = vine.correlate(u)
        assert_allclose(ndtr(u), peer.rosenblatt(ndtr(z)), atol=1e-6)
        assert_allclose(vine.log_density(z), peer.logpdf(ndtr(z)), atol=1e-5)
        assert_allclose(vine.decorrelate(vine.correlate(far)), far, atol=1e-6)
        assert np.isfinite([vine.correlate(9 * far)[:, 0], vine.log_density(9 * far)]).all()
    if family in ("bb8", "bb1"):
        jacobian = jax.jit(jax.jacrev(uq.VineCopula.correlate, 1))(vine, u[0])
        expected = (z[0] @ z[0] - u[0] @ u[0]) / 2 - vine.log_density(z[0])
        assert np.linalg.slogdet(jacobian)[1] == pytest.approx(expected, abs=1e-6)


def test_only_selection_needs_pyvinecopulib(monkeypatch):
    inputs = uq.Inputs.from_data(bent(300), copula="vine")
    monkeypatch.setitem(sys.modules, "pyvinecopulib", None)
    assert np.isfinite(inputs.log_pdf(uq.sample(inputs, 5, key=0))).all()
    with pytest.raises(ImportError, match="pip install pyvinecopulib"):
        uq.VineCopula.from_data(bent(300))


@pytest.mark.parametrize(
    ("copula", "found"),
    [
        (uq.ClaytonCopula(3.0), "Clayton"),
        (uq.GumbelCopula(2.0, rotation=90), "Gumbel"),
        (uq.StudentCopula([[1, 0.5], [0.5, 1]], 3), "Student"),
        (uq.StudentCopula(np.eye(2), 2), "Student"),
    ],
)
def test_a_known_family_is_found(copula, found):
    x, new = (uq.sample(joined(copula, 2), 2000, key=key) for key in (0, 1))
    vine = uq.VineCopula.from_data(x)
    assert found in repr(vine)
    assert vine.log_density(new).mean() > copula.log_density(new).mean() - 0.01


def test_dependence_that_is_not_monotone_is_found_and_matched_by_name():
    table = pd.DataFrame(bent(1500), columns=["a", "b", "c"])
    vine = uq.VineCopula.from_data(table)
    assert repr(vine).splitlines()[1:] in (
        ["  tree 1: a, b: nonparametric"],
        ["  tree 1: b, a: nonparametric"],
    )
    inputs = uq.Inputs.from_data(table[["c", "b", "a"]], copula=vine)
    assert inputs.copula.linked.tolist() == [False, True, True]
    c, b, a = uq.sample(inputs, 4000, key=0).T
    assert np.corrcoef(a**2, b)[0, 1] > 0.85 and abs(np.corrcoef(b, c)[0, 1]) < 0.05
    assert eqx.tree_equal(uq.VineCopula.from_data(table[::-1]), vine)
    assert "nonparametric" not in repr(uq.VineCopula.from_data(table, nonparametric=False))


@pytest.mark.parametrize(("rows", "width"), [(30, 4), (500, 12), (60, 100)])
def test_chance_dependence_is_not_kept(rows, width):
    tables = np.random.default_rng(0).normal(size=(20, rows, width))
    tables[..., 0], tables[..., 1] = tables[..., 0] > 0, tables[..., 1].round()
    assert sum(bool(uq.VineCopula.from_data(table).edges) for table in tables) <= 2


def test_ties_and_levels_keep_their_correlation():
    z = uq.sample(normals(4, 0.8), 2000, key=0)
    table = np.c_[z[:, 0] > 0.3, z[:, 1].round(), np.maximum(z[:, 2], 0), z[:, 3], np.ones(2000)]
    x = uq.sample(uq.Inputs.from_data(table, copula="vine"), 20_000, key=1)
    assert_allclose(np.corrcoef(x[:, :4].T), np.corrcoef(table[:, :4].T), atol=0.03)
    assert set(x[:, 1]) <= set(table[:, 1]) and set(x[:, 4]) == {1.0}


def test_faint_pairs_count_together():
    x = uq.sample(normals(25, 0.5), 200, key=0)
    found = uq.VineCopula.from_data(x).score_correlation()
    assert found.sum() == pytest.approx(np.corrcoef(x.T).sum(), rel=0.05)


def test_copies_of_a_column_stay_together():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    inputs = uq.Inputs.from_data(np.c_[a, 2 * a, -np.exp(a), b], copula="vine")
    x = uq.sample(inputs, 2000, key=0)
    assert_allclose(stats.spearmanr(x).statistic[0, 1:3], [1, -1], atol=2e-3)
    assert np.isfinite(inputs.log_pdf(x)).all()


def test_tables_that_are_too_wide_or_short():
    with pytest.raises(uq.InputError, match=r"100 columns.*gaussian.*trees=18"):
        uq.VineCopula.from_data(uq.sample(normals(100, 0.5), 200, key=0))
    with pytest.raises(uq.InputError, match="at least 10 rows"):
        uq.VineCopula.from_data(bent(6))
    vine = uq.VineCopula.from_data(uq.sample(normals(6, 0.5), 500, key=0), trees=2)
    assert {len(edge.given) for edge in vine.edges} == {0, 1}


def test_fixing_an_input_keeps_the_joint_distribution_of_the_rest(tmp_path):
    inputs = joined(uq.VineCopula.from_pyvinecopulib(random_vinecop(4)), 4)
    x = uq.sample(inputs, 30, key=0)
    model = uq.fit(uq.PCE(1), inputs, x, x.sum(axis=1))
    root = random_vinecop(4).order[-1] - 1
    name, rest = inputs.names[root], np.delete(np.arange(4), root)
    traced = eqx.filter_jit(lambda model, value: model.fix(**{name: value})(np.zeros(3)))
    assert traced(model, np.array(2.0)) == pytest.approx(2)

    uq.save(tmp_path / "fixed.uq", model.fix(**{name: 2.0}))
    fixed = uq.load(tmp_path / "fixed.uq")
    whole = uq.sample(inputs, 5000, key=1)[:, rest]
    assert fixed.inputs.whole is not None
    assert_array_equal(uq.sample(fixed.inputs, 5000, key=1), whole)
    for subject in fixed, uq.BlackBox(lambda x: 2 + x.sum()):
        result = uq.propagate(subject, fixed.inputs, 5000, key=1)
        assert result.mean == pytest.approx(2 + whole.sum(axis=1).mean())
    variance = uq.moments(lambda x: x[rest].sum(), inputs, n=2**14).variance
    assert uq.moments(fixed, n=2**14).variance == pytest.approx(variance)
