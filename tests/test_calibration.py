import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, normals, uniforms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxuq as uq
from benchmarks.posteriors import solve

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
        lambda x: x[0] * x[1],
        prior,
        observed,
        uq.GaussianNoise(uq.HalfNormal(1)),
        key=1,
        draws=1000,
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


def blow_up(x, throw=False):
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
        throw=throw,
    )
    return 1 / uq.checked(solution)[0]


@pytest.mark.parametrize("sampler", [uq.NUTS(), uq.DRAM()], ids=repr)
def test_failed_solves_are_rejected_and_counted(sampler):
    assert np.isnan(blow_up(np.array([1.5])))
    with pytest.warns(uq.UQWarning) as caught:
        posterior = uq.calibrate(
            blow_up,
            uniforms(1, 0, 2),
            0.3,
            uq.GaussianNoise(0.2),
            sampler,
            key=0,
            warmup=200,
            draws=600,
        )
    assert any("rejected" in str(warning.message) for warning in caught)
    assert posterior.failures > 200 and posterior.draws.max() < 1 and not posterior.divergences
    assert posterior.mean[0] == pytest.approx(stats.truncnorm(-3.5, 1.5, 0.7, 0.2).mean(), abs=0.03)


def test_a_solver_that_raises_names_the_remedy():
    with pytest.raises(uq.ModelFailure, match=r"maximum number of solver steps.*throw=False"):
        uq.calibrate(
            lambda x: blow_up(x, True),
            uniforms(1, 0, 2),
            0.3,
            uq.GaussianNoise(0.2),
            uq.SMC(),
            key=0,
        )


def test_a_black_box_may_fail_with_a_lone_nan():
    model = uq.BlackBox(lambda x: float("nan") if x[0] < 0 else [x[0], 2 * x[0]])
    with pytest.warns(uq.UQWarning, match="rejected"):
        posterior = uq.calibrate(model, normals(1), [0, 0], uq.GaussianNoise(1), key=0)
    assert posterior.method == "DRAM" and posterior.draws.min() >= 0
    assert posterior.mean[0] == pytest.approx(stats.halfnorm(scale=6**-0.5).mean(), abs=0.03)


def test_new_data_for_a_diffrax_model_compile_nothing(compilations):
    times = np.linspace(0.5, 2, 4)

    def calibrate(rate):
        arguments = uniforms(1, 0, 2), np.exp(-rate * times), uq.GaussianNoise(0.01), uq.NUTS()
        post = uq.calibrate(
            lambda x: solve(lambda _, y, k: -k * y, 1.0, times, x[0]), *arguments, key=0
        )
        assert post.mean[0] == pytest.approx(rate, abs=0.01)

    calibrate(0.5)
    assert compilations(lambda: calibrate(1.2)) == 0


SQUARE = lambda x: x[0] ** 2, normals(1), 1.0, uq.GaussianNoise(0.02)


def test_chains_in_separate_modes_warn_and_name_the_remedy():
    with pytest.warns(uq.UQWarning, match=r"chains disagree on 'u1'.*uq\.SMC"):
        posterior = uq.calibrate(*SQUARE, uq.NUTS(), key=0)
    assert not posterior.converged and posterior.rhat[0] > 1.3
    assert_allclose(np.mean(posterior.hdr("u1", 0.8), axis=1), [-1, 1], atol=0.01)


def test_a_mode_that_no_chain_visits_is_a_warning():
    with pytest.warns(uq.UQWarning, match="No chain visited the mode at u1 = -0.99"):
        assert not uq.calibrate(*SQUARE, uq.NUTS(), key=0, initial={"u1": [1, 1.1]}).converged


def test_a_start_in_a_false_mode_is_left_or_reported():
    times = np.linspace(0, 10, 40)
    wave = (
        lambda x: jnp.sin(x[0] * times),
        uniforms(1, 0.5, 5),
        np.sin(3 * times),
        uq.GaussianNoise(0.1),
    )
    assert uq.calibrate(*wave, key=0, initial=[1.0]).mean[0] == pytest.approx(3, abs=0.01)
    with pytest.warns(uq.UQWarning, match="No chain visited the mode at x1 = [23]"):
        uq.calibrate(*wave, key=0, initial=[[1.0], [1.01]])


