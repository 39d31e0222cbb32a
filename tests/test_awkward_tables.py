"""Runs as they really come: skewed, clustered, crowded or mislabelled."""

import numpy as np
import pandas as pd
import pytest
from helpers import fitted, true_error, uniforms
from numpy.testing import assert_allclose
from scipy import stats

import jaxuq as uq

pytestmark = pytest.mark.filterwarnings("ignore:.*treated as noise")
TABLES = {
    "logarithm of a lognormal": (lambda rng, n: rng.lognormal(size=n), np.log, 1e-20),
    "lognormal itself": (lambda rng, n: rng.lognormal(size=n), lambda x: x, 1e-20),
    "mostly zero": (lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.2), np.sqrt, 0.1),
    "heavy tails": (lambda rng, n: rng.standard_t(2, n), np.arctan, 0.3),
    "two clusters": (
        lambda rng, n: rng.normal(0, 0.1, n) + 10 * rng.integers(2, size=n),
        lambda x: np.sin(5 * x),
        0.05,
    ),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("column", "function", "worst"), TABLES.values(), ids=TABLES)
def test_odd_columns_do_not_make_a_fit_wild(column, function, worst, seed):
    rng = np.random.default_rng(seed)
    x, new = (np.c_[column(rng, n), rng.normal(size=n)] for n in (300, 4096))
    y, truth = (function(rows[:, 0]) + rows[:, 1] for rows in (x, new))
    model = uq.fit(uq.PCE(), None, x, y, validate=False)
    assert uq.validate(model, new, truth).error < worst
    assert uq.moments(model).variance == pytest.approx(y.var(), rel=0.5)
    assert np.mean(model.predict(new).outside) < 0.01


def test_a_rough_fit_runs_straight_past_the_runs_while_its_doubt_grows():
    x = np.random.default_rng(0).normal(size=200)
    prediction = uq.fit(uq.PCE(), None, x, np.tanh(3 * x)).predict(np.array([6.0, 9.0]))
    assert_allclose(prediction.mean, 1, atol=1)
    assert 1 < prediction.std[0] < prediction.std[1]


UNBOUNDED = {
    "root": (uq.Weibull(1.5, 2), np.sqrt),
    "saturating": (uq.Normal(0, 1), np.tanh),
    "decaying": (uq.Exponential(1), lambda x: np.exp(-x)),
    "rational": (uq.Gamma(2, scale=1), lambda x: x / (1 + x)),
}


@pytest.mark.parametrize(("marginal", "curve"), UNBOUNDED.values(), ids=UNBOUNDED)
def test_unseen_tails_spoil_neither_the_moments_nor_the_error(marginal, curve):
    def function(x):
        return curve(x[:, 0]) * (1 + x[:, 1])

    inputs = uq.Inputs({"a": marginal, "b": uq.Uniform(0, 1)})
    model = fitted(function, inputs, 100, key=1)
    exact, truth = (
        uq.moments(model),
        uq.moments(uq.BlackBox(function, vectorized=True), inputs, n=2**16),
    )
    assert exact.calls == 0 and exact.variance == pytest.approx(truth.variance, rel=0.02)
    assert true_error(model, function, inputs) < 3 * model.error < 0.02
    sampled = uq.sobol(model.map(lambda y: y), inputs)
    assert exact.variance == pytest.approx(sampled.variance, rel=1e-3)
    assert_allclose(uq.sobol(model).total, sampled.total, atol=1e-3)


def test_between_levels_that_only_just_determine_the_fit_is_outside():
    rng = np.random.default_rng(0)
    x = np.c_[rng.choice([1.0, 2, 4, 9], 80), rng.random(80)]
    for curve, between in (np.log, True), (np.negative, False):
        model = uq.fit(uq.PCE(), None, x, curve(x[:, 0]) + x[:, 1])
        assert model.predict([[4, 0.5], [6.5, 0.5]]).outside.tolist() == [False, between]


def test_copied_rows_do_not_change_the_inferred_inputs():
    x = np.random.default_rng(0).gamma(2, size=(50, 3))
    plain, copied = (
        uq.fit(uq.PCE(), None, rows, kinked(rows)) for rows in (x, np.vstack([x, x[:20]]))
    )
    assert copied.error == pytest.approx(plain.error)


def test_dependence_that_the_copula_misses_is_reported():
    a = np.linspace(-1, 1, 300)
    x = np.c_[a, a**2 + 0.02 * np.random.default_rng(0).normal(size=300)]
    with pytest.warns(uq.UQWarning, match="under the inferred inputs"):
        uq.fit(uq.PCE(), None, x, x[:, 1] - 0.9 * a**2, validate=False)


def test_airfoil(data):
    rows = pd.read_csv(data / "airfoil.csv")
    model = uq.fit(uq.PCE(), None, rows.drop(columns="spl"), rows["spl"], validate=False)
    assert model.indices[:, model.inputs.index("velocity")].max() <= 3
    assert uq.sobol(model).total.max() < 1


def kinked(x):
    return np.sin(6 * x[:, 0]) * abs(x[:, 1] - 0.5) + x[:, 2]


