import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxuq as uq
from benchmarks.posteriors import (
    REFERENCES,
    banana,
    correlated_gaussian,
    linear_gaussian,
    two_modes,
)
from jaxuq.calibration._samplers import _groups, _moves
from jaxuq.calibration._samplers._mixture import Mixture

GAUSSIAN, STD = correlated_gaussian(4)
STARTS = np.random.default_rng(0).normal(size=(4, 4))
WALKS = [uq.MetropolisHastings(), uq.AdaptiveMetropolis(), uq.DRAM(jumps=False), uq.DRAM()]
POPULATIONS = [uq.SMC(), uq.NestedSampling()]
SAMPLERS = [*WALKS, uq.HMC(), uq.NUTS(), *POPULATIONS]


def name(value):
    return type(value).__name__


@pytest.mark.parametrize("sampler", [*SAMPLERS, uq.MAP()], ids=name)
def test_every_sampler_needs_no_tuning_in_any_units(sampler, compilations):
    def check(units, offset):
        initial = offset + STARTS * units
        post = uq.mcmc(lambda x: GAUSSIAN((x - offset) / units), initial, sampler, key=0)
        assert abs((post.mean - offset) / units / STD).max() < 0.1
        assert_allclose(post.std / units, STD, rtol=0.1)
        assert post.converged and post.names == ("x1", "x2", "x3", "x4")

    check(np.ones(4), np.zeros(4))
    assert (
        compilations(lambda: check(np.array([1e-9, 1, 1e11, 1e-3]), np.array([0, 0, 0, 1e5]))) == 0
    )


@pytest.mark.parametrize("case", REFERENCES)
@pytest.mark.parametrize("sampler", [uq.NUTS(), uq.DRAM()], ids=name)
@pytest.mark.filterwarnings("ignore:.*diverged")
def test_reference_posteriors(data, case, sampler):
    reference = REFERENCES[case](data / "posteriors" / f"{case}.json")
    assert max(reference.gaps(uq.calibrate(*reference.arguments, sampler, key=0).draws)) < 0.1


MIXTURE = Mixture.of([1.0], [[0.5]], [[[1.5]]])


def normal(x):
    return -(x[:, 0] ** 2) / 2


def moved(start, normals, uniforms, jump):
    walkers = _moves.Walkers(start, normal(start), MIXTURE.log_density(start))
    proposal = _moves.Proposal(MIXTURE, np.ones(len(start)), np.array(jump), 0.2)
    return _moves.move(normal, proposal, walkers, normals, uniforms)


def flow(start, rejected, end, jump):
    """The density of being at `start`, proposing `rejected` in vain, and then going to `end`.

    The two decisions' probabilities are read off the move itself, on a grid of its uniforms. The
    second proposal's density is left out, being the same both ways.
    """
    grid = (np.arange(20_000) + 0.5) / 20_000
    uniforms = np.full((_moves.UNIFORMS, 2 * len(grid)), 0.5)
    uniforms[2], uniforms[3] = np.r_[grid, 0 * grid + 1], np.r_[grid, grid]
    steps = rejected - (0.5 if jump else start), (end - start) / (1 if jump else 0.2)
    normals = np.ones((2, uniforms.shape[1], 1)) * np.reshape(steps, (2, 1, 1)) / 1.5
    after, verdict = moved(np.full(normals.shape[1:], start), normals, uniforms, jump)
    assert_allclose(after.positions[verdict.second], end)
    proposed = 1.0 if jump else stats.norm.pdf(rejected, start, 1.5)
    decided = (~verdict.first[: len(grid)]).mean() * verdict.second[len(grid) :].mean()
    return stats.norm.pdf(start) * proposed * decided


def imbalance(jump):
    """The worst breach of detailed balance in the second stage, path by path.

    Moments of a long run would not do: they barely move without some of the factors.
    """
    paths = (0.2, 1.6, 1.0), (0.3, -1.6, -1.1), (-0.9, 2.0, 0.1), (1.2, -1.5, 0.4), (0.0, 2.2, 1.5)
    flows = np.array([(flow(a, y, b, jump), flow(b, y, a, jump)) for a, y, b in paths])
    assert flows.max() > 0
    return (np.ptp(flows, axis=1) / (flows.max(axis=1) + 1e-300)).max()


