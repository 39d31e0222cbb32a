"""What every surrogate promises. Add each new method to METHODS."""

import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, true_error
from numpy.testing import assert_allclose, assert_array_equal

import jaxuq as uq

METHODS = {
    "adaptive PCE": uq.PCE(),
    "fixed PCE": uq.PCE(degree=4, solver="lar"),
    "Kriging": uq.Kriging(),
    "sparse Kriging": uq.Kriging(inducing=45),
    "PCK": uq.PCK(),
    "stochastic Kriging": uq.StochasticKriging(uq.kernels.Matern52(), "linear"),
    "Auto": uq.Auto(),
    "elements": uq.MultiElement(uq.Kriging(), splits=2),
    "adaptive elements": uq.MultiElement(uq.PCE()),
    "compressed": uq.Compressed(uq.PCE()),
    "DRSM": uq.DRSM(),
    "transformed": uq.Transformed(uq.Kriging()),
}
INPUTS = uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.Normal(2, 0.3), "c": uq.LogNormal(1, 0.2)})
X = uq.sample(INPUTS, 60, uq.LatinHypercube(), key=0)
NEW = uq.sample(INPUTS, 7, key=1)


def function(x):
    return np.exp(x[:, 0]) * np.sin(x[:, 1]) + np.sqrt(x[:, 2] + x[:, 0])


def tensor(x):
    t = np.linspace(0, 1, 12).reshape(3, 4)
    return np.sin(np.multiply.outer(x[:, 0], t) + x[:, 1, None, None]) * t + np.multiply.outer(
        x[:, 2], t**2
    )


def tolerance(model, polynomial, kriging):
    """A Kriging mean is a sum of large terms that cancel, so it keeps fewer digits."""
    return polynomial if isinstance(model, uq.PolynomialChaos) else kriging


@pytest.fixture(scope="module", params=METHODS.values(), ids=METHODS)
def method(request):
    return request.param


@pytest.fixture(scope="module")
def model(method):
    return uq.fit(method, INPUTS, X, function(X))


def test_shapes_jit_and_vmap(model):
    expected = np.asarray(model(NEW))
    assert_allclose(expected, function(NEW), rtol=0.02)
    assert model(NEW[0]).shape == () and model(NEW[:0]).shape == (0,)
    assert_allclose(jax.jit(model)(NEW), expected)
    assert_allclose(jax.vmap(model)(NEW), expected)
    assert_allclose(jax.jit(lambda: model(NEW))(), expected)
    assert_allclose(eqx.filter_jit(lambda m, x: m(x))(model, NEW), expected)
    variance = jax.jit(model.predict)(NEW).variance
    assert_allclose(variance, model.predict(NEW).variance, rtol=tolerance(model, 1e-7, 1e-2))


def test_results_do_not_depend_on_the_batch(model):
    x = uq.sample(INPUTS, 9001, key=2)
    whole = np.asarray(model(x))
    assert_allclose(whole[-7:], model(x[-7:]))
    assert_allclose(whole[:300], jax.jit(model)(x[:300]))


def test_gradient_matches_differences(model):
    step = tolerance(model, 1e-6, 2e-3)
    ahead, behind = (model(NEW[0] + move * np.eye(3)) for move in (step, -step))
    slopes = jax.grad(model)(NEW[0])
    assert_allclose(slopes, (ahead - behind) / (2 * step), rtol=tolerance(model, 1e-6, 1e-4))


def test_intervals_cover(model):
    x = uq.sample(INPUTS, 2000, key=3)
    prediction = model.predict(x)
    low, high = prediction.interval(0.95)
    assert_allclose(prediction.mean, model(x))
    assert np.min(prediction.variance) >= 0
    assert np.mean((low <= function(x)) & (function(x) <= high)) > 0.85
    assert np.median(high - low) < 20 * np.std(prediction.mean - function(x))


def test_outside(model):
    assert np.mean(model.predict(uq.sample(INPUTS, 2000, key=3)).outside) < 0.01
    assert np.all(model.predict(np.array([[1.1, 2, 1], [0.5, 5, 1], [0.5, 2, 9]])).outside)


def test_tensor_outputs(method):
    model = fitted(tensor, INPUTS, 80, method)
    prediction = model.predict(NEW)
    assert prediction.variance.shape == model(NEW).shape == (7, 3, 4)
    assert model.predict(NEW[0]).output_factor.shape[:2] == (3, 4)
    assert np.all(np.sum(np.square(prediction.output_factor), -1) <= prediction.std**2 * (1 + 1e-9))
    assert true_error(model, tensor, INPUTS) < 1e-3 and model.error < 1e-3
    assert len(prediction.to_pandas()) == 7 * 12


