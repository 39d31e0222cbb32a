"""Derivatives by the parameters of marginals and copulas, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxuq as uq
from jaxuq.inputs import parameter_slopes

MARGINALS = [
    (uq.Normal, dict(mean=1.0, std=2.0)),
    (uq.Uniform, dict(low=1.0, high=2.0)),
    (uq.LogUniform, dict(low=1.0, high=20.0)),
    (uq.LogNormal, dict(mean=3.0, std=2.0)),
    (uq.LogNormal.from_log, dict(log_mean=0.3, log_std=0.5)),
    (uq.TruncatedNormal, dict(loc=1.0, scale=2.0, low=0.0, high=4.0)),
    (uq.TruncatedNormal, dict(loc=1.0, scale=2.0, low=0.0)),
    (uq.Exponential, dict(rate=2.0)),
    (uq.Weibull, dict(shape=1.5, scale=2.0)),
    (uq.Gumbel, dict(mean=1.0, std=2.0)),
    (uq.HalfNormal, dict(scale=2.0)),
    (uq.HalfCauchy, dict(scale=2.0)),
    (uq.Gamma, dict(shape=2.5, scale=2.0)),
    (uq.Gamma, dict(shape=0.1, rate=2.0)),
    (uq.Beta, dict(alpha=2.0, beta=0.6, low=1.0, high=3.0)),
    (uq.Student, dict(df=3.0, loc=1.0, scale=2.0)),
]
SCORES = np.array([-3.1, -1.0, 0.013, 0.7, 3.3])
POINTS = np.random.default_rng(0).normal(size=(4, 3))


def differences(function, values, step=1e-5):
    return {
        name: np.subtract(*(function(values | {name: v + move}) for move in (step, -step)))
        / 2
        / step
        for name, v in values.items()
    }


def maps_of(marginal, x):
    parts = marginal.from_normal(SCORES), marginal.quantile(np.array([0.01, 0.6]))
    return jnp.concatenate([*parts, marginal.to_normal(x), marginal.log_pdf(x)])


@pytest.mark.parametrize(("kind", "values"), MARGINALS)
def test_every_parameter_of_a_marginal(kind, values):
    x = kind(**values).from_normal(SCORES[1:-1])
    expected = differences(lambda v: maps_of(kind(**v), x), values, 1e-6)
    inputs = uq.Inputs({"a": kind(**values)})
    slopes = parameter_slopes(jax.jit(lambda i: maps_of(i["a"], x)), inputs)
    assert list(slopes["a"]) == list(values)
    for name in values:
        np.testing.assert_allclose(slopes["a"][name], expected[name], rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize(("kind", "values"), MARGINALS[-3:])
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_marginal_is_made_from_traced_shapes(kind, values, transform):
    def drawn(values):
        return jax.jit(uq.Marginal.from_normal)(kind(**values), SCORES).sum()

    value, slopes = transform(jax.value_and_grad(drawn))(values)
    np.testing.assert_allclose(value, drawn(values), rtol=1e-12)
    assert slopes == pytest.approx(differences(drawn, values), rel=2e-5)


def matrix(ab, bc):
    return jnp.array([[1, ab, 0], [ab, 1, bc], [0, bc, 1]])


PAIRS = {"correlation(a, b)": 0.5, "correlation(b, c)": -0.3}
COPULAS = [
    (lambda *p: uq.GaussianCopula(matrix(*p)), PAIRS),
    (lambda ab, bc, df: uq.StudentCopula(matrix(ab, bc), df), PAIRS | {"df": 4.0}),
    (uq.ClaytonCopula, {"theta": 2.0}),
    (uq.GumbelCopula, {"theta": 2.0}),
    (uq.FrankCopula, {"theta": 2.0}),
    (lambda t: uq.BlockCopula({("c", "a"): uq.FrankCopula(t)}), {"theta(a, c)": -2.0}),
]


@pytest.mark.parametrize(("make", "values"), COPULAS)
def test_every_parameter_of_a_copula(make, values):
    def inputs_at(values):
        return uq.Inputs(dict.fromkeys("abc", uq.Normal(0, 1)), make(*values.values()))

    def total(inputs):
        maps = inputs.from_normal(POINTS) + inputs.to_normal(POINTS) ** 2
        return maps.sum() + inputs.log_pdf(POINTS).sum()

    slopes = parameter_slopes(jax.jit(total), inputs_at(values))["copula"]
    assert slopes == pytest.approx(differences(lambda v: total(inputs_at(v)), values), rel=1e-4)


def test_a_students_copula_takes_a_traced_df():
    def drawn(df):
        return uq.StudentCopula(matrix(0.5, 0.2), df).correlate(POINTS).sum()

    expected = (drawn(4.0001) - drawn(3.9999)) / 2e-4
    assert jax.jit(jax.grad(drawn))(4.0) == pytest.approx(expected, rel=1e-4)


def test_the_derivative_of_a_whole_pytree_lands_on_its_parameters():
    marginals = {"a": uq.Gamma(2.0, scale=3.0), "b": uq.Gamma(4.0, scale=1.0), "c": uq.Beta(2, 3)}
    inputs = uq.Inputs(marginals, uq.GaussianCopula(matrix(0.5, 0.2)))

    def total(inputs):
        return inputs.from_normal(POINTS).sum()

    whole, named = jax.jit(jax.grad(total))(inputs), parameter_slopes(jax.jit(total), inputs)
    assert whole["b"].shape == pytest.approx(named["b"]["shape"])
    assert whole["c"].beta == pytest.approx(named["c"]["beta"])
    assert 2 * whole.copula.correlation[0, 1] == pytest.approx(named["copula"]["correlation(a, b)"])
    assert not any(
        part.any() for part in jax.tree.leaves((whole["b"].standard, whole.copula.factor))
    )


def test_many_outputs_of_a_function_without_forward_mode():
    @jax.custom_vjp
    def ramp(value):
        return value * jnp.arange(12.0).reshape(3, 4)

    ramp.defvjp(lambda v: (ramp(v), None), lambda _, g: ((g * ramp(1.0)).sum(),))
    inputs = uq.Inputs({"a": uq.Exponential(2.0), "b": uq.Discrete([1, 2])})
    slopes = parameter_slopes(lambda i: ramp(i["a"].rate ** 2), inputs)
    np.testing.assert_allclose(slopes["a"]["rate"], ramp(4.0))
    assert slopes["b"] == {}


def test_a_traced_shape_that_is_not_valid_gives_nan():
    assert np.isnan(jax.jit(lambda k: uq.Gamma(k, scale=1.0).from_normal(0.0))(-1.0))


def test_derivatives_of_moments_match_closed_forms():
    inputs = uq.Inputs({"a": uq.Normal(1.0, 2.0), "b": uq.Gamma(2.5, scale=2.0), "k": 3.0})
    result = uq.moments(lambda x: jnp.stack([x[0] ** 2, x[1] * x[2]]), inputs, derivatives=True)
    # The means are m² + s² and k shape scale; the variances 4 m² s² + 2 s⁴ and k² shape scale².
    expected = {
        ("a", "mean"): ([2, 0], [32, 0]),
        ("a", "std"): ([4, 0], [80, 0]),
        ("b", "shape"): ([0, 6], [0, 36]),
        ("b", "scale"): ([0, 7.5], [0, 90]),
        ("k", "value"): ([0, 5], [0, 60]),
    }
    for (name, parameter), values in expected.items():
        found = result.derivatives[name][parameter]
        assert (abs(np.subtract(found[:2], values)) <= 4 * np.array(found.standard_error)).all()
        np.testing.assert_allclose(found[:2], values, rtol=1e-3)
    table = result.to_pandas()["value"]
    assert table["d variance / d b.scale", 1] == result.derivatives["b"]["scale"].variance[1]


def test_a_pce_under_its_own_inputs_has_derivatives():
    inputs = uq.Inputs({"a": uq.Normal(1.0, 2.0), "b": uq.Beta(2.0, 3.0)})
    x = uq.sample(inputs, 40, key=0)
    model = uq.fit(uq.PCE(degree=2), inputs, x, x[:, 0] ** 2 + x[:, 1])
    named = uq.moments(model, n=4096, derivatives=True)
    whole = jax.jit(jax.grad(lambda inputs: uq.moments(model, inputs, n=4096).mean))(inputs)
    assert named.calls == 0
    assert named.derivatives["b"]["alpha"].mean == pytest.approx(3 / 25, rel=1e-3)
    np.testing.assert_allclose([whole["a"].std, whole["b"].alpha], [4, 3 / 25], rtol=1e-2)


def test_derivatives_of_moments_by_a_correlation():
    inputs = uq.Inputs(dict.fromkeys("abc", uq.Normal(0, 2)), uq.GaussianCopula(matrix(0.5, 0.2)))
    found = uq.moments(lambda x: x[0] + x[1], inputs, derivatives=True).derivatives["copula"]
    assert found["correlation(a, b)"].variance == pytest.approx(8, rel=1e-3)


def test_a_jump_gives_nan_and_not_zero():
    inputs = uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.LogNormal.from_log(0, 0.3)})
    with pytest.warns(uq.UQWarning, match="jumps"):
        result = uq.moments(lambda x: (abs(x[0] - 0.5) > 0.4) + x[1], inputs, derivatives=True)
    assert np.isnan(result.derivatives["a"]["high"].mean)
    assert result.derivatives["b"]["log_mean"].mean == pytest.approx(np.exp(0.045), rel=1e-4)


def test_derivatives_of_moments_refuse_what_they_cannot_do():
    inputs = uq.Inputs({"a": uq.Normal(0, 1)})
    with pytest.raises(uq.InputError, match="fit a surrogate"):
        uq.moments(uq.BlackBox(sum), inputs, derivatives=True)
    with pytest.raises(uq.InputError, match="leave out failures"):
        uq.moments(jnp.sum, inputs, derivatives=True, on_failure="drop")
    with pytest.raises(uq.InputError, match=r"use jax\.grad"):
        jax.jit(lambda inputs: uq.moments(jnp.sum, inputs, derivatives=True))(inputs)
