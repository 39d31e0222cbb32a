import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, normals, uniforms
from numpy.testing import assert_allclose
from scipy import stats

import jaxuq as uq
from jaxuq._core.evaluate import evaluate
from jaxuq.calibration._likelihood import Joint

TIMES = np.linspace(0.2, 2, 5)
RNG = np.random.default_rng(0)
POINT = np.array([0.7, 0.4])
DATA = 1 + RNG.random((3, 5))
USED = np.array([[1, 1, 0, 1, 0], [1, 0, 0, 1, 1], [1, 1, 0, 1, 1]], bool)
CORRELATION = 0.6 ** abs(np.arange(5) - np.arange(5)[:, None])
PRIOR = uq.Gamma(2, rate=2)


def curve(x):
    return 1 + x[..., :1] * jnp.exp(-x[..., 1:2] * TIMES.reshape((1,) * (x.ndim - 1) + (5,)))


MEAN = np.asarray(curve(POINT))


def log_likelihood(observed, noise, unknowns=(), model=curve, prior=None, error=None):
    joint = Joint(model, prior or uniforms(2), observed, noise, error, True)
    return float(evaluate(joint.kernel, np.r_[POINT, unknowns][None])[0]), joint.parameters.names[
        2:
    ]


def dense(values, mean, each, shared=0.0, used=None):
    """Every measurement in one multivariate normal."""
    used = (
        np.ones(values.size, bool) if used is None else np.broadcast_to(used, values.shape).ravel()
    )
    ones = np.ones((len(values),) * 2)
    covariance = np.kron(np.eye(len(values)), each) + np.kron(ones, shared + 0 * each)
    residual = (values - mean).ravel()[used]
    return stats.multivariate_normal(cov=covariance[used][:, used]).logpdf(residual)


def matern(std, length):
    h = 5**0.5 * abs(TIMES - TIMES[:, None]) / length
    return std**2 * (1 + h + h**2 / 3) * np.exp(-h)


G, D = uq.GaussianNoise, uq.Discrepancy
SCALED = CORRELATION * np.outer(TIMES, TIMES)


@pytest.mark.parametrize(
    ("noise", "unknowns", "each", "shared"),
    [
        (G(TIMES), {}, np.diag(TIMES**2), 0),
        (G(relative=0.1), {}, np.diag((0.1 * MEAN) ** 2), 0),
        (
            G(PRIOR, relative=PRIOR),
            {"noise_std": 0.2, "noise_relative": 0.1},
            np.diag(0.04 + 0.01 * MEAN**2),
            0,
        ),
        (G(covariance=SCALED), {}, SCALED, 0),
        (G(PRIOR, correlation=CORRELATION), {"noise_std": 0.3}, 0.09 * CORRELATION, 0),
        (
            G(0.2, discrepancy=D(PRIOR, 0.8, TIMES)),
            {"discrepancy_std": 0.5},
            0.04 * np.eye(5),
            matern(0.5, 0.8),
        ),
        (
            G(covariance=SCALED, discrepancy=D(0.5, PRIOR, TIMES)),
            {"discrepancy_length": 0.7},
            SCALED,
            matern(0.5, 0.7),
        ),
    ],
)
def test_gaussian_noise_with_repeats_and_masks(noise, unknowns, each, shared):
    for used in None, USED[0] if noise.correlation is not None else USED:
        observed = uq.Experiment(DATA if used is None else np.where(used, DATA, np.nan), mask=used)
        value, names = log_likelihood(observed, noise, list(unknowns.values()))
        assert value == pytest.approx(dense(DATA, MEAN, each, shared, used), rel=1e-8)
        assert names == tuple(unknowns)


def test_the_gradient_of_a_dense_covariance():
    noise = G(PRIOR, discrepancy=D(PRIOR, PRIOR, TIMES))
    kernel = Joint(curve, uniforms(2), DATA, noise, None, True).kernel
    at, steps = np.r_[POINT, 0.3, 0.5, 0.7], 1e-6 * np.eye(5)
    differences = (evaluate(kernel, at + steps) - evaluate(kernel, at - steps)) / 2e-6
    assert_allclose(jax.jit(jax.grad(lambda x: kernel(x[None])[0]))(at), differences, rtol=1e-5)


def test_a_prior_for_each_column():
    def pairs(x):
        return jnp.stack([curve(x), 2 * curve(x)], axis=-1)

    observed = DATA[:2].T
    value, names = log_likelihood(observed, uq.LogNormalNoise([PRIOR, PRIOR]), [0.2, 0.5], pairs)
    assert names == ("noise_std[0]", "noise_std[1]")
    assert value == pytest.approx(
        stats.lognorm([0.2, 0.5], scale=pairs(POINT)).logpdf(observed).sum()
    )


