"""What it costs to run a simulator through jaxuq, and what a kill costs."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import jaxuq as uq

from . import campaigns
from .campaigns import WORKERS
from .harness import clocked, header, row

INPUTS = uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.Uniform(0, 1)})


def _milliseconds(method, count):
    """For each run, in a new folder. Every method must give back the second input."""
    x = np.random.default_rng(0).random((count, 2))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "deck").write_text("a is {{a}}\n{{b}}\n")
        y, seconds = clocked(lambda: method(x, Path(folder)))
    np.testing.assert_allclose(np.ravel(y), x[:, 1], rtol=1e-12)
    return 1e3 * seconds / count


def _bare(workers):
    def one(point):
        return float(subprocess.check_output(["echo", str(point[1])]))

    def method(x, folder):
        if workers == 1:
            return list(map(one, x))
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(one, x))

    return method


def _ours(workers, stored=True):
    def method(x, folder):
        command = uq.Command(["cat", "deck"], templates=folder / "deck", timeout=60)
        store = folder / "runs" if stored else None
        return uq.run(command, INPUTS, x, store=store, workers=workers, progress=False).y

    return method


def _openturns(workers):
    """A temporary folder, its `replace`, `subprocess` as it advises, and its `get_value`."""
    import openturns as ot
    from openturns import coupling_tools

    def method(x, folder):
        def one(point):
            with tempfile.TemporaryDirectory() as work:
                deck, out = f"{work}/deck", f"{work}/out"
                coupling_tools.replace(str(folder / "deck"), deck, ["{{a}}", "{{b}}"], point)
                subprocess.run(["cp", "deck", "out"], cwd=work, timeout=60, check=True)
                return [coupling_tools.get_value(out, skip_line=1)]

        if workers == 1:
            return np.array(ot.PythonFunction(2, 1, one)(x))
        return _joblib(one, x.tolist(), prefer="threads")

    return method


def _joblib(function, x, **options):
    import joblib

    return joblib.Parallel(WORKERS, **options)(map(joblib.delayed(function), x))


def run_overhead():
    """Milliseconds of wall time for each run of a program or a function that does nothing."""
    import joblib
    from joblib.externals.loky import get_reusable_executor

    header("1,000 runs of a command with a template", "1 worker", f"{WORKERS} workers")
    for name, method in {
        "`subprocess` alone: no folder, template or record": _bare,
        "jaxuq, with a store": _ours,
        "jaxuq, without": lambda workers: _ours(workers, stored=False),
        "OpenTURNS' `coupling_tools`, no record": _openturns,
    }.items():
        row(name, *(_milliseconds(method(workers), 1000) for workers in (1, WORKERS)))

    def second(point):
        return point[1]

    def ours(x, store):
        return uq.run(second, INPUTS, x, store=store, workers=WORKERS, progress=False).y

    print()
    header(f"A function on {WORKERS} new processes", "Runs", "jaxuq", "joblib", "Ratio")
    for name, count, *methods in [
        ("No record", 100_000, lambda x, _: ours(x, None), lambda x, _: _joblib(second, x)),
        (
            "Stored; joblib's `Memory` does not flush to the disk",
            5000,
            ours,
            lambda x, folder: _joblib(joblib.Memory(folder, verbose=0).cache(second), x),
        ),
    ]:
        times = [_milliseconds(method, count) for method in methods]
        get_reusable_executor().shutdown()
        row(name, count, *times, f"{times[1] / times[0]:.1f}x")


def run_scaling():
    """Milliseconds for each run of a command with a store, and to resume when all are done."""
    header("Runs", "Running", "Resuming")
    for count in 1000, 10_000, 100_000:
        seconds = []

        def twice(x, folder, seconds=seconds):
            for _ in range(2):
                y, elapsed = clocked(lambda: _ours(WORKERS)(x, folder))
                seconds.append(elapsed)
            return y

        _milliseconds(twice, count)
        row(count, *(1e3 * part / count for part in seconds))


def run_kills():
    """Campaigns of 1,000 runs on two workers, under SIGKILL at random moments."""
    header("Simulator", "Killed", "Kills", "Lost", "Most repeats a kill", "Repeats", "Right")
    for kind in "command", "function":
        with tempfile.TemporaryDirectory() as folder:
            row(kind, "the driver", *campaigns.with_driver_killed(folder, kind, 1000, 20))
        with tempfile.TemporaryDirectory() as folder, campaigns.local_client() as client:
            tally = campaigns.with_dask_worker_killed(folder, kind, 1000, 3, client)
            row(kind, "a Dask worker", *tally)


GROUPS = {"run-overhead": run_overhead, "run-scaling": run_scaling, "run-kills": run_kills}
