import jax
import numpy as np
import pytest
from helpers import fitted, ishigami_indices, normals, true_error, uniforms
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import ishigami

SQUARE, ELEMENTS = uniforms(2), uq.MultiElement(uq.Kriging())


def smooth(x):
    return np.sin(3 * x[:, 0]) + np.cos(2 * x[:, 1]) * x[:, 0]


def jump(x):
    return smooth(x) + 2 * (x[:, 0] + 0.6 * x[:, 1] > 0.83)


def kink(x):
    return smooth(x) + 3 * abs(x[:, 0] - 0.37)


@pytest.fixture(scope="module")
def grid():
    return fitted(smooth, SQUARE, 200, uq.MultiElement(uq.PCE(degree=3), splits=(3, 2)))


@pytest.mark.parametrize(("function", "kind", "gain"), [(jump, "jump", 2), (kink, "kink", 1000)])
def test_cuts_follow_jumps_and_kinks(function, kind, gain):
    model, whole = (fitted(function, SQUARE, 200, m) for m in (ELEMENTS, uq.Kriging()))
    error, x = true_error(model, function, SQUARE), uq.sample(SQUARE, 2000, key=5)
    assert model.borders == (kind,) and f"1 {kind}" in model.describe()
    assert error < true_error(whole, function, SQUARE) / gain
    assert model.error > error / 3
    assert uq.validate(model, x, function(x)).coverage > 0.9


def test_a_curved_kink_is_placed_where_its_sides_meet():
    def ring(x):
        return smooth(x) + 3 * abs(((x - 0.45) ** 2).sum(axis=1) - 0.1)

    assert true_error(fitted(ring, SQUARE, 200, ELEMENTS, validate=False), ring, SQUARE) < 1e-8


@pytest.mark.parametrize("method", [ELEMENTS, uq.Auto()])
def test_a_jump_between_two_runs_counts_in_the_error(method):
    def step(x):
        return 1.0 * (x[:, 0] > 0.37) + x[:, 1]

    model = fitted(step, SQUARE, 60, method)
    assert "1 jump" in model.describe()
    assert true_error(model, step, SQUARE) / 4 < model.error < 0.05


def test_a_smooth_model_is_left_whole():
    model = fitted(smooth, SQUARE, 80, ELEMENTS)
    assert len(model.elements) == 1 and model.error < 1e-6


def test_a_goal_stops_the_cutting():
    def peak(x):
        return np.exp(-60 * ((x - 0.3) ** 2).sum(axis=1))

    fine, rough = (
        fitted(peak, SQUARE, 500, uq.MultiElement(uq.PCE(degree=4), goal=goal), validate=False)
        for goal in (1e-6, 0.3)
    )
    assert len(rough.elements) < len(fine.elements)
    assert 2 * true_error(fine, peak, SQUARE) < true_error(rough, peak, SQUARE) < 0.5


def test_weights_are_local_and_sum_to_one(grid):
    weights = np.asarray(grid.weights(uq.sample(SQUARE, 1000, key=1)))
    assert weights.shape == (1000, 6) and weights.min() == 0
    assert_allclose(weights.sum(axis=1), 1)
    assert np.count_nonzero(weights, axis=1).mean() < 1.5
    assert_allclose(weights.mean(axis=0), 1 / 6, atol=0.04)


def test_slopes_are_continuous_across_borders(grid):
    line = np.c_[np.linspace(0.2, 0.8, 4001), np.linspace(0.3, 0.7, 4001)]
    slopes = np.asarray(jax.vmap(jax.grad(grid))(line))
    assert abs(np.diff(slopes, axis=0)).max() < 0.01
    steps = (slopes[1:] + slopes[:-1]) / 2 @ (line[1] - line[0])
    assert_allclose(np.diff(grid(line)), steps, atol=1e-8)
    assert np.isfinite(jax.hessian(grid)(np.array([1 / 3, 0.5]))).all()
    assert np.isnan(jax.jit(grid)(np.array([np.nan, 0.5])))


def test_a_short_splits_goes_to_the_most_influential_input():
    model = fitted(
        lambda x: np.sin(9 * x[:, 2]) + 0.1 * x[:, 0],
        uniforms(3),
        120,
        uq.MultiElement(uq.PCE(degree=3), splits=(3,)),
        validate=False,
    )
    probes = np.array([[0.1, 0.9, 0.1], [0.9, 0.1, 0.1], [0.1, 0.9, 0.5], [0.1, 0.9, 0.9]])
    assert np.argmax(model.weights(probes), axis=1).tolist() == [0, 0, 1, 2]


def test_a_regular_border_on_a_jump_is_sharp():
    def step(x):
        return smooth(x) + 2 * (x[:, 0] > 0.5)

    model = fitted(step, SQUARE, 100, uq.MultiElement(uq.Kriging(), splits=(2, 1)))
    assert true_error(model, step, SQUARE) < 1e-6
    assert model.error > 1e-3  # the runs cannot show that it lies just there


def test_regular_borders_lie_between_discrete_levels():
    inputs = uq.Inputs({"d": uq.Discrete([0, 1, 2]), "u": uq.Uniform(0, 1)})
    model = fitted(smooth, inputs, 60, uq.MultiElement(uq.PCE(), {"d": 3}), validate=False)
    assert_allclose(model.weights(np.c_[[0, 1, 2], [0.5] * 3]), np.eye(3))


@pytest.mark.parametrize("others", [1, 3])
def test_a_jump_counts_only_in_its_own_output(others):
    def outputs(x):
        return np.column_stack([jump(x), *(np.exp(x[:, 1] + k * x[:, 0]) for k in range(others))])

    errors = fitted(outputs, SQUARE, 120, ELEMENTS).output_errors
    assert errors[0] > 3e-3 and errors[1:].max() < 1e-5