@pytest.mark.parametrize("jump", [False, True])
def test_the_second_stage_keeps_detailed_balance(jump):
    assert imbalance(jump) < 0.005


@pytest.mark.parametrize("jump", [False, True])
def test_a_move_keeps_exact_draws_exact(jump):
    rng, count = np.random.default_rng(0), 400_000
    noise = rng.normal(size=(2, count, 1)), rng.random((_moves.UNIFORMS, count))
    after = moved(rng.normal(size=(count, 1)), *noise, jump)[0].positions
    assert stats.kstest(after.ravel(), "norm").pvalue > 0.01


FACTORS = [
    ("density at y2", "density at x"),
    ("proposing y1 from y2", "proposing y1 from x"),
    ("rejecting y1 from y2", "rejecting y1 from x"),
]


@pytest.mark.parametrize("dropped", [*FACTORS, *((f,) for pair in FACTORS for f in pair)], ids=str)
def test_detailed_balance_fails_without_any_factor(dropped, monkeypatch):
    right = _moves.second_stage_factors

    def wrong(*arguments):
        factors = right(*arguments)
        assert set(factors) == {factor for pair in FACTORS for factor in pair}
        return {label: value for label, value in factors.items() if label not in dropped}

    monkeypatch.setattr(_moves, "second_stage_factors", wrong)
    assert imbalance(jump=False) > 0.1


def test_a_black_box_walks_the_same_path_and_spares_second_stages():
    calls = []

    def plain(x):
        calls.append(x)
        return float(GAUSSIAN(x))

    sampler, options = uq.DRAM(np.diag(STD**2) / 9, adapt=False), dict(key=1, warmup=0, draws=200)
    with pytest.warns(uq.UQWarning, match="Raise"):
        compiled, host = (
            uq.mcmc(f, STARTS, sampler, **options) for f in (GAUSSIAN, uq.BlackBox(plain))
        )
    assert_allclose(host.draws, compiled.draws, atol=1e-3)
    assert host.calls == compiled.calls == len(calls) < 2 * 4 * 200


def test_a_given_proposal_is_used_as_given():
    # For a standard normal and steps of deviation s, (2 / pi) arctan(2 / s) are accepted.
    initial, sampler = np.random.default_rng(0).normal(size=(64, 1)), uq.MetropolisHastings(9.0)
    post = uq.mcmc(lambda x: -(x[0] ** 2) / 2, initial, sampler, key=0, warmup=0, draws=2000)
    assert post.acceptance == pytest.approx(2 / np.pi * np.arctan(2 / 3), abs=0.01)


def test_the_settings_of_the_thesis():
    prior = uq.Inputs({"a": uq.Uniform(-40, -10), "b": uq.Uniform(-7, -2)})
    start = np.array([-25, -4.5])
    sampler = uq.DRAM(
        (0.05 * start) ** 2, adapt_after=500, scale=2.4**2 / 2, shrink=0.2, jumps=False
    )
    noise = uq.GaussianNoise([0.5, 0.05])
    options = dict(key=0, initial=start, chains=1, warmup=3000, draws=20000)
    post = uq.calibrate(lambda x: x, prior, [-30, -3], noise, sampler, **options)
    assert_allclose(post.mean, [-30, -3], rtol=2e-3)
    assert_allclose(post.std, [0.5, 0.05], rtol=0.1)


@pytest.mark.parametrize("sampler", [uq.DRAM(), uq.NUTS(), uq.SMC()], ids=name)
def test_bounds_of_each_kind(sampler):
    peers = stats.beta(2, 5), stats.gamma(3), stats.norm(), stats.gamma(2)

    def log_density(x):
        powers = jnp.log(x[0]) + 4 * jnp.log1p(-x[0]) + 2 * jnp.log(x[1]) + jnp.log(1 - x[3])
        return powers - x[1] - x[2] ** 2 / 2 - (1 - x[3])

    bounds = [(0, 1), (0, None), None, (-np.inf, 1)]
    post = uq.mcmc(log_density, [0.5, 1, 0, 0], sampler, key=0, bounds=bounds, names=list("pqrs"))
    mean, std = np.array([peer.stats() for peer in peers]).T ** np.array([[1], [0.5]])
    assert abs((post.mean - [*mean[:3], 1 - mean[3]]) / std).max() < 0.1 and not post.failures
    assert_allclose(post.std, std, rtol=0.1)
    if post.log_evidence is not None:
        assert post.log_evidence == pytest.approx(np.log(2 * (2 * np.pi) ** 0.5 / 30), abs=0.03)


