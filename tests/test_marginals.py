import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxuq as uq
from jaxuq.inputs import as_marginal

GUMBEL_SCALE = 2 * 6**0.5 / np.pi
PAIRS = {
    "uniform": (uq.Uniform(-1, 3), stats.uniform(-1, 4)),
    "loguniform": (uq.LogUniform(1e-3, 10), stats.loguniform(1e-3, 10)),
    "normal": (uq.Normal(3, 2), stats.norm(3, 2)),
    "lognormal": (uq.LogNormal.from_log(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "truncated": (uq.TruncatedNormal(5, 2, 0, 9), stats.truncnorm(-2.5, 2, 5, 2)),
    "one-sided": (uq.TruncatedNormal(0, 1, low=10), stats.truncnorm(10, np.inf)),
    "gamma": (uq.Gamma(2.5, rate=0.5), stats.gamma(2.5, scale=2)),
    "small gamma": (uq.Gamma(0.3, scale=2), stats.gamma(0.3, scale=2)),
    "beta": (uq.Beta(2, 5, 1, 3), stats.beta(2, 5, 1, 2)),
    "exponential": (uq.Exponential(rate=4), stats.expon(scale=0.25)),
    "weibull": (uq.Weibull(1.7, 3), stats.weibull_min(1.7, scale=3)),
    "gumbel": (uq.Gumbel(5, 2), stats.gumbel_r(5 - np.euler_gamma * GUMBEL_SCALE, GUMBEL_SCALE)),
    "student": (uq.Student(3, 1, 2), stats.t(3, 1, 2)),
    "halfnormal": (uq.HalfNormal(2), stats.halfnorm(scale=2)),
    "halfcauchy": (uq.HalfCauchy(2), stats.halfcauchy(scale=2)),
    "scipy": (as_marginal(stats.logistic(2, 3)), stats.logistic(2, 3)),
    "scipy bounded above": (as_marginal(stats.weibull_max(2)), stats.weibull_max(2)),
    "scipy random variable": (as_marginal(stats.Normal(mu=1, sigma=2)), stats.norm(1, 2)),
}
each_pair = pytest.mark.parametrize(("marginal", "peer"), PAIRS.values(), ids=PAIRS)


@each_pair
def test_agrees_with_scipy(marginal, peer):
    p = np.array([1e-4, 0.03, 0.5, 0.777, 1 - 1e-4])
    x = peer.ppf(p)
    assert_allclose(marginal.quantile(p), x, rtol=1e-8, atol=1e-12)
    assert_allclose(marginal.from_normal(special.ndtri(p)), x, rtol=1e-8, atol=1e-12)
    assert_allclose(marginal.cdf(x), p, rtol=1e-8)
    assert_allclose(marginal.log_pdf(x), peer.logpdf(x), atol=1e-6)
    assert_allclose(marginal.support, peer.support())


@each_pair
def test_traced_maps_have_the_right_values_and_slopes(marginal, peer):
    u = np.array([-3.0, 0.0, 0.4, 3.0])

    def maps(u):
        x, slope = jax.value_and_grad(marginal.from_normal)(u)
        return x, slope, *jax.value_and_grad(marginal.to_normal)(x), marginal.log_pdf(x)

    x, slope, back, inverse_slope, log_pdf = map(np.asarray, jax.jit(jax.vmap(maps))(u))
    assert_allclose(x, marginal.from_normal(u), rtol=1e-12)
    assert_allclose(back, u, atol=1e-8)
    assert_allclose(slope, stats.norm.pdf(u) / peer.pdf(x), rtol=1e-6)
    assert_allclose(slope * inverse_slope, 1, rtol=1e-8)
    assert_allclose(log_pdf, peer.logpdf(x), atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "normal",
        "lognormal",
        "gamma",
        "small gamma",
        "exponential",
        "weibull",
        "gumbel",
        "student",
        "halfnormal",
        "halfcauchy",
        "scipy",
    ],
)
def test_maps_are_exact_at_nine_standard_deviations(name):
    marginal, peer = PAIRS[name]
    x = marginal.from_normal(np.array([-9.0, 9.0]))
    assert_allclose(marginal.to_normal(x), [-9, 9], rtol=1e-12)
    assert_allclose([peer.cdf(x[0]), peer.sf(x[1])], special.ndtr(-9), rtol=1e-7)


@each_pair
def test_density_is_zero_beyond_the_support(marginal, peer):
    beyond = np.add(peer.support(), [-1, 1])
    finite = np.isfinite(beyond)
    assert (marginal.log_pdf(beyond[finite]) == -np.inf).all()
    assert_allclose(marginal.cdf(beyond[finite]), np.array([0, 1])[finite])


def test_normal_cut_far_in_its_tail():
    marginal = uq.TruncatedNormal(0, 1, 10, 11)
    assert marginal.log_pdf(10.5) == pytest.approx(-2.81263, abs=1e-5)
    mean = uq.moments(lambda x: x[0], uq.Inputs({"u": marginal})).mean
    assert mean == pytest.approx(10.09807, abs=1e-5)
    open_ended = PAIRS["one-sided"][0]
    assert open_ended.to_normal(open_ended.from_normal(9.0)) == pytest.approx(9, abs=1e-12)


def test_lognormal_parameters_are_those_of_the_variable():
    marginal = uq.LogNormal(mean=120, std=12)
    assert (marginal.log_mean, marginal.log_std) == pytest.approx((4.78252, 0.09975), abs=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda s: uq.TruncatedNormal(1.0, s, low=0.0),
        lambda s: uq.LogNormal(3.0, s),
        lambda s: uq.Weibull(s, 2.0),
        lambda s: uq.Gamma(2.0, scale=s),
    ],
)
def test_maps_are_differentiable_in_their_parameters(build):
    slope = jax.jit(jax.grad(lambda s: build(s).from_normal(0.7)))(1.5)
    difference = (build(1.5 + 1e-6).from_normal(0.7) - build(1.5 - 1e-6).from_normal(0.7)) / 2e-6
    assert slope == pytest.approx(difference, rel=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: uq.LogUniform(0, 1), "low must be positive"),
        (lambda: uq.Uniform(2, 1), "low must be below high"),
        (lambda: uq.Uniform(0, np.inf), "finite"),
        (lambda: uq.Normal(0, -1), "std must be positive"),
        (lambda: uq.Normal(np.nan, 1), "one number"),
        (lambda: uq.Normal([0, 1], 1), "one number"),
        (lambda: uq.Normal("big", 1), "real numbers"),
        (lambda: uq.LogNormal(-1, 1), "mean must be positive"),
        (lambda: uq.Gamma(2), "scale= or rate="),
        (lambda: uq.Gamma(2, rate=0), "rate must be positive"),
        (lambda: uq.Beta(0, 1), "alpha must be positive"),
        (lambda: uq.TruncatedNormal(0, 1, 50, 60), "30 scales"),
        (lambda: uq.Discrete([1, 2], [1, -1]), "weights"),
        (lambda: uq.KernelDensity([1.0, np.nan, 2.0]), "row 1"),
        (lambda: uq.KernelDensity([1.0, 1.0]), "Constant"),
        (lambda: uq.Inputs({"a": stats.norm(0, -1)}), "'a'.*invalid parameters"),
        (lambda: uq.Inputs({"a": (0, 1)}), "'a' must be a marginal"),
        (lambda: uq.Inputs({"a": uq.Normal}), "'a' must be a marginal"),
        (lambda: uq.Inputs({"a": stats.zipf(1.2)}), "'a' spreads over"),
        (lambda: uq.Inputs([uq.Normal(0, 1)]), "marginals must be"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(uq.InputError, match=message):
        build()


@pytest.mark.parametrize(
    "peer",
    [
        stats.poisson(3.5),
        stats.binom(10, 0.3, loc=0.5),
        stats.rv_discrete(values=([1.5, 2.25, 7], [0.2, 0.5, 0.3]))(),
        stats.triang(0.3, 1, 2),
        stats.arcsine(),
        stats.pareto(6),
        stats.skewnorm(4),
        stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]))(),
    ],
    ids=lambda peer: peer.dist.name,
)
def test_any_scipy_distribution_has_its_own_moments(peer):
    result = uq.moments(
        uq.BlackBox(lambda x: x[:, 0], vectorized=True), uq.Inputs({"a": peer}), n=2**17
    )
    assert result.mean == pytest.approx(peer.mean(), rel=2e-3)
    assert result.variance == pytest.approx(peer.var(), rel=2e-2)


@pytest.mark.parametrize(
    "peer",
    [
        stats.norm(1e6, 1e-3),
        stats.uniform(),
        stats.lognorm(3),
        stats.cauchy(),
        stats.expon(scale=1e-9),
    ],
    ids=lambda peer: peer.dist.name,
)
def test_kernel_density_follows_its_data(peer):
    values = peer.rvs(3000, random_state=0)
    marginal = uq.KernelDensity(values)
    assert stats.kstest(values, marginal.cdf).statistic < 0.02
    assert marginal.support[0] < values.min() and values.max() < marginal.support[1]
    assert_allclose(marginal.from_normal(marginal.to_normal(values)), values, rtol=1e-8)


def test_kernel_density_integrates_to_one_and_keeps_the_variance():
    values = np.random.default_rng(0).normal(size=200)
    marginal = uq.KernelDensity(values)
    grid = np.linspace(*marginal.support, 20001)
    density = np.exp(marginal.log_pdf(grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert np.trapezoid(density * (grid - values.mean()) ** 2, grid) == pytest.approx(
        values.var(), rel=0.05
    )