def test_derivatives_of_any_order_in_either_mode(grid):
    point, y = np.array([0.34, 0.5]), smooth(uq.sample(SQUARE, 200, uq.LatinHypercube(), key=0))
    slope = jax.jit(jax.grad(grid))
    curvature = [(slope(point + h) - slope(point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(jax.jacrev(jax.grad(grid))(point), curvature, atol=1e-5)
    weights = jax.jit(jax.grad(lambda y: jax.grad(grid.refit(y))(point)[0]))(y)
    assert weights @ y == pytest.approx(slope(point)[0])
    both = jax.jit(jax.vmap(lambda y: grid.refit(y)(point)))(np.array([y, 2 * y]))
    assert_allclose(both, np.array([1, 2]) * grid(point))


def test_vmap_does_not_copy_an_element_for_each_point():
    model, x = fitted(kink, SQUARE, 200, ELEMENTS, validate=False), np.full((1000, 2), 0.5)
    program = jax.jit(jax.vmap(lambda x: model.predict(x).variance)).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1000 * 100**2


def test_moments_and_indices_are_those_of_the_whole():
    model = fitted(ishigami, ishigami.inputs, 600, uq.MultiElement(uq.PCE(), 4), validate=False)
    first, total, variance = ishigami_indices()
    indices, moments = uq.sobol(model, ishigami.inputs), uq.moments(model, ishigami.inputs)
    assert len(model.elements) == 4
    assert_allclose([indices.first, indices.total], [first, total], atol=0.01)
    assert_allclose([moments.mean, moments.variance], [3.5, variance], rtol=5e-3)


def test_unbounded_and_dependent_inputs():
    def hinge(x):
        return np.maximum(x[:, 0] - 0.3, 0) + np.sin(x[:, 1])

    inputs = normals(2, 0.5)
    assert true_error(fitted(hinge, inputs, 200, ELEMENTS), hinge, inputs) < 1e-3


def test_cells_with_too_few_runs_are_merged():
    with pytest.warns(UserWarning, match="at least 6 distinct runs, so 25 cells were merged"):
        model = fitted(smooth, SQUARE, 40, uq.MultiElement(uq.Kriging(), splits=(5, 5)))
    assert min(map(len, model.rows)) >= 6 and "merged" in model.notes[0]


def test_elements_keep_the_runs_that_a_fixed_basis_needs():
    model = fitted(kink, SQUARE, 100, uq.MultiElement(uq.PCE(degree=5, solver="ols")))
    assert len(model.elements) > 1 and min(map(len, model.rows)) > 21


def test_a_surrogate_with_a_jump_is_calibrated_without_gradients():
    model, noise = fitted(jump, SQUARE, 120, ELEMENTS), uq.GaussianNoise(std=0.05)
    posterior = uq.calibrate(model, SQUARE, 3.0, noise, key=0)
    assert posterior.method == "SMC"
    assert np.median(jump(posterior.draws.reshape(-1, 2))) == pytest.approx(3, abs=0.05)


def test_curves_with_a_jump():
    def curves(x):
        return np.exp(-np.outer(1 + x[:, 1] + (x[:, 0] > 0.4), np.linspace(0, 2, 30)))

    model = fitted(curves, SQUARE, 150, ELEMENTS)
    assert "principal components by 2 elements" in model.describe()
    assert true_error(model, curves, SQUARE) < 0.02


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: uq.MultiElement(uq.PCE), "not the class PCE"),
        (lambda: uq.MultiElement(ELEMENTS), "cannot be a MultiElement"),
        (lambda: uq.MultiElement(uq.Kriging(lengths=[1, 2])), "fixed lengths"),
        (lambda: uq.MultiElement(uq.Kriging(trend=np.sin)), "trend function"),
        (lambda: uq.MultiElement(uq.PCE(), (2, 0)), "Each of splits"),
        (lambda: uq.MultiElement(uq.PCE(), (100, 100)), "more than 4,096"),
        (lambda: uq.MultiElement(uq.PCE(), goal=2), "goal must be"),
        (lambda: fitted(smooth, SQUARE, 40, uq.MultiElement(uq.PCE(), (2, 2, 2))), "3 counts"),
        (lambda: fitted(smooth, SQUARE, 40, uq.MultiElement(uq.PCE(), {"q": 2})), "no input 'q'"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(uq.InputError, match=message):
        make()


@pytest.mark.parametrize("kernel", [uq.kernels.SpectralMixture(), uq.kernels.HoleEffect()])
def test_oscillating_kernels_learn_a_wave_that_others_cannot_resolve(kernel):
    def waves(x):
        if isinstance(kernel, uq.kernels.HoleEffect):
            return np.cos(40 * np.hypot(x[:, 0] + 0.2, x[:, 1] - 0.5))
        return np.sin(50 * x[:, 0] + 23 * x[:, 1]) + x[:, 1]

    methods = uq.Kriging(kernel), uq.Auto(), uq.Kriging()
    own, auto, plain = (true_error(fitted(waves, SQUARE, 150, m), waves, SQUARE) for m in methods)
    assert max(own, auto) < 0.01 < 0.1 < plain


def test_folds_may_find_other_waves_than_the_whole():
    def noisy(x):
        return np.sin(25 * x[:, 0]) + np.sin(17 * x[:, 1]) + 0.5 * np.sin(1e7 * x.sum(axis=1))

    method = uq.Kriging(uq.kernels.SpectralMixture())
    assert all(0 < fitted(noisy, SQUARE, 60, method, key).error < 3 for key in range(4))
