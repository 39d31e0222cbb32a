"""Shapley effects, and both kinds of index under dependence."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, ishigami_indices, normals, uniforms
from numpy.testing import assert_allclose
from scipy.special import log_ndtr, ndtri, ndtri_exp
from scipy.stats import qmc

import jaxuq as uq
from jaxuq.models import ishigami, sobol_g
from jaxuq.sensitivity._sampling import conditional_variances, conditionals_of


class Disguised(eqx.Module):
    """A Gaussian copula that does not say so."""

    copula: uq.GaussianCopula

    def correlate(self, u):
        return self.copula.correlate(u)

    def log_density(self, z):
        return self.copula.log_density(z)


class Clayton(eqx.Module):
    """Exchangeable, and drawn one input after another, so any conditional is known exactly."""

    theta: float

    def correlate(self, u):
        powers = -self.theta / (1 + self.theta * np.arange(u.shape[-1]))
        growth = np.expm1(powers * log_ndtr(u))
        return ndtri_exp(-np.log1p(np.cumprod(1 + growth, -1) * growth / (1 + growth)) / self.theta)

    def log_density(self, z):
        logs, power = log_ndtr(z), z.shape[-1] + 1 / self.theta
        return -(1 + self.theta) * logs.sum(-1) - power * np.log1p(
            np.expm1(-self.theta * logs).sum(-1)
        )


class Parabolas(eqx.Module):
    """Pairs in which one score is almost a function of the other's size, and no line fits."""

    def correlate(self, u):
        z = u.copy()
        z[:, 1::2] = abs(u[:, ::2]) + 1e-3 * u[:, 1::2]
        return z

    def log_density(self, z):
        return -(((z[:, 1::2] - abs(z[:, ::2])) / 1e-3) ** 2 - z[:, 1::2] ** 2).sum(-1) / 2


def joined(inputs, copula):
    inputs = inputs.independent
    object.__setattr__(inputs, "copula", copula)
    return inputs


def disguised(inputs):
    return joined(inputs, Disguised(inputs.copula))


def numpy(function):
    return uq.BlackBox(function, vectorized=True)


def summed(x):
    return x.sum(axis=-1)


def by_definition(count, left):
    """First, total and Shapley, from the variance that is left when a tuple of inputs is held."""
    sets = [s for k in range(count + 1) for s in itertools.combinations(range(count), k)]
    shares = {frozenset(held): left(list(held)) / left([]) for held in sets}
    gains = np.zeros((count, count, 2))
    for held, share in shares.items():
        for i in set(range(count)) - held:
            gains[i, len(held)] += share - shares[held | {i}], 1
    by_size = gains[..., 0] / gains[..., 1]
    return by_size[:, 0], by_size[:, -1], by_size.mean(axis=1)


def linear_gaussian(count):
    weights = (-0.6) ** np.arange(count) + 0.5 ** np.arange(count)
    correlation = 0.7 ** abs(np.subtract.outer(range(count), range(count)))

    def left(held):
        known = correlation[held] @ weights
        explained = known @ np.linalg.solve(correlation[np.ix_(held, held)], known)
        return weights @ correlation @ weights - explained

    marginals = {f"u{i}": uq.Normal(0, 1) for i in range(count)}
    inputs = uq.Inputs(marginals, uq.GaussianCopula(correlation))
    return numpy(lambda x: x @ weights), inputs, by_definition(count, left)


def covered(interval, truth):
    return (interval.low - 1e-12 <= truth) & (truth <= interval.high + 1e-12)


@pytest.mark.parametrize("all_sets", [True, False])
def test_ishigami(all_sets):
    first, total, variance = ishigami_indices()
    result = uq.shapley(ishigami, ishigami.inputs, n=2**16, all_sets=all_sets)
    assert_allclose(result.effects, (first + total) / 2, atol=5e-3)
    assert result.effects.sum() == pytest.approx(1, abs=1e-12)
    assert result.variance == pytest.approx(variance, rel=5e-3)
    assert result.calls == 2**16 * (8 if all_sets else 4)


def test_a_black_box_gets_few_calls_and_intervals_that_cover():
    parts = 1 / (3 * (1 + np.array([0, 1, 4.5, 9, 99, 99, 99, 99])) ** 2)
    truth = by_definition(8, lambda held: np.prod(1 + parts) - np.prod(1 + parts[held]))[2]
    results = [uq.shapley(numpy(sobol_g), sobol_g.inputs, key=key) for key in range(20)]
    assert np.mean([covered(result.interval(), truth) for result in results]) > 0.9
    assert results[0].calls == 1024 * 9 and results[0].standard_error.max() < 0.04


def test_coefficients_give_exact_effects_that_can_be_differentiated():
    def polynomial(x, a=1.0):
        return a * x[:, 0] + 2 * x[:, 0] * x[:, 1] + x.prod(axis=1)

    x = uq.sample(normals(3), 60, key=0)
    model = uq.fit(uq.PCE(3, solver="ols"), normals(3), x, polynomial(x))
    result = uq.shapley(model)
    assert result.calls == 0 and "coefficients" in repr(result)
    assert_allclose(result.effects, np.array([10, 7, 1]) / 18, atol=1e-12)
    slope = jax.jit(jax.grad(lambda a: uq.shapley(model.refit(polynomial(x, a))).effects[0]))
    assert slope(1.0) == pytest.approx(2 * (6 - 10 / 3) / 36)


