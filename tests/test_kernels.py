import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, Matern

import jaxuq as uq
from jaxuq import kernels
from jaxuq.processes._objective import Form, Objective, Sample
from jaxuq.processes._waves import WaveForm

RNG = np.random.default_rng(0)
X, LENGTHS = RNG.normal(size=(30, 3)), np.array([0.8, 1.5, 3.0])
Y = np.exp(np.sin(X).sum(axis=1))
TREND = np.c_[np.ones(30), X[:, 0]]
PEERS = {
    kernels.Exponential: lambda lengths: Matern(lengths, nu=0.5),
    kernels.Matern32: lambda lengths: Matern(lengths, nu=1.5),
    kernels.Matern52: lambda lengths: Matern(lengths, nu=2.5),
    kernels.Gaussian: RBF,
}


class Cauchy(kernels.Kernel):
    def correlation(self, h):
        return 1 / (1 + h**2)


@pytest.mark.parametrize("family", PEERS)
def test_kernels_match_scikit_learn(family):
    peer = PEERS[family]
    assert_allclose(family(form="radial")(X, X[:5], LENGTHS), peer(LENGTHS)(X, X[:5]))
    product = np.prod([peer(LENGTHS[k])(X[:, [k]]) for k in range(3)], axis=0)
    assert_allclose(family()(X, X, LENGTHS), product)
    assert_allclose(jax.jit(lambda x: family()(x, x, LENGTHS))(X), product)


def test_many_far_inputs_do_not_overflow():
    x = RNG.normal(size=(5, 100))
    assert_allclose(kernels.Matern52()(x, x, 0.003), np.eye(5))


def test_linear_and_custom_kernels():
    assert_allclose(kernels.Linear()([[0, 0]], [[0.5, 1], [3, 0]], 2.0), [[0.375, 0]])
    assert_allclose(Cauchy(form="radial")([[0, 0]], [[3, 4]]), [[1 / 26]])


@pytest.mark.parametrize("form", ["product", "radial"])
@pytest.mark.parametrize(
    ("family", "curvature"), [(kernels.Matern52, -5 / 3), (kernels.Gaussian, -1), (Cauchy, -2)]
)
def test_derivatives_at_distance_zero(family, curvature, form):
    def k(point):
        return family(form=form)(point[None], np.zeros((1, 2)))[0, 0]

    assert_allclose(jax.jit(jax.grad(k))(jnp.zeros(2)), 0, atol=1e-14)
    assert_allclose(jax.jit(jax.hessian(k))(jnp.zeros(2)), curvature * np.eye(2), atol=1e-14)


@pytest.mark.parametrize("form", ["product", "radial", "anova"])
@pytest.mark.parametrize("family", [*PEERS, kernels.Linear, Cauchy])
def test_the_search_gets_exact_gradients(family, form):
    for criterion, noise in ("ml", None), ("cv", None), ("reml", Y / 10), ("cv", Y / 10):
        kernel = family(form=form, isotropic=criterion == "ml").resolved()
        sample = Sample(X.T.copy(), TREND, Y[:, None], noise)
        objective = Objective(Form(kernel, criterion, True, True, noise is None), sample)
        point, way = 0.3 * np.random.default_rng(1).normal(size=(2, len(objective.centre)))
        change = objective(point + 1e-6 * way).value - objective(point - 1e-6 * way).value
        assert objective(point).slopes()[0] @ way == pytest.approx(change / 2e-6, abs=1e-6)


def _dense(covariance):
    inverse = np.linalg.inv(covariance)
    gram = TREND.T @ inverse @ TREND
    residuals = Y - TREND @ np.linalg.solve(gram, TREND.T @ inverse @ Y)
    return residuals, residuals @ inverse @ residuals, gram


