import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, normals, true_error, uniforms
from numpy.testing import assert_allclose, assert_array_equal

import jaxuq as uq
from jaxuq.models import ishigami

SQUARE = uniforms(2)
TABLE = pd.DataFrame(np.eye(3)[:, :2], columns=SQUARE.names)


def peak(x):
    return np.exp(-80 * ((x - 0.3) ** 2).sum(axis=-1)) + np.sin(3 * x[..., 0])


class Counted:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x):
        assert type(x) is np.ndarray and x.ndim == 1
        self.points.append(x.copy())
        y = self.function(x)
        x[:] = np.nan  # a simulator may overwrite its argument
        return y


@pytest.mark.parametrize("criterion", ["mepe", "variance", "mipt", "d-optimal", "coherence"])
def test_every_run_is_used_and_the_budget_is_kept(criterion):
    f = Counted(lambda x: float(ishigami(x)))
    model = uq.fit_adaptive(f, ishigami.inputs, uq.PCE(), budget=110, criterion=criterion)
    assert len(np.unique(f.points, axis=0)) == len(f.points) == 110
    assert_array_equal(model.x, f.points)
    assert true_error(model, ishigami, ishigami.inputs) < 1e-8
    assert uq.moments(model).mean == pytest.approx(3.5, abs=1e-4)


def test_d_optimal_points_determine_a_fixed_basis_better_than_even_ones():
    method, inputs = uq.PCE(degree=4, solver="ols"), uniforms(3)
    chosen, even = (
        uq.fit_adaptive(peak, inputs, method, 60, criterion=c) for c in ("d-optimal", "mipt")
    )
    ours, theirs = (uq.polynomials.basis(inputs, chosen.base.indices, m.x) for m in (chosen, even))
    assert np.linalg.slogdet(ours.T @ ours)[1] > np.linalg.slogdet(theirs.T @ theirs)[1]


def test_runs_go_where_the_error_is(tmp_path):
    model = uq.fit_adaptive(peak, SQUARE, uq.Kriging(), 100)
    error = true_error(model, peak, SQUARE)
    assert np.mean(np.hypot(*(model.x - 0.3).T) < 0.25) > 1.4 * np.pi * 0.25**2
    assert error < true_error(fitted(peak, SQUARE, 100, uq.Kriging()), peak, SQUARE) / 4
    assert error / 2 < model.error < 50 * error
    uq.save(tmp_path / "model.uq", model)
    loaded = uq.load(tmp_path / "model.uq")
    assert_array_equal(loaded.y, model.y)
    assert_allclose(jax.grad(loaded)(model.x[0]), jax.grad(model.base)(model.x[0]))


def test_a_jump_is_traced_out():
    def jump(x):
        return np.sin(3 * x[..., 0]) + x[..., 1] + 2 * (x[..., 0] + 0.6 * x[..., 1] > 0.83)

    model = uq.fit_adaptive(jump, SQUARE, uq.MultiElement(uq.Kriging()), 120)
    whole = fitted(jump, SQUARE, 120, uq.Kriging())
    assert true_error(model, jump, SQUARE) < true_error(whole, jump, SQUARE) / 30


def test_a_goal_ends_it_early_or_is_reported_as_missed():
    model = uq.fit_adaptive(peak, SQUARE, uq.Kriging(), 10_000, goal=1e-3)
    assert len(model.x) < 200 and max(model.error, true_error(model, peak, SQUARE)) < 1e-3
    with pytest.warns(uq.UQWarning, match="above the goal of 1e-09"):
        uq.fit_adaptive(peak, SQUARE, uq.Kriging(), 20, goal=1e-9)


def test_a_goal_is_confirmed_in_the_tails():
    def clipped(x):
        return np.clip(x[..., 0] + 0.3 * x[..., 1], -2, 2)

    with pytest.warns(uq.UQWarning, match="above the goal"):
        model = uq.fit_adaptive(clipped, normals(2), uq.PCE(), 40, goal=1e-5)
    assert model.error > true_error(model, clipped, normals(2)) / 3


