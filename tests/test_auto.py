import numpy as np
import pytest
from helpers import fitted, ishigami_indices, true_error, uniforms
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq import models
from jaxuq.surrogates._kriging import _methods
from jaxuq.surrogates._stacking import stacking_weights


def test_an_exact_expansion_stands_alone_and_gives_exact_indices():
    model = fitted(models.ishigami, models.ishigami.inputs, 150, uq.Auto())
    indices = uq.sobol(model)
    assert indices.calls == 0 and model.describe().startswith("PCE")
    assert_allclose(indices.first, ishigami_indices()[0], atol=1e-8)


def test_it_beats_each_plain_method_and_says_how():
    problem = models.borehole
    model, *plain = (
        fitted(problem, problem.inputs, 80, method)
        for method in (uq.Auto(), uq.PCE(), uq.Kriging())
    )
    error = true_error(model, problem, problem.inputs)
    assert error < min(true_error(other, problem, problem.inputs) for other in plain) / 5
    assert error / 4 < model.error < 10 * error
    assert "the output to the power" in repr(model) and len(model.candidates) == 6


def test_each_output_gets_its_own_choice():
    def both(x):
        return np.c_[x[:, 0] ** 5 * x[:, 1], 1e-6 * abs(x[:, 0] - 0.5) * np.exp(x[:, 1])]

    model = fitted(both, uniforms(2), 90, uq.Auto())
    x = uq.sample(uniforms(2), 500, key=1)
    exact, kinked = 1 - np.asarray(uq.validate(model, x, both(x)).r2)
    assert exact < 1e-14 and kinked < 2e-4


def test_noise_that_varies_is_found_without_replications():
    x = np.asarray(uq.sample(uniforms(1), 250, key=0))
    y = np.sin(6 * x[:, 0]) + (0.02 + 0.4 * x[:, 0]) * np.random.default_rng(0).normal(size=250)
    model = uq.fit(uq.Auto(), uniforms(1), x, y)
    scatter = np.sqrt(model.predict(np.array([[0.1], [0.9]])).noise_variance)
    assert_allclose(scatter, [0.06, 0.38], rtol=0.35)


def test_many_rows_get_inducing_points(monkeypatch):
    monkeypatch.setattr(_methods, "_MOST_EXACT_RUNS", 100)
    monkeypatch.setattr(_methods, "_MOST_INDUCING", 80)

    def cone(x):
        return np.hypot(*(x - 0.4).T) + x[:, 0]

    model = fitted(cone, uniforms(2), 250, uq.Auto())
    assert any("80 inducing points" in words for words, _ in model.candidates)
    assert true_error(model, cone, uniforms(2)) < 3 * model.error < 1e-3


def test_ones_own_candidates():
    method = uq.Auto([uq.PCE(degree=1), uq.Kriging()])
    model = fitted(lambda x: np.sin(6 * x[:, 0]), uniforms(1), 20, method)
    assert [type(member) for member in model.members] == [uq.GaussianProcess]
    with pytest.raises(uq.InputError, match="methods must be a list"):
        uq.Auto(uq.PCE())


def test_stacking_weighs_independent_errors_by_their_precision():
    residuals = np.random.default_rng(0).normal(size=(3, 4000, 1)) * [[[1]], [[2]], [[1e6]]]
    assert_allclose(stacking_weights(residuals, np.zeros(3)), [0.8, 0.2, 0], atol=0.05)
    assert stacking_weights(residuals, np.array([1e3, 0, 0]))[0] == 0