def test_likelihoods_match_the_normal_density():
    correlation = kernels.Matern52()(X, X, LENGTHS)
    matrix = correlation + 0.01 * np.eye(30)
    residuals, misfit, gram = _dense(matrix)
    options = {"trend": TREND, "nugget": 0.01}
    expected = multivariate_normal(cov=misfit / 30 * matrix).logpdf(residuals)
    assert uq.kriging_log_likelihood(LENGTHS, X, Y, **options) == pytest.approx(expected)
    restricted = multivariate_normal(cov=misfit / 28 * matrix).logpdf(residuals)
    restricted += np.log(2 * np.pi * misfit / 28) - np.linalg.slogdet(gram)[1] / 2
    value = uq.kriging_log_likelihood(LENGTHS, X, Y, objective="reml", **options)
    assert value == pytest.approx(restricted)
    covariance = 2.0 * correlation + np.diag(Y / 10)
    expected = multivariate_normal(cov=covariance).logpdf(_dense(covariance)[0])
    assert uq.sk_log_likelihood(LENGTHS, 2.0, X, Y, Y / 10, trend=TREND) == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["ml", "reml"])
def test_likelihoods_have_derivatives_in_every_argument(objective):
    def total(lengths, variance, x, y, noise, trend):
        options = {"trend": trend, "objective": objective, "kernel": Cauchy(form="radial")}
        plain = uq.kriging_log_likelihood(lengths, x, y, nugget=noise[0], **options)
        return plain + uq.sk_log_likelihood(lengths, variance, x, y, noise, **options)

    values = LENGTHS, np.array(2.0), X, Y, Y / 10, TREND
    gradients = jax.jit(jax.grad(total, range(6)))(*values)
    for place, gradient in enumerate(gradients):
        way = RNG.normal(size=gradient.shape)
        ahead, behind = (
            total(*values[:place], values[place] + step * way, *values[place + 1 :])
            for step in (1e-6, -1e-6)
        )
        assert np.vdot(gradient, way) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-5)


def test_the_likelihood_under_vmap_and_hessian():
    def of(length):
        return uq.kriging_log_likelihood(length, X, Y)

    behind, here, ahead = jax.vmap(of)(jnp.array([0.999, 1, 1.001]))
    assert jax.hessian(of)(1.0) == pytest.approx(float(behind - 2 * here + ahead) / 1e-6, rel=1e-4)


def test_bad_arguments_are_named():
    class Doubled(kernels.Kernel):
        def correlation(self, h):
            return 2 * jnp.exp(-h)

    class Untraceable(kernels.Kernel):
        def correlation(self, h):
            return np.exp(-h)

    with pytest.raises(uq.InputError, match="1 at distance 0"):
        Doubled()(X, X)
    with pytest.raises(uq.InputError, match=r"jax\.numpy"):
        Untraceable()(X, X)
    with pytest.raises(uq.InputError, match="form"):
        kernels.Gaussian(form="sum")
    with pytest.raises(uq.InputError, match=r"lengths must have shape \(3,\)"):
        uq.kriging_log_likelihood([1, 2], X, Y)
    with pytest.raises(uq.InputError, match="above 0"):
        uq.kriging_log_likelihood(-1.0, X, Y)
    with pytest.raises(uq.InputError, match="independent"):
        uq.kriging_log_likelihood(1.0, X, Y, trend=np.ones((30, 2)))
    with pytest.raises(uq.InputError, match="noise_variance must have shape"):
        uq.sk_log_likelihood(1.0, 1.0, X, Y, Y[:5])


@pytest.mark.parametrize(
    "directions", [None, np.random.default_rng(2).normal(size=(5, X.shape[1]))]
)
def test_the_search_gets_exact_gradients_of_waves(directions):
    waves = WaveForm(2 if directions is None else 1, directions)
    objective = Objective(Form(kernels.Gaussian(), waves=waves), Sample(X.T, TREND, Y[:, None]))
    point, way = 0.5 * np.random.default_rng(1).normal(size=(2, len(objective.centre)))
    change = objective(point + 1e-6 * way).value - objective(point - 1e-6 * way).value
    assert objective(point).slopes()[0] @ way == pytest.approx(change / 2e-6, abs=1e-6)