def test_batches_of_a_jitted_curve():
    def curve(x):
        return jnp.exp(-x[0] * jnp.linspace(0, 1, 12)) * x[1]

    model = uq.fit_adaptive(curve, SQUARE, uq.PCE(), 36, jit=True, batch=7)
    assert model.history[:, 0].tolist() == [16, 23, 30, 36]
    assert_allclose(model(np.array([0.3, 0.6])), curve(np.array([0.3, 0.6])), rtol=1e-4)


def test_an_interruption_loses_nothing():
    def fragile(x):
        if len(f.points) == 25:
            raise KeyboardInterrupt
        return peak(x)

    f = Counted(fragile)
    with pytest.raises(KeyboardInterrupt) as caught:
        uq.fit_adaptive(f, SQUARE, uq.Kriging(), 40)
    assert_array_equal(caught.value.x, f.points[:24])
    model = uq.fit_adaptive(
        f, SQUARE, uq.Kriging(), 40, x=caught.value.x.round(6), y=caught.value.y
    )
    assert len(f.points) == 41 and len(np.unique(model.x.round(6), axis=0)) == 40


def test_failed_runs_are_kept_apart_and_avoided():
    def partial(x):
        return np.nan if x[0] > 0.8 else np.array([peak(x), x[1]])

    with pytest.warns(uq.UQWarning, match="runs failed.*not finite"):
        model = uq.fit_adaptive(partial, SQUARE, uq.Kriging(), 60)
    assert len(model.x) + len(model.failures) == 60 and len(model.failures) < 15
    with pytest.raises(uq.ModelFailure, match="Only 0 of"):
        uq.fit_adaptive(lambda x: np.nan, SQUARE, uq.Kriging(), 100)


def test_few_combinations_are_each_run_once():
    inputs = uq.Inputs({"a": uq.Discrete([1, 2, 3]), "b": uq.Discrete([0, 1]), "c": uq.Constant(2)})
    model = uq.fit_adaptive(lambda x: x[0] * x[2] + x[1], inputs, uq.PCE(), 30)
    assert len(model.x) == 6 and model(np.array([3, 1, 2])) == pytest.approx(7)
    pair = uq.Inputs(dict.fromkeys("ab", uq.Discrete([0, 1, 2])))
    assert len(uq.fit_adaptive(sum, pair, uq.Symmetric(uq.Kriging(), ["a", "b"]), 30).x) == 6


def test_refinement_finds_a_narrow_posterior():
    def decay(x):
        return jnp.exp(-8 * x[0] * jnp.arange(1, 5) / 4) * jnp.sin(7 * x[1] ** 2 + jnp.arange(4))

    def posterior(model):
        observed, noise = decay(np.array([0.3, 0.6])), uq.GaussianNoise(std=1e-3)
        return uq.calibrate(model, SQUARE, observed, noise, uq.SMC(), key=0)

    model = uq.fit_adaptive(decay, SQUARE, uq.Kriging(), 200, jit=True, posterior=posterior)
    exact = posterior(decay)
    assert len(model.x) < 100
    assert_allclose(model.posterior.mean, exact.mean, atol=0.25 * exact.std.min())
    assert_allclose(model.posterior.std, exact.std, rtol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 2}, "budget must be"),
        ({"method": uq.Kriging}, "not the class Kriging"),
        ({"criterion": "best"}, "criterion must be"),
        ({"criterion": "d-optimal"}, r"uq.PCE\(\)"),
        ({"goal": 99.9}, "goal must be"),
        ({"x": np.zeros((3, 2))}, "together"),
        ({"x": np.zeros((3, 2)), "y": np.zeros(2)}, "one row for each"),
        ({"x": np.full((3, 2), 7.0), "y": np.zeros(3)}, "outside its distribution"),
        ({"x": TABLE, "y": TABLE["x1"][::-1]}, "different orders"),
        ({"method": uq.MultiElement(uq.PCE(), {"q": 2})}, "no input 'q'"),
        ({"posterior": 3}, "function of the surrogate"),
    ],
)
def test_refusals_come_before_any_run(options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.fit_adaptive(pytest.fail, SQUARE, **{"method": uq.Kriging(), "budget": 20} | options)
