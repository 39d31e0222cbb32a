import jax
import numpy as np
import pytest
from helpers import normals, uniforms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial, stats

import jaxuq as uq

RANDOM = [uq.MonteCarlo(), uq.LatinHypercube(), uq.SobolSequence(), uq.Halton(), uq.MIPT()]


def least_distance(x):
    return spatial.distance.pdist(x).min()


@pytest.mark.parametrize("design", RANDOM, ids=lambda design: type(design).__name__)
def test_designs_follow_the_marginals_and_the_key(design):
    inputs = uq.Inputs({"a": uq.Exponential(2), "fixed": 3.0, "b": uq.Normal(1, 2)})
    x = uq.sample(inputs, 200, design, key=5)
    assert x.shape == (200, 3) and (x[:, 1] == 3).all()
    assert stats.kstest(x[:, 0], stats.expon(scale=0.5).cdf).pvalue > 0.01
    assert stats.kstest(x[:, 2], stats.norm(1, 2).cdf).pvalue > 0.01
    for same in jax.random.key(5), jax.random.PRNGKey(5):
        assert_array_equal(x, uq.sample(inputs, 200, design, key=same))
    assert not np.allclose(x, uq.sample(inputs, 200, design, key=6))
    assert uq.sample(inputs, 1, design, key=0).shape == (1, 3)


@pytest.mark.parametrize("design", [uq.MonteCarlo(), uq.SobolSequence(), uq.Halton()])
def test_a_larger_sample_extends_a_smaller(design):
    small, large = (uq.sample(uniforms(3), n, design, key=1) for n in (10, 50))
    assert_array_equal(small, large[:10])


def test_monte_carlo_is_independent_across_columns_rows_and_keys():
    x, other = (uq.sample(uniforms(4), 100_001, key=key) for key in (0, 1))
    correlation = np.corrcoef(np.hstack([x[1:], x[:-1], other[1:]]).T)
    assert abs(correlation - np.eye(12)).max() < 4 / 100_000**0.5
    assert stats.chisquare(np.histogramdd(x, 6, [(0, 1)] * 4)[0].ravel()).pvalue > 1e-3


@pytest.mark.parametrize("width", [2, 8])
def test_latin_hypercube_is_latin_and_better_spread_than_random_ones(width):
    x = uq.sample(uniforms(width), 60, uq.LatinHypercube(), key=0)
    assert_array_equal(np.sort(np.floor(60 * x), axis=0), np.tile(np.arange(60)[:, None], width))
    plain = [
        uq.sample(uniforms(width), 60, uq.LatinHypercube(optimize=False), key=k) for k in range(50)
    ]
    assert least_distance(x) > 1.1 * max(map(least_distance, plain))


def test_grid():
    assert_allclose(
        uq.sample(uniforms(2), 4, uq.Grid(), key=0),
        [[0.25, 0.25], [0.25, 0.75], [0.75, 0.25], [0.75, 0.75]],
    )
    assert len(np.unique(uq.sample(normals(3), 1000, uq.Grid(), key=0))) == 10
    assert len(np.unique(uq.sample(uniforms(2), 6, uq.Grid((2, 3)), key=0)[:, 1])) == 3
    with pytest.raises(uq.InputError, match="Take 9 or 16"):
        uq.sample(uniforms(2), 10, uq.Grid(), key=0)


def test_mipt_fills_the_gaps_of_an_existing_design():
    inputs = uniforms(2)
    old = uq.sample(inputs, 20, uq.Halton(), key=0) * [0.5, 1]
    new = uq.sample(inputs, 10, uq.MIPT(old), key=0)
    assert (new[:, 0] > 0.5).mean() >= 0.8
    assert spatial.distance.cdist(new, old).min() > 0.15
    assert abs(new[:, None] - old).min() >= 0.5 / 31


def test_designs_follow_the_copula():
    inputs = normals(2, 0.8)
    x = uq.sample(inputs, 300, uq.LatinHypercube(), key=0)
    x = np.vstack([x, uq.sample(inputs, 100, uq.MIPT(x), key=0)])
    assert np.corrcoef(x.T)[0, 1] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("n", "design", "key", "message"),
    [
        (0, None, 0, "n must be"),
        (2.5, None, 0, "n must be"),
        (5, uq.Halton, 0, "not the class Halton"),
        (5, None, None, "key must be"),
        (10**10, None, 0, "propagate"),
    ],
)
def test_bad_arguments(n, design, key, message):
    with pytest.raises(uq.InputError, match=message):
        uq.sample(uniforms(2), n, design, key=key)
