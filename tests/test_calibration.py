import json

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, normals, uniforms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxuq as uq
from jaxuq.calibration._likelihood import _low_rank_misfit

DESIGN = np.array([[1.0, 2.0], [1.0, -1.0], [0.5, 0.3]])


def linear(x):
    return x @ DESIGN.T


def assert_matches(posterior, mean, std):
    assert abs((posterior.mean - mean) / std).max() < 0.12
    assert_allclose(posterior.std, std, rtol=0.1)
    assert posterior.rhat.max() < 1.02 and posterior.ess.min() > 400


@pytest.mark.parametrize("surrogate", [False, True])
def test_conjugate_posterior(surrogate, compilations):
    prior = normals(2, 0.5)
    model = fitted(linear, prior, 30) if surrogate else linear

    def check(std):
        observed = linear(np.array([0.4, 0.3])) + std * np.array([[1, -1, 0.5], [0, 1, 1]])
        posterior = uq.calibrate(model, prior, observed, uq.GaussianNoise(std), uq.NUTS(), key=0)
        weighted = 2 * DESIGN.T / std**2
        covariance = np.linalg.inv(np.linalg.inv(prior.copula.correlation) + weighted @ DESIGN)
        assert_matches(
            posterior, covariance @ weighted @ observed.mean(axis=0), np.diag(covariance) ** 0.5
        )

    check(np.array([0.5, 1.0, 0.2]))
    assert compilations(lambda: check(np.array([1e-5, 1.0, 1.0]))) == 0


def test_inferred_noise_bounds_and_constants_match_quadrature(tmp_path):
    prior = uq.Inputs({"gain": 2.0, "level": uq.Uniform(0, 1)})
    observed = np.array([1.9, 2.4, 1.5, 2.2, 1.7, 2.0])
    posterior = uq.calibrate(
        lambda x: x[0] * x[1], prior, observed, uq.GaussianNoise(uq.HalfNormal(1)), key=1
    )
    grid = np.meshgrid(np.linspace(0.001, 0.999, 500), np.linspace(0.01, 4, 500))
    weight = stats.norm.pdf(observed[:, None, None], 2 * grid[0], grid[1]).prod(
        axis=0
    ) * stats.norm.pdf(grid[1])
    mean = np.array([np.average(axis, weights=weight) for axis in grid])
    std = np.sqrt([np.average(axis**2, weights=weight) for axis in grid] - mean**2)
    assert posterior.names == ("gain", "level", "noise_std") and posterior.draws.shape == (
        4,
        1000,
        3,
    )
    assert (posterior["gain"] == 2).all() and posterior.rhat.max() < 1.02
    assert abs((posterior.mean[1:] - mean) / std).max() < 0.12
    assert_allclose(posterior.std[1:], std, rtol=0.15)
    assert posterior.to_xarray()["level"].dims == ("chain", "draw")
    uq.save(tmp_path / "posterior.uq", posterior)
    assert_array_equal(uq.load(tmp_path / "posterior.uq").draws, posterior.draws)


def test_a_surrogates_error_widens_the_posterior():
    rng = np.random.default_rng(0)
    model = fitted(lambda x: x[:, 0] + 0.1 * rng.normal(size=len(x)), normals(1), 200)
    posterior = uq.calibrate(model, normals(1), 0.3, uq.GaussianNoise(1e-3), key=0)
    assert posterior.std[0] == pytest.approx(0.1, rel=0.2) and posterior.outside == 0


def test_low_rank_likelihood_equals_the_dense_one():
    rng = np.random.default_rng(0)
    factor, residual, noise = rng.normal(size=(6, 2)), rng.normal(size=6), rng.random(6)
    total = (factor**2).sum(axis=1) + 0.3
    expected = stats.multivariate_normal(cov=factor @ factor.T + np.diag(noise + 0.3)).logpdf(
        residual
    )
    assert _low_rank_misfit(residual, noise, total, factor) == pytest.approx(
        -2 * expected - 6 * np.log(2 * np.pi)
    )


