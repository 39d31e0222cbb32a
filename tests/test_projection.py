import io
import itertools
import warnings

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ishigami_indices, normals, true_error, uniforms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxuq as uq
from jaxuq.models import borehole, ishigami

GRIDS = ["gauss", "sparse"]
INPUTS = uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.Normal(2, 0.3), "c": uq.LogNormal(1, 0.2)})
NEW = uq.sample(INPUTS, 7, key=1)


def function(x):
    return np.exp(x[:, 0]) * np.sin(x[:, 1]) + np.sqrt(x[:, 2] + x[:, 0])


def projected(function, inputs, degree, grid=None, **options):
    method = uq.Projection(degree, grid)
    x = method.points(inputs)
    return uq.fit(method, inputs, x, function(x), **options)


@pytest.mark.parametrize(
    ("marginal", "nodes"),
    [
        (uq.Uniform(-1, 1), special.roots_legendre(13)[0]),
        (uq.Normal(0, 1), special.roots_hermitenorm(13)[0]),
        (uq.LogNormal.from_log(0, 1), np.exp(special.roots_hermitenorm(13)[0])),
        (uq.Gamma(2.5, scale=1), special.roots_genlaguerre(13, 1.5)[0]),
        (uq.Beta(2, 4, -1, 1), special.roots_jacobi(13, 3, 1)[0]),
    ],
)
def test_nodes_are_the_classical_ones(marginal, nodes):
    assert_allclose(uq.Projection(12).points(uq.Inputs({"x": marginal}))[:, 0], nodes, atol=1e-13)


@pytest.mark.filterwarnings("ignore:.*has not converged")
@pytest.mark.parametrize("grid", GRIDS)
def test_every_term_is_recovered_without_aliasing(grid):
    marginals = [uq.Student(4), uq.Discrete([0, 1, 4]), uq.Constant(3), uq.Weibull(2, 1)]
    marginals += [uq.Discrete(np.arange(9)), uq.LogUniform(1, 100)]
    inputs = uq.Inputs(dict(zip("abcdef", marginals, strict=True)))
    x = uq.Projection(3, grid).points(inputs)
    assert len(np.unique(x.round(8), axis=0)) == len(x)
    assert set(x[:, 1]) <= {0, 1, 4} and set(x[:, 2]) == {3} and set(x[:, 4]) <= set(range(9))
    indices = projected(lambda x: x[:, 0], inputs, 3, grid).indices
    assert indices.sum(axis=1).max() == {"gauss": 14, "sparse": 3}[grid]
    wanted = np.random.default_rng(0).normal(size=(len(indices), 2))
    model = projected(lambda x: uq.polynomials.basis(inputs, indices, x) @ wanted, inputs, 3, grid)
    assert_allclose(model.coefficients, wanted, atol=1e-10)


@pytest.mark.parametrize("grid", GRIDS)
def test_moments_and_indices_match_closed_forms(grid):
    model, (first, total, variance) = (
        projected(ishigami, ishigami.inputs, 14, grid),
        ishigami_indices(),
    )
    moments, indices = uq.moments(model), uq.sobol(model)
    assert moments.calls == 0
    assert_allclose([moments.mean, moments.variance], [3.5, variance], rtol=1e-8)
    assert_allclose([indices.first, indices.total], [first, total], atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*has not converged")
def test_coefficients_match_openturns():
    ot = pytest.importorskip("openturns")
    model = projected(ishigami, ishigami.inputs, 5, "gauss")
    distribution = ot.JointDistribution([ot.Uniform(-np.pi, np.pi)] * 3)
    x, weights = ot.GaussProductExperiment(distribution, [6] * 3).generateWithWeights()
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * 3)
    y = ishigami(np.array(x))[:, None]
    theirs = ot.IntegrationExpansion(x, weights, y, distribution, basis, 56)
    theirs.run()
    ours = dict(zip(map(tuple, model.indices.tolist()), model.coefficients, strict=True))
    result, index = theirs.getResult(), basis.getEnumerateFunction()
    expected = [ours[tuple(index(rank))] for rank in result.getIndices()]
    assert_allclose(np.ravel(result.getCoefficients()), expected, atol=1e-11)


def test_nodes_that_span_many_decades_stay_apart():
    inputs = uq.Inputs({"a": uq.HalfCauchy(1.0), "b": uq.HalfCauchy(2.0)})
    model = projected(lambda x: np.log1p(x).sum(axis=1), inputs, 20)
    assert true_error(model, lambda x: np.log1p(x).sum(axis=1), inputs) < 1e-3


def test_the_smaller_grid_is_the_default():
    assert len(uq.Projection(8).points(ishigami.inputs)) == 9**3
    # The centre, two and three nodes along each axis, and four for each pair of inputs.
    assert len(uq.Projection(2).points(borehole.inputs)) == 1 + 8 * (2 + 2) + 28 * 4


HONESTY = {
    "entire": lambda x: np.exp(x @ [1, 0.5, 0.2]),
    "even": lambda x: 1 / (1 + x**2 @ [5, 2, 1]),
    "oblique kink": lambda x: np.maximum(x @ [1, 0.7, 0.3], 0.1),
    "jump": lambda x: (x[:, 0] + 0.4 * x[:, 1] > 0.15) + 0.3 * x[:, 2],
}


@pytest.mark.filterwarnings("ignore:.*has not converged")
@pytest.mark.parametrize(("name", "grid"), list(itertools.product(HONESTY, GRIDS)))
def test_error_and_intervals_are_honest(name, grid):
    f, inputs = HONESTY[name], uniforms(3, -1, 1)
    model, x = projected(f, inputs, 6, grid), uq.sample(inputs, 2000, key=1)
    assert 1 < model.error / true_error(model, f, inputs) < 100
    assert uq.validate(model, x, f(x)).coverage > 0.93
    assert not model.is_outside(x).any() and model.is_outside(np.array([[0, 1.01, 0]])).all()


