import jax
import numpy as np
import pandas as pd
import pytest
from helpers import normals
from numpy.testing import assert_allclose
from scipy import stats

import jaxuq as uq

LOGNORMALS = {"a": uq.LogNormal.from_log(0, 1), "b": uq.LogNormal.from_log(0, 1)}


def pair(rho):
    return [[1, rho], [rho, 1]]


def test_copula_correlation_is_not_pearson():
    inputs = uq.Inputs(LOGNORMALS, uq.GaussianCopula(pair(0.5)))
    product = uq.moments(lambda x: x[0] * x[1], inputs, n=2**20).mean
    assert (product - np.e) / (np.e * (np.e - 1)) == pytest.approx(0.37754, abs=3e-3)
    solved = uq.GaussianCopula.from_pearson(pair(0.37754067), LOGNORMALS)
    assert solved.correlation[0, 1] == pytest.approx(0.5, abs=1e-7)


def test_unreachable_pearson_names_the_limit():
    with pytest.raises(uq.InputError, match=r"'a' and 'b'.*-0\.36788"):
        uq.GaussianCopula.from_pearson(pair(-0.37), LOGNORMALS)
    with pytest.raises(uq.InputError, match="infinite"):
        uq.GaussianCopula.from_pearson(pair(0.3), [uq.HalfCauchy(1), uq.Normal(0, 1)])


def test_pearson_of_uniforms_is_spearman():
    uniform = uq.GaussianCopula.from_pearson(pair(-0.6), [uq.Uniform(0, 1), uq.Uniform(2, 5)])
    assert_allclose(uniform.correlation, uq.GaussianCopula.from_spearman(pair(-0.6)).correlation)
    x = uq.sample(uq.Inputs(LOGNORMALS, uniform), 2**14, uq.SobolSequence(), key=0)
    assert stats.spearmanr(x).statistic == pytest.approx(-0.6, abs=2e-3)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "not positive definite"),
        ([[1, 0.5], [0.4, 1]], r"\(0, 1\).*mirror"),
        ([[0.5, 0], [0, 1]], "diagonal"),
        (pair(np.nan), "between -1 and 1"),
        (0.5, "square"),
        (np.eye(3), "joins 3 inputs"),
    ],
)
def test_bad_correlations(matrix, message):
    with pytest.raises(uq.InputError, match=message):
        uq.Inputs(LOGNORMALS, uq.GaussianCopula(matrix))


def test_joint_density_and_maps():
    inputs = normals(3, 0.6)
    x = uq.sample(inputs, 5, key=0)
    peer = stats.multivariate_normal(np.zeros(3), inputs.copula.correlation)
    assert_allclose(inputs.log_pdf(x), peer.logpdf(x))
    assert_allclose(inputs.from_normal(inputs.to_normal(x)), x)
    assert_allclose(
        jax.jit(jax.grad(lambda x: inputs.log_pdf(x)))(x[0]), -np.linalg.solve(peer.cov, x[0])
    )


def test_traced_maps_keep_the_order_of_mixed_marginals():
    kinds = [
        uq.Normal(1, 2),
        uq.Uniform(0, 1),
        stats.logistic(),
        4.0,
        uq.Normal(5, 1),
        stats.poisson(2),
        uq.Gamma(2, scale=1),
        uq.Gamma(3, scale=2),
    ]
    inputs = uq.Inputs(dict(zip("abcdefgh", kinds, strict=True)))
    u = np.random.default_rng(0).normal(size=(6, 8))
    assert_allclose(jax.jit(uq.Inputs.from_normal)(inputs, u), inputs.from_normal(u))
    assert inputs.unpack(inputs.from_normal(u[0]))["d"] == 4.0


def test_inference_keeps_real_dependence_and_ignores_chance():
    correlation = np.eye(4)
    correlation[0, 2] = correlation[2, 0] = -0.7
    z = np.random.default_rng(0).multivariate_normal(np.zeros(4), correlation, 1000)
    inputs = uq.Inputs.from_data(pd.DataFrame(np.exp(z), columns=list("pqrs")))
    assert inputs.names == tuple("pqrs")
    assert_allclose(inputs.copula.correlation, correlation, atol=0.04)
    assert np.count_nonzero(inputs.copula.correlation) == 6
    assert uq.Inputs.from_data(z[:, :2]).copula is None


def test_inference_of_constant_few_valued_and_repeated_columns():
    rng = np.random.default_rng(0)
    free = rng.normal(size=90)
    inputs = uq.Inputs.from_data(np.c_[free, free, np.full(90, 7.0), rng.choice([1.0, 4.0], 90)])
    x = uq.sample(inputs, 500, key=0)
    assert np.corrcoef(x[:, 0], x[:, 1])[0, 1] > 0.999
    assert set(x[:, 2]) == {7.0} and set(x[:, 3]) == {1.0, 4.0}


def test_labelled_correlations_are_matched_by_name():
    table = pd.DataFrame([[1, 0.7, 0], [0.7, 1, 0], [0, 0, 1]], list("abc"), list("abc"))
    marginals = {name: uq.Normal(0, 1) for name in "cab"}
    for copula in uq.GaussianCopula(table), uq.GaussianCopula.from_pearson(table, marginals):
        assert uq.Inputs(marginals, copula).copula.correlation[1, 2] == pytest.approx(0.7)
    with pytest.raises(uq.InputError, match="are of 'a', 'b', 'c'"):
        uq.Inputs(dict.fromkeys("abz", uq.Normal(0, 1)), uq.GaussianCopula(table))


def test_modest_correlations_count_together():
    found = [
        uq.Inputs.from_data(uq.sample(normals(4, 0.5), 25, key=key)).copula for key in range(20)
    ]
    assert sum(copula is not None for copula in found) >= 17


def test_inference_keeps_clusters_zeros_and_the_correlation_of_levels():
    z = uq.sample(normals(3, 0.9), 1000, key=0)
    clustered = 10 * (z[:, 0] > 0) + np.random.default_rng(0).normal(0, 0.1, 1000)
    data = np.c_[z[:, :2] > 0, np.maximum(z[:, 2] - 0.8, 0), clustered]
    x = uq.sample(uq.Inputs.from_data(data[:, :3]), 20_000, key=1)
    assert_allclose(np.corrcoef(x.T), np.corrcoef(data[:, :3].T), atol=0.04)
    assert np.mean(x[:, 2] < 1e-9) == pytest.approx(np.mean(data[:, 2] == 0), abs=0.01)
    assert np.diff(uq.KernelDensity(clustered).cdf(np.array([1.0, 9.0]))) < 0.002


@pytest.mark.parametrize("copula", [None, uq.StudentCopula(np.eye(3) * 0.7 + 0.3, df=5)])
def test_tabulated_marginals_as_constants_of_a_compiled_gradient(copula):
    inputs = uq.Inputs({"a": uq.Gamma(2, scale=1), "b": uq.Beta(2, 3), "c": uq.Student(5)}, copula)

    def total(u):
        return inputs.from_normal(u).sum()

    u = np.array([0.3, -0.2, 1.0])
    expected = [(total(u + step) - total(u - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(total))(u), expected, rtol=1e-5)