@pytest.mark.parametrize("surrogate", [True, False])
def test_dependent_inputs(surrogate):
    inputs = normals(2, 0.8)
    result = uq.shapley(fitted(summed, inputs, 30) if surrogate else summed, inputs)
    assert_allclose([*result.effects, result.variance], [0.5, 0.5, 3.6], atol=2e-3)


@pytest.mark.parametrize(("count", "all_sets"), [(3, True), (8, True), (8, False)])
def test_linear_gaussian(count, all_sets):
    model, inputs, (_, _, effects) = linear_gaussian(count)
    result = uq.shapley(model, inputs, n=2**10 if all_sets else 2**16, all_sets=all_sets)
    assert_allclose(result.effects, effects, atol=8e-3)


def test_random_orders_cover_under_dependence():
    model, inputs, (_, _, effects) = linear_gaussian(10)
    hits = [covered(uq.shapley(model, inputs, key=key).interval(), effects) for key in range(10)]
    assert np.mean(hits) > 0.9


def test_fifty_dependent_inputs():
    result = uq.shapley(numpy(summed), normals(50, 0.5), n=4096)
    assert_allclose(result.effects, 0.02, atol=0.01)
    assert result.calls == 4096 * 51


def test_an_unused_independent_input_gets_nothing():
    effects = uq.shapley(numpy(lambda x: x[:, :5].prod(axis=1)), uniforms(6)).effects
    assert effects[5] == 0 and effects.sum() == pytest.approx(1)


@pytest.mark.parametrize("all_sets", [True, False])
@pytest.mark.parametrize("kind", ["independent", "gaussian", "neighbours"])
def test_tensors_constants_and_offsets(kind, all_sets):
    correlation = np.eye(4)
    correlation[0, 3] = correlation[3, 0] = 0.0 if kind == "independent" else 0.6
    marginals = {"a": uq.Normal(0, 1), "fixed": 1e9, "b": uq.Normal(0, 2), "c": uq.Normal(0, 1)}
    inputs = uq.Inputs(marginals, uq.GaussianCopula(correlation))
    inputs = disguised(inputs) if kind == "neighbours" else inputs
    model = numpy(lambda x: np.stack([x[:, :3].sum(1), 0 * x[:, 0]], 1)[:, None])
    result = uq.shapley(model, inputs, n=8192, all_sets=all_sets)
    lent = correlation[0, 3] ** 2 / 10
    assert_allclose(result.effects[:, 0, 0], [0.2 - lent, 0, 0.8, lent], atol=0.03)
    assert result.effects[1, 0, 0] == 0 and np.isnan(result.effects[..., 1]).all()
    assert len(result.to_pandas()) == 8 and "<table" in result._repr_html_()


@pytest.mark.parametrize("count", [2, 4, 8, 12])
def test_neighbours_against_exact_gaussian_values(count):
    model, inputs, (first, total, effects) = linear_gaussian(count)
    indices = uq.sobol(model, disguised(inputs), n=2048, second_order=False)
    shares = uq.shapley(model, disguised(inputs), n=2048)
    assert_allclose([indices.first, shares.effects], [first, effects], atol=0.06)
    # The least of these is 1e-6, which a plain neighbour estimate would swamp.
    assert_allclose(indices.total, total, rtol=0.15)
    intervals = indices.interval("first"), indices.interval("total"), shares.interval()
    assert np.mean(list(map(covered, intervals, (first, total, effects)))) > 0.8
    assert shares.effects.sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("count", [2, 6])
def test_neighbours_against_exact_draws_from_a_clayton_copula(count):
    def model(x):
        return x @ 0.4 ** np.arange(count) + x[:, 0] * x[:, 1] / 2

    copula = Clayton(3.0)
    a, b = np.split(ndtri(qmc.Sobol(2 * count, rng=0).random(2**14)), 2, axis=1)
    draws = [copula.correlate(np.c_[a[:, :k], b[:, k:]]) for k in range(count + 1)]

    def left(held):
        places = np.argsort(held + [i for i in range(count) if i not in held])
        return np.mean((model(draws[-1][:, places]) - model(draws[len(held)][:, places])) ** 2)

    first, total, effects = by_definition(count, left)
    inputs = joined(normals(count), copula)
    indices = uq.sobol(numpy(model), inputs, n=8192, second_order=count == 2)
    assert_allclose(indices.first, first, atol=0.02)
    assert_allclose(indices.total, total, rtol=0.12)
    assert_allclose(uq.shapley(numpy(model), inputs, n=8192).effects, effects, atol=0.02)
    assert count > 2 or indices.second[0, 1] == pytest.approx(1 - first.sum(), abs=0.02)