def test_student_and_own_likelihoods():
    observed = np.ma.MaskedArray(DATA, ~USED)
    expected = stats.t(3, MEAN, 0.2).logpdf(DATA)[USED].sum()
    value, names = log_likelihood(observed, uq.StudentNoise(0.2, PRIOR), [3])
    assert value == pytest.approx(expected) and names == ("noise_dof",)

    def own(predicted, observed, width):
        return jax.scipy.stats.t.logpdf(observed, 3, predicted, width)

    value, names = log_likelihood(observed, uq.Likelihood(own, {"width": PRIOR}), [0.2])
    assert value == pytest.approx(expected) and names == ("width",)


@pytest.mark.parametrize("black_box", [False, True])
def test_experiments_have_their_own_conditions_noise_and_view(black_box):
    def model(x):
        return curve(x) * x[2] + x[3]

    experiments = [
        uq.Experiment(DATA, {"gain": 2.0, "shift": 0.0}),
        uq.Experiment(DATA[0], pd.Series({"shift": 1.0, "gain": 3.0})),
        uq.Experiment(4.0, {"gain": PRIOR, "shift": 0}, observe=jnp.max, noise=G(PRIOR)),
        uq.Experiment(DATA[::-1], {"gain": 2.0, "shift": 0.5}),
    ]
    value, names = log_likelihood(
        experiments, G(PRIOR), [1.5, 0.4, 0.9], uq.BlackBox(model) if black_box else model
    )
    assert names == ("gain[2]", "noise_std", "noise_std[2]")
    pairs = (DATA, 2 * MEAN), (DATA[0], 3 * MEAN + 1), (DATA, 2 * MEAN + 0.5)
    expected = sum(stats.norm(mean, 0.4).logpdf(y).sum() for y, mean in pairs)
    assert value == pytest.approx(expected + stats.norm(1.5 * MEAN.max(), 0.9).logpdf(4))


@pytest.fixture(scope="module")
def rough():
    """A poor surrogate of a curve, and the covariance of its error at the test's point."""
    model = fitted(lambda x: np.asarray(curve(np.sin(3 * x))), uniforms(2), 40, uq.PCE(degree=2))
    prediction = model.predict(POINT)
    covariance = np.array(prediction.output_factor @ prediction.output_factor.T)
    np.fill_diagonal(covariance, prediction.std**2)
    assert covariance[0, 1] > 0.5 * (covariance[0, 0] * covariance[1, 1]) ** 0.5
    return model, np.asarray(prediction.mean), covariance


def test_a_surrogates_correlated_error_enters_by_default(rough):
    model, mean, covariance = rough
    observed, each = mean + 0.01 * DATA, 1e-4 * np.eye(5)
    expected = dense(observed, mean, each, covariance, USED)

    def own(predicted, observed):
        return jax.scipy.stats.norm.logpdf(observed, predicted, 0.01)

    for noise in G(0.01), own, uq.StudentNoise(0.01, 1e7):
        value = log_likelihood(uq.Experiment(observed, mask=USED), noise, model=model)[0]
        assert value == pytest.approx(expected, abs=1e-4)
    ignored = log_likelihood(observed, G(0.01), model=model, error=False)[0]
    assert ignored == pytest.approx(dense(observed, mean, each))
    summed = log_likelihood(uq.Experiment(9.0, observe=jnp.sum), G(0.01), model=model)[0]
    assert summed == pytest.approx(
        stats.norm(mean.sum(), (covariance.sum() + 1e-4) ** 0.5).logpdf(9)
    )
    logs = (
        log_likelihood(observed, uq.LogNormalNoise(0.01), model=model)[0] + np.log(observed).sum()
    )
    assert logs == pytest.approx(
        dense(np.log(observed), np.log(mean), each, covariance / np.outer(mean, mean))
    )


def test_experiments_on_separate_outputs_share_no_error(rough):
    model, mean, covariance = rough
    parts = [uq.Experiment(mean + 0.01, mask=mask) for mask in np.eye(5)]
    expected = stats.norm.logpdf(0.01, 0, (np.diag(covariance) + 1e-4) ** 0.5).sum()
    assert log_likelihood(parts, G(0.01), model=model)[0] == pytest.approx(expected)


def test_student_noise_averaged_over_a_surrogates_error(rough):
    model, mean, covariance = rough
    scale = 2 * covariance[0, 0] ** 0.5
    observed = mean + scale * np.array([0.5, 1, 9, 0, -1])
    errors = np.random.default_rng(0).multivariate_normal(0 * mean, covariance, 100_000)
    expected = np.log(stats.t(4, mean + errors, scale).pdf(observed).prod(axis=1).mean())
    assert log_likelihood(observed, uq.StudentNoise(scale), model=model)[0] == pytest.approx(
        expected, abs=0.2
    )


