"""Moments and Sobol indices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, ishigami_indices, normals, uniforms
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import ishigami, sobol_g


def summed(x):
    return x.sum(axis=-1)


@pytest.mark.parametrize("second_order", [True, False])
@pytest.mark.parametrize("model", [ishigami, uq.BlackBox(ishigami, vectorized=True)])
def test_ishigami_by_sampling(model, second_order):
    first, total, variance = ishigami_indices()
    result = uq.sobol(model, ishigami.inputs, n=2**16, second_order=second_order)
    assert_allclose([result.first, result.total], [first, total], atol=3e-3)
    assert result.variance == pytest.approx(variance, rel=2e-3)
    assert result.calls == 2**16 * (8 if second_order else 5)
    expected = np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]]) * total[2]
    assert_allclose(result.second, expected if second_order else np.nan, atol=3e-3)


def test_confidence_intervals_cover():
    parts = 1 / (3 * (1 + np.array([0, 1, 4.5, 9, 99, 99, 99, 99])) ** 2)
    variance = np.prod(1 + parts) - 1
    truth = {"first": parts / variance, "total": parts * (1 + variance) / (1 + parts) / variance}
    model, covered, moments_covered = uq.BlackBox(sobol_g, vectorized=True), [], []
    for key in range(20):
        indices = uq.sobol(model, sobol_g.inputs, n=1024, key=key)
        for name, value in truth.items():
            low, high = indices.interval(name)
            covered += list((low <= value) & (value <= high))
        moments = uq.moments(model, sobol_g.inputs, n=1024, key=key)
        for name, value in ("mean", 1), ("variance", variance):
            low, high = moments.interval(name)
            moments_covered.append(low <= value <= high)
    assert np.mean(covered) > 0.9 and np.mean(moments_covered) > 0.9
    assert indices.standard_error.total.max() < 0.05


def test_coefficients_give_exact_indices():
    model = fitted(lambda x: x[:, 0] + 2 * x[:, 0] * x[:, 1] + x.prod(axis=1), normals(3), 40)
    result = uq.sobol(model, normals(3))
    assert result.calls == 0
    assert_allclose([result.first, result.total], np.array([[1, 0, 0], [6, 5, 1]]) / 6, atol=1e-12)
    assert_allclose(result.second, np.array([[0, 4, 0], [4, 0, 0], [0, 0, 0]]) / 6, atol=1e-12)


@pytest.mark.parametrize("surrogate", [True, False])
def test_dependent_inputs(surrogate):
    inputs = normals(2, 0.8)
    model = fitted(summed, inputs, 30) if surrogate else summed
    assert uq.moments(model, inputs).variance == pytest.approx(3.6, abs=2e-3)
    result = uq.sobol(model, inputs)
    assert_allclose([result.first, result.total], [[0.9, 0.9], [0.1, 0.1]], atol=2e-3)
    assert result.second[0, 1] == pytest.approx(1 - 1.8, abs=4e-3)


def test_kucherenko_indices_of_a_general_linear_model():
    covariance = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    weights = np.array([1.0, -2.0, 0.5])
    inputs = uq.Inputs({name: uq.Normal(0, 1) for name in "abc"}, uq.GaussianCopula(covariance))
    result, variance = uq.sobol(lambda x: x @ weights, inputs), weights @ covariance @ weights
    assert_allclose(result.first, (covariance @ weights) ** 2 / variance, atol=2e-3)
    assert_allclose(
        result.total, weights**2 / np.diag(np.linalg.inv(covariance)) / variance, atol=2e-3
    )
    assert result.second[0, 1] + result.first[:2].sum() == pytest.approx(
        1 - result.total[2], abs=3e-3
    )


def test_another_distribution_than_the_basis():
    result = uq.moments(fitted(lambda x: x[:, 0], uniforms(1), 10), uniforms(1, 0, 0.5))
    assert (result.mean, result.variance) == pytest.approx((0.25, 1 / 48), rel=1e-5)


def test_wider_distribution_than_the_runs_warns():
    with pytest.warns(uq.UQWarning, match="outside the surrogate's training region"):
        assert uq.moments(fitted(lambda x: x[:, 0], uniforms(1), 10), uniforms(1, 0, 2)).notes


@pytest.mark.parametrize("high", [1.0, 0.999])
def test_inputs_are_matched_by_name(high):
    model = fitted(lambda x: x[:, 0] + 2 * x[:, 1], uniforms(3), 20)
    result = uq.sobol(model, uniforms(3, 0, high).subset(["x2", "x3", "x1"]))
    assert_allclose(result.first, [0.8, 0, 0.2], atol=1e-3)
    with pytest.raises(uq.InputError, match="takes the inputs"):
        uq.sobol(model, uq.Inputs({name: uq.Uniform(0, 1) for name in ("x2", "x1", "z")}))


@pytest.mark.parametrize("surrogate", [True, False])
def test_curves(surrogate):
    t = np.linspace(0, 2, 11)

    def curve(x):
        return x[..., :1] * t + x[..., 1:] * t**2

    result = uq.sobol(fitted(curve, normals(2), 20) if surrogate else curve, normals(2))
    assert result.first.shape == (2, 11) and np.isnan(result.first[:, 0]).all()
    assert_allclose(result.first[0, 1:], 1 / (1 + t[1:] ** 2), atol=2e-3)
    assert len(result.to_pandas()) == 22


def test_offsets_and_constant_inputs_cost_no_accuracy():
    inputs = uq.Inputs({"a": uq.Normal(0, 1), "fixed": 1e9, "b": uq.Normal(0, 2)})
    assert_allclose(uq.sobol(summed, inputs).first, [0.2, 0, 0.8], atol=1e-3)
    assert uq.moments(summed, inputs).variance == pytest.approx(5, rel=1e-3)


def test_moments_are_differentiable():
    def variance(std):
        return uq.moments(lambda x: 3 * x[0], uq.Inputs({"a": uq.Normal(1, std)}), n=4096).variance

    assert jax.grad(variance)(2.0) == pytest.approx(36, rel=1e-2)
    x = uq.sample(normals(2), 20, key=0)
    model = uq.fit(uq.PCE(1, solver="ols"), normals(2), x, summed(x))
    share = jax.jit(jax.grad(lambda a: uq.sobol(model.refit(a * x[:, 0] + x[:, 1])).first[0]))
    assert share(1.0) == pytest.approx(0.5)


def fails_above_half(x):
    return jnp.where(x[0] > 0.5, jnp.nan, x[0])


@pytest.mark.parametrize("analysis", [uq.moments, uq.sobol])
def test_a_failed_run_is_an_error_that_names_it(analysis):
    with pytest.raises(uq.ModelFailure, match=r"row \d+.*'x1': 0\.[5-9]"):
        analysis(fails_above_half, uniforms(2))


def test_failure_policies():
    with pytest.warns(uq.UQWarning, match="left out"):
        dropped = uq.moments(fails_above_half, uniforms(2), on_failure="drop")
    assert (dropped.mean, dropped.variance) == pytest.approx((0.25, 1 / 48), rel=1e-4)
    with pytest.warns(uq.UQWarning, match="set to 1"):
        assert uq.moments(fails_above_half, uniforms(2), on_failure=1).mean == pytest.approx(0.625)
    with pytest.raises(uq.InputError, match="bias"):
        uq.sobol(fails_above_half, uniforms(2), on_failure="drop")


def test_names_stay_text_in_html():
    html = uq.sobol(summed, uq.Inputs({"<script>": uq.Normal(0, 1)}), n=64)._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html


def test_a_failure_value_applies_under_jit():
    mean = jax.jit(lambda: uq.moments(fails_above_half, uniforms(2), n=1024, on_failure=1).mean)
    assert mean() == pytest.approx(0.625, abs=1e-3)


def test_a_constant_output_leaves_other_gradients_finite():
    model = fitted(lambda x: np.c_[0 * x[:, 0], abs(x[:, 0] - 0.4)], uniforms(1), 20)
    assert np.isfinite(jax.grad(lambda x: model.predict(x).interval().high[1])(np.array([0.3])))
