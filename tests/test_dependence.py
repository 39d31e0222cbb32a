"""Surrogates and analyses under dependent inputs."""

import jax
import numpy as np
import pytest
from helpers import fitted, joined, normals, random_vinecop, true_error
from numpy.testing import assert_allclose

import jaxuq as uq


def total(x):
    return x.sum(axis=-1)


def test_both_approaches_give_the_variance_of_a_correlated_sum():
    inputs = normals(2, 0.8)
    on_marginals = fitted(total, inputs, 30)
    resampled = uq.moments(on_marginals)
    assert resampled.calls and resampled.variance == pytest.approx(3.6, rel=1e-3)
    assert uq.moments(on_marginals, inputs.independent).variance == pytest.approx(2)

    transformed = fitted(total, inputs, 30, uq.Transformed(uq.PCE()))
    exact = uq.moments(transformed, inputs)
    assert not exact.calls and exact.variance == pytest.approx(3.6, rel=1e-10)
    other = uq.moments(transformed, normals(2, 0.7))
    assert other.calls and other.variance == pytest.approx(3.4, rel=1e-3)
    # The coefficients would give the first input 0.9 and the second 0.1.
    indices = uq.sobol(transformed)
    assert_allclose([indices.first, indices.total], [[0.9, 0.9], [0.1, 0.1]], atol=0.01)


@pytest.mark.parametrize("to", ["normal", "uniform"])
def test_moments_of_a_transformed_pce_are_those_of_its_samples(to):
    marginals = {"a": uq.Uniform(1, 2), "k": 3.0, "b": uq.Beta(2, 3), "c": uq.Uniform(-1, 1)}
    inputs = uq.Inputs(marginals, uq.BlockCopula({("c", "a", "b"): uq.GumbelCopula(1.5)}))
    model = fitted(total, inputs, 300, uq.Transformed(uq.PCE(5), to))
    exact, sampled = uq.moments(model), uq.moments(lambda x: model(x), inputs, n=2**15)
    assert not exact.calls and true_error(model, total, inputs) < 0.01
    assert_allclose([exact.mean, exact.variance], [sampled.mean, sampled.variance], rtol=3e-3)
    corners = np.array([[1.0, 3, 0, -1], [2, 3, 1, 1], [0.9, 3, 0, -1.1]])
    assert_allclose(model(corners), total(corners), atol=0.5 if to == "uniform" else 5)
    assert np.isfinite(jax.grad(model)(corners[2])).all()


def test_a_transformed_pce_under_a_vine_is_saved_and_refitted(tmp_path):
    inputs = joined(uq.VineCopula.from_pyvinecopulib(random_vinecop(3)), 3)
    x = uq.sample(inputs, 80, key=0)
    uq.save(tmp_path / "model.uq", uq.fit(uq.Transformed(uq.PCE(2)), inputs, x, total(x)))
    model = uq.load(tmp_path / "model.uq")
    assert_allclose(model(x), model.base(inputs.to_normal(x)))
    doubled = uq.moments(model.refit(2 * total(x)), inputs)
    assert not doubled.calls and doubled.variance == pytest.approx(4 * uq.moments(model).variance)


def test_a_discrete_input_rules_out_moments_from_coefficients():
    marginals = {"a": uq.Discrete([0, 1, 5]), "b": uq.Normal(0, 1)}
    inputs = uq.Inputs(marginals, uq.FrankCopula(4.0))
    model = fitted(total, inputs, 200, uq.Transformed(uq.PCE()))
    result, expected = uq.moments(model), uq.moments(total, inputs)
    assert result.calls and result.variance == pytest.approx(expected.variance, rel=0.02)


@pytest.mark.parametrize("method", [uq.PCE(), uq.MultiElement(uq.PCE())], ids=["PCE", "elements"])
def test_adaptive_fits_under_a_vine(method):
    inputs = joined(uq.VineCopula.from_pyvinecopulib(random_vinecop(3)), 3)

    def function(x):
        return x[..., 0] * x[..., 1] + np.sin(x[..., 2])

    assert true_error(uq.fit_adaptive(function, inputs, method, budget=60), function, inputs) < 0.01


@pytest.mark.parametrize(
    ("copula", "sampler"),
    [
        (uq.ClaytonCopula(2.0), uq.SMC()),
        (uq.VineCopula.from_pyvinecopulib(random_vinecop(2)), uq.DRAM()),
    ],
)
def test_calibration_under_a_dependent_prior(copula, sampler):
    marginals = {"a": uq.Normal(0, 1), "k": 1.0, "b": uq.Normal(0, 1), "c": uq.LogNormal(1, 0.2)}
    prior = uq.Inputs(marginals, uq.BlockCopula({("a", "b"): copula}))
    experiment = uq.Experiment(np.array(-1.5), conditions={"t": 1.0})
    noise = uq.GaussianNoise(std=0.4)
    posterior = uq.calibrate(lambda x: x[0] * x[4], prior, [experiment], noise, sampler, key=0)
    x = uq.sample(prior, 2**16, uq.SobolSequence(), key=0)
    weights = np.exp(-0.5 * ((x[:, 0] + 1.5) / 0.4) ** 2)
    expected = np.average(x[:, 2], weights=weights)
    assert abs(expected) > 0.2
    b = posterior.draws[..., posterior.names.index("b")]
    assert b.mean() == pytest.approx(expected, abs=0.07)


def test_with_noise_gives_the_distribution_of_measurements(tmp_path):
    inputs = uq.Inputs({"a": uq.Normal(0, 1), "b": uq.Normal(0, 1)}, uq.StudentCopula(np.eye(2), 5))
    x = uq.sample(inputs, 2000, key=0)
    y = x[:, 0] + np.random.default_rng(0).normal(0, 0.5, len(x))
    model = uq.fit(uq.PCE(degree=1), inputs, x, y)
    uq.save(tmp_path / "model.uq", model.with_noise())
    measured = uq.load(tmp_path / "model.uq")
    assert uq.moments(model).variance == pytest.approx(1, rel=0.05)
    assert uq.moments(measured).variance == pytest.approx(1.25, rel=0.05)
    assert uq.sobol(measured, n=2048).total[2] == pytest.approx(0.2, abs=0.03)
    assert measured.error < 0.01 and not measured.predict([0.0, 0, 1]).noise_variance
    with pytest.raises(uq.InputError, match="an input 'a' already"):
        model.with_noise("a")


def test_the_noise_of_several_outputs_keeps_its_correlation():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(1000, 1)), rng.normal(size=(1000, 2)) @ [[1, 0.5], [0, 0.87]]
    measured = uq.fit(uq.PCE(degree=1), None, x, 5 * x + noise).with_noise()
    gap = uq.moments(measured.map(lambda y: y[0] - y[1]), n=4096).variance
    assert gap == pytest.approx(np.var(noise @ [1, -1]), rel=0.05)


def test_a_transformed_model_knows_only_the_levels_that_were_run():
    inputs = uq.Inputs({"level": uq.Discrete([0, 1, 2, 5]), "b": uq.Normal(0, 1)})
    x = uq.sample(inputs, 60, key=0)
    model = uq.fit(uq.Transformed(uq.PCE()), inputs, x, x.sum(axis=1))
    assert model.predict([[3.5, 0], [5, 0]]).outside.tolist() == [True, False]