def test_a_kinked_likelihood_is_widened_by_a_surrogates_error():
    rng = np.random.default_rng(0)
    model = fitted(lambda x: x[:, 0] + 0.2 * rng.normal(size=len(x)), normals(1), 200)
    post = uq.calibrate(model, normals(1), 0.3, lambda p, y: -abs(p - y) / 0.005, uq.DRAM(), key=0)
    assert post.std[0] == pytest.approx(0.2, rel=0.15)


def test_masked_outputs_may_be_anything_and_a_likelihoods_nan_is_a_failure():
    def model(x):
        return jnp.array([x[0] / 2, jnp.nan, x[1]])

    def own(predicted, observed):
        return jnp.log(predicted - 0.3) - jax.scipy.special.logit(observed) ** 2

    observed = uq.Experiment([0.5, np.nan, 0.5], mask=[1, 0, 1])
    assert log_likelihood(observed, own, model=model)[0] == pytest.approx(np.log(0.05 * 0.1))
    assert np.isnan(log_likelihood(observed, own, model=lambda x: model(x / 2))[0])


def test_copies_of_an_experiment_do_not_average_a_surrogates_error_out():
    rng = np.random.default_rng(0)
    model = fitted(lambda x: x.sum(axis=1) + 0.1 * rng.normal(size=len(x)), normals(2), 300)
    experiments = [uq.Experiment(0.3, {"u2": 0.001 * i}) for i in range(30)]
    post = uq.calibrate(model, normals(1), experiments, G(1e-3), uq.MAP(), key=0)
    assert post.std[0] == pytest.approx(0.1, rel=0.2) and post.outside == 0


def test_repeats_average_a_stochastic_simulators_scatter_out():
    rng, x = np.random.default_rng(0), np.repeat(np.linspace(-3, 3, 20), 100)[:, None]
    model = uq.fit(uq.StochasticKriging(), normals(1), x, x[:, 0] + 0.5 * rng.normal(size=2000))
    post = uq.calibrate(
        model, normals(1), 0.3 + 0.5 * rng.normal(size=25), G(1e-3), uq.DRAM(), key=0
    )
    assert post.std[0] == pytest.approx(0.1, rel=0.3)


def test_mass_beyond_the_training_region_is_reported():
    model = fitted(lambda x: x.sum(axis=1), uniforms(2), 30)
    prior, far = uniforms(1, 0, 3), uq.Experiment(2.5, {"x2": 0.5})
    with pytest.warns(uq.UQWarning, match="outside the surrogate's training region"):
        assert uq.calibrate(model, prior, far, G(0.1), uq.MAP(), key=0).outside > 0.99


E = uq.Experiment


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: ([1, np.nan, 2, 1, 1], G(1)), r"observed is not finite at index \[1\]"),
        (lambda: ([1, 2], G(1)), r"observed has shape \(2,\)"),
        (lambda: ([E(DATA), E([1, 2])], G(1)), r"Experiment 1.*observed has shape"),
        (lambda: (DATA, G([1, 2])), "std has shape"),
        (lambda: (DATA, G(0)), "std must be positive"),
        (lambda: (DATA, G()), "needs std"),
        (lambda: (DATA, 0.5), "noise must be something like"),
        (lambda: (DATA, None), "noise must be something like"),
        (lambda: (DATA, G(uq.Normal(1, 1))), "no negative values"),
        (lambda: (DATA, G(covariance=np.ones((5, 5)))), "not positive definite"),
        (lambda: (DATA, G(covariance=np.eye(4))), "covariance has shape"),
        (lambda: (E(DATA, mask=USED), G(covariance=SCALED)), "same in each repeat"),
        (lambda: (E(DATA, mask=[0, 2]), G(1)), "mask must hold"),
        (lambda: (E(DATA, mask=np.zeros(5)), G(1)), "leaves no measurement"),
        (lambda: (DATA, G(1, discrepancy=D(1, 1, [1, 2]))), "2 places"),
        (lambda: (-DATA, uq.LogNormalNoise(1)), "positive data"),
        (lambda: (E(DATA, mask=USED), lambda p, y: (p - y).sum()), "a term for each output"),
        (lambda: (DATA, lambda p, y: np.log(p)), "jax.numpy function"),
        (lambda: (E(DATA, {"x1": 1}), G(1)), "both in the prior and a condition"),
        (lambda: ([E(DATA, {"a": 1}), E(DATA, {"b": 1})], G(1)), "same inputs"),
        (lambda: (E(DATA, {"a": np.nan}), G(1)), "finite number"),
        (lambda: ([E(DATA), DATA], G(1)), "not a mix"),
    ],
)
def test_bad_data_and_noise_are_named(arguments, message):
    with pytest.raises(uq.InputError, match=message):
        uq.calibrate(curve, uniforms(2), *arguments(), key=0)


def test_a_misspelt_condition_is_refused(rough):
    with pytest.raises(uq.InputError, match="prior and the conditions name"):
        uq.calibrate(rough[0], uniforms(1), E(DATA, {"x_2": 0.5}), G(1), key=0)
