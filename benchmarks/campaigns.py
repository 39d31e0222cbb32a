"""Campaigns that are killed at random moments. The tests run small ones."""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import jaxuq as uq

WORKERS = 2
INPUTS = uq.Inputs({"n": uq.Discrete(np.arange(10**4))})


class Tally(NamedTuple):
    kills: int
    lost: int  # stored once, and then missing or started again
    most_repeated: int  # by one kill
    repeated: int
    right: bool


def simulator(kind, folder):
    """Each run notes its start in a file, and gives back its input."""
    started = str(Path(folder, "started"))
    if kind == "command":
        script = 'echo $1 >> "$2"; sleep 0.005; echo $1'
        return uq.Command(["sh", "-c", script, "sh", "{{n}}", started])

    def noted(x):
        with open(started, "a") as file:
            file.write(f"{int(x[0])}\n")
        time.sleep(0.005)
        return x[0]

    return noted


def campaign(kind, folder, count, **options):
    x = np.arange(int(count))[:, None]
    store = Path(folder, "runs")
    return uq.run(simulator(kind, folder), INPUTS, x, store=store, progress=False, **options)


def _starts(folder):
    path = Path(folder, "started")
    return list(map(int, path.read_text().split())) if path.exists() else []


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s in vain.")
        time.sleep(0.002)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _right(runs, count):
    return np.array_equal(runs.y, np.arange(count)) and not runs.failures


def _killed_at(folder, kind, count, starts):
    """Kills the driver alone, and waits until all that it started has gone by itself."""
    line = [sys.executable, "-m", "benchmarks.campaigns", kind, str(folder), str(count)]
    with subprocess.Popen(line, cwd=Path(__file__).parents[1], stderr=subprocess.DEVNULL) as driver:
        try:
            wait_for(lambda: len(_starts(folder)) >= starts or driver.poll() is not None)
            children = psutil.Process(driver.pid).children(recursive=True)
            time.sleep(random.uniform(0, 0.01))
        finally:
            driver.kill()
    wait_for(lambda: all(is_gone(child.pid) for child in children))


def with_driver_killed(folder, kind, count, kills):
    lost, most, stored, before = set(), 0, set(), 0
    for moment in sorted(random.sample(range(1, count * 3 // 4), kills)):
        _killed_at(folder, kind, count, max(moment, before + 1))
        starts, now = _starts(folder), set(uq.load_runs(Path(folder, "runs")).y.tolist())
        lost |= (stored - now) | stored.intersection(starts[before:])
        most = max(most, len(set(starts[before:]) - now))
        stored, before = now, len(starts)
    runs = campaign(kind, folder, count, workers=WORKERS)
    lost |= stored.intersection(_starts(folder)[before:])
    return Tally(kills, len(lost), most, len(_starts(folder)) - count, _right(runs, count))


def with_dask_worker_killed(folder, kind, count, kills, client):
    """`client`'s cluster must restart its workers, as a `LocalCluster` does."""
    snapshots = []

    def kill():
        for moment in sorted(random.sample(range(10, count // 2), kills)):
            wait_for(lambda moment=moment: len(_starts(folder)) >= moment)
            client.wait_for_workers(WORKERS, timeout=120)
            victim = random.choice(list(client.run(os.getpid).values()))
            stored = set(uq.load_runs(Path(folder, "runs")).y.tolist())
            snapshots.append((stored, len(_starts(folder))))
            psutil.Process(victim).kill()
            wait_for(lambda victim=victim: victim not in _worker_pids(client))

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    runs = campaign(kind, folder, count, executor=client)
    killer.join()
    starts = _starts(folder)
    lost = set().union(*(stored.intersection(starts[at:]) for stored, at in snapshots))
    first = {run: at for at, run in reversed(list(enumerate(starts)))}
    repeats = [at for at, run in enumerate(starts) if at != first[run]]
    moments = [at for _, at in snapshots if at < len(starts)]
    most = np.bincount(np.searchsorted(moments, repeats, "right"), minlength=1).max()
    return Tally(len(moments), len(lost), int(most), len(repeats), _right(runs, count))


def _worker_pids(client):
    return client.run(os.getpid, on_error="ignore").values()


@contextmanager
def local_client():
    import dask
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        # By default it gives up on a worker that takes 15 s to restart, as on a busy machine.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, silence_logs=50, **loopback
        ) as cluster,
        cluster.get_client() as client,
    ):
        yield client


if __name__ == "__main__":
    campaign(*sys.argv[1:], workers=WORKERS)
