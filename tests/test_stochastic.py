import jax
import numpy as np
import pandas as pd
import pytest
from helpers import uniforms
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import jaxuq as uq
from jaxuq import models

LINE = uniforms(1)
GRID = np.linspace(0.05, 0.95, 50)[:, None]


def mean(x):
    return np.sin(6 * x[..., 0])


def std(x):
    return 0.03 * np.exp(3 * x[..., 0])


def runs(sites, repeats):
    x = np.repeat(np.linspace(0, 1, sites), repeats)[:, None]
    return x, mean(x) + std(x) * np.random.default_rng(0).normal(size=len(x))


def test_known_noise_matches_scikit_learn():
    x, y = runs(20, np.arange(20) % 3 + 1)
    noise = std(x) ** 2 * (1 + np.arange(len(x)) % 2)
    method = uq.StochasticKriging(uq.kernels.Gaussian(), "simple", lengths=0.3, variance=1.5)
    model = uq.fit(method, LINE, x, y, noise_variance=noise, validate=False)
    peer = GaussianProcessRegressor(1.5 * RBF(0.3), alpha=noise, optimizer=None).fit(x, y)
    expected, deviation = peer.predict(GRID, return_std=True)
    assert_allclose(model(GRID), expected, rtol=1e-8)
    assert_allclose(model.predict(GRID).variance, deviation**2, rtol=1e-8)


@pytest.mark.parametrize(("sites", "repeats"), [(300, 1), (150, 2), (15, 20)])
def test_the_scatter_is_predicted_apart_from_the_mean(sites, repeats):
    model = uq.fit(uq.StochasticKriging(), LINE, *runs(sites, repeats))
    prediction = model.predict(GRID)
    assert_allclose(np.sqrt(prediction.noise_variance), std(GRID), rtol=0.35)
    assert np.all(prediction.variance < prediction.noise_variance / 4)
    assert np.mean((prediction.mean - mean(GRID)) ** 2 < 4 * prediction.variance) > 0.8
    assert model.error == pytest.approx(np.mean(std(GRID) ** 2) / 0.56, rel=0.5)


@pytest.mark.parametrize("method", [uq.StochasticKriging(), uq.Kriging(), uq.Auto()], ids=repr)
def test_a_known_noise_is_carried_to_new_points(method):
    x, y = runs(40, 1)
    model = uq.fit(method, LINE, x, y, noise_variance=std(x) ** 2, validate=False)
    assert_allclose(model.predict(GRID).noise_variance, std(GRID) ** 2, rtol=0.1)
    assert_allclose(model.refit(3 * y).predict(GRID).noise_variance, std(GRID) ** 2, rtol=0.1)


def test_runs_without_noise_are_interpolated():
    x, y = runs(30, 1)
    y[:15] = mean(x[:15])
    noise = std(x) ** 2 * (np.arange(30) >= 15)
    model = uq.fit(uq.StochasticKriging(), LINE, x, y, noise_variance=noise)
    assert_allclose(model(x[:15]), y[:15], atol=1e-4)


def test_left_out_intervals_are_for_single_runs():
    x, y = runs(30, 8)
    low, high = (
        uq.fit(uq.StochasticKriging(), LINE, x, y, validate=False).leave_one_out().interval()
    )
    assert 0.9 < np.mean((low < y) & (y < high)) < 0.99


@pytest.mark.parametrize("outputs", [2, 10])
def test_each_output_keeps_its_own_known_noise(outputs):
    x = np.repeat(np.linspace(0, 1, 25), 2)[:, None]
    rows, columns = np.ogrid[:50, :outputs]
    noise = np.where((columns + rows * (outputs == 2)) % 2, 1.0, 1e-8)
    y = mean(x)[:, None] + noise**0.5 * np.random.default_rng(0).normal(size=noise.shape)
    model = uq.fit(uq.Kriging(), LINE, x, y, noise_variance=noise, validate=False)
    assert_allclose(model(GRID)[:, 0], mean(GRID), atol=2e-3)


def test_a_labelled_noise_is_matched_by_name():
    x, y = runs(20, 1)
    table, noise = pd.DataFrame({"p": y, "q": y}), pd.DataFrame({"q": 1 + 0 * y, "p": 0.01 + 0 * y})
    model = uq.fit(uq.Kriging(), LINE, x, table, noise_variance=noise, validate=False)
    assert_allclose(model.predict(GRID[0]).noise_variance, [0.01, 1], rtol=0.1, atol=0.1)
    with pytest.raises(uq.InputError, match="lack 'q'"):
        uq.fit(uq.Kriging(), LINE, x, table, noise_variance=noise.rename(columns={"q": "r"}))


def test_cross_validation_with_a_known_noise_gets_a_variance():
    x = np.linspace(0, 1, 12)[:, None]
    known, plain = (
        uq.fit(
            uq.Kriging(objective="cv", nugget=0),
            LINE,
            x,
            mean(x),
            noise_variance=noise,
            validate=False,
        )
        for noise in (0.0, None)
    )
    assert_allclose(known.predict(GRID).std, plain.predict(GRID).std, rtol=0.3)