def test_a_rounded_output_hides_no_mode():
    model = uq.BlackBox(lambda x: np.round(np.c_[x[:, 0] ** 2, x[:, 1]], 2), vectorized=True)
    prior = uq.Inputs({"a": uq.Normal(0.3, 1), "b": uq.Normal(0, 1)})
    posterior = uq.calibrate(model, prior, [4, 1], uq.GaussianNoise(0.02), key=0)
    assert (posterior["a"] > 0).mean() == pytest.approx(1 / (1 + np.exp(-1.2)), abs=0.04)


@pytest.mark.parametrize("sampler", [uq.SMC(), uq.MAP(), uq.DRAM()], ids=repr)
def test_data_far_in_the_priors_tail(sampler):
    prior = uq.Inputs({"a": uq.HalfNormal(1)})
    with pytest.warns(uq.UQWarning, match="Check the units"):
        posterior = uq.calibrate(lambda x: x[0], prior, 50, uq.GaussianNoise(0.1), sampler, key=0)
    assert posterior.mean[0] == pytest.approx(50 / 1.01, abs=0.02)


def test_an_exact_fit_with_inferred_noise_is_named():
    with pytest.raises(uq.InputError, match="noise_std sinks to zero"):
        uq.calibrate(
            lambda x: x[0] * np.arange(20.0),
            normals(1),
            0.3 * np.arange(20),
            uq.GaussianNoise(uq.HalfNormal(1)),
            key=0,
        )


def test_by_default_separate_modes_are_weighed():
    posterior = uq.calibrate(*SQUARE, key=0)
    assert posterior.method == "SMC" and (posterior.draws > 0).mean() == pytest.approx(
        0.5, abs=0.04
    )


def test_bayes_factors():
    observed, noise = np.array([0.9, 0.2, 0.4]), uq.GaussianNoise(0.3)
    designs = {"both": DESIGN, "first": DESIGN * [1, 0]}
    posteriors = {
        name: uq.calibrate(
            lambda x, design=design: design @ x, normals(2), observed, noise, uq.SMC(), key=0
        )
        for name, design in designs.items()
    }
    both, first = (
        stats.multivariate_normal(cov=d @ d.T + 0.09 * np.eye(3)).logpdf(observed)
        for d in designs.values()
    )
    factors = uq.bayes_factors(posteriors)
    value, error = factors.between("both", "first")
    assert abs(value - (both - first)) < 4 * error < 0.05
    assert factors.probability[0] == pytest.approx(1 / (1 + np.exp(first - both)), abs=0.01)
    assert "probability" in repr(factors) and posteriors["first"].unidentified == [{"u2": 1}]
    for sampler, message in (uq.SMC(), "different measurements"), (uq.DRAM(), "no evidence"):
        other = uq.calibrate(linear, normals(2), -observed, noise, sampler, key=0)
        with pytest.raises(uq.InputError, match=message):
            uq.bayes_factors(posteriors | {"other": other})


def test_predictive_bands_survive_saving(tmp_path):
    def model(x):
        return x[0] * x[1] * np.array([1.0, 2.0])

    experiment = uq.Experiment([0.4, 0.9], {"load": 1.0})
    noise = uq.GaussianNoise(0.2, discrepancy=uq.Discrepancy(0.1, 1e-3, [0, 1]))
    uq.save(
        tmp_path / "posterior.uq",
        uq.calibrate(model, normals(1), experiment, noise, uq.SMC(), key=0),
    )
    posterior, variance = uq.load(tmp_path / "posterior.uq"), 1 / (1 + 5 / 0.05)
    bands = posterior.predict(model, {"load": 3.0}, draws=4000)
    mean, spread = variance * 2.2 / 0.05 * np.array([3, 6]), variance * np.array([9, 36])
    assert_allclose(bands.band(0.9), stats.norm(mean, spread**0.5).interval(0.9), atol=0.05)
    assert_allclose(
        bands.interval(0.9), stats.norm(mean, (spread + 0.05) ** 0.5).interval(0.9), atol=0.06
    )
    assert "97.5%" in repr(bands) and "Log-evidence" in repr(posterior)
    with pytest.raises(uq.InputError, match="A condition must be one of"):
        posterior.predict(model, {"lode": 3.0})


@pytest.mark.parametrize(
    "noise",
    [
        uq.GaussianNoise(relative=uq.HalfNormal(0.3)),
        uq.LogNormalNoise(uq.HalfNormal(0.3)),
        uq.StudentNoise(uq.HalfNormal(1), 20),
    ],
)
def test_predictive_intervals_cover_new_measurements(noise):
    old, new = 5 * np.exp(0.1 * np.random.default_rng(0).normal(size=(2, 1000)))
    posterior = uq.calibrate(lambda x: x[0], uniforms(1, 1, 9), old, noise, uq.MAP(), key=0)
    low, high = posterior.predict(lambda x: x[0], draws=4000, key=1).interval(0.8)
    assert ((low < new) & (new < high)).mean() == pytest.approx(0.8, abs=0.05)