def test_points_that_find_no_neighbour_are_mended_and_widen_the_error():
    class Pairs(eqx.Module):
        def correlate(self, u):
            return Clayton(6.0).correlate(u.reshape(len(u), -1, 2)).reshape(u.shape)

        def log_density(self, z):
            return Clayton(6.0).log_density(z.reshape(len(z), -1, 2)).sum(-1)

    conditionals = conditionals_of(joined(normals(18), Pairs()), 0)
    a, b = conditionals.pair(np.random.default_rng(0).random((4, 1, 1024, 36)))
    drawn = conditionals.redrawn(a, b, conditionals.members(np.arange(18)[None] % 2 == 0))
    u = np.random.default_rng(1).normal(size=(2, 10**5, 2))
    u[1, :, 0] = u[0, :, 0]
    exact = np.mean(np.diff(Clayton(6.0).correlate(u)[..., 1], axis=0) ** 2) / 2
    left, doubt = conditional_variances(drawn.points[..., 1::2], drawn)
    assert 0.05 < doubt.mean() / exact < 0.5
    assert left.mean() == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("hide", [False, True])
def test_a_discrete_input_reveals_only_its_value(hide):
    marginals = {"switch": uq.Discrete([0, 1]), "level": uq.Normal(0, 1)}
    inputs = uq.Inputs(marginals, uq.GaussianCopula([[1, 0.8], [0.8, 1]]))
    inputs, model = disguised(inputs) if hide else inputs, numpy(lambda x: x[:, 1])
    explained = 0.8**2 * 2 / np.pi
    assert_allclose(uq.sobol(model, inputs, n=2**14).first, [explained, 1], atol=0.025)
    effects = uq.shapley(model, inputs, n=2**14, all_sets=False).effects
    assert effects[0] == pytest.approx(explained / 2, abs=0.025)


@pytest.mark.parametrize("hide", [False, True])
def test_a_repeated_value_reveals_no_more_than_itself(hide):
    rain = uq.KernelDensity(np.maximum(np.random.default_rng(0).normal(size=20_000), 0))
    inputs = uq.Inputs({"rain": rain, "level": uq.Normal(0, 1)}, normals(2, 0.9).copula)
    inputs, model = disguised(inputs) if hide else inputs, numpy(lambda x: x[:, 1])
    explained = 0.9**2 * (1 / 2 + 1 / np.pi)
    assert_allclose(uq.sobol(model, inputs, n=2**14).first, [explained, 1], atol=0.025)


@pytest.mark.parametrize("hide", [False, True])
def test_several_discrete_inputs_are_held_together(hide):
    marginals = {f"k{i}": uq.Discrete([0, 1, 2], [5, 1, i + 1]) for i in range(3)}
    inputs = uq.Inputs(marginals | {"u": uq.Normal(0, 1)}, normals(4, 0.8).copula)
    x = uq.sample(inputs, 2**17, key=0)
    cell = np.unique(x[:, :3] @ [1, 3, 9], return_inverse=True)[1]
    left = np.var(x[:, 3] - (np.bincount(cell, x[:, 3]) / np.bincount(cell))[cell])
    inputs = disguised(inputs) if hide else inputs
    total = uq.sobol(numpy(lambda x: x[:, 3]), inputs, n=8192, second_order=False).total
    assert_allclose(total, [0, 0, 0, left], atol=0.015)


def test_a_copula_without_useful_neighbours_is_refused():
    with pytest.raises(uq.InputError, match="no neighbour"):
        uq.shapley(numpy(summed), joined(normals(12), Parabolas()))


def test_failures_and_doubts_are_treated_as_by_sobol():
    def fails(x):
        return jnp.where(x[0] > 0.5, jnp.nan, x[0])

    with pytest.raises(uq.ModelFailure, match=r"row \d+"):
        uq.shapley(fails, uniforms(2), n=64)
    with pytest.raises(uq.InputError, match="bias"):
        uq.shapley(fails, uniforms(2), on_failure="drop")
    with pytest.warns(uq.UQWarning, match="set to 1"):
        assert_allclose(uq.shapley(fails, uniforms(2), n=64, on_failure=1).effects[0], 1)
    with pytest.warns(uq.UQWarning, match="constant"):
        assert np.isnan(uq.shapley(numpy(summed), uq.Inputs({"a": 1.0})).effects).all()
    with pytest.warns(uq.UQWarning, match="training region"):
        assert uq.shapley(fitted(summed, uniforms(2), 10), uniforms(2, 0, 2), n=64).notes


def test_limits():
    with pytest.raises(uq.InputError, match="all_sets takes at most"):
        uq.shapley(summed, uniforms(15), all_sets=True)
    with pytest.raises(uq.InputError, match="at most 64 inputs"):
        uq.shapley(summed, joined(normals(65), Clayton(1.0)))
    with pytest.raises(uq.InputError, match="jit"):
        jax.jit(lambda: uq.shapley(summed, uniforms(2)).effects)()


def test_keys_repeat_and_nothing_compiles_twice(compilations):
    def effects(key):
        return uq.shapley(summed, disguised(normals(5, 0.5)), n=64, key=key).effects

    assert (effects(0) == effects(jax.random.key(0))).all() and (effects(0) != effects(1)).all()
    assert compilations(lambda: effects(2)) == 0
