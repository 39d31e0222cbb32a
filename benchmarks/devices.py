"""The same analyses on one device, on two, and in two processes."""

import json

import jax.numpy as jnp
import numpy as np

import jaxuq as uq

from .harness import clocked, header, row
from .loopback import on_loopback

LAYOUTS = {"1 device": [1], "2 devices": [2], "2 processes": [1, 1]}
DATA = np.random.default_rng(0).normal(size=(2000, 8))


def log_density(x):
    return -jnp.logaddexp(0, DATA @ x).sum() - (x**2).sum() / 2


def measure():
    """Each case's first and warm seconds, and one number of its result."""
    model = uq.models.borehole
    chain = dict(key=0, chains=8, warmup=500, progress=False)

    def spread_of(sampler, draws):
        return uq.mcmc(log_density, np.zeros(8), sampler, draws=draws, **chain).draws.std()

    cases = {
        "propagate, 3e7 samples": lambda: uq.propagate(
            model, model.inputs, 3e7, key=0, quantiles=[0.999], progress=False
        ).quantiles[0],
        "sobol, n = 2^19": lambda: uq.sobol(model, model.inputs, n=2**19, progress=False).total[0],
        "DRAM, 8 x 4,000 draws": lambda: spread_of(uq.DRAM(), 4000),
        "NUTS, 8 x 1,000 draws": lambda: spread_of(uq.NUTS(), 1000),
    }
    found = {}
    for name, case in cases.items():
        # The same number of calls in every process, which `timed` would not make.
        results, seconds = zip(*(clocked(case) for _ in range(4)), strict=True)
        found[name] = seconds[0], float(np.median(seconds[1:])), float(results[0])
    print(json.dumps(found))


def devices():
    """The borehole function and a logistic regression. All layouts share the same CPU cores."""
    script = "from benchmarks.devices import measure\nmeasure()"
    found = {name: json.loads(on_loopback(script, each)[0]) for name, each in LAYOUTS.items()}
    header("Case", "On", "First, s", "Warm, s", "Result")
    for case in found["1 device"]:
        for layout, cases in found.items():
            first, warm, result = cases[case]
            row(case, layout, first, warm, f"{result:.12g}")


GROUPS = {"devices": devices}
