import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxuq as uq
from benchmarks.limit_states import OTHERS, REFERENCE, named, standard
from jaxuq._core.random import quick_normals, quick_words
from jaxuq.reliability._regions import beyond_paraboloid, union_of_half_spaces

SAMPLERS = [uq.MonteCarlo(), uq.SubsetSimulation(), uq.ImportanceSampling()]
METHODS = [*SAMPLERS, uq.FORM(), uq.SORM()]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda m: type(m).__name__)
each_sampler = pytest.mark.parametrize("method", SAMPLERS, ids=lambda m: type(m).__name__)
TAIL = stats.norm.sf


def covers(result, truth, slack=1.0):
    return result.interval.low / slack <= truth <= result.interval.high * slack


def solve(case, method, **options):
    return uq.failure_probability(case.g, case.inputs, method, **options)


@pytest.mark.parametrize("name", REFERENCE)
def test_subset_simulation_on_the_reference_problems(name):
    case = REFERENCE[name]
    results = [solve(case, uq.SubsetSimulation(), key=key) for key in range(10)]
    assert sum(abs(r.probability / case.probability - 1) < 0.25 for r in results) >= 9
    assert sum(covers(r, case.probability) for r in results) >= 7
    assert max(r.calls for r in results) <= 200_000


@pytest.mark.filterwarnings("ignore::jaxuq.UQWarning")
@pytest.mark.parametrize("calls", [3000, 30_000])
def test_the_interval_of_subset_simulation_covers_at_small_budgets(calls):
    case = REFERENCE["RP111"]
    results = [solve(case, uq.SubsetSimulation(), key=key, max_calls=calls) for key in range(100)]
    assert np.mean([covers(r, case.probability) for r in results]) >= 0.85
    assert max(r.calls for r in results) <= calls


@pytest.mark.parametrize("name", ["four-branch 7", "RP53", "RP63", "RP111", "any of 8", "all of 3"])
def test_importance_sampling_finds_every_region(name):
    case = (REFERENCE | OTHERS)[name]
    result = solve(case, uq.ImportanceSampling(precision=0.02), key=1)
    assert result.probability == pytest.approx(case.probability, rel=0.08)
    assert result.standard_error < 0.04 * case.probability


def test_importance_sampling_about_given_design_points():
    case = REFERENCE["RP8"]
    points = solve(case, uq.FORM()).design_points
    for centres in points, points.x:
        result = solve(case, uq.ImportanceSampling(centres=centres), max_calls=1000)
        assert result.calls == 1000 and covers(result, case.probability, 1.05)
        assert result.standard_error < 0.1 * case.probability


@each_method
def test_a_function_that_never_fails(method):
    with pytest.warns(uq.UQWarning, match="No failure|No design point"):
        result = uq.failure_probability(lambda u: 1 + u[0] ** 2, standard(1), method)
    assert result.probability == result.interval.low == 0 and result.interval.high < 1e-3
    assert result.beta == np.inf and "inf" in repr(result)


@each_method
def test_an_origin_that_fails(method):
    result = uq.failure_probability(lambda u: u[0] - 1, standard(1), method, key=1)
    assert result.probability == pytest.approx(0.84134, abs=0.012)
    assert covers(result, 0.84134, 1.01)


@pytest.mark.filterwarnings("ignore:No design point")
@each_method
def test_a_function_that_always_fails(method):
    result = uq.failure_probability(lambda u: u[0] - 5000, standard(1), method)
    assert result.probability == result.interval.high == 1 and result.interval.low > 0.99


@each_method
def test_two_design_points(method):
    result = solve(REFERENCE["RP75"], method, key=2)
    assert covers(result, 0.0098193, 1.02)
    expected = 2 * TAIL(6**0.5) if isinstance(method, uq.FORM) else 0.0098193
    assert result.probability == pytest.approx(expected, rel=0.06)
    if result.design_points is not None:
        np.testing.assert_allclose(np.sort(result.design_points.x[:, 0]), [-(3**0.5), 3**0.5], 1e-4)


def test_form_is_exact_for_a_plane_in_normal_space():
    case = OTHERS["product of 4"]
    result = solve(case, uq.FORM())
    assert result.probability == pytest.approx(case.probability, rel=1e-5)
    np.testing.assert_allclose(result.design_points.importance, 0.25, atol=1e-4)
    np.testing.assert_allclose(result.design_points.x, 0.1**0.25, rtol=1e-4)
    assert "importance" in repr(result.design_points)


@pytest.mark.parametrize("name", ["RP22", "RP63", "four-branch 7", "RP8", "RP38", "RP111"])
def test_sorm_on_curved_surfaces(name):
    case = REFERENCE[name]
    assert solve(case, uq.SORM()).probability == pytest.approx(case.probability, rel=0.005)


