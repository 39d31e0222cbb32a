"""Derivative-based measures, active subspaces and Morris screening."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, ishigami_indices, normals, uniforms
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import jn_zeros
from test_shapley import Clayton, covered, disguised, joined, numpy, summed

import jaxuq as uq
from jaxuq.models import ishigami, sobol_g
from jaxuq.sensitivity._scales import poincare_constant


def test_derivative_measures_of_ishigami():
    _, total, variance = ishigami_indices()
    squares = [(1 + np.pi**4 / 25 + np.pi**8 / 900) / 2, 24.5, 0.08 * np.pi**6 / 7]
    result = uq.dgsm(ishigami, ishigami.inputs)
    assert_allclose(result.mean_square, squares, rtol=2e-3)
    assert_allclose(result.mean, 0, atol=1e-2)
    assert result.mean_absolute[1] == pytest.approx(14 / np.pi, rel=1e-3)
    assert_allclose(result.bound, 4 * np.array(squares) / variance, rtol=3e-3)
    assert (result.bound > total).all() and "bound" in repr(result)
    few = [uq.dgsm(ishigami, ishigami.inputs, n=256, key=key) for key in range(15)]
    assert np.mean([covered(r.interval("mean_square"), squares) for r in few]) > 0.9
    assert np.mean([covered(r.interval(), result.bound) for r in few]) > 0.9


@pytest.mark.parametrize(
    ("marginal", "constant"),
    [
        (uq.Uniform(1, 3), 4 / np.pi**2),
        (stats.uniform(0, 1e-9), 1e-18 / np.pi**2),
        (stats.triang(0.5, -1, 2), jn_zeros(0, 1)[0] ** -2),
        (stats.logistic(0, 3), 36),
        (uq.TruncatedNormal(0, 1, -1, 1), 1 / 3),
        (uq.HalfNormal(2.0), 2),
        (uq.Exponential(2.0), 1),
        (uq.Gumbel(0, np.pi / 6**0.5), 4),
        (uq.Gamma(3.0, scale=1.0), 16 / 3),
        (uq.Weibull(shape=0.8, scale=1.0), np.inf),
        (uq.LogNormal(1, 0.01), np.inf),
        (uq.Student(10), np.inf),
    ],
)
def test_poincare_constants(marginal, constant):
    found = poincare_constant(uq.Inputs({"a": marginal})["a"])
    assert found == pytest.approx(constant, rel=1e-3, abs=0)


def test_heavy_tails_are_bounded_through_their_normal_scores():
    inputs = uq.Inputs({"a": uq.LogNormal(1, (np.e - 1) ** 0.5), "b": uq.Normal(0, 2), "c": 0.0})
    result = uq.dgsm(lambda x: jnp.log(x[0]) + x[1] + jnp.sqrt(x[2]), inputs)
    assert_allclose(result.poincare, [np.inf, 4, 0])
    assert_allclose(result.bound, [0.2, 0.8, 0], rtol=2e-3)


def test_bounds_under_dependence():
    assert_allclose(uq.dgsm(summed, normals(2, 0.8)).bound, 0.1, rtol=2e-3)
    with pytest.warns(uq.UQWarning, match="not Gaussian"):
        result = uq.dgsm(summed, joined(normals(2), Clayton(2.0)))
    assert np.isnan(result.bound).all() and (result.mean == 1).all()


def test_steps_and_discrete_inputs_get_no_bound():
    with pytest.warns(uq.UQWarning, match="jumps"):
        assert np.isnan(uq.dgsm(lambda x: (x[0] > 0) + x[1] / 10, normals(2)).bound).all()
    inputs = uq.Inputs({"k": uq.Discrete([-1, 1]), "u": uq.Normal(0, 1)})
    with pytest.warns(uq.UQWarning, match="discrete inputs 'k'"):
        assert_allclose(uq.dgsm(summed, inputs).bound, [np.nan, 0.5], rtol=2e-3)


@pytest.mark.parametrize("method", [None, uq.PCE(), uq.Kriging()])
def test_curves(method):
    t = np.linspace(0.5, 2, 6)
    slopes = np.stack([t, t**2])

    def curve(x):
        return (x @ slopes).reshape(*x.shape[:-1], 2, 3)

    model = curve if method is None else fitted(curve, normals(2), 30, method)
    result = uq.dgsm(model, normals(2), n=1024)
    assert_allclose(result.mean, slopes.reshape(2, 2, 3), rtol=1e-2)
    assert_allclose(result.bound[0], 1 / (1 + t.reshape(2, 3) ** 2), rtol=3e-2)
    expected = np.linalg.eigvalsh(slopes @ slopes.T)[::-1]
    assert_allclose(uq.active_subspace(model, normals(2), n=1024).eigenvalues, expected, rtol=2e-2)
    assert_allclose(uq.morris(model, normals(2)).mu, result.mean, rtol=2e-2)


def test_only_reverse_mode_is_asked_of_a_function(compilations):
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))

    def model(x):
        return double(x[0]) * jnp.arange(1.0, 4.0)

    assert_allclose(uq.dgsm(model, normals(1), n=1024).mean, [[2, 4, 6]])
    assert compilations(lambda: uq.active_subspace(model, normals(1), n=1024, key=1)) == 0


@pytest.mark.parametrize("analysis", [uq.dgsm, uq.active_subspace])
def test_models_without_derivatives_are_pointed_to_morris(analysis):
    def loop(x):
        return jax.lax.while_loop(lambda v: v < 9, lambda v: v * v + 1, x[0])

    with pytest.raises(uq.InputError, match=r"BlackBox.*uq\.morris"):
        analysis(numpy(summed), normals(2))
    with pytest.raises(uq.InputError, match=r"reverse mode.*uq\.morris"):
        analysis(loop, normals(2))
    with pytest.raises(uq.ModelFailure, match="derivative in 'u2'"):
        analysis(lambda x: jnp.where(x[1] > 0, jnp.sqrt(x[1]), 0), normals(2), n=64)
    with pytest.raises(uq.ModelFailure, match="output is not finite"):
        analysis(lambda x: jnp.sqrt(x[1]), normals(2), n=64)
    with pytest.warns(uq.UQWarning) as caught:
        analysis(lambda x: jnp.sqrt(x[1]), normals(2), n=64, on_failure=-1)
    assert "jumps" in str(caught[-1].message)


def test_a_ridge_is_found_in_any_units():
    units = np.array([1e-9, 1.0, 1e11])
    inputs = uq.Inputs(
        {"a": uq.Uniform(0, 12**0.5 * 1e-9), "b": uq.Exponential(1.0), "c": uq.Normal(0, 1e11)}
        | {"fixed": 7.0}
    )
    weights = np.array([2, -1, 2]) / 3
    result = uq.active_subspace(lambda x: jnp.tanh(x[:3] @ (weights / units)) + x[3], inputs)
    assert result.dimension == 1 and result.eigenvalues[1] < 1e-12
    assert_allclose(result.directions[:, 0], [*weights, 0], atol=1e-9)
    assert_allclose(result.activity / result.total, [*weights**2, 0], atol=1e-9)
    x = uq.sample(inputs, 5, key=0)
    expected = (x[:, :3] / units - [3**0.5, 1, 0]) @ weights
    assert_allclose(jax.jit(result.project)(x)[:, 0], expected, atol=1e-9)
    assert result.project(x[0], 2).shape == (2,) and "dimension 1" in repr(result)
    with pytest.raises(uq.InputError, match="dimension must be at most 4"):
        result.project(x, 5)


def test_eigenvalues_of_a_quadratic_lie_in_their_intervals():
    rotation = stats.ortho_group.rvs(30, random_state=0)
    matrix = rotation @ np.diag(0.8 ** np.arange(30)) @ rotation.T
    truth, hits = 0.64 ** np.arange(20), []
    for key in range(10):
        result = uq.active_subspace(lambda x: x @ matrix @ x / 2, normals(30), n=256, key=key)
        hits.append(covered(result.interval(), truth))
    assert np.mean(hits) > 0.9 and result.dimension in (10, 11)
    assert abs(result.directions[:, 0] @ rotation[:, 0]) > 0.97


def test_thousands_of_inputs_need_no_square_matrix():
    inputs, weights = normals(3000), np.random.default_rng(0).normal(size=(3000, 2)) / 50
    tracemalloc.start()
    result = uq.active_subspace(lambda x: jnp.sin(x @ weights).sum(), inputs, n=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    basis = result.directions[:, :2]
    assert result.dimension == 2 and peak < 8 * 3000**2 / 2
    assert_allclose(basis @ (basis.T @ weights), weights, atol=1e-10)


def test_too_few_gradients_do_not_pass_for_a_small_subspace():
    with pytest.warns(uq.UQWarning, match="larger than it seems"):
        result = uq.active_subspace(lambda x: x @ x, normals(300), n=32)
    assert covered(result.interval(), 4.0).all()


def test_morris_on_a_linear_model_with_every_kind_of_marginal():
    inputs = uq.Inputs(
        {
            "a": uq.Normal(0, 2),
            "b": uq.LogNormal(1, 3),
            "c": uq.Uniform(0, 12**0.5),
            "rare": uq.Discrete([0, 1], [99, 1]),
            "fixed": 1.0,
        }
    )
    result = uq.morris(uq.BlackBox(lambda x: x @ [1, -1, 5, 1, 1]), inputs, trajectories=6)
    assert_allclose(result.mu, [2, -3, 5, 0.0099**0.5, 0])
    assert_allclose([result.mu_star, result.sigma], [abs(result.mu), np.zeros(5)], atol=1e-12)
    assert result.calls == 6 * 5 and "mu_star" in repr(result)


def test_morris_ranks_the_g_function_and_sees_periodic_effects():
    order = np.argsort(-uq.morris(numpy(sobol_g), sobol_g.inputs).mu_star)
    assert list(order[:4]) == [0, 1, 2, 3]
    assert uq.morris(numpy(ishigami), ishigami.inputs).mu_star.min() > 0.5


def test_morris_intervals_cover():
    # Each effect is the other input, over sqrt(12).
    truth = {"mu": 0.5, "mu_star": 0.5, "sigma": 12**-0.5}
    results = [uq.morris(numpy(lambda x: x.prod(1)), uniforms(2), key=key) for key in range(30)]
    for name, value in truth.items():
        assert np.mean([covered(r.interval(name), value / 12**0.5) for r in results]) > 0.9


@pytest.mark.parametrize("hide", [False, True])
def test_morris_keeps_to_likely_points_under_dependence(hide):
    def model(x):
        assert abs(x[:, 0] - x[:, 1]).max() < 0.7  # five standard deviations
        return x @ [1.0, 0.0, -2.0]

    inputs = normals(3, 0.99)
    assert_allclose(uq.morris(numpy(model), disguised(inputs) if hide else inputs).mu, [1, 0, -2])


def test_bad_options_are_named():
    with pytest.raises(uq.InputError, match="trajectories"):
        uq.morris(summed, normals(2), trajectories=1)
    with pytest.raises(uq.InputError, match="share"):
        uq.active_subspace(summed, normals(2), share=99)
    with pytest.raises(uq.InputError, match="statistic"):
        uq.morris(numpy(summed), normals(2)).interval("mean")
