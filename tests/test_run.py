"""Python functions. They are local, so that they travel by value and workers skip this module."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import uniforms
from numpy.testing import assert_allclose, assert_array_equal

import jaxuq as uq
from benchmarks.campaigns import is_gone, wait_for

SQUARE = uniforms(2)
X = np.column_stack([np.arange(100) / 100, np.linspace(1, 0, 100)])
MODULE = """
import os
SCALE, owner = 1, None

class Material:
    def __init__(self):
        self.stiffness = 1

steel = Material()

def start():
    global owner
    owner = owner or os.getpid()

def scaled(x):
    start()
    assert owner == os.getpid()
    return SCALE * steel.stiffness * x[0]
"""


def test_workers_see_this_process_as_it_is_now_and_do_not_load_jax(tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(MODULE)
    (tmp_path / "offset").write_text("7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    monkeypatch.setenv("MY_SETTING", "5")
    model = __import__("my_model")
    model.SCALE, model.steel.stiffness = 3, 2
    model.start()

    def simulator(x):
        settings = np.loadtxt("offset"), float(os.environ["MY_SETTING"]), "jax" in sys.modules
        return model.scaled(x), *settings, os.getpid()

    y = uq.run(simulator, SQUARE, X, workers=2).y
    assert_array_equal(y[:, 0], 6 * X[:, 0])
    assert (y[:, 1:4] == [7, 5, 0]).all() and os.getpid() not in y[:, 4]
    wait_for(lambda: all(is_gone(int(pid)) for pid in set(y[:, 4])))


def test_workers_run_the_code_and_the_classes_as_they_are_here(tmp_path, monkeypatch):
    text = "class Steel:\n    young = 1\n\ndef f(x):\n    return Steel.young + 1\n"
    (path := tmp_path / "edited_since.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("edited_since")
    module.Steel.young = 100
    path.write_text(text.replace("+ 1", "- 555"))
    inputs = uq.Inputs({"a": uq.Uniform(0, 1)})
    assert uq.run(module.f, inputs, [0.1, 0.2], workers=2).y.tolist() == [101, 101]


def test_workers_draw_different_numbers():
    rng = np.random.default_rng(0)

    def noisy(x):
        time.sleep(0.02)
        return rng.random(), np.random.random()

    assert len(np.unique(uq.run(noisy, SQUARE, X[:20], workers=2).y)) == 40


def test_a_key_depends_on_the_point_and_its_occurrence_alone():
    def noisy(x, key):
        return x[0] + jax.random.normal(key)

    x = X[[0, 1, 0, 2]]
    here = uq.run(noisy, SQUARE, x, key=3, workers=1).y
    assert len(set(here)) == 4
    assert_allclose(uq.run(noisy, SQUARE, x, key=3, workers=2).y, here, rtol=1e-14)
    moved = uq.run(noisy, SQUARE, X[[5, 2, 0, 0, 1]], key=jax.random.key(3), jit=True).y
    assert_allclose(moved[[2, 4, 3, 1]], here, rtol=1e-14)
    assert not set(uq.run(noisy, SQUARE, x, key=4, workers=1).y) & set(here)


def test_batched_functions():
    def curve(x):
        return jnp.log(x[0] - 0.025) * jnp.ones((2, 3))

    with pytest.warns(uq.UQWarning, match="3 of 100 runs failed"):
        runs = uq.run(curve, SQUARE, X, jit=True)
    assert runs.y.shape == (97, 2, 3) and [f.row for f in runs.failures] == [0, 1, 2]
    assert_allclose(runs.y[:, 1, 2], np.log(X[3:, 0] - 0.025))
    together = uq.BlackBox(lambda x: x.sum(axis=1), vectorized=True)
    assert_array_equal(uq.run(together, SQUARE, X).y, X.sum(axis=1))


def test_each_kind_of_failure_costs_one_run():
    def fragile(x):
        match round(100 * x[0]):
            case 0:
                return [1.0]
            case 20:
                raise ValueError("no convergence")
            case 40:
                os.kill(os.getpid(), signal.SIGSEGV)
            case 60:
                os.kill(os.getpid(), signal.SIGKILL)
            case 70:
                sys.exit(2)
            case 80:
                return np.nan
            case 90:
                return None
        return x

    with pytest.warns(uq.UQWarning, match="7 of 100 runs failed"):
        runs = uq.run(fragile, SQUARE, X, workers=2)
    words = ["shape (1,)", "no convergence", "SIGSEGV", "SIGKILL", "Exit", "finite", "not None"]
    assert all(word in f.reason for word, f in zip(words, runs.failures, strict=True))
    assert "in fragile" in runs.failures[1].log
    assert_array_equal(runs.y, X[runs.rows])
    assert_array_equal(runs.x, runs.y)
    assert "93 succeeded, 7 failed" in repr(runs)


def test_a_timeout_ends_the_function_and_a_retry_follows(tmp_path):
    def slow_at_first(x):
        if x[0] == 0 or (x[0] == 0.01 and not (tmp_path / "tried").exists()):
            (tmp_path / ("tried" if x[0] else "pid")).write_text(str(os.getpid()))
            time.sleep(600)
        return x[0]

    with pytest.warns(uq.UQWarning, match="1 of 3 runs failed.*timeout of 0.7 s"):
        uq.run(slow_at_first, SQUARE, X[:3], timeout=0.7, retries=1, workers=2)
    assert is_gone(int((tmp_path / "pid").read_text()))


def test_named_outputs_and_tables():
    def named(x):
        outputs = {"sum": x[0] + x[1], "first": x[0]}
        return outputs if x[0] < 0.5 else pd.Series(outputs)[::-1]

    table = pd.DataFrame(X, columns=SQUARE.names).iloc[:, ::-1]
    frame = uq.run(named, SQUARE, table, workers=1).to_pandas()
    assert list(frame) == [*SQUARE.names, "sum", "first"]
    assert_array_equal(frame["first"], X[:, 0])


def test_any_executor_will_do():
    spawn = multiprocessing.get_context("spawn")
    for executor in ThreadPoolExecutor(3), ProcessPoolExecutor(1, spawn):
        with executor:
            runs = uq.run(lambda x: x[0] * x[1], SQUARE, X, executor=executor)
            assert executor.submit(abs, -1).result() == 1
        assert_array_equal(runs.y, X.prod(axis=1))


def test_an_interruption_keeps_the_finished_runs():
    def interrupted(x):
        if x[0] == 0.05:
            raise KeyboardInterrupt
        return x[1]

    with pytest.raises(KeyboardInterrupt) as caught:
        uq.run(interrupted, SQUARE, X, workers=1)
    assert_array_equal(caught.value.x, X[:5])
    assert_array_equal(caught.value.y, X[:5, 1])


@pytest.mark.parametrize("fails", [lambda a: a < 0.6, lambda a: a > 0.3])
def test_a_region_of_errors_in_an_ordered_design_is_no_broken_setup(fails):
    with pytest.warns(uq.UQWarning, match="ZeroDivisionError"):
        runs = uq.run(lambda x: 1 / (not fails(x[0])), SQUARE, X, workers=1)
    assert_array_equal(runs.x, X[~fails(X[:, 0])])


def test_quick_errors_do_not_outvote_slow_successes():
    failed = threading.Semaphore(0)

    def simulator(x):
        if round(100 * x[0]) % 2:
            failed.release()
            raise ValueError
        return float(x[0] > 0 or all(failed.acquire(timeout=60) for _ in range(50)))

    with ThreadPoolExecutor(60) as pool, pytest.warns(uq.UQWarning, match="50 of 100"):
        assert uq.run(simulator, SQUARE, X, executor=pool).y.all()


def test_outputs_of_every_length_stop_the_campaign():
    with pytest.raises(uq.ModelFailure, match="must be alike"):
        uq.run(lambda x: np.ones(1 + int(100 * x[0])), SQUARE, X, workers=1)


@pytest.mark.parametrize(
    ("simulator", "options", "message"),
    [
        ("./solver", {}, "uq.Command"),
        (lambda a, b: a, {}, r"called as f\(x\)"),
        (lambda x: 1.0, {"key": 0}, r"called as f\(x, key\)"),
        (lambda x, lock=threading.Lock(): 1.0, {}, "cannot be sent.*workers=1"),  # noqa: B008
        (lambda x: float(x[0]), {"jit": True}, "cannot trace"),
        (np.sum, {"jit": True, "workers": 4}, "in this process"),
        (np.sum, {"executor": ThreadPoolExecutor}, "executor must be"),
        (np.sum, {"executor": ThreadPoolExecutor(), "timeout": 1}, "cannot end a function"),
        (np.sum, {"timeout": "1h"}, "timeout must be"),
        (np.sum, {"workers": 0}, "workers must be"),
    ],
)
def test_refusals(simulator, options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.run(simulator, SQUARE, X, **options)
