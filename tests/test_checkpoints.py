import subprocess
import sys

import numpy as np
import pytest
from helpers import normals
from numpy.testing import assert_array_equal

import jaxuq as uq


def calibrate(
    sampler, path=None, observed=((0.5, 1.0), (0.9, 0.2), (0.1, 0.7)), gain=1.0, **options
):
    # The noise has a heavy tail, so a default run is lengthened.
    noise = uq.GaussianNoise(uq.HalfCauchy(1))
    options = {"key": 0, "checkpoint": path} | options
    return uq.calibrate(lambda x: gain * x, normals(2), observed, noise, sampler, **options)


@pytest.mark.parametrize(
    "sampler", [uq.DRAM(), uq.NUTS(), uq.SMC(1000), uq.NestedSampling(500)], ids=repr
)
@pytest.mark.filterwarnings("ignore:.*diverged")
def test_a_run_that_is_cut_again_and_again_gives_identical_draws(sampler, tmp_path, monkeypatch):
    whole, advance, calls = calibrate(sampler), type(sampler).advance, []

    def unreliable(self, job, target, state, most_steps):
        calls.append(state.landmarks)
        if len(calls) in (2, 4, 9, 30, 60):
            raise KeyboardInterrupt
        return advance(self, job, target, state, 173)

    monkeypatch.setattr(type(sampler), "advance", unreliable)
    for _ in range(6):
        try:
            resumed = calibrate(sampler, tmp_path / "run.uq")
            break
        except KeyboardInterrupt:
            pass
    assert np.array_equal(calls[1], calls[2]) and not np.array_equal(calls[0], calls[2])
    assert_array_equal(resumed.draws, whole.draws)
    assert (resumed.calls, resumed.log_evidence) == (whole.calls, whole.log_evidence)


SCRIPT = """
import os, signal, sys
import jaxuq as uq
from jaxuq.calibration import _checkpoint
_checkpoint._LEAST_SECONDS, calls = 0, 0
def density(x):
    global calls
    if (calls := calls + 1) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return -x @ x / 2
post = uq.mcmc(uq.BlackBox(density), [0, 0], key=0, warmup=300, draws=300, checkpoint=sys.argv[1])
print(post.draws.sum().hex(), calls)
"""


def test_a_killed_process_resumes(tmp_path):
    def run(name, fatal_call):
        command = [sys.executable, "-c", SCRIPT, tmp_path / name, str(fatal_call)]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    whole = run("whole.uq", 0)
    assert run("cut.uq", 5000) == []
    resumed = run("cut.uq", 0)
    assert resumed[0] == whole[0] and int(resumed[1]) < int(whole[1])


def test_a_finished_run_can_be_made_longer(tmp_path):
    calibrate(uq.DRAM(), tmp_path / "run.uq", draws=1000)
    longer = calibrate(uq.DRAM(), tmp_path / "run.uq", draws=1500)
    assert_array_equal(longer.draws, calibrate(uq.DRAM(), draws=1500).draws)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observed": (0.5, 1.1)}, "observed"),
        (
            {"observed": ((1.0, 0.5), (0.9, 0.2), (0.1, 0.7))},
            "the model or the likelihood",
        ),
        ({"gain": 1.001}, "the model or the likelihood"),
        ({"key": 1}, "key"),
        ({"draws": 900}, "draws"),
        ({"sampler": uq.DRAM(shrink=0.5)}, "shrink"),
        ({"sampler": uq.NUTS()}, "sampler"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(change, cause, tmp_path):
    options = {"sampler": uq.DRAM(), "path": tmp_path / "run.uq", "draws": 1000}
    calibrate(**options)
    before = options["path"].read_bytes()
    with pytest.raises(uq.InputError, match=f"{cause} has changed"):
        calibrate(**options | change)
    assert options["path"].read_bytes() == before


@pytest.mark.parametrize("sampler", [uq.MAP(), uq.DRAM(1.0)], ids=repr)
def test_a_change_that_leaves_the_starting_point_alone_is_noticed(sampler, tmp_path):
    def run(std=1.0, **options):
        uq.mcmc(
            lambda x: -((x[0] / std) ** 2),
            [0],
            sampler,
            key=0,
            checkpoint=tmp_path / "run.uq",
            **options,
        )

    run()
    for change, cause in ({"std": 10.0}, "likelihood"), ({"bounds": (-9, 9)}, "a bound"):
        with pytest.raises(uq.InputError, match=f"{cause} has changed"):
            run(**change)


@pytest.mark.filterwarnings("ignore:Other optima")
def test_a_black_box_loses_no_calls_during_the_search(tmp_path):
    calls, fatal = [], 700

    def model(x):
        calls.append(x)
        if len(calls) == fatal:
            raise RuntimeError("the licence server is down")
        return np.sin(x)

    def run(path):
        arguments = normals(3), np.zeros(3) + 0.2, uq.GaussianNoise(0.01), uq.MAP()
        return uq.calibrate(uq.BlackBox(model), *arguments, key=0, checkpoint=path).optimum.point

    with pytest.raises(RuntimeError, match="licence"):
        run(tmp_path / "cut.uq")
    resumed, both = run(tmp_path / "cut.uq"), len(calls)
    assert_array_equal(resumed, run(tmp_path / "whole.uq"))
    assert both - (len(calls) - both) < 256


def test_other_files_are_not_overwritten(tmp_path):
    uq.save(tmp_path / "inputs.uq", normals(1))
    np.savetxt(tmp_path / "data.txt", [1.0])
    for name in "inputs.uq", "data.txt", "absent/run.uq":
        with pytest.raises(uq.InputError, match=name):
            calibrate(uq.DRAM(), tmp_path / name)
    assert uq.load(tmp_path / "inputs.uq").names == ("u1",)


def test_progress_is_shown(capsys):
    calibrate(uq.DRAM(), progress=True, draws=1000)
    assert "100%" in capsys.readouterr().err