@pytest.mark.parametrize("name", ["RP63", "RP53", "20 exponentials", "all of 3"])
def test_form_owns_up_when_it_is_far_off(name):
    case = (REFERENCE | OTHERS)[name]
    with pytest.warns(uq.UQWarning) as caught:
        result = solve(case, uq.FORM())
    assert any("far off" in str(each.message) for each in caught)
    assert covers(result, case.probability, 1.2)


@pytest.mark.parametrize("distance", [-3.0, 0.0, 0.5, 3.0, 8.0])
@pytest.mark.parametrize("curvature", [-2.0, -0.1, 0.0, 5.0])
def test_the_paraboloid_against_quadrature(distance, curvature):
    def density(u):
        return stats.norm.pdf(u) * TAIL(distance + curvature * u**2 / 2)

    exact = 2 * integrate.quad(density, 0, 12, epsabs=0, epsrel=1e-10, limit=200)[0]
    assert beyond_paraboloid(distance, np.array([curvature]))[0] == pytest.approx(exact, rel=1e-6)


def test_overlapping_half_spaces_are_not_counted_twice():
    outward = np.array([[1.0, 0.0], [0.9, 0.19**0.5]])
    both = stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]]).cdf([-2, -2])
    found, _ = union_of_half_spaces(outward, np.full(2, TAIL(2)))
    assert found == pytest.approx(2 * TAIL(2) - both, rel=3e-3)


def test_the_steps_of_chains_are_normal_and_alike_in_both_backends():
    def draw(keys):
        return quick_normals(quick_words(keys, (2, 3))).reshape(6, -1)

    keys = np.random.default_rng(0).integers(2**32, size=200_000, dtype=np.uint32)
    steps = draw(keys)
    np.testing.assert_array_equal(steps, jax.jit(draw)(keys))
    assert stats.kstest(steps.ravel(), "norm").pvalue > 0.001
    assert stats.kstest((steps**2).sum(axis=0), stats.chi2(6).cdf).pvalue > 0.001
    np.testing.assert_allclose(np.cov(steps), np.eye(6), atol=0.012)


def test_monte_carlo_uses_the_samples_of_propagate():
    case = REFERENCE["R-S"]
    result = solve(case, uq.MonteCarlo(), key=5, max_calls=1e5, fails="above", threshold=4.0)
    other = uq.propagate(case.g, case.inputs, 10**5, key=5, thresholds=[4.0])
    assert result.probability == pytest.approx(other.exceedance[0], rel=1e-12)
    assert result.calls == 100_000 and result.event == "P(Y > 4)"


@each_method
def test_a_black_box_is_called_as_often_as_reported(method):
    calls = []

    def g(x):
        calls.append(x)
        return math.fsum([x[0], -x[1]])

    case = REFERENCE["R-S"]
    result = uq.failure_probability(uq.BlackBox(g), case.inputs, method, key=1, max_calls=4000)
    assert result.calls == len(calls) <= 4000
    assert result.probability == pytest.approx(case.probability, rel=0.15)


@each_method
def test_units_constants_and_a_copula(method):
    correlation = [[1, 0, 0.5], [0, 1, 0], [0.5, 0, 1]]
    marginals = {"a": uq.Normal(0, 1e-9), "c": uq.Constant(4.0), "b": uq.Normal(0, 1e11)}
    inputs = uq.Inputs(marginals, uq.GaussianCopula(correlation))
    result = uq.failure_probability(
        lambda x: 1e-12 * (x[1] - x[0] * 1e9 - x[2] * 1e-11), inputs, method, key=4
    )
    assert result.probability == pytest.approx(TAIL(4 / 3**0.5), rel=0.08)
    if result.design_points is not None:
        np.testing.assert_allclose(result.design_points.importance, [[0.5, 0, 0.5]], atol=1e-4)


@pytest.mark.parametrize("method", METHODS[1:], ids=lambda m: type(m).__name__)
def test_a_series_system_in_unlike_units(method):
    def outputs(u):
        return jnp.stack([1e6 * u[0], 1e-3 * u[1]])

    options = {"threshold": [4e6, 4.5e-3], "fails": "above", "system": "series"}
    result = uq.failure_probability(outputs, standard(2), method, **options)
    assert result.probability == pytest.approx(TAIL(4) + TAIL(4.5), rel=0.12)


