import jax
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, ishigami_indices, normals, true_error, uniforms
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import beam, borehole, ishigami, piston, sobol_g


@pytest.mark.parametrize("key", range(4))
def test_ishigami_from_100_runs(key):
    model = fitted(ishigami, ishigami.inputs, 100, key=key, validate=False)
    first, total, _ = ishigami_indices()
    indices = uq.sobol(model, ishigami.inputs)
    assert true_error(model, ishigami, ishigami.inputs) < 1e-10
    assert_allclose([indices.first, indices.total], [first, total], atol=1e-4)


@pytest.mark.parametrize("criterion", ["loo", "bic"])
@pytest.mark.parametrize("degree", [3, None])
@pytest.mark.parametrize("solver", ["lar", "omp", "ols", None])
def test_every_solver_recovers_a_polynomial(solver, degree, criterion):
    def cubic(x):
        return 2 + x[:, 0] - 3 * x[:, 1] * x[:, 2] + x[:, 3] ** 3

    model = fitted(cubic, normals(4), 70, uq.PCE(degree, solver=solver, criterion=criterion))
    assert model.error < 1e-20
    result = uq.moments(model)
    assert (result.mean, result.variance) == pytest.approx((2, 1 + 9 + 15))


def test_least_squares_matches_numpy():
    x = uq.sample(piston.inputs, 90, key=0)
    model = uq.fit(uq.PCE(2, solver="ols"), piston.inputs, x, piston(x))
    design = uq.polynomials.basis(piston.inputs, model.indices, x)
    assert len(model.indices) == 36
    assert_allclose(model.coefficients, np.linalg.lstsq(design, piston(x))[0], atol=1e-13)


@pytest.mark.parametrize("degree", [6, None])
def test_truncation_options_bind(degree):
    method = uq.PCE(degree, max_interaction=1)
    model = fitted(borehole, borehole.inputs, 100, method, validate=False)
    assert np.count_nonzero(model.indices, axis=1).max() == 1


def test_error_is_honest():
    ratios = []
    for key, (problem, n) in enumerate(
        [(borehole, 40), (piston, 60), (beam, 30), (sobol_g, 80)] * 4
    ):
        model = fitted(problem, problem.inputs, n, key=key)
        ratios.append(model.error / true_error(model, problem, problem.inputs))
    assert np.mean(np.array(ratios) < 1 / 3) < 0.1
    assert np.median(ratios) < 3


def test_noise_is_told_from_the_uncertainty_of_the_mean():
    rng = np.random.default_rng(0)
    model = fitted(lambda x: np.sin(3 * x[:, 0]) + 0.1 * rng.normal(size=len(x)), uniforms(2), 600)
    prediction = model.predict(np.array([0.5, 0.5]))
    assert prediction.noise_variance == pytest.approx(0.01, rel=0.2)
    assert prediction.variance < 0.002


def test_offset_input_at_high_degree():
    inputs = uq.Inputs({"x": uq.Normal(200, 1)})
    for solver in "ols", None:
        result = uq.moments(fitted(lambda x: x[:, 0], inputs, 30, uq.PCE(8, solver=solver)), inputs)
        assert (result.mean, result.variance) == pytest.approx((200, 1), rel=1e-8)


def test_pure_noise_is_not_explained():
    rng = np.random.default_rng(0)
    with pytest.warns(uq.UQWarning, match="Too few runs"):
        model = uq.fit(uq.PCE(), None, rng.normal(size=(30, 100)), rng.normal(size=30))
    assert model.error > 0.9


@pytest.mark.parametrize("jitter", [0, 1e-10, 1e-6])
def test_repeated_rows_change_neither_the_fit_nor_its_error(jitter):
    x = uq.sample(piston.inputs, 50, key=0)
    plain = uq.fit(uq.PCE(), piston.inputs, x, piston(x))
    repeated = np.tile(x, (3, 1)) * (1 + jitter * np.random.default_rng(0).uniform(-1, 1, (150, 7)))
    model = uq.fit(uq.PCE(), piston.inputs, repeated, np.tile(piston(x), 3))
    assert model.error == pytest.approx(plain.error, rel=0.02)
    assert_allclose(model(x), plain(x), rtol=1e-3)