def test_failed_solves_are_rejected_and_counted():
    def blow_up(x):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, a: a * y**2),
            diffrax.Tsit5(),
            0.0,
            1.0,
            0.01,
            1.0,
            x[0],
            stepsize_controller=diffrax.PIDController(1e-6, 1e-6),
            max_steps=64,
            throw=False,
        )
        return 1 / uq.checked(solution)[0]

    assert np.isnan(blow_up(np.array([1.5])))
    with pytest.warns(uq.UQWarning) as caught:
        posterior = uq.calibrate(
            blow_up, uniforms(1, 0, 2), 0.3, uq.GaussianNoise(0.2), key=0, warmup=200, draws=600
        )
    assert any("rejected" in str(warning.message) for warning in caught)
    assert posterior.failures > 200 and posterior.draws.max() < 1
    assert posterior.mean[0] == pytest.approx(stats.truncnorm(-3.5, 1.5, 0.7, 0.2).mean(), abs=0.03)


def test_separate_modes_are_reported():
    with pytest.warns(uq.UQWarning, match="chains disagree"):
        posterior = uq.calibrate(
            lambda x: x[0] ** 2, normals(1), 1.0, uq.GaussianNoise(0.02), key=0
        )
    assert_allclose(np.mean(posterior.hdr("u1", 0.8), axis=1), [-1, 1], atol=0.01)


@pytest.mark.parametrize(
    ("peer", "expected"), [(stats.norm(), (-1.2816, 1.2816)), (stats.expon(), (0, 1.6094))]
)
def test_highest_density_region(peer, expected):
    posterior = uq.Posterior(
        ("a",), peer.rvs((4, 1000, 1), random_state=0), np.ones(1), np.ones(1), 0, 0, None
    )
    (piece,) = posterior.hdr("a", 0.8)
    assert piece == pytest.approx(expected, abs=0.12)


def test_badly_scaled_reference_posterior(data):
    case = json.loads((data / "posteriors" / "kilpisjarvi.json").read_text())
    year, reference = np.array(case["data"]["x"], float), case["reference"]
    prior = uq.Inputs({"a": uq.Normal(9.31290322580645, 100), "b": uq.Normal(0, 1 / 30)})
    noise = uq.GaussianNoise(uq.Uniform(0, 10))
    posterior = uq.calibrate(lambda x: x[0] + x[1] * year, prior, case["data"]["y"], noise, key=0)
    assert_matches(posterior, np.array(reference["mean"]), np.array(reference["sd"]))


@pytest.mark.parametrize(
    ("model", "prior", "observed", "std", "message"),
    [
        (linear, normals(2), [1, np.nan, 2], 1, r"observed is not finite at index \[1\]"),
        (linear, normals(2), [1, 2], 1, r"observed has shape \(2,\)"),
        (linear, normals(2), [1, 2, 3], [1, 2], "std has shape"),
        (linear, normals(2), [1, 2, 3], 0, "std must be positive"),
        (linear, normals(2), [1, 2, 3], uq.Normal(1, 1), "no negative values"),
        (uq.BlackBox(linear), normals(2), [1, 2, 3], 1, "needs gradients"),
        (lambda x: x[0], uq.Inputs({"k": stats.poisson(2)}), 1, 1, "discrete 'k'"),
        (lambda x: jnp.nan * x[0], normals(1), 1, 1, "not finite at any"),
        (lambda x: jnp.where(x[0] > 0, jnp.sqrt(x[0]), 0), normals(1), 0, 1, "gradient is not"),
    ],
)
def test_bad_problems_are_named(model, prior, observed, std, message):
    with pytest.raises(uq.InputError, match=message):
        uq.calibrate(model, prior, observed, uq.GaussianNoise(std), key=0)


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_split_a_flat_posterior(seed):
    draws = np.random.default_rng(seed).random((4, 1000, 1))
    ((low, high),) = uq.Posterior(("a",), draws, np.ones(1), np.ones(1), 0, 0, None).hdr("a", 0.5)
    assert high - low == pytest.approx(0.5, abs=0.03)
