import math

import numpy as np
import pytest
from scipy import stats

import jaxuq as uq
from benchmarks.limit_states import REFERENCE, standard


def counted(function):
    def simulator(x):
        simulator.calls += 1
        return function(x)

    simulator.calls = 0
    return simulator


def plane(u):
    return 3.5 - math.fsum(u) / math.sqrt(2)


@pytest.mark.filterwarnings("ignore:After 70 runs")
@pytest.mark.parametrize("key", [0, 1])
def test_four_branches_from_seventy_calls(key):
    case = REFERENCE["four-branch 6"]
    g = counted(case.g)
    result = uq.failure_probability(g, case.inputs, uq.ActiveLearning(), key=key, max_calls=70)
    assert result.probability == pytest.approx(case.probability, rel=0.03)
    assert result.calls == g.calls == len(result.runs.x) <= 70
    assert result.surrogate_interval.low < case.probability < result.surrogate_interval.high
    assert result.interval.high < 1.2 * result.interval.low
    np.testing.assert_allclose(result.surrogate(result.runs.x), result.runs.y, atol=1e-3)


def test_a_store_resumes_and_derivatives_come_from_the_surrogate(tmp_path):
    g = counted(plane)
    method = uq.ActiveLearning(batch=3, store=tmp_path / "runs", version="1")
    first = uq.failure_probability(g, standard(2), method)
    again = uq.failure_probability(g, standard(2), method, derivatives=True)
    assert g.calls == first.calls == again.calls < 40
    assert again.probability == pytest.approx(stats.norm.sf(3.5), rel=0.02)
    slope = again.derivatives["x0"]["mean"].value
    assert slope == pytest.approx(stats.norm.pdf(3.5) / 2**0.5, rel=0.1)


def test_a_series_system_gets_a_surrogate_of_each_output():
    result = uq.failure_probability(
        lambda u: [3 - u[0], 1e6 * (3 + u[1])], standard(2), uq.ActiveLearning(), system="series"
    )
    assert result.probability == pytest.approx(2 * stats.norm.sf(3), rel=0.03)


def test_a_crash_loses_no_run():
    def g(u):
        return math.nan if g.calls == 9 else plane(u)

    g = counted(g)
    with pytest.raises(uq.ModelFailure, match="on_failure") as caught:
        uq.failure_probability(g, standard(2), uq.ActiveLearning())
    assert len(caught.value.x) == g.calls
    method = uq.ActiveLearning(x=caught.value.x, y=caught.value.y)
    with pytest.warns(uq.UQWarning, match="1 of"):
        result = uq.failure_probability(g, standard(2), method, on_failure="drop")
    assert result.calls == g.calls and result.failures == 1
    assert result.probability == pytest.approx(stats.norm.sf(3.5), rel=0.02)


def test_too_few_runs_give_a_wide_interval_and_a_warning():
    case = REFERENCE["four-branch 6"]
    with pytest.warns(uq.UQWarning, match="Raise max_calls"):
        result = uq.failure_probability(case.g, case.inputs, uq.ActiveLearning(), max_calls=16)
    assert result.interval.high > 1.5 * result.interval.low


@pytest.mark.filterwarnings("ignore::jaxuq.UQWarning")
@pytest.mark.parametrize(
    ("g", "truth"),
    [(lambda u: 1 + u[0] ** 2, 0), (lambda u: u[0] - 1, 0.84134), (lambda u: u[0] - 5000, 1)],
)
def test_probabilities_that_are_not_small(g, truth):
    result = uq.failure_probability(g, standard(1), uq.ActiveLearning(), max_calls=30)
    assert result.probability == pytest.approx(truth, abs=0.005)
