import itertools
from contextlib import nullcontext

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, normals, true_error, uniforms
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import jaxuq as uq
from jaxuq import kernels, models

SQUARE = uniforms(2)
X = np.asarray(uq.sample(SQUARE, 30, uq.LatinHypercube(), key=0))
NEW = np.asarray(uq.sample(SQUARE, 9, key=1))
LENGTHS = np.array([0.4, 0.9])
METHODS = [uq.Kriging(), uq.PCK(), uq.StochasticKriging(), uq.Auto()]


def wave(x):
    return np.sin(5 * x[:, 0]) + x[:, 1] * np.cos(3 * x.sum(axis=1))


def fixed(x=X, y=None, **options):
    options = {"lengths": LENGTHS, "variance": 2.0, "nugget": 1e-3} | options
    method = uq.Kriging(kernels.Matern52(form="radial"), **options)
    return uq.fit(method, SQUARE, x, wave(x) if y is None else y, validate=False)


def test_fixed_settings_match_scikit_learn():
    peer = GaussianProcessRegressor(2.0 * Matern(LENGTHS, nu=2.5), alpha=2e-3, optimizer=None)
    mean, covariance = peer.fit(X, wave(X) - 0.5).predict(NEW, return_cov=True)
    model = fixed(trend="simple", mean=0.5)
    assert_allclose(model(NEW), mean + 0.5, rtol=1e-8)
    assert_allclose(model.predict(NEW).variance, np.diag(covariance), rtol=1e-8)
    assert_allclose(model.covariance(NEW), covariance, atol=1e-10)
    assert_allclose(model.predict(NEW).noise_variance, 2e-3)
    assert_allclose([*model.lengths, model.process_variance, model.nugget], [*LENGTHS, 2, 1e-3])


@pytest.mark.parametrize(
    ("trend", "terms"),
    [
        ("ordinary", lambda x: x[:, :0]),
        ("linear", lambda x: x),
        ("quadratic", lambda x: np.c_[x, x**2, x.prod(axis=1)]),
        (lambda x: jnp.sin(5 * x[0]), lambda x: np.sin(5 * x[:, :1])),
    ],
)
def test_universal_kriging_solves_its_saddle_system(trend, terms):
    kernel = 2.0 * Matern(LENGTHS, nu=2.5)
    known, new = (np.c_[np.ones(len(x)), terms(x)] for x in (X, NEW))
    corner = np.zeros((known.shape[1],) * 2)
    system = np.block([[kernel(X) + 2e-3 * np.eye(30), known], [known.T, corner]])
    right = np.c_[kernel(NEW, X), new].T
    weights = np.linalg.solve(system, right)
    model = fixed(trend=trend)
    assert_allclose(model(NEW), wave(X) @ weights[:30], rtol=1e-8)
    assert_allclose(model.covariance(NEW), kernel(NEW) - right.T @ weights, atol=1e-9)


@pytest.mark.parametrize("inducing", [None, 12])
def test_leave_one_out_matches_a_refit(inducing):
    model = fixed(trend="linear", inducing=inducing)
    left_out = model.leave_one_out()
    # Leaving a run out is the same as giving it the value that the others predict.
    replaced = np.where(np.arange(30) == 4, left_out.mean, wave(X))
    assert model.refit(replaced)(X[4]) == pytest.approx(left_out.mean[4])
    if inducing is None:
        without = fixed(np.delete(X, 4, axis=0), trend="linear").predict(X[4])
        assert_allclose([left_out.mean[4], left_out.variance[4]], [without.mean, without.variance])


@pytest.mark.parametrize("objective", ["ml", "reml"])
def test_the_fit_maximises_the_public_likelihood(objective):
    method = uq.Kriging(objective=objective, warp=False, nugget=0)
    model = uq.fit(method, SQUARE, X, wave(X), validate=False)

    def deviance(log_lengths):
        return -uq.kriging_log_likelihood(np.exp(log_lengths), X, wave(X), objective=objective)

    assert deviance(np.log(model.lengths)) < minimize(deviance, [0, 0], tol=1e-4).fun + 0.1
    assert_allclose(model(X), wave(X), atol=1e-8)


def test_cross_validation_as_the_objective():
    def left_out_error(objective):
        method = uq.Kriging(objective=objective, warp=False)
        model = uq.fit(method, SQUARE, X, wave(X), validate=False)
        return np.mean((model.leave_one_out().mean - wave(X)) ** 2)

    assert left_out_error("cv") < left_out_error("ml")