@pytest.mark.parametrize(
    ("f", "marginal", "degree"),
    [(np.sqrt, uq.Exponential(1.0), 30), (np.sin, uq.Uniform(-1, 1), 2)],
)
def test_error_survives_small_last_coefficients(f, marginal, degree):
    inputs = uq.Inputs({"x": marginal})
    with warnings.catch_warnings(action="ignore"):  # three runs are too few
        model = projected(f, inputs, degree)
    assert 0.3 < model.error / true_error(model, f, inputs) < 30


@pytest.mark.parametrize("grid", GRIDS)
def test_order_units_and_rounding_change_nothing(grid):
    method = uq.Projection(5, grid)
    x = method.points(INPUTS)
    y, model = function(x), projected(function, INPUTS, 5, grid)
    table = pd.DataFrame(x, columns=INPUTS.names).sample(frac=1, random_state=0)
    read = pd.read_csv(io.StringIO(table[["c", "a", "b"]].to_csv(float_format="%.5g")), index_col=0)
    assert_array_equal(uq.fit(method, INPUTS, read, y[read.index]).coefficients, model.coefficients)

    inputs = uq.Inputs({"c": INPUTS["c"], "b": uq.Normal(2e11, 0.3e11), "a": uq.Uniform(0, 1e-9)})
    scale = np.array([1, 1e11, 1e-9])
    other = projected(lambda x: 1e-12 * function((x / scale)[:, ::-1]), inputs, 5, grid)
    assert_allclose(other(NEW[:, ::-1] * scale) * 1e12, model(NEW), rtol=1e-10)
    assert other.error == pytest.approx(model.error, rel=1e-4)


@pytest.mark.parametrize("grid", GRIDS)
def test_tensor_outputs_refit_and_files(grid, tmp_path, compilations):
    def tensor(x):
        return np.stack([function(x), x[:, 0] ** 2, 7 + 0 * x[:, 0], x[:, 1]], 1).reshape(-1, 2, 2)

    assert compilations(lambda: projected(tensor, INPUTS, 4, grid)) == 0
    model, y = projected(tensor, INPUTS, 5, grid), tensor(uq.Projection(5, grid).points(INPUTS))
    prediction = jax.jit(model.predict)(NEW)
    assert_allclose(prediction.mean, tensor(NEW), rtol=1e-4)
    assert not prediction.std[:, 1, 0].any() and model.output_errors[0, 1] < 1e-25
    assert jax.jacobian(model)(NEW[0])[0, 1, 0] == pytest.approx(2 * NEW[0, 0])
    doubled = model.refit(2 * y)
    assert_allclose(doubled.predict(NEW).std, 2 * prediction.std, rtol=1e-6)
    assert np.isnan(doubled.error) and np.isnan(projected(tensor, INPUTS, 2, validate=False).error)
    # The derivative of the mean is the quadrature rule.
    weights = jax.jit(jax.grad(lambda y: uq.moments(model.refit(y)).mean[0, 0]))(y)[:, 0, 0]
    assert_allclose([weights.sum(), weights @ y[:, 0, 1]], [1, 1 / 3])
    assert_allclose(eqx.filter_jit(lambda m, y: m.refit(y)(NEW))(model, y), prediction.mean)
    uq.save(tmp_path / "model.uq", model)
    loaded = uq.load(tmp_path / "model.uq").refit(2 * y)
    assert_array_equal(loaded.predict(NEW).std, doubled.predict(NEW).std)


def test_a_grid_that_misses_the_model_warns():
    with pytest.warns(uq.UQWarning, match="has not converged"):
        model = projected(lambda x: np.maximum(x.sum(axis=1), 0), normals(8), 3, validate=False)
    assert "converged" in model.notes[0]
    # Each point of this grid has one input at its mean.
    with pytest.warns(uq.UQWarning, match="same output"):
        projected(lambda x: x.prod(axis=1), normals(4), 3)


def test_runs_that_are_not_the_grid_are_refused():
    method = uq.Projection(3)
    x = method.points(INPUTS)
    y, moved = function(x), x.copy()
    moved[5, 1] += 0.01
    with pytest.raises(uq.InputError, match=r"lacks 1 of the 64 points.*row 9 "):
        uq.fit(method, INPUTS, np.delete(x, 9, axis=0), np.delete(y, 9))
    with pytest.raises(uq.InputError, match=r"Row 5 .*no node has 'b'"):
        uq.fit(method, INPUTS, moved, y)
    with pytest.raises(uq.InputError, match="not a point of Projection"):
        uq.fit(uq.Projection(4), INPUTS, x, y)
    with pytest.raises(uq.InputError, match="not None"):
        uq.fit(method, None, x, y)
    with pytest.raises(uq.InputError, match="noise_variance"):
        uq.fit(method, INPUTS, x, y, noise_variance=1.0)


def test_plans_that_cannot_work_are_refused():
    with pytest.raises(uq.InputError, match="copula"):
        uq.Projection(2).points(normals(2, 0.5))
    with pytest.raises(uq.InputError, match="390,625 points"):
        uq.Projection(4, "gauss").points(borehole.inputs)
    with pytest.raises(uq.InputError, match="over 1e15"):
        uq.Projection(30).points(uniforms(200))
    with pytest.raises(uq.InputError, match="degree"):
        uq.Projection(0)
    with pytest.raises(uq.InputError, match="grid"):
        uq.Projection(2, "smolyak")