def test_change_of_units(method, model):
    scale = np.array([1e-9, 1e11, 1])
    inputs = uq.Inputs({"a": uq.Uniform(0, 1e-9), "b": uq.Normal(2e11, 0.3e11), "c": INPUTS["c"]})
    scaled = uq.fit(method, inputs, X * scale, function(X) * 1e-12)
    assert_allclose(scaled(NEW * scale) * 1e12, model(NEW), rtol=tolerance(model, 1e-9, 1e-7))
    std = scaled.predict(NEW * scale).std * 1e12
    assert_allclose(std, model.predict(NEW).std, rtol=tolerance(model, 1e-5, 0.05))
    inferred = (
        uq.fit(method, None, X * s, function(X), validate=False)(NEW * s) for s in (1, scale)
    )
    assert_allclose(*inferred, rtol=1e-7)


def test_row_order_and_validation_leave_the_mean_alone(method, model):
    reversed_rows = uq.fit(method, INPUTS, X[::-1], function(X)[::-1])
    assert_array_equal(reversed_rows(NEW), model(NEW))
    assert reversed_rows.error == model.error
    unvalidated = uq.fit(method, INPUTS, X, function(X), validate=False)
    assert_array_equal(unvalidated(NEW), model(NEW))
    assert np.isnan(unvalidated.error)


def test_column_order_changes_nothing(method):
    x = X + 0.5 * X[:, :1]
    table = pd.DataFrame(x, columns=INPUTS.names)
    one, other = (uq.fit(method, None, t, function(X)) for t in (table, table[["c", "a", "b"]]))
    assert one.inputs.copula is not None
    assert one.error == pytest.approx(other.error, rel=1e-6)
    assert_allclose(one(table), other(table))


def test_tables_are_read_by_name(model):
    table = pd.DataFrame(NEW, columns=INPUTS.names).assign(remark="text")[["c", "remark", "a", "b"]]
    assert_array_equal(model(table), model(NEW))
    assert_allclose(model(INPUTS.unpack(NEW[0])), model(NEW[0]))
    with pytest.raises(uq.InputError, match="no column 'b'"):
        model(table.drop(columns="b"))
    with pytest.raises(uq.InputError, match=r"shape \(3,\) or \(n, 3\)"):
        model(NEW.T)


def test_refit_is_differentiable(model):
    y = function(X)
    doubled = model.refit(2 * y)
    assert_allclose(doubled(NEW), 2 * model(NEW))
    assert_allclose(doubled.predict(NEW).variance, 4 * model.predict(NEW).variance, rtol=1e-6)
    assert np.isnan(doubled.error)
    weights = jax.jit(jax.grad(lambda y: model.refit(y)(NEW[0])))(y)
    assert weights @ y == pytest.approx(model(NEW[0]))
    assert_allclose(eqx.filter_jit(lambda m, y: m.refit(y)(NEW))(model, jnp.asarray(y)), model(NEW))


def test_fix(model):
    fixed = model.fix(b=2.1)
    full = np.insert(NEW[:, [0, 2]], 1, 2.1, axis=1)
    assert fixed.inputs.names == ("a", "c") and 0 < fixed.error < 0.01
    assert_allclose(fixed.predict(NEW[:, [0, 2]]).std, model.predict(full).std)
    slope = jax.grad(lambda b: model.fix(b=b)(NEW[0, [0, 2]]))(2.1)
    assert slope == pytest.approx(jax.grad(model)(full[0])[1])
    assert_allclose(fixed.refit(2 * function(X))(NEW[:, [0, 2]]), 2 * model(full))
    with pytest.raises(uq.InputError, match="no input 'z'"):
        model.fix(z=1)


def test_map_carries_the_uncertainty(model):
    before, after = model.predict(NEW), model.map(lambda y: jnp.stack([y**2, -y])).predict(NEW)
    assert_allclose(after.mean[:, 0], before.mean**2)
    assert_allclose(after.std, np.c_[2 * before.mean * before.std, before.std])
    difference = model.map(lambda y: jnp.stack([y, y])).map(lambda y: y[0] - y[1])
    assert_allclose(difference.predict(NEW).std, 0, atol=1e-9)


def test_reloading_in_a_new_process(model, tmp_path):
    uq.save(tmp_path / "model.uq", model)
    script = (
        "import jax, numpy as np, jaxuq as uq; m = uq.load('model.uq');"
        "x = np.array([0.3, 2.2, 0.9]);"
        "print(m(x), m.predict(x).variance, m.error, *jax.grad(m)(x))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    x = np.array([0.3, 2.2, 0.9])
    expected = [model(x), model.predict(x).variance, model.error, *jax.grad(model)(x)]
    assert_allclose(np.array(printed.split(), float), expected, rtol=1e-13)


def test_a_second_fit_compiles_nothing(method, model, compilations):
    assert compilations(lambda: jax.jit(lambda x: x + 1)(1.0)) == 1
    assert (
        compilations(lambda: fitted(lambda x: np.cos(x.sum(axis=1)), INPUTS, 62, method, key=4))
        == 0
    )
    model(NEW)
    assert compilations(lambda: model.refit(X[:, 0])(X)) == 0