def test_conflicting_rows_are_noise():
    x = np.tile(uq.sample(uniforms(2), 40, key=0), (4, 1))
    y = x[:, 0] + 0.2 * np.random.default_rng(0).normal(size=160)
    with pytest.warns(uq.UQWarning, match="treated as noise"):
        model = uq.fit(uq.PCE(), uniforms(2), x, y)
    assert model.predict(x[0]).noise_variance == pytest.approx(0.04, rel=0.3)
    assert model.error == pytest.approx(0.04 / (0.04 + 1 / 12), rel=0.35)
    assert "noise" in repr(model)


def test_constant_column_is_ignored_and_named():
    table = pd.DataFrame({"load": np.linspace(0, 1, 20), "grade": 0.1})
    with pytest.warns(uq.UQWarning, match="'grade'"):
        model = uq.fit(uq.PCE(), None, table, table["load"] ** 2)
    assert model({"load": 0.5, "grade": 0.1}) == pytest.approx(0.25)
    assert_allclose(uq.sobol(model).total, [1, 0])


def test_constant_output():
    model = fitted(lambda x: np.full(len(x), 0.1), uniforms(2), 20)
    assert model(np.array([0.3, 0.9])) == 0.1 and model.error == 0
    for inputs in uniforms(2), uniforms(2, 0.2, 0.8):
        with pytest.warns(uq.UQWarning, match="undefined"):
            assert np.isnan(uq.sobol(model, inputs, n=64).first).all()


@pytest.mark.parametrize("method", [uq.PCE(), uq.PCE(6, solver="ols")])
@pytest.mark.parametrize("inputs", [None, uniforms(2)])
def test_four_levels_stop_at_degree_three(inputs, method):
    x = uq.sample(uniforms(2), 200, key=0)
    x[:, 0] = np.floor(4 * x[:, 0]) / 3
    model = uq.fit(method, inputs, x, np.exp(3 * x[:, 0]) + x[:, 1])
    assert model.indices[:, 0].max() == 3 and np.allclose(model(x), np.exp(3 * x[:, 0]) + x[:, 1])
    # Only a continuous input can fall between the levels, where the runs say little.
    assert model.error < 1e-20 if inputs is None else model.error > 1e-3


@pytest.mark.parametrize("key", range(4))
def test_too_few_runs_warn_and_give_wide_intervals(key):
    with pytest.warns(uq.UQWarning, match="Too few runs"):
        model = fitted(borehole, borehole.inputs, 5, key=key)
    x = uq.sample(borehole.inputs, 200, key=9)
    assert uq.validate(model, x, borehole(x)).coverage > 0.9


@pytest.mark.parametrize("method", [uq.PCE(2), uq.PCE()])
def test_two_hundred_inputs(method):
    x = uq.sample(normals(200), 400, key=0)
    model = uq.fit(method, normals(200), x, x.sum(axis=1), validate=False)
    assert uq.moments(model).variance == pytest.approx(200)
    assert_allclose(uq.sobol(model).first, 0.005)


@pytest.mark.parametrize("copies", [1, 6])
def test_small_outputs_are_not_drowned_by_large_ones(copies):
    def outputs(x):
        return np.tile(np.c_[1e9 * abs(x[:, 0] - 0.4), 1e-6 * np.exp(x[:, 1] * x[:, 2])], copies)

    assert fitted(outputs, uniforms(3), 80).output_errors[1] < 1e-8


def test_more_runs_than_selection_uses():
    x = uq.sample(normals(2), 30_000, key=0)
    noise = np.random.default_rng(0).normal(size=len(x))
    model = uq.fit(uq.PCE(2), normals(2), x, x[:, 0] * x[:, 1] + noise)
    design = uq.polynomials.basis(normals(2), model.indices, x)
    assert_allclose(
        model.coefficients, np.linalg.lstsq(design, x[:, 0] * x[:, 1] + noise)[0], atol=1e-12
    )
    assert model.error == pytest.approx(0.5, rel=0.1)


def test_inferred_inputs_keep_analyses_within_the_data():
    x = uq.sample(ishigami.inputs, 400, uq.LatinHypercube(), key=0)
    model = uq.fit(uq.PCE(), None, x, ishigami(x), validate=False)
    assert_allclose(uq.sobol(model).total, ishigami_indices()[1], atol=0.02)


