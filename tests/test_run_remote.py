"""A real Dask cluster and a real UM-Bridge server, both on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import uniforms
from numpy.testing import assert_array_equal

import jaxuq as uq
from benchmarks.campaigns import is_gone, local_client, wait_for, with_dask_worker_killed

CUBE = uniforms(3)
X = np.random.default_rng(0).random((30, 3)) * 0.9
SERVER = """
import os, socket, sys, umbridge
from aiohttp import web

class Model(umbridge.Model):
    def get_input_sizes(self, config): return [2, 1]
    def get_output_sizes(self, config): return [1, 1]
    def supports_evaluate(self): return True
    def __call__(self, vectors, config):
        (a, b), (c,) = vectors
        if a == 1: raise ValueError
        if b == 1: os._exit(1)
        return [[a * b], [c + config.get("offset", 0)]]

# serve_models would listen on every interface.
run_app = web.run_app
web.run_app = lambda app, port: run_app(app, sock=socket.socket(fileno=int(sys.argv[1])))
umbridge.serve_models([Model("forward")], max_workers=2)
"""


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-c", SERVER, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    with server:
        try:
            yield url
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def _without_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


def test_a_server_runs_the_model():
    with serving() as url:
        with pytest.warns(uq.UQWarning, match="1 of 31 .* model raised"):
            runs = uq.run(uq.UMBridge(url, config={"offset": 2}), CUBE, np.vstack([X, [1, 0, 0]]))
        assert_array_equal(runs.y, np.column_stack([X[:, 0] * X[:, 1], X[:, 2] + 2]))
        seeded = uq.run(uq.UMBridge(url, seed="offset"), CUBE, np.zeros((3, 3)), key=0)
        assert len(set(seeded.y[:, 1])) == 3
        assert uq.propagate(uq.UMBridge(url), CUBE, 50, key=0).mean.shape == (2,)
        with pytest.raises(uq.InputError, match="one of 'forward', not 'backward'"):
            uq.run(uq.UMBridge(url, "backward"), CUBE, X)
        with pytest.raises(uq.InputError, match=r"takes 3 values, in vectors of \[2, 1\]"):
            uq.run(uq.UMBridge(url), uniforms(2), X[:, :2])


def test_a_lost_server_stops_the_campaign_and_records_no_failure(tmp_path):
    x = np.vstack([X[:5], [0, 1, 0], X[5:]])
    with serving() as url, pytest.raises(ConnectionError, match="No UM-Bridge server answers"):
        uq.run(uq.UMBridge(url), CUBE, x, store=tmp_path, workers=1)
    stored = uq.load_runs(tmp_path)
    assert len(stored.x) == 5 and not stored.failures


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "umbridge", None)
    with pytest.raises(ImportError, match=r'pip install ".\[umbridge\]"'):
        uq.run(uq.UMBridge("http://127.0.0.1:4242"), CUBE, X)


def test_dask_runs_every_replication(client):
    for executor in client, client.get_executor():
        runs = uq.run(
            lambda x: (np.random.random(), os.getpid()), CUBE, X[[0] * 20], executor=executor
        )
        assert len(set(runs.y[:, 0])) == 20 and os.getpid() not in runs.y[:, 1]


def test_a_crash_or_a_timeout_spares_the_dask_workers(client):
    def fragile(x):
        if x[0] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600 * (x[1] == 1))
        return os.getpid()

    before = client.run(os.getpid)
    with pytest.warns(uq.UQWarning, match="2 of 32 runs failed"):
        runs = uq.run(fragile, CUBE, np.vstack([np.eye(3)[:2], X]), executor=client, timeout=1)
    assert "SIGKILL" in runs.failures[0].reason and "timeout" in runs.failures[1].reason
    assert client.run(os.getpid) == before
    wait_for(lambda: all(is_gone(int(pid)) for pid in set(runs.y)))


def test_a_killed_dask_worker_costs_only_its_runs_in_flight(client, tmp_path):
    tally = with_dask_worker_killed(tmp_path, "command", 150, 1, client)
    assert tally.right and not tally.lost and tally.kills == 1 and tally.repeated <= 3


def test_the_slurm_recipe_makes_a_job_script():
    from dask_jobqueue import SLURMCluster

    page = (Path(__file__).parents[1] / "docs/simulators.md").read_text(encoding="utf-8")
    settings = re.search(r"SLURMCluster(\(\n.*?\n\))", page, re.DOTALL)[1]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(**eval(f"dict{settings}"), scheduler_options=loopback) as cluster:
        job = cluster.job_script()
    assert "--cpus-per-task=8" in job and "--nthreads 1 " in job and "-t 24:00:00" in job
