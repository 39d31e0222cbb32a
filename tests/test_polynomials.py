import itertools
import math

import jax
import numpy as np
import pytest
from helpers import normals, uniforms
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import lars_path

import jaxuq as uq
from jaxuq.polynomials import Criterion, basis, families, multi_indices
from jaxuq.polynomials._active_set import ActiveSet, Regression
from jaxuq.polynomials._paths import least_angle
from jaxuq.polynomials._ridge import best_ridge

FAMILIES = [
    (uq.Uniform(2, 5), "Legendre"),
    (uq.LogUniform(1e-4, 1), "Legendre"),
    (uq.Normal(200, 1), "Hermite"),
    (uq.LogNormal(3700, 4900), "Hermite"),
    (uq.Student(3), "arbitrary"),
    (uq.HalfCauchy(1), "arbitrary"),
    (stats.lognorm(2), "arbitrary"),
    (uq.Exponential(3), "Laguerre"),
    (uq.Gamma(2.5, scale=3), "Laguerre"),
    (uq.Beta(2, 5, -1, 4), "Jacobi"),
    (uq.Beta(0.5, 0.5), "Jacobi"),
    (uq.Beta(0.5, 1.5), "Jacobi"),
    (uq.Gumbel(1, 2), "arbitrary"),
    (uq.Weibull(2, 1), "arbitrary"),
    (uq.TruncatedNormal(0, 1, 10, 11), "arbitrary"),
    (stats.triang(0.3), "arbitrary"),
    (uq.KernelDensity(np.random.default_rng(0).gamma(2, size=300)), "arbitrary"),
]


@pytest.mark.parametrize(("marginal", "kind"), FAMILIES)
def test_families_are_orthonormal(marginal, kind):
    inputs = uq.Inputs({"x": marginal})
    u = np.linspace(-12, 12, 30001)
    values = basis(inputs, multi_indices(1, 8), inputs.from_normal(u[:, None]))
    gram = values.T * stats.norm.pdf(u) * (u[1] - u[0]) @ values
    assert families(inputs, 8).kinds == (kind,)
    assert_allclose(gram, np.eye(9), atol=2e-3 if isinstance(marginal, uq.KernelDensity) else 1e-5)


def test_numerical_family_reproduces_legendre_at_high_degree():
    x = np.linspace(-1, 1, 7)[:, None]
    values = basis(uq.Inputs({"x": stats.uniform(-1, 2)}), np.array([[25]]), x)
    assert_allclose(values, special.eval_legendre(25, x) * 51**0.5, atol=1e-6)


def test_basis_is_pure():
    inputs = uq.Inputs({"a": uq.Normal(0, 1), "b": uq.Uniform(-1, 1)})
    indices, x = np.array([[2, 1], [0, 0]]), np.array([1.5, 0.3])
    expected = [(1.5**2 - 1) / 2**0.5 * 3**0.5 * 0.3, 1]
    assert_allclose(jax.jit(basis)(families(inputs, 2), indices, x), expected)
    assert_allclose(jax.vmap(lambda x: basis(inputs, indices, x))(x[None])[0], expected)
    slope = jax.grad(lambda x: basis(inputs, indices, x)[0])(x)
    assert_allclose(slope, [1.5 * 6**0.5 * 0.3, expected[0] / 0.3])


@pytest.mark.parametrize(("q", "order"), [(1, None), (0.6, None), (1, 2), (0.8, 1)])
def test_truncation_matches_enumeration(q, order):
    expected = {
        alpha
        for alpha in itertools.product(range(7), repeat=4)
        if sum(a**q for a in alpha) <= 6**q + 1e-12 and np.count_nonzero(alpha) <= (order or 4)
    }
    indices = multi_indices(4, 6, q, order)
    assert sorted(map(tuple, indices.tolist())) == sorted(expected)
    assert (np.diff(indices.sum(axis=1)) >= 0).all()


def test_large_sets():
    assert len(multi_indices(200, 2)) == math.comb(202, 2)
    with pytest.raises(uq.InputError, match="more than 200,000 terms"):
        multi_indices(100, 10)


@pytest.fixture
def regression():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(40, 25)) @ rng.normal(size=(25, 25))
    return x, x[:, :6] @ rng.normal(size=6) + rng.normal(size=40)


def test_lasso_path_matches_scikit_learn(regression):
    x, y = regression
    coefficients = lars_path(x - x.mean(axis=0), y - y.mean(), method="lasso")[2]
    expected = [
        set(np.flatnonzero(abs(c) > 1e-12))
        for c in ((coefficients[:, 1:] + coefficients[:, :-1]) / 2).T
    ]
    active = ActiveSet(Regression(x.T.copy(), y[None], np.ones(len(y))), 25)
    path = [set(active.terms) for _ in least_angle(active, np.ones(25))]
    assert path == expected
    assert any(len(after) < len(before) for before, after in itertools.pairwise(path))


def test_shared_path_of_proportional_targets_is_plain_lar(regression):
    x, y = regression
    active = ActiveSet(Regression(x.T.copy(), np.stack([y, -2 * y]), np.ones(40)), 10)
    for _ in least_angle(active, np.ones(25)):
        pass
    assert list(active.terms) == list(
        lars_path(x - x.mean(axis=0), y - y.mean(), method="lar")[1][:10]
    )


def leave_one_out(design, y, penalty=0.0):
    errors = []
    for row in range(len(y)):
        rest, others = np.delete(design, row, 0), np.delete(y, row)
        errors.append(
            y[row] - design[row] @ np.linalg.solve(rest.T @ rest + penalty, rest.T @ others)
        )
    return np.mean(np.square(errors))


def test_updates_equal_a_fresh_fit(regression):
    x, y = regression
    active = ActiveSet(Regression(x.T.copy(), y[None], np.ones(len(y))), 25)
    for step in [3, 7, 1, 9, 12, -1, 20, -2, 7]:
        active.add(step, np.zeros(25)) if step > 0 else active.drop(-step)
    design = np.c_[np.ones(40), x[:, active.terms]]
    assert_allclose(active.coefficients[:, 0], np.linalg.lstsq(design, y)[0][1:])
    correction = 40 / (40 - 6) * (1 + np.trace(np.linalg.inv(design.T @ design)))
    score = Criterion("loo", 0.0)(active.residuals, active.leverage, active.spread, 6)
    assert math.exp(score) == pytest.approx(leave_one_out(design, y) * correction)


@pytest.mark.parametrize("rows", [40, 15])
def test_ridge_error_is_leave_one_out(regression, rows):
    x, y = (part[:rows] for part in regression)
    weights = np.linspace(0.5, 1.5, rows)
    error, strength = best_ridge(x.T, y[None], np.zeros((25, 0)), weights)
    penalty = np.diag([0] + [strength] * 25)
    design = np.c_[np.ones(rows), x] * weights[:, None] ** 0.5
    assert error == pytest.approx(leave_one_out(design, y * weights**0.5, penalty))


def test_bad_indices():
    with pytest.raises(uq.InputError, match="one column for each"):
        basis(uniforms(2), np.zeros((3, 3), int), np.zeros(2))
    with pytest.raises(uq.InputError, match="between 0 and"):
        basis(families(normals(1), 2), np.array([[3]]), np.zeros(1))