def test_finite_difference_stencils_stay_in_one_fold():
    x = uq.sample(uniforms(3, 0.01, 0.99), 30, key=0)
    x = np.vstack([x, *(x + 1e-3 * step for step in np.eye(3))])
    model = uq.fit(uq.PCE(), uniforms(3), x, kinked(x))
    assert model.error > true_error(model, kinked, uniforms(3)) / 3


def test_a_fine_sweep_is_not_one_point():
    sweep = np.c_[np.linspace(0, 1, 20_000), np.full((20_000, 3), 0.5)]
    x = np.vstack([uq.sample(uniforms(4), 1000, key=0), sweep])
    assert uq.fit(uq.PCE(2), uniforms(4), x, x.sum(axis=1) + x[:, 0] ** 2).error < 1e-6


def test_one_much_repeated_point_does_not_double_the_noise():
    x = uq.sample(uniforms(1), 200, key=0)
    x = np.vstack([x, np.tile(x[0], (2000, 1))])
    model = uq.fit(
        uq.PCE(1), uniforms(1), x, x[:, 0] + 0.1 * np.random.default_rng(0).normal(size=len(x))
    )
    assert model.predict(0.5).noise_variance == pytest.approx(0.01, rel=0.25)


def test_an_interaction_among_many_inputs_is_found():
    def function(x):
        return np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]

    x = uq.sample(uniforms(300), 500, key=0)
    model = uq.fit(uq.PCE(), uniforms(300), x, function(x), validate=False)
    assert true_error(model, function, uniforms(300)) < 1e-10


@pytest.mark.parametrize("marginal", [uq.Weibull(0.7, 1), stats.pareto(3)])
def test_the_end_of_a_heavy_tailed_support_is_an_ordinary_point(marginal):
    inputs = uq.Inputs({"a": marginal})
    model, end = fitted(lambda x: np.log1p(x[:, 0]), inputs, 60), inputs["a"].support[0]
    assert model(end) == pytest.approx(np.log1p(end), abs=0.01)


def test_labelled_outputs_are_matched_by_name():
    x = uq.sample(uniforms(2), 20, key=0)
    y = pd.DataFrame(x, columns=["u", "v"])
    model = uq.fit(uq.PCE(), uniforms(2), x, y)
    assert uq.validate(model, x, y[["v", "u"]]).error < 1e-20
    assert_allclose(model.refit(y[["v", "u"]])(x), x)
    with pytest.raises(uq.InputError, match="lack 'v'"):
        model.refit(y.rename(columns={"v": "w"}))


def test_two_runs_fit_without_numerical_warnings():
    with pytest.warns(uq.UQWarning, match="Too few"):
        assert uq.fit(uq.PCE(), uniforms(1), [0.2, 0.7], [1.0, 2.0]).error > 1


def test_dates_and_unsquarable_sizes_are_refused():
    with pytest.raises(uq.InputError, match="dates"):
        uq.fit(uq.PCE(), None, pd.DataFrame({"day": pd.date_range("2020", periods=9)}), range(9))
    with pytest.raises(uq.InputError, match="Rescale"):
        uq.fit(uq.PCE(), None, range(9), 1e200 * np.arange(9))


@pytest.mark.parametrize("width", [5, 50])
def test_repeats_of_a_specimen_stay_in_one_fold(width):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(30, width)), 4, axis=0) + 0.1 * rng.normal(size=(120, width))
    y = x[:, 0] + np.repeat(rng.normal(size=30), 4)
    assert uq.fit(uq.Kriging(uq.kernels.Gaussian(form="radial")), None, x, y).error > 0.35


@pytest.mark.parametrize("copula", ["gaussian", "vine"])
def test_zeros_have_a_mass_and_a_score(copula):
    u = np.random.default_rng(0).normal(size=(400, 2)) @ [[1, 0.6], [0, 0.8]]
    x = np.c_[np.maximum(u[:, 0], 0), np.maximum(u[:, 1] + 2.3, 0)]
    inputs, dry = uq.Inputs.from_data(x, copula=copula), np.mean(x[:, 0] == 0)
    assert np.isfinite(inputs.log_pdf(x)).all() and np.isfinite(inputs.to_normal(x)).all()
    assert np.exp(inputs["x1"].log_pdf(0.0)) == pytest.approx(dry)
    assert np.mean(uq.sample(inputs, 10_000, key=0)[:, 0] == 0) == pytest.approx(dry, abs=0.02)
    model = uq.fit(uq.Transformed(uq.PCE()), inputs, x, x.sum(axis=1))
    assert np.all(uq.active_subspace(model, n=512).activity < 4)


def test_fractions_of_a_whole_have_no_total_index():
    rng = np.random.default_rng(0)
    x = np.c_[rng.dirichlet([2, 2, 2], 150), rng.normal(size=150)]
    model = uq.fit(uq.PCE(), None, x, x @ [1, 2, 8, 1])
    with pytest.warns(uq.UQWarning, match="'x1', 'x2', 'x3' obey a linear relation"):
        total = uq.sobol(model, n=1024).total
    assert not total[:3].any() and total[3] > 0.2
