import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, normals, uniforms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxuq as uq
from jaxuq.models import borehole


def awkward(x):
    """Smooth, heavy-tailed, with an atom, few-valued, far from zero, and constant."""
    u = x[..., 0]
    return jnp.stack(
        [u + x[..., 1], jnp.exp(4 * u), jnp.maximum(u, 0), jnp.round(u), 1e8 + u, 0 * u + 2], -1
    )


@pytest.mark.parametrize("n", [5000, 300_001])
def test_streamed_statistics_equal_those_of_the_whole_sample(n):
    inputs, levels, limits = normals(2, 0.3), [0.01, 0.5, 0.69, 0.99], np.array([0.0, 2.0])
    result = uq.propagate(awkward, inputs, n, key=1, quantiles=levels, thresholds=limits)
    y = np.asarray(awkward(uq.sample(inputs, n, key=1)))
    assert_allclose(result.mean, y.mean(axis=0), rtol=1e-10)
    assert_allclose(result.variance, y.var(axis=0, ddof=1), rtol=1e-7)
    assert_allclose(result.quantiles, np.quantile(y, levels, axis=0), rtol=1e-10, atol=1e-13)
    assert_allclose(result.exceedance, (y > limits[:, None, None]).mean(axis=1))
    assert_array_equal(result.histogram.counts.sum(axis=0), n)
    edges, counts = result.histogram.edges[:, 0], result.histogram.counts[:, 0]
    assert_allclose(counts, np.histogram(y[:, 0], edges)[0], atol=1)


def test_standard_errors_match_theory():
    n = 400_000
    result = uq.propagate(
        lambda x: x[0], normals(1), n, key=0, quantiles=0.9, thresholds=[1.0, 9.0], bins=[0, 1]
    )
    error, tail, cell = result.standard_error, stats.norm.sf(1), stats.norm.cdf(1) - 0.5
    assert (error.mean, error.variance) == pytest.approx((n**-0.5, (2 / n) ** 0.5), rel=0.02)
    assert error.quantiles[0] == pytest.approx(
        (0.09 / n) ** 0.5 / stats.norm.pdf(stats.norm.ppf(0.9)), rel=0.15
    )
    assert_allclose(error.exceedance, [(tail * (1 - tail) / n) ** 0.5, 1 / n], rtol=0.02)
    assert_allclose(error.histogram, (cell * (1 - cell) / n) ** 0.5, rtol=0.02)
    assert abs(result.histogram.density[0] - cell) < 4 * error.histogram[0]
    assert result.surrogate_interval is None


def test_memory_does_not_grow_with_the_sample():
    def peak(n):
        tracemalloc.start()
        uq.propagate(lambda x: x[0], uniforms(1), n, key=0, quantiles=[0.5])
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(10**7)[0] < 30e6  # the outputs alone are 80 MB


def test_a_surrogates_error_reaches_the_answer():
    model = fitted(borehole, borehole.inputs, 25)
    options = {"key": 0, "quantiles": [0.5, 0.999], "thresholds": [150.0, 240.0]}
    result, truth = (
        uq.propagate(f, borehole.inputs, 200_000, **options) for f in (model, borehole)
    )
    for name, (low, high) in result.surrogate_interval._asdict().items():
        assert np.all((low <= getattr(result, name)) & (getattr(result, name) <= high))
        assert np.all((low < getattr(truth, name)) & (getattr(truth, name) < high))
    assert result.outside == 0 and "surrogate_low" in repr(result)


def test_tails_beyond_the_training_region_are_flagged():
    model = fitted(lambda x: x[:, 0], normals(1), 20)
    with pytest.warns(uq.UQWarning, match="tail_outside"):
        result = uq.propagate(model, normals(1), 3 * 10**7, key=0, thresholds=[1.0, 5.2])
    assert result.outside < 0.01
    assert_array_equal(result.tail_outside, [0, 1])


def test_failures():
    def root(x):
        return jnp.sqrt(x[0])

    with pytest.raises(uq.ModelFailure, match="'u1': -"):
        uq.propagate(root, normals(1), 1000, key=0)
    with pytest.warns(uq.UQWarning, match="left out"):
        result = uq.propagate(root, normals(1), 1000, key=0, on_failure="drop")
    x = uq.sample(normals(1), 1000, key=0)
    assert result.failures == (x < 0).sum() and result.mean == pytest.approx(
        np.sqrt(x[x > 0]).mean()
    )
    with pytest.raises(uq.ModelFailure, match="too few"):
        uq.propagate(root, uniforms(1, -2, -1), 1000, key=0, on_failure="drop")


def test_a_quantile_beyond_the_sample_has_no_error_bar():
    with pytest.warns(uq.UQWarning, match="too few"):
        result = uq.propagate(lambda x: x[0], normals(1), 100, key=0, quantiles=[0.9999])
    assert result.standard_error.quantiles[0] == np.inf


def test_progress_bar(capsys):
    uq.propagate(lambda x: x[0], normals(1), 1e3, key=0, progress=True)
    assert "100%" in capsys.readouterr().err
    uq.propagate(lambda x: x[0], normals(1), 1e3, key=0)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{"quantiles": [95]}, {"thresholds": [np.nan]}, {"bins": [1, 0]}, {"on_failure": "skip"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(uq.InputError, match=next(iter(options))):
        uq.propagate(lambda x: x[0], normals(1), 100, key=0, **options)


def test_histogram_bins_are_equal_even_if_the_first_chunk_is_flat():
    result = uq.propagate(
        lambda x: 1e4 * jnp.maximum(x[0] - 4.6, 0), normals(1), 3 * 10**6, key=0, bins=10
    )
    y = 1e4 * np.maximum(uq.sample(normals(1), 3 * 10**6, key=0)[:, 0] - 4.6, 0)
    edges = result.histogram.edges
    assert not y[:65536].any() and y.max() < edges[-1] < 1.1 * y.max()
    assert_allclose(np.diff(edges), edges[1])
    assert_array_equal(result.histogram.counts, np.histogram(y, edges)[0])
