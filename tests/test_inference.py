"""`Inputs.from_data`, and fits under what it infers."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxuq as uq


def drawn(marginal, count=2000):
    return marginal.from_normal(np.random.default_rng(0).normal(size=count))


@pytest.mark.parametrize(
    "marginal",
    [
        uq.Normal(-3, 2),
        uq.Normal(2e11, 1e10),
        uq.LogNormal(1e-9, 1e-9),
        uq.Uniform(2, 5),
        uq.LogUniform(1e-3, 10),
        uq.Gamma(3, scale=2),
        uq.Weibull(2.2, 40),
        uq.Exponential(0.1),
        uq.HalfNormal(3),
        uq.Gumbel(0, 2),
        uq.Student(4, 1, 2),
        uq.TruncatedNormal(1, 1, low=0),
        uq.Beta(0.8, 2.0, -4, 6),
    ],
    ids=lambda marginal: type(marginal).__name__,
)
def test_the_family_is_found(marginal):
    (found,) = uq.Inputs.from_data(drawn(marginal), marginals="parametric").marginals
    p = np.linspace(0.01, 0.99, 50)
    assert type(found) is type(marginal)
    assert_allclose(found.cdf(marginal.quantile(p)), p, atol=0.025)


@pytest.mark.parametrize("marginals", ["kernel", "parametric"])
def test_bounds_signs_levels_and_zeros_are_kept(marginals):
    z = np.random.default_rng(0).normal(size=(6, 600))
    table = {
        "share": stats.beta(5, 1.2).ppf(stats.norm.cdf(z[0])),
        "above": 7 + abs(z[1]),
        "positive": 3.6 + z[2].clip(-3.5),
        "negative": -np.exp(z[3]),
        "level": z[4].round(),
        "rain": np.maximum(z[5], 0),
    }
    bounds = {"share": (0, 1), "above": (7, None), "level": (-9, 9)}
    inputs = uq.Inputs.from_data(table, marginals=marginals, bounds=bounds)
    assert inputs["share"].support == (0, 1) and inputs["above"].support[0] == 7
    assert inputs["positive"].from_normal(-7.0) >= 0 >= inputs["negative"].from_normal(7.0)
    assert isinstance(inputs["level"], uq.Discrete)
    x = inputs.unpack(uq.sample(inputs, 4096, uq.SobolSequence(), key=0))
    for name, column in table.items():
        distance = stats.ks_2samp(x[name].round(6), column.round(6)).statistic
        assert distance < (0.1 if name == "negative" else 0.05), name


def test_a_family_is_cut_at_the_bounds_or_given_up(tmp_path):
    x = drawn(uq.LogNormal.from_log(0, 2))
    x = x[x < 500]
    inputs = uq.Inputs.from_data(x, marginals="parametric", bounds={"x1": (1e-4, 500)})
    uq.save(tmp_path / "inputs.uq", inputs)
    (cut,) = uq.load(tmp_path / "inputs.uq").marginals
    assert cut.support == (1e-4, 500) and isinstance(cut.base, uq.LogNormal)
    peer = stats.lognorm(cut.base.log_std, scale=np.exp(cut.base.log_mean))
    mass = peer.cdf(500) - peer.cdf(1e-4)
    assert_allclose(cut.log_pdf(x), peer.logpdf(x) - np.log(mass))
    assert_allclose(jax.jit(uq.Marginal.quantile)(cut, (peer.cdf(x) - peer.cdf(1e-4)) / mass), x)
    assert uq.fit(uq.PCE(), inputs, x[:80], 2 * x[:80]).error < 1e-20
    two_peaks = drawn(uq.Normal(0, 1)) + np.tile([0, 20], 1000)
    assert isinstance(
        uq.Inputs.from_data(two_peaks, marginals="parametric")["x1"], uq.KernelDensity
    )


def test_marginals_by_name_and_each_choice_of_copula():
    z = np.random.default_rng(0).normal(size=(400, 1)) + drawn(uq.Normal(0, 1), 2000)[400:].reshape(
        400, 4
    )
    given = {"a": "parametric", "b": stats.norm(0, 2), "d": 1.0}
    for copula, kind in ("gaussian", uq.GaussianCopula), ("vine", uq.VineCopula):
        inputs = uq.Inputs.from_data(z, list("abcd"), marginals=given, copula=copula)
        assert isinstance(inputs.copula, kind) and inputs.copula.linked.tolist() == [1, 1, 1, 0]
    assert isinstance(inputs["a"], uq.Normal) and isinstance(inputs["c"], uq.KernelDensity)
    assert inputs["b"].from_normal(1.0) == pytest.approx(2)
    assert uq.Inputs.from_data(z, copula="independent").copula is None


TABLE = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [3.0, 1.0, 2.0]})


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (TABLE.assign(site=["north", "south", "east"]), {}, "Column 'site'.*Row 0.*'north'"),
        (TABLE.assign(b=["3", "", "2"]), {}, "Column 'b'.*Row 1"),
        (TABLE.assign(b=[3, np.nan, 2]), {"copula": "vine"}, "row 1.*column 'b'"),
        (TABLE.assign(b=pd.array([3, 1, None], "Int64")), {}, "ow 2"),
        ([[1, 2], [3, "n/a"]], {"names": ["p", "q"]}, "Column 'q'.*Row 1.*'n/a'"),
        ([[1, 2], [None, 4]], {}, "row 1.*column 'x1'"),
        (TABLE, {"copula": "clayton"}, "copula must be one of"),
        (TABLE, {"marginals": "normal"}, "marginals must be one of"),
        (TABLE, {"marginals": uq.Normal(0, 1)}, "marginals must be one of"),
        (TABLE, {"marginals": {"a": "kde"}}, r"marginals\['a'\]"),
        (TABLE, {"marginals": {"z": "kernel"}}, "marginals names 'z'"),
        (TABLE, {"bounds": {"z": (0, 1)}}, "bounds names 'z'"),
        (TABLE, {"bounds": (0, 1)}, "bounds must be"),
        (TABLE, {"bounds": {"a": (5, 0)}}, r"bounds\['a'\]"),
        (TABLE, {"bounds": {"a": 5}}, r"bounds\['a'\]"),
        (TABLE, {"bounds": {"a": (0, 3)}}, "4.0 in row 2.*'a', outside its bounds"),
        (TABLE, {"bounds": {"a": (0, 9)}, "marginals": {"a": uq.Normal(0, 1)}}, "both"),
    ],
)
def test_bad_tables_and_options(x, options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.Inputs.from_data(x, **options)


def test_inferred_inputs_make_fit_treat_the_rows_as_a_table():
    x = uq.sample(uq.Inputs({"a": uq.LogNormal(9, 5), "b": uq.Normal(0, 9)}), 300, key=0).round()
    x = np.unique(x, axis=0)
    y = np.log(1 + x[:, 0]) + np.sin(x[:, 1] / 9) + drawn(uq.Normal(0, 0.1), len(x))
    implied, given = (uq.fit(uq.PCE(), inputs, x, y) for inputs in (None, uq.Inputs.from_data(x)))
    assert given.error == implied.error
    assert_array_equal(given.predict(3 * x).outside, implied.predict(3 * x).outside)


def test_inferred_inputs_serve_designed_runs_too():
    x = np.random.default_rng(0).gamma(4, size=(200, 2))
    inputs = uq.Inputs.from_data(x, marginals="parametric")
    method = uq.Projection(2)
    points = method.points(inputs)
    mean = uq.moments(uq.fit(method, inputs, points, points.sum(axis=1))).mean
    assert mean == pytest.approx(x.sum(axis=1).mean(), rel=0.01)


def test_the_distribution_of_ccpp_output(data):
    table = pd.read_csv(data / "ccpp.csv").sample(frac=1, random_state=0)
    train, test = table.iloc[:4784], table.iloc[4784:]
    x = train.drop(columns="PE")
    model = uq.fit(uq.PCE(), uq.Inputs.from_data(x, copula="vine"), x, train.PE)
    new = model.predict(uq.sample(model.inputs, 2**14, uq.SobolSequence(), key=0))
    output = np.random.default_rng(0).normal(new.mean, np.sqrt(new.noise_variance))
    assert stats.ks_2samp(output, test.PE).statistic < 0.03
    prediction = model.predict(test)
    assert np.mean(new.outside) < 0.01 > np.mean(prediction.outside)
    error = np.mean((np.asarray(prediction.mean) - test.PE) ** 2) / test.PE.var()
    assert model.error == pytest.approx(error, rel=0.2)