def test_sample_paths_have_the_joint_covariance():
    model = fixed(y=np.c_[wave(X), X[:, 0]])
    paths = np.asarray(model.sample_paths(NEW, 20_000, key=0))
    covariance = np.asarray(model.covariance(NEW))
    assert paths.shape == (20_000, 9, 2) and covariance.shape == (9, 9, 2)
    assert_allclose(paths.mean(axis=0), model(NEW), atol=0.01)
    assert_allclose(np.cov(paths[..., 1].T), covariance[..., 1], atol=0.04 * covariance.max())
    assert_allclose(fixed(nugget=0).sample_paths(X, 2, key=0), [wave(X)] * 2, atol=1e-5)
    slope = jax.jit(jax.grad(lambda x: model.covariance(x)[0, 1, 0]))(NEW)
    assert np.isfinite(slope).all() and slope[0].any()


def test_the_variance_is_never_negative():
    x, method = (
        np.linspace(0, 1, 10)[:, None],
        uq.Kriging(kernels.Gaussian(), lengths=0.5, nugget=0),
    )
    model = uq.fit(method, uniforms(1), x, np.sin(3 * x[:, 0]))
    assert model.predict(np.r_[x, np.linspace(0, 1, 999)[:, None]]).variance.min() >= 0
    assert np.isfinite(jax.grad(lambda x: model.predict(x).std)(x[3])).all()


def test_the_nugget_finds_the_noise():
    noise = 0.1 * np.random.default_rng(0).normal(size=400)
    model = fitted(lambda x: wave(x) + noise, SQUARE, 400, uq.Kriging())
    assert model.predict(NEW[0]).noise_variance == pytest.approx(0.01, rel=0.25)
    assert true_error(model, wave, SQUARE) < 3e-3 and "constant noise" in repr(model)


def test_choices_are_made_by_likelihood():
    def kinked(x):
        return np.exp(3 * abs(x[:, 0] - 0.4) + 2 * x[:, 1])

    rough_or_smooth = [kernels.Gaussian(form="anova"), kernels.Matern32(form="anova")]
    model = fitted(kinked, SQUARE, 60, uq.Kriging(rough_or_smooth, transform=True), validate=False)
    assert "Matern32" in repr(model) and abs(model.components[0].structure.power) < 0.1
    assert "Gaussian" in repr(fitted(wave, SQUARE, 60, uq.Kriging(rough_or_smooth), validate=False))
    isotropic = uq.fit(uq.Kriging(kernels.Gaussian(isotropic=True)), SQUARE, X, wave(X))
    assert_allclose(*(isotropic.lengths / X.std(axis=0)))


def test_warping_helps_where_an_input_acts_through_its_logarithm():
    def steep(x):
        return np.sin(2 * np.log(x[:, 0] + 0.05)) * x[:, 1]

    def typical_miss(warp):
        model = fitted(steep, SQUARE, 60, uq.Kriging(warp=warp), validate=False)
        return np.median(abs(model(X) - steep(X)))

    assert typical_miss(True) < typical_miss(False) / 3


def test_an_oblique_direction_is_kept_only_where_it_helps():
    def ridge(x):
        return np.cos(x @ [3, 2, -1.5, 1])

    turned, plain = (
        fitted(ridge, uniforms(4), 50, uq.Kriging(oblique=on), validate=False)
        for on in (True, False)
    )
    assert true_error(turned, ridge, uniforms(4)) < true_error(plain, ridge, uniforms(4)) / 100
    along_axes = fitted(lambda x: np.sin(6 * x).prod(axis=1), SQUARE, 40, uq.Kriging(oblique=True))
    assert "oblique" in turned.describe() and "oblique" not in along_axes.describe()


def test_the_error_counts_a_corner_that_no_run_reached():
    x = uq.sample(uniforms(2, 0, 0.75), 40, key=0)
    model = uq.fit(uq.Kriging(), SQUARE, x, wave(x))
    assert 1 / 5 < model.error / true_error(model, wave, SQUARE) < 5
    assert model.error > 10 * np.var(model.leave_one_out().mean - wave(x)) / wave(x).var()


def test_a_power_of_a_noisy_output_keeps_the_mean():
    noise = np.random.default_rng(0).normal(size=500)
    method = uq.Kriging(transform=True)
    model = fitted(
        lambda x: -np.exp(2 * x[:, 0] + 0.6 * noise), SQUARE, 500, method, validate=False
    )
    assert np.mean(model(NEW) / -np.exp(2 * NEW[:, 0] + 0.18)) == pytest.approx(1, abs=0.08)


