"""Timing, and rows of Markdown."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np


class Timing(NamedTuple):
    first: float
    warm: float
    result: Any


def timed(function, budget=1.5):
    """The first call, then the median of as many as fit in `budget` seconds (one to nine)."""

    def once():
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        return time.perf_counter() - start, result

    # Idle BLAS threads spin for a while, which would slow whoever is timed next.
    time.sleep(0.2)
    first, result = once()
    times = [once()[0]]
    while sum(times) < budget and len(times) < 9:
        times.append(once()[0])
    return Timing(first, statistics.median(times), result)


def clocked(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def relative_error(predicted, y):
    return float(np.mean((np.reshape(predicted, y.shape) - y) ** 2) / y.var())


def data_file(name):
    path = Path(os.environ.get("JAXUQ_DATA", "../shared/data")) / name
    return path if path.exists() else print(f"Skipped: set JAXUQ_DATA to a folder with {name}.")


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def comparison_header(measure="Error"):
    header(
        "Case",
        "First, s",
        "Warm, s",
        measure,
        "Peer",
        "Peer, s",
        "Peer's",
        "First ratio",
        "Warm ratio",
    )


def compare(case, ours, error, peer, theirs, peer_error):
    ratios = f"{theirs.first / ours.first:.1f}x", f"{theirs.warm / ours.warm:.1f}x"
    row(case, ours.first, ours.warm, error, peer, theirs.warm, peer_error, *ratios)


def in_new_process(script):
    """The numbers that a script prints, and then its peak memory in GB (Linux only)."""
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    printed = subprocess.check_output([sys.executable, "-c", f"{script}\n{peak}"])
    *numbers, kilobytes = map(float, printed.split())
    return *numbers, kilobytes * 1024 / 1e9