@pytest.mark.parametrize("log_std", [0.5, 1.0])
def test_a_series_system_with_a_skewed_part(log_std):
    def outputs(u):
        return jnp.stack([u[0], jnp.exp(log_std * u[1])])

    options = {"threshold": [4, math.exp(4 * log_std)], "fails": "above", "system": "series"}
    results = [uq.failure_probability(outputs, standard(2), key=k, **options) for k in range(20)]
    assert sum(covers(result, 2 * TAIL(4)) for result in results) >= 17


@pytest.mark.filterwarnings("ignore::jaxuq.UQWarning")
@each_method
@pytest.mark.parametrize("calls", [100, 129, 1001])
def test_small_budgets_are_kept(method, calls):
    result = uq.failure_probability(
        lambda u: 3 - u, standard(2), method, max_calls=calls, system="series"
    )
    assert result.calls <= calls


def test_a_parallel_system():
    result = uq.failure_probability(lambda u: 2 - u, standard(2), system="parallel")
    assert result.probability == pytest.approx(TAIL(2) ** 2, rel=0.12)


@each_sampler
@pytest.mark.parametrize(
    "g", [lambda u: jnp.where(u[0] > 2.8, -1, 1), lambda u: jnp.floor(2.8 - u[0])]
)
def test_outputs_with_steps(method, g):
    result = uq.failure_probability(g, standard(2), method, key=6)
    assert result.probability == pytest.approx(TAIL(2.8), rel=0.15)


def test_discrete_inputs_and_an_output_that_only_touches_the_threshold():
    dice = named(*[uq.Discrete(range(1, 7))] * 6)
    result = uq.failure_probability(lambda x: x.sum() - 8, dice)
    assert result.probability == pytest.approx(7 / 6**6, rel=0.2)
    with pytest.raises(uq.InputError, match="discrete"):
        uq.failure_probability(lambda x: x.sum() - 8, dice, uq.FORM())


def test_form_refuses_an_output_with_steps():
    with pytest.raises(uq.InputError, match="no design point"):
        uq.failure_probability(lambda u: jnp.where(u[0] > 3.5, -1, 1), standard(2), uq.FORM())


@each_sampler
def test_failed_runs(method):
    def g(u):
        return jnp.where(u[0] > 2.5, jnp.nan, 3 - u[0])

    with pytest.raises(uq.ModelFailure, match=r"'x0': [234]"):
        uq.failure_probability(g, standard(1), method)
    with pytest.warns(uq.UQWarning, match="set to -1"):
        result = uq.failure_probability(g, standard(1), method, on_failure=-1.0)
    assert result.failures > 0 and result.probability == pytest.approx(TAIL(2.5), rel=0.1)


def test_an_edited_global_is_used_and_new_values_compile_nothing(compilations):
    limit = np.array([2.0])

    def solved():
        return uq.failure_probability(lambda u: (limit - u)[0], standard(1)).probability

    solved()
    limit[0] = 3.0
    assert compilations(solved) == 0
    assert solved() == pytest.approx(TAIL(3), rel=0.1)


def test_a_surrogates_error_reaches_the_answer():
    x = uq.sample(standard(2), 12, uq.LatinHypercube(), key=0)
    rough = uq.fit(uq.Kriging(trend="linear"), standard(2), x, x[:, 0] + 0.3 * np.sin(3 * x[:, 1]))
    with pytest.warns(uq.UQWarning) as caught:
        result = uq.failure_probability(rough, standard(2), threshold=-7.5)
    assert any("outside" in str(each.message) for each in caught) and result.outside > 0.5
    low, high = result.surrogate_interval
    assert low <= result.probability < high and high > 4 * low

    case = REFERENCE["RP22"]
    x = uq.sample(named(*[uq.Normal(0, 2)] * 2), 60, uq.LatinHypercube(), key=0)
    exact = uq.fit(uq.PCE(), case.inputs, x, jax.vmap(case.g)(x))
    result = uq.failure_probability(exact, case.inputs)
    np.testing.assert_allclose(result.surrogate_interval, result.probability, rtol=1e-3)
    assert "surrogate_low" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fails": "over"}, "fails"),
        ({"threshold": np.nan}, "threshold"),
        ({"threshold": [1, 2]}, "threshold"),
        ({"system": "any"}, "system"),
        ({"max_calls": 5}, "max_calls"),
        ({"on_failure": "drop"}, "dropped"),
        ({"method": uq.FORM}, "the class FORM"),
        ({"method": uq.LatinHypercube()}, "method"),
        ({"key": 0.5}, "key"),
        ({"model": lambda u: u}, 'system="series"'),
        ({"model": lambda u: math.exp(u[0])}, "BlackBox"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.failure_probability(**{"model": lambda u: 3 - u[0], "inputs": standard(2)} | options)