def test_curves_with_replications():
    x, y = runs(30, 8)
    scales = np.linspace(1, 3, 12)
    model = uq.fit(uq.StochasticKriging(), LINE, x, np.outer(y, scales), validate=False)
    scatter = np.sqrt(model.predict(GRID).noise_variance)
    assert_allclose(scatter, np.outer(std(GRID), scales), rtol=0.35)


def test_stochastic_ishigami():
    problem = models.stochastic_ishigami
    sites = uq.sample(problem.inputs, 64, uq.LatinHypercube(), key=0)
    x = np.repeat(sites, uq.allocate(2560, problem.variance(sites)), axis=0)
    model = uq.fit(uq.StochasticKriging(), problem.inputs, x, problem(x, 0), validate=False)
    fresh = uq.sample(problem.inputs, 1000, key=1)
    assert uq.validate(model, fresh, problem.mean(fresh)).rmse < 0.5


def test_the_motorcycle_data(data):
    table = pd.read_csv(data / "mcycle.csv").sample(frac=1, random_state=0)
    x, y, covered = table.iloc[:, :1], table.iloc[:, 1], []
    for fold in range(5):
        test = np.arange(len(y)) % 5 == fold
        model = uq.fit(uq.StochasticKriging(), None, x[~test], y[~test], validate=False)
        covered.append(uq.validate(model, x[test], y[test]).coverage)
    before, during = np.sqrt(model.predict(np.array([[8.0], [30.0]])).noise_variance)
    assert 0.9 <= np.mean(covered) <= 0.99 and before < 4 and 20 < during < 45


def test_bad_noise_is_named():
    x, y = runs(10, 1)
    with pytest.raises(uq.InputError, match="negative or not finite in row 3"):
        uq.fit(uq.StochasticKriging(), LINE, x, y, noise_variance=1 - 2 * (np.arange(10) == 3))
    with pytest.raises(uq.InputError, match="each of the 10 rows"):
        uq.fit(uq.StochasticKriging(), LINE, x, y, noise_variance=np.ones(4))
    with pytest.raises(uq.InputError, match="StochasticKriging"):
        uq.fit(uq.PCE(), LINE, x, y, noise_variance=1.0)


def test_allocation():
    assert_array_equal(uq.allocate(60, [1, 4, 9]), [10, 20, 30])
    assert_array_equal(uq.allocate(10, [0, 1, 100]), [1, 1, 8])
    assert_array_equal(uq.allocate(60, [1, 4, 9], done=[25, 0, 0]), [25, 14, 21])
    assert_array_equal(uq.allocate(7, [0, 0, 0]), [3, 2, 2])
    with pytest.raises(uq.InputError, match="at least 3"):
        uq.allocate(2, [1, 1, 1])


@pytest.mark.parametrize("jit", [False, True])
def test_two_stages_find_the_allocation(jit):
    def simulator(x, key):
        return 0.03 * jax.numpy.exp(3 * x[0]) * jax.random.normal(key)

    sites = np.linspace(0, 1, 12)[:, None]
    x, y = uq.two_stage(simulator, LINE, sites, 600, key=0, pilot=10, jit=jit)
    counts = np.unique(x, return_counts=True)[1]
    assert counts.sum() == len(np.unique(y)) == 600
    assert_allclose(counts, uq.allocate(600, std(sites) ** 2, 10), rtol=0.35)


def test_two_stages_keep_the_runs_that_did_not_fail():
    def simulator(x, key):
        return np.nan if x[0] > 0.95 else float(jax.random.normal(key))

    with pytest.warns(uq.UQWarning, match="runs failed.*not finite"):
        x, y = uq.two_stage(simulator, LINE, np.linspace(0, 1, 8)[:, None], 80, key=0)
    assert np.isfinite(y).all() and x.max() < 0.95 and len(y) >= 70


@pytest.mark.parametrize(
    ("problem", "point", "moments"),
    [
        (models.mm1_queue(3000), [0.3], (1 / 0.7, 0.78 / 3000 / 0.7**4)),
        (models.mm1_queue(3000), [0.7], (1 / 0.3, 2.38 / 3000 / 0.3**4)),
        (models.egg_box, [0.5, -0.5], (2 * np.sin(2.25), 1.0)),
        (models.stochastic_ishigami, [-np.pi / 2, 0, 1], (-1.1, 1.1)),
    ],
)
def test_simulators_have_their_stated_moments(problem, point, moments):
    y = np.asarray(problem(np.tile(point, (3000, 1)), 0))
    assert_allclose([problem.mean(point), problem.variance(point)], moments)
    assert abs(y.mean() - moments[0]) < 4 * (moments[1] / 3000) ** 0.5
    assert y.var() == pytest.approx(moments[1], rel=0.15)


def test_the_queue_under_vmap_and_with_bad_rates():
    queue, keys = models.mm1_queue(50), jax.random.split(jax.random.key(0), 2)
    y = jax.vmap(queue)(np.array([[0.5], [1.5]]), keys)
    assert y[0] == pytest.approx(queue([0.5], keys[0])) and np.isnan(y[1])
    with pytest.raises(uq.InputError, match="below 1"):
        queue([1.5], 0)