@pytest.mark.parametrize(
    "case",
    [linear_gaussian(6, 0.05), two_modes(2, 0.3, 0.1, 0.5), two_modes(5, 0.7, 0.1, 0.3), banana(3)],
)
@pytest.mark.parametrize("sampler", [*POPULATIONS, uq.DRAM()], ids=name)
def test_evidence_and_the_weights_of_modes(case, sampler):
    post = uq.calibrate(*case.arguments, sampler, key=0)
    assert (post["x1"] > 0).mean() == pytest.approx(case.share, abs=0.04)
    if not isinstance(sampler, uq.DRAM):
        assert abs(post.log_evidence - case.log_evidence) < 4 * post.log_evidence_error < 0.2


@pytest.mark.parametrize("sampler", POPULATIONS, ids=name)
def test_the_stages_alone_give_the_evidence(sampler, monkeypatch):
    monkeypatch.setattr("jaxuq.calibration._samplers._population.bridge", lambda *_: (0.0, np.inf))
    case = two_modes(2, 0.3, 0.1, 0.5)
    post = uq.calibrate(*case.arguments, sampler, key=0)
    assert abs(post.log_evidence - case.log_evidence) < 3 * post.log_evidence_error < 0.25


@pytest.mark.parametrize("sampler", POPULATIONS, ids=name)
@pytest.mark.filterwarnings("ignore:The model failed")
def test_plateaus_and_failures_count_in_the_evidence(sampler):
    prior = uq.Inputs({"k": uq.Discrete([0, 1, 2, 3], [4, 3, 2, 1])})
    post = uq.calibrate(
        lambda x: jnp.sqrt(x[0] - 1), prior, 1.0, uq.GaussianNoise(0.5), sampler, key=0
    )
    assert post.failures > 500
    masses = np.array([0.3, 0.2, 0.1]) * stats.norm.pdf(1, np.sqrt([0, 1, 2]), 0.5)
    assert post.log_evidence == pytest.approx(np.log(masses.sum()), abs=0.03)
    shares = np.bincount(post.draws.astype(int).ravel()) / post.draws.size
    assert_allclose(shares, [0, *masses / masses.sum()], atol=0.03)


@pytest.mark.parametrize("sampler", POPULATIONS, ids=name)
def test_without_a_prior_heavy_tails_and_far_modes_are_found(sampler):
    post = uq.mcmc(lambda x: jax.scipy.stats.cauchy.logpdf(x[0]), [0], sampler, key=0)
    assert abs(post.log_evidence) < 0.03 and (abs(post.draws) > 12.7).mean() == pytest.approx(
        0.05, abs=0.015
    )
    post = uq.mcmc(lambda x: -((abs(x[0]) - 10) ** 2) / 2, [9], sampler, key=0)
    assert post.log_evidence == pytest.approx(np.log(8 * np.pi) / 2, abs=0.03)


def test_absurd_models_in_the_prior_do_not_bias_the_stages(monkeypatch):
    monkeypatch.setattr("jaxuq.calibration._samplers._population.bridge", lambda *_: (0.0, np.inf))
    prior, growth = uq.Inputs({"rate": uq.Uniform(0, 5)}), lambda x: jnp.exp(60 * x[0])
    post = uq.calibrate(growth, prior, 100, uq.GaussianNoise(1), uq.SMC(), key=0)
    assert post.log_evidence == pytest.approx(-np.log(5 * 60 * 100), abs=0.25)


@pytest.mark.parametrize(
    "density", [lambda x: x @ x, lambda x: -(x.sum() ** 2), lambda x: -(x[0] ** 2)]
)
def test_a_density_without_an_integral_is_refused(density):
    for sampler in uq.SMC(), uq.MAP():
        with pytest.raises(uq.InputError, match="no finite integral"):
            uq.mcmc(density, [0.1, 0.0], sampler, key=0)


