"""Three devices, and two processes on loopback, against this process's one device."""

import json
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import spread_cases as cases
from numpy.testing import assert_allclose

import jaxuq as uq
from benchmarks.loopback import on_loopback
from jaxuq._core import archive, messages

SCRIPT = "import sys; sys.path[:0] = ['tests']; import spread_cases; spread_cases.{}({!r})"
LAYOUTS = {"on_devices": [3], "in_cluster": [1, 2]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in LAYOUTS}
    begun = folders["on_devices"] / "chains0.uq"
    with warnings.catch_warnings(), ThreadPoolExecutor() as pool:
        warnings.simplefilter("ignore", uq.UQWarning)
        cases.sampled(uq.DRAM(), draws=100, checkpoint=begun)
        shutil.copy(begun, folders["in_cluster"])
        lines = {
            name: pool.submit(on_loopback, SCRIPT.format(name, str(folders[name])), devices)
            for name, devices in LAYOUTS.items()
        }
        samplers = uq.DRAM(), uq.NUTS(), uq.SMC()
        chains = {type(s).__name__: cases.summary(cases.sampled(s)) for s in samplers}
        alone = {"monte carlo": cases.monte_carlo(), "chains": chains}
    (devices,), cluster = (list(map(json.loads, each.result())) for each in lines.values())
    return alone, devices, cluster, folders["in_cluster"]


@pytest.mark.parametrize("layout", [0, 1], ids=LAYOUTS)
def test_monte_carlo_is_the_same_to_rounding(runs, layout):
    alone, devices, cluster, _ = runs
    for name, found in (devices, cluster[0])[layout]["monte carlo"].items():
        assert_allclose(found, alone["monte carlo"][name], rtol=1e-10, atol=1e-13, err_msg=name)


@pytest.mark.parametrize("sampler", ["DRAM", "NUTS", "SMC"])
def test_five_chains_agree_in_distribution(runs, sampler):
    alone, devices, cluster, _ = runs
    expected = alone["chains"][sampler]
    for run in devices, cluster[0]:
        chains = run["chains"][sampler]
        found = np.array(chains["found"])
        assert chains["shape"] == [5, 600, 2] and chains["different"] == 5
        assert_allclose((found[:2] - cases.MEAN) / cases.STD, 0, atol=0.15)
        assert_allclose(found[2:4], cases.STD, rtol=0.1)
        # The acceptance and the calls, in which a copy that fills a device would be counted.
        assert_allclose(found[4:], expected["found"][4:], rtol=0.1)
        assert run["one chain"] == [1, 600, 2]


def test_every_process_gets_the_whole_result(runs):
    first, second = runs[2]
    for name in "monte carlo", "chains":
        np.testing.assert_equal(first[name], second[name])
    assert first["black box"][0] == second["black box"][0]


@pytest.mark.parametrize(("analysis", "points"), [("propagate", 2**19), ("sobol", 4 * 2**13)])
def test_points_are_divided(runs, analysis, points):
    _, devices, (first, second), _ = runs
    assert_allclose(devices["work"][analysis], [points / 3] * 3, rtol=0.01)
    assert_allclose(first["work"][analysis], [points / 2], rtol=0.01)
    assert_allclose(second["work"][analysis], [points / 4] * 2, rtol=0.01)


def test_chains_are_divided(runs):
    _, devices, (first, second), _ = runs

    def chains_on_each(run):
        return [round(points / cases.WATCHED_STEPS) for points in run["work"]["chains"]]

    assert chains_on_each(devices) == [2, 2, 1]
    assert (chains_on_each(first), chains_on_each(second)) == ([3], [1, 1])


def test_a_black_box_is_divided_among_processes(runs):
    assert [0.3 < run["black box"][1] < 0.7 for run in runs[2]] == [True, True]


def test_placed_arrays_and_a_default_device_are_respected(runs):
    assert runs[1]["committed"] == pytest.approx(5.0, rel=1e-3)
    assert runs[1]["pinned"] == [2**17]


def test_an_error_in_one_share_is_raised_in_all(runs):
    _, devices, cluster, _ = runs
    for run in cluster:
        assert run["refusals"]["failure"].startswith("ModelFailure")
        assert run["refusals"]["exception"].startswith("FileNotFoundError")
    assert sum("In process" in run["refusals"]["failure"] for run in cluster) == 1
    assert all("Too far." in run["raising model"] for run in (devices, *cluster))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("key", "key differs"),
        ("model", "the model differs"),
        ("density", "the model differs"),
        ("call", "process 0 is at Moments"),
    ],
)
def test_calls_that_differ_are_refused_in_all(runs, case, words):
    for run in runs[2]:
        assert run["refusals"][case].startswith("InputError") and words in run["refusals"][case]


def test_a_process_does_not_wait_for_one_that_has_ended(runs):
    assert "Process 1 has ended" in runs[2][0]["left alone"]


def test_the_first_process_alone_keeps_the_checkpoint(runs):
    assert [path.name for path in runs[3].iterdir()] == ["chains0.uq"]
    assert archive.read(runs[3] / "chains0.uq").draws == 600


def test_a_message_cannot_name_code():
    for value in print, np.load, uq.load:
        with pytest.raises(pickle.UnpicklingError, match="no place"):
            messages.decoded(pickle.dumps(value))