def test_a_surrogate_works_inside_a_numpyro_model():
    import numpyro

    surrogate, observed = fitted(linear, normals(2), 30), np.array([0.9, 0.2, 0.4])

    def program():
        x = numpyro.sample("x", numpyro.distributions.Normal(jnp.zeros(2)))
        prediction = surrogate.predict(x)
        std = jnp.sqrt(0.09 + prediction.variance)
        numpyro.sample("y", numpyro.distributions.Normal(prediction.mean, std), obs=observed)

    chain = numpyro.infer.MCMC(
        numpyro.infer.NUTS(program), num_warmup=300, num_samples=2000, progress_bar=False
    )
    chain.run(jax.random.key(0))
    covariance = np.linalg.inv(np.eye(2) + DESIGN.T @ DESIGN / 0.09)
    posterior = uq.Posterior.from_draws(chain.get_samples(group_by_chain=True)["x"], ["u1", "u2"])
    assert_matches(posterior, covariance @ DESIGN.T @ observed / 0.09, np.diag(covariance) ** 0.5)


@pytest.mark.parametrize(
    ("memory", "length", "shift"), [(0.5, 1000, 0), (0.9, 1000, 1), (0.97, 20000, 0)]
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_diagnostics_match_arviz(memory, length, shift):
    import arviz
    from scipy.signal import lfilter

    series = lfilter(
        [1], [1, -memory], np.random.default_rng(0).normal(size=(4, length, 2)), axis=1
    )
    series[0] += shift
    posterior = uq.Posterior.from_draws(np.exp(series / 3), ["a", "b"])
    dataset = posterior.to_xarray()
    assert_allclose(posterior.rhat, arviz.rhat(dataset).to_array(), atol=2e-3)
    assert_allclose(posterior.ess, arviz.ess(dataset, method="bulk").to_array(), rtol=0.05)
    peer = arviz.ess(dataset, method="tail", prob=(0.05, 0.95)).to_array()
    assert_allclose(posterior.tail_ess, peer, rtol=0.12)


def region(draws, level):
    return uq.Posterior.from_draws(draws.reshape(4, -1, 1), ["a"]).hdr("a", level)


@pytest.mark.parametrize(
    ("peer", "expected"), [(stats.norm(), (-1.2816, 1.2816)), (stats.expon(), (0, 1.6094))]
)
def test_highest_density_region(peer, expected):
    (piece,) = region(peer.rvs(4000, random_state=0), 0.8)
    assert piece == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize(("far", "narrow"), [(6, 1), (1000, 0.01), (4, 0.2)])
def test_a_region_of_two_pieces(far, narrow):
    rng, grid = np.random.default_rng(0), np.linspace(-6, 6, 4001)
    draws = np.where(rng.random(8000) < 0.3, rng.normal(far, narrow, 8000), rng.normal(size=8000))
    grid = np.sort(np.r_[grid, far + narrow * grid])

    def density(x):
        return 0.7 * stats.norm.pdf(x) + 0.3 * stats.norm.pdf(x, far, narrow)

    inside = density(grid) > np.quantile(density(draws), 0.15)
    expected = grid[np.flatnonzero(np.diff(inside))].reshape(2, 2)
    assert abs((np.array(region(draws, 0.85)) - expected) / [[1], [narrow]]).max() < 0.4


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_split_a_flat_posterior(seed):
    ((low, high),) = region(np.random.default_rng(seed).random(4000), 0.5)
    assert high - low == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("model", "prior", "message"),
    [
        (uq.BlackBox(np.sum), normals(2), "needs gradients"),
        (lambda x: x[0], uq.Inputs({"k": stats.poisson(2)}), "discrete 'k'"),
        (lambda x: x[0], uq.Inputs({"k": 1.0}), "nothing to calibrate"),
        (lambda x: jnp.nan * x[0], normals(1), "not finite at any"),
        (lambda x: jnp.where(x[0] > 0, jnp.sqrt(x[0]), 0), normals(1), "gradient is not"),
    ],
)
def test_bad_problems_are_named(model, prior, message):
    with pytest.raises(uq.InputError, match=message):
        uq.calibrate(model, prior, 0.0, uq.GaussianNoise(1), uq.NUTS(), key=0)