def test_a_custom_kernel_is_used_as_it_was_at_the_fit(tmp_path):
    class RationalQuadratic(kernels.Kernel):
        def correlation(self, h):
            return (1 + h**2) ** -shape

    shape = 1.0
    first = uq.fit(uq.Kriging(RationalQuadratic()), SQUARE, X, wave(X), validate=False)
    before, shape = first(NEW), 4.0
    second = uq.fit(uq.Kriging(RationalQuadratic()), SQUARE, X, wave(X), validate=False)
    assert_allclose(jax.jit(first)(NEW), before)
    assert not np.allclose(second(NEW), before) and true_error(second, wave, SQUARE) < 0.01
    with pytest.raises(uq.InputError, match="CustomKernel cannot be saved"):
        uq.save(tmp_path / "model.uq", first)


def test_pck_beats_its_two_halves():
    def bumped(x):
        return models.ishigami(x) + np.exp(-(x**2).sum(axis=1) / 2)

    inputs = models.ishigami.inputs
    optimal, sequential, *halves = (
        fitted(bumped, inputs, 200, method, validate=False)
        for method in (uq.PCK(), uq.PCK(optimal=False), uq.PCE(solver="lar"), uq.Kriging())
    )
    best_half = min(true_error(model, bumped, inputs) for model in halves)
    assert max(true_error(m, bumped, inputs) for m in (optimal, sequential)) < best_half
    sizes = [model.components[0].structure.trend.size for model in (optimal, sequential)]
    assert 1 < sizes[0] <= sizes[1]


def test_inducing_points_use_every_run():
    noise = 0.3 * np.random.default_rng(0).normal(size=3000)
    x = uq.sample(SQUARE, 3000, key=0)
    method = uq.Kriging(kernels.Gaussian(), inducing=60, lengths=[0.3, 0.5])
    model = uq.fit(method, SQUARE, x, wave(x) + noise)
    assert true_error(model, wave, SQUARE) < 3e-3
    assert model.predict(NEW[0]).noise_variance == pytest.approx(0.09, rel=0.1)


def test_too_many_runs_are_refused_with_the_alternative():
    x = uq.sample(SQUARE, 20_000, key=0)
    with pytest.raises(uq.InputError, match=r"GB.*Kriging\(inducing=2000\).*Auto"):
        uq.fit(uq.Kriging(), SQUARE, x, wave(x))


@pytest.mark.parametrize("method", [uq.Kriging(), uq.Auto()], ids=repr)
def test_pure_noise_has_an_error_near_one(method):
    x = uq.sample(normals(100), 30, key=0)
    with nullcontext() if method.reduces else pytest.warns(uq.UQWarning, match="Too few"):
        model = uq.fit(method, normals(100), x, np.random.default_rng(0).normal(size=30))
    assert model.error > 0.8


@pytest.mark.parametrize("gap", [0, 1e-9, 1e-6])
def test_duplicates_change_neither_accuracy_nor_error(gap):
    plain = uq.fit(uq.Kriging(), SQUARE, X, wave(X))
    x = np.r_[X, X[:20] + gap]
    model = uq.fit(uq.Kriging(), SQUARE, x, wave(x))
    assert true_error(model, wave, SQUARE) == pytest.approx(
        true_error(plain, wave, SQUARE), rel=0.1
    )
    assert model.error == pytest.approx(plain.error, rel=0.1)


def test_conflicting_duplicates_are_noise():
    x = np.repeat(X, 4, axis=0)
    y = wave(x) + 0.1 * np.random.default_rng(0).normal(size=120)
    with pytest.warns(uq.UQWarning, match="treated as noise"):
        model = uq.fit(uq.Kriging(), SQUARE, x, y)
    assert model.predict(NEW[0]).noise_variance == pytest.approx(0.01, rel=0.4)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
