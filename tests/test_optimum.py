import jax.numpy as jnp
import numpy as np
import pytest
from helpers import normals, uniforms
from numpy.testing import assert_allclose
from scipy import optimize

import jaxuq as uq

TIMES = np.linspace(0, 5, 40)
ERRORS = np.random.default_rng(0).normal(size=40)


def decay(x):
    return x[0] * jnp.exp(-x[1] * TIMES) + x[2]


@pytest.mark.parametrize("black_box", [False, True])
def test_map_and_laplace_are_exact_for_a_linear_model(black_box):
    design, prior = np.array([[1.0, 2.0], [1.0, -1.0], [0.5, 0.3]]), normals(2, 0.5)
    model = uq.BlackBox(design.dot) if black_box else lambda x: design @ x
    post = uq.calibrate(model, prior, [1, 0, 2], uq.GaussianNoise(0.3), uq.MAP(), key=0)
    covariance = np.linalg.inv(np.linalg.inv(prior.copula.correlation) + design.T @ design / 0.09)
    assert_allclose(post.optimum.point, covariance @ design.T @ [1, 0, 2] / 0.09, rtol=1e-6)
    assert_allclose(post.optimum.covariance, covariance, rtol=1e-4)
    assert_allclose(post.covariance, covariance, atol=2e-3)
    assert not post.unidentified and not len(post.optimum.others)


def test_the_map_is_the_mode_of_the_parameters_themselves():
    prior = uq.Inputs({"fixed": 2.0, "rate": uq.Gamma(3, rate=1)})

    def poisson(predicted, count):
        return count * jnp.log(predicted) - predicted

    post = uq.calibrate(lambda x: x[0] * x[1], prior, [40, 50], poisson, uq.MAP(), key=0)
    assert_allclose(post.optimum.point, [2, 92 / 5], rtol=1e-6)
    assert_allclose(post.optimum.std, [0, 92**0.5 / 5], rtol=1e-3)


def test_least_squares_matches_scipy():
    observed = np.asarray(decay(np.array([3, 0.7, 1]))) + 0.01 * ERRORS
    point, covariance = optimize.curve_fit(lambda _, *x: decay(x), TIMES, observed, [3, 1, 1])
    prior = uq.Inputs(
        {"size": uq.LogNormal(1, 1), "rate": uq.Uniform(0, 10), "floor": uq.Normal(0, 0.5)}
    )
    post = uq.calibrate(
        decay, prior, observed, uq.GaussianNoise(uq.HalfNormal(1)), uq.LeastSquares(), key=0
    )
    assert_allclose(post.optimum.point[:3], point, rtol=1e-6)
    assert_allclose(post.optimum.covariance[:3, :3], covariance, rtol=0.02, atol=1e-7)


def test_least_squares_keeps_to_its_bounds():
    observed = np.asarray(decay(np.array([3, 0.7, -0.1]))) + 0.01 * ERRORS
    peer = optimize.least_squares(lambda x: decay(x) - observed, np.ones(3), bounds=(0, 10))
    with pytest.warns(uq.UQWarning, match="on a bound of 'x3'"):
        post = uq.calibrate(
            decay, uniforms(3, 0, 10), observed, uq.GaussianNoise(0.01), uq.LeastSquares(), key=0
        )
    assert_allclose(post.optimum.point, peer.x, atol=1e-5)
    assert post.draws.min() >= 0 and post.optimum.std[2] > 1e-3


@pytest.mark.parametrize("digits", [4, 7])
def test_a_black_box_with_few_digits_has_the_same_covariance(digits):
    arguments = (
        uniforms(3, 0, 5),
        decay(np.array([3, 0.7, 1])) + 0.05 * ERRORS,
        uq.GaussianNoise(0.05),
        uq.MAP(),
    )
    rounded = uq.BlackBox(lambda x: np.round(x[0] * np.exp(-x[1] * TIMES) + x[2], digits))
    exact, rough = (uq.calibrate(model, *arguments, key=0).optimum for model in (decay, rounded))
    assert abs((rough.point - exact.point) / exact.std).max() < 0.2
    assert_allclose(rough.std, exact.std, rtol=0.05)


def test_draws_in_a_corner_do_not_pile_up_on_it():
    with pytest.warns(uq.UQWarning, match="on a bound"):
        post = uq.calibrate(
            lambda x: x, uniforms(12), np.full(12, -0.01), uq.GaussianNoise(0.1), uq.MAP(), key=0
        )
    assert_allclose(post.mean, 0.1 * (2 / np.pi) ** 0.5, rtol=0.05)


def test_a_wall_beside_the_optimum_is_a_warning():
    with pytest.warns(uq.UQWarning, match="far from normal"):
        uq.mcmc(lambda x: jnp.where(x[0] > 0, -((x[0] - 0.1) ** 2), -jnp.inf), [1], uq.MAP(), key=0)


def test_many_starts_find_the_best_of_many_optima():
    prior, observed = uq.Inputs({"frequency": uq.Uniform(0, 20)}), np.sin(13 * TIMES) + 0.1 * ERRORS
    post = uq.calibrate(
        lambda x: jnp.sin(x[0] * TIMES), prior, observed, uq.GaussianNoise(0.1), uq.MAP(), key=0
    )
    assert post.optimum["frequency"] == pytest.approx(13, abs=0.03) and len(post.optimum.others) > 5


def test_an_equally_good_optimum_is_a_warning():
    with pytest.warns(uq.UQWarning, match="Other optima fit nearly as well"):
        post = uq.calibrate(
            lambda x: x[0] ** 2, normals(1), 1.0, uq.GaussianNoise(0.02), uq.MAP(), key=0
        )
    assert post.optimum.others[0] == pytest.approx(-post.optimum.point, abs=1e-3)


@pytest.mark.parametrize("method", [uq.MAP(), uq.LeastSquares(), uq.NUTS()], ids=repr)
@pytest.mark.parametrize("combine", [jnp.add, jnp.multiply])
@pytest.mark.filterwarnings("ignore::jaxuq.UQWarning")
def test_combinations_that_the_data_cannot_identify(method, combine):
    def model(x):
        return decay([combine(x[0], x[1]), x[2], 0 * x[3]])

    observed = model(np.array([1.5, 1.5, 1.2, 0])) + 0.01 * ERRORS
    post = uq.calibrate(model, uniforms(4, 1, 2), observed, uq.GaussianNoise(0.01), method, key=0)
    trade, unused = post.unidentified
    assert list(trade) == ["x1", "x2"] and trade["x1"] * trade["x2"] < -0.3 and unused == {"x4": 1}
    assert "Unidentified" in repr(post)
    assert any("do not identify" in note for note in post.notes) == (post.optimum is not None)