@pytest.mark.parametrize("given", [True, False])
def test_off_the_ridge_of_dependent_runs_is_outside(given):
    inputs = normals(3, 0.95)
    x = uq.sample(inputs, 150, key=0)
    model = uq.fit(uq.PCE(1), inputs if given else None, x, x.sum(axis=1))
    assert model.predict(np.array([1.5, -1.5, 0])).outside
    assert np.mean(model.predict(uq.sample(inputs, 4000, key=1)).outside) < 0.01


def test_float32_is_checked():
    rough = fitted(borehole, borehole.inputs, 40)
    x = uq.sample(borehole.inputs, 5, key=1)
    assert rough.astype("float32")(x).dtype == np.float32
    assert_allclose(rough.astype("float32")(x), rough(x), rtol=1e-5)
    with pytest.raises(uq.InputError, match="Keep this model in float64"):
        fitted(lambda x: x[:, 0] ** 2, uniforms(1), 20).astype("float32")


def test_validation_metrics():
    model = fitted(lambda x: x[:, 0], uniforms(1), 10)
    x, y = np.array([0.0, 0.5, 1.0]), np.array([0.0, 0.8, 1.0])
    result, std = uq.validate(model, x, y), np.std(y, ddof=1)
    expected = 0.03**0.5, 0.1 / std, 0.3 / std, 1 - 0.03 / y.var()
    assert (result.nrmse, result.naae, result.nmae, result.r2) == pytest.approx(expected)


def with_value(array, place, value):
    array = np.array(array)
    array[place] = value
    return array


X = uq.sample(uniforms(2), 12, key=0)


@pytest.mark.parametrize(
    ("method", "inputs", "x", "y", "message"),
    [
        (uq.PCE(), uniforms(2), X, with_value(X[:, 0], 7, np.nan), "y is not finite in row 7"),
        (uq.PCE(), None, with_value(X, (3, 1), np.inf), X[:, 0], "row 3.*'x2'"),
        (uq.PCE(), uniforms(2), with_value(X, (4, 0), 1.5), X[:, 0], "'x1' is 1.5 in row 4"),
        (
            uq.PCE(),
            uq.Inputs({"a": uq.LogNormal(1, 1)}),
            with_value(X[:, 0], 2, 0),
            X[:, 0],
            "row 2",
        ),
        (uq.PCE(), uniforms(2), X, X[:5, 0], "one row for each of the 12"),
        (uq.PCE(), uniforms(3), X, X[:, 0], "shape"),
        (uq.PCE(), None, pd.DataFrame({"kind": ["a", "b"]}), [1, 2], "Column 'kind'"),
        (uq.PCE(), None, pd.DataFrame(X), pd.Series(X[:, 0])[::-1], "different orders"),
        (uq.PCE(), uniforms(2), X[:1], X[:1, 0], "at least two"),
        (uq.PCE(), uniforms(2), X, X[:, 0] + 1j, "complex"),
        (uq.PCE(4, solver="ols"), uniforms(2), X, X[:, 0], "15 terms"),
        (uq.PCE, uniforms(2), X, X[:, 0], "not the class PCE"),
        (uq.PCE(), {"a": uq.Normal(0, 1)}, X, X[:, 0], "inputs must be"),
    ],
)
def test_bad_runs_are_named(method, inputs, x, y, message):
    with pytest.raises(uq.InputError, match=message):
        uq.fit(method, inputs, x, y)


@pytest.mark.parametrize(
    "options", [{"degree": -1}, {"degree": 2.5}, {"q": 0}, {"solver": "lars"}, {"criterion": "aic"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(uq.InputError, match=next(iter(options))):
        uq.PCE(**options)


def test_fit_refuses_without_float64():
    with jax.enable_x64(False), pytest.raises(uq.InputError, match="jax_enable_x64"):
        uq.fit(uq.PCE(), uniforms(2), X, X[:, 0])


def test_power_plant(data):
    rows = pd.read_csv(data / "ccpp.csv").sample(frac=1, random_state=0)
    train, test = rows[:4784], rows[4784:]
    model = uq.fit(uq.PCE(), None, train.drop(columns="PE"), train["PE"])
    held_out = uq.validate(model, test, test["PE"])
    assert held_out.mae < 3.11 and model.error == pytest.approx(held_out.error, rel=0.2)
    # The copula reaches places without data, where a careless polynomial would inflate this.
    assert uq.moments(model).variance == pytest.approx(0.945 * rows["PE"].var(), rel=0.06)