class TestAwkwardRuns:
    def test_constants(self, method):
        x, y = np.c_[X, np.full(30, 0.5)], np.c_[wave(X), np.full(30, 7.0)]
        with pytest.warns(uq.UQWarning, match="Ignoring 'x3'"):
            model = uq.fit(method, uniforms(3), x, y)
        prediction = model.predict(np.c_[NEW, np.full(9, 0.9)])
        assert_allclose(prediction.mean, np.c_[wave(NEW), np.full(9, 7.0)], atol=0.1)
        assert np.all(prediction.mean[:, 1] == 7) and np.all(prediction.std[:, 1] < 1e-9)
        assert np.isnan(uq.sobol(model.fix(x3=0.5), n=64).first[:, 1]).all()

    @pytest.mark.parametrize("count", [2, 5])
    def test_too_few_runs(self, method, count):
        with pytest.warns(uq.UQWarning, match="Too few"):
            model = fitted(models.borehole, models.borehole.inputs, count, method)
        x = uq.sample(model.inputs, 200, key=1)
        assert uq.validate(model, x, models.borehole(x)).coverage > 0.8
        assert model.predict(x).std.max() < 2000

    def test_an_output_that_is_zero_in_all_runs_but_one(self, method):
        model = uq.fit(method, SQUARE, X, np.arange(30) == 7)
        assert np.median(model.predict(NEW).std) < 2 and 0.5 < model.error < 10

    def test_a_plateau_keeps_predictions_and_intervals_in_scale(self, method):
        x = uq.sample(SQUARE, 60, key=1)
        for y in np.maximum(x.sum(axis=1) - 1.5, 0), 1.0 * (x[:, 0] > np.sort(x[:, 0])[-3]):
            prediction = uq.fit(method, SQUARE, x, y).predict(uq.sample(SQUARE, 500, key=2))
            assert max(np.abs(prediction.mean).max(), prediction.std.max()) < 4 * y.max()

    def test_an_offset_costs_no_accuracy(self, method):
        model = uq.fit(method, uniforms(2, 1e6, 1e6 + 1), X + 1e6, wave(X) + 1e6, validate=False)
        assert_allclose(model(NEW + 1e6) - 1e6, wave(NEW), atol=0.1)


@pytest.mark.parametrize("method", [uq.PCE(), uq.Kriging(), uq.Auto()], ids=repr)
@pytest.mark.parametrize("levels", [4, 5])
def test_a_grid_is_validated_between_its_levels(method, levels):
    def separable(x):
        return np.sin(4 * x[:, 0]) * np.exp(x[:, 1]) + x[:, 2] ** 2

    x = np.array(list(itertools.product(np.linspace(0, 1, levels), repeat=3)))
    model = uq.fit(method, uniforms(3), x, separable(x))
    fresh = uq.sample(uniforms(3), 1000, key=0)
    truth = uq.validate(model, fresh, separable(fresh))
    assert truth.error < min(0.05, model.error) and truth.coverage > 0.9


def test_what_no_validation_can_see_is_flagged():
    x = np.c_[X[:, 0], np.arange(30) % 2]
    with pytest.warns(uq.UQWarning, match="only two values of 'x2'"):
        uq.fit(uq.Kriging(), SQUARE, x, wave(x), validate=False)
    inferred = uq.fit(uq.Kriging(), None, x, wave(x), validate=False)
    assert list(inferred.predict([[0.5, 1], [0.5, 0.5]]).outside) == [False, True]


def test_an_exact_power_is_followed_past_the_runs():
    def decades(x):
        return 10 ** (6 * x[:, 0] - 2 * x[:, 1] ** 2)

    x = uq.sample(uniforms(2, 0, 0.85), 40, key=0)
    model = uq.fit(uq.Kriging(kernels.Gaussian(), transform=True), SQUARE, x, decades(x))
    near, far = np.array([[1.0, 0]]), np.array([[1.5, 0]])
    assert model(near) == pytest.approx(decades(near), rel=0.02)
    assert model.predict(far).std > model(far) / 10
    assert model.sample_paths(uq.sample(SQUARE, 50, key=1), 100, key=0).min() > 0


def test_user_functions_work_in_a_traced_refit():
    class Cauchy(kernels.Kernel):
        def correlation(self, h):
            return 1 / (1 + h**2)

    model = uq.fit(uq.Kriging(Cauchy(), lambda x: x**2), SQUARE, X, wave(X), validate=False)
    assert_allclose(jax.jit(lambda y: model.refit(y)(NEW))(2 * wave(X)), 2 * model(NEW), rtol=1e-6)
    assert_allclose(eqx.filter_jit(lambda m: m.lengths)(model), model.lengths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "matern"}, "kernel must be"),
        ({"kernel": kernels.Gaussian}, "the class Gaussian"),
        ({"trend": "cubic"}, "trend must be"),
        ({"nugget": -1}, "nugget must be"),
        ({"lengths": [1, 0]}, "lengths must be"),
        ({"lengths": [1, 2, 3]}, "one number or 2"),
        ({"mean": 3.0}, "simple"),
        ({"transform": True, "variance": 1.0}, "rules out"),
        ({"trend": uq.PCE(degree=9, solver="ols")}, "55 terms, too many"),
        ({"trend": lambda x: jnp.log(x - 0.5)}, "not finite"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.fit(uq.Kriging(**options), SQUARE, X, wave(X))
