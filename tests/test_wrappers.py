import jax
import numpy as np
import pytest
from helpers import fitted, true_error, uniforms
from numpy.testing import assert_allclose

import jaxuq as uq

TIMES = np.linspace(0, 1, 50)
FOUR, PAIRS = uniforms(4), [("x1", "x3"), ("x2", "x4")]


def curves(x):
    return np.exp(-np.outer(1 + 3 * x[:, 0], TIMES)) * np.cos(np.outer(2 + 4 * x[:, 1], TIMES))


def twins(x):
    return np.sin(3 * x[:, 0] * x[:, 2]) + np.sin(3 * x[:, 1] * x[:, 3]) + x[:, 0] * x[:, 1]


@pytest.mark.parametrize("method", [uq.PCE(), uq.Kriging()])
def test_truncation_counts_in_the_error_and_the_variance(method):
    model = fitted(curves, uniforms(2), 80, uq.Compressed(method, rank=2))
    x, error = uq.sample(uniforms(2), 2000, key=1), true_error(model, curves, uniforms(2))
    values = np.linalg.svd(curves(x) - curves(x).mean(axis=0), compute_uv=False) ** 2
    assert model.components.shape == (2, 50)
    assert error == pytest.approx(values[2:].sum() / values.sum(), rel=0.3)
    assert model.error == pytest.approx(error, rel=0.4)
    assert np.mean(uq.validate(model, x, curves(x)).coverage) > 0.9


def test_a_compressed_pce_keeps_its_exact_statistics():
    def lines(x):
        return np.outer(x[:, 0], TIMES) + np.outer(x[:, 1], 1 - TIMES) + 5

    model = fitted(lines, uniforms(2), 30, uq.Compressed(uq.PCE()))
    moments, shares = uq.moments(model), TIMES**2 / (TIMES**2 + (1 - TIMES) ** 2)
    assert len(model.components) == 2
    assert_allclose(moments.mean, 5.5)
    assert_allclose(uq.sobol(model).first[0], shares, atol=1e-9)


def test_small_outputs_are_not_drowned_by_large_ones():
    def mixed(x):
        return np.hstack([1e9 * curves(x), curves(x[:, ::-1])])

    model, x = fitted(mixed, uniforms(2), 80, uq.Compressed(uq.PCE())), np.full((1, 2), 0.3)
    assert_allclose(model(x)[:, 50:], curves(x), atol=5e-3)


def test_a_few_outputs_in_other_units_are_all_kept():
    model = fitted(lambda x: x**2 * [1e5, 1], uniforms(2), 30, uq.Compressed(uq.PCE()))
    assert model.output_errors.max() < 1e-12


def test_noise_on_long_curves_is_counted_once():
    def noisy(x):
        clean = np.outer(x[:, 0], np.linspace(0, 1, 600)) + x[:, 1:]
        return clean + 0.03 * np.random.default_rng(len(x)).normal(size=clean.shape)

    model = fitted(noisy, uniforms(2), 60, uq.Compressed(uq.PCE()))
    assert len(model.components) == 2
    assert model.error == pytest.approx(true_error(model, noisy, uniforms(2)), rel=0.2)


@pytest.mark.parametrize("method", [uq.PCE(), uq.Kriging()])
def test_symmetry_is_exact_and_saves_runs(method, tmp_path):
    model, plain = (fitted(twins, FOUR, 50, m) for m in (uq.Symmetric(method, PAIRS), method))
    x, error = uq.sample(FOUR, 500, key=1), true_error(model, twins, FOUR)
    assert_allclose(model(x), model(x[:, [1, 0, 3, 2]]), rtol=1e-9)
    assert error < true_error(plain, twins, FOUR) / 2
    assert error / 5 < model.error < 30 * error
    assert uq.validate(model, x, twins(x)).coverage > 0.8
    uq.save(tmp_path / "model.uq", model)
    assert_allclose(uq.load(tmp_path / "model.uq").predict(x).std, model.predict(x).std)
    y = twins(uq.sample(FOUR, 50, uq.LatinHypercube(), key=0))
    assert jax.grad(lambda y: model.refit(y)(x[0]))(y) @ y == pytest.approx(model(x[0]))


def test_a_false_symmetry_shows_in_the_error():
    model = fitted(lambda x: x[:, 0], uniforms(2), 40, uq.Symmetric(uq.PCE(), ["x1", "x2"]))
    assert model.error > 0.3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: uq.Compressed(uq.PCE(), rank=0), "rank must be"),
        (lambda: uq.Compressed(uq.PCE(), tolerance=1), "tolerance must"),
        (lambda: uq.Symmetric(uq.PCE(), [("a", "b"), ("c",)]), "equally many"),
        (lambda: fitted(curves, FOUR, 20, uq.Compressed(uq.Kriging(trend="simple"))), "known mean"),
        (lambda: uq.Symmetric(uq.PCE(), ["a", "a"]), "different inputs"),
        (lambda: uq.MultiElement(uq.Symmetric(uq.PCE(), PAIRS)), r"Symmetric\(MultiElement"),
        (lambda: fitted(twins, FOUR, 20, uq.Symmetric(uq.PCE(), ["x1", "q"])), "no input 'q'"),
        (
            lambda: uq.fit_adaptive(
                pytest.fail,
                uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.Uniform(0, 2)}),
                uq.Symmetric(uq.PCE(), ["a", "b"]),
                20,
            ),
            "one distribution",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(uq.InputError, match=message):
        make()