def test_nested_sampling_finds_a_spike_on_a_slab():
    def log_likelihood(x, _):
        parts = (jax.scipy.stats.norm.logpdf(x, m, s).sum() for m, s in ((0.05, 0.01), (0, 0.15)))
        return jnp.logaddexp(*parts)

    prior = uq.Inputs({label: uq.Uniform(-1, 1) for label in "abcde"})
    post = uq.calibrate(lambda x: x, prior, np.zeros(5), log_likelihood, uq.NestedSampling(), key=0)
    assert post.log_evidence == pytest.approx(-4 * np.log(2), abs=0.1)


def test_a_funnels_neck_does_not_set_the_scale():
    def funnel(x):
        return -(x[0] ** 2) / 2 - 2 * x[0] - (x[1:] ** 2).sum() * jnp.exp(-x[0]) / 2

    post = uq.mcmc(funnel, np.random.default_rng(0).normal(size=(4, 5)), uq.NUTS(0.9), key=0)
    assert abs(post.mean[0]) < 0.1 and post.std[0] == pytest.approx(1, rel=0.1)


def test_very_many_parameters():
    std = np.logspace(-3, 3, 300)
    post = uq.mcmc(lambda x: -((x / std) ** 2).sum() / 2, np.ones((2, 300)), key=0, draws=500)
    assert_allclose(post.std, std, rtol=0.25)
    with pytest.raises(uq.InputError, match="at most 256 parameters"):
        uq.mcmc(lambda x: -x @ x, np.ones(300), uq.DRAM(), key=0)


@pytest.mark.parametrize("sampler", [uq.DRAM(), uq.NUTS()], ids=name)
def test_the_accelerator_path_runs_all_chains_at_once(sampler, monkeypatch):
    monkeypatch.setattr(_groups, "on_cpu", lambda: False)
    post = uq.mcmc(GAUSSIAN, np.zeros(4), sampler, key=0, chains=32, warmup=300, draws=200)
    assert post.draws.shape == (32, 200, 4) and len(np.unique(post.draws[:, -1, 0])) == 32
    assert_allclose(post.std, STD, rtol=0.1)


def test_keys_and_thinning():
    def draws(key, **options):
        return uq.mcmc(GAUSSIAN, STARTS, uq.DRAM(), key=key, **options).draws

    whole = draws(3, draws=1500)
    assert_array_equal(draws(jax.random.key(3), draws=500, thin=3), whole[:, 2::3])
    assert not np.array_equal(draws(4, draws=1500), whole)


def wall(x):
    return jnp.where(x[0] > 0, -x @ x, -jnp.inf)


@pytest.mark.parametrize(
    ("density", "initial", "options", "message"),
    [
        (wall, [[1, 1], [-1, 1]], {}, r"Row 1 of initial.*density is zero"),
        (wall, [[1, 1], [-1, 1]], {"sampler": uq.DRAM(1.0)}, "Row 1 of initial"),
        (uq.BlackBox(lambda x: np.nan), [1.0], {}, "Row 0 of initial"),
        (wall, [3, 1], {"bounds": {"x1": (0, 2)}}, "past a bound"),
        (wall, [1, np.nan], {}, "not finite in row 0"),
        (wall, [[1, 1], [2, 1]], {"chains": 3}, "initial has 2 rows"),
        (wall, [1, 1], {"names": ["a"]}, "initial has shape"),
        (wall, [1, 1], {"bounds": [(0, 1)] * 3}, "a pair"),
        (wall, [2, 12], {"bounds": [(0, 10), (5, 20)]}, "by name"),
        (wall, [1, 1], {"sampler": uq.DRAM([[1, 2], [2, 1]])}, "positive definite"),
        (wall, [1, 1], {"sampler": uq.DRAM(np.eye(3))}, "proposal_cov has shape"),
        (wall, [1, 1], {"sampler": uq.DRAM}, "the class DRAM"),
        (wall, [1, 1], {"draws": 10**9}, "GB"),
        (lambda x: -x, [1, 1], {}, "one number"),
        (uq.BlackBox(np.sum), [1, 1], {"sampler": uq.NUTS()}, "needs gradients"),
        (lambda x: jax.lax.while_loop(lambda v: v < 9, jnp.square, 2 + x @ x), [1.0], {}, "DRAM"),
    ],
)
def test_bad_arguments_are_named(density, initial, options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.mcmc(density, initial, key=0, **options)
