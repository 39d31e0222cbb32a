"""What `test_devices.py` runs in new processes, since devices are fixed when a process starts."""

import json
from collections import defaultdict
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

import jaxuq as uq

INPUTS = uq.Inputs({"a": uq.Normal(1.0, 0.5), "b": uq.Uniform(0.0, 4.0)})
MEAN, STD = np.array([1.0, -2.0]), np.array([0.5, 2.0])
CHAINS = dict(key=2, chains=5, warmup=200, draws=600)
WATCHED_STEPS = 100

# A callback is not told which device calls it.
this_device = Primitive("this_device")
this_device.def_abstract_eval(lambda: jax.core.ShapedArray((), np.uint32))
mlir.register_lowering(this_device, lambda _: [stablehlo.partition_id()])
seen = defaultdict(set)


def _note(points, device):
    seen[int(np.ravel(device)[0])].update(
        np.ravel(points[..., 0] + np.pi * points[..., 1]).tolist()
    )
    return np.zeros(points.shape[:-1])


def watched(function):
    def noting(x):
        zero, at = jax.ShapeDtypeStruct((), float), jax.lax.stop_gradient(x)
        return function(x) + jax.pure_callback(
            lambda *arrays: _note(*map(np.asarray, arrays)),
            zero,
            at,
            this_device.bind(),
            vmap_method="expand_dims",
        )

    return noting


def work_of(analysis):
    """How many different points each of this process's devices evaluates."""
    seen.clear()
    analysis()
    return [len(seen[device]) for device in sorted(seen)]


def smooth(x):
    return x[0] ** 2 + jnp.sin(x[0] * x[1])


def awkward(x):
    """A loop of varying length, a custom derivative, an output with ties, and failures."""
    steps = jax.lax.while_loop(lambda count: count < x[1], lambda count: count + 1, 0.0)
    return jnp.stack([jax.nn.relu(x[0]) * x[1] + 0 * jnp.log(x[0]), steps])


def log_density(x):
    return -0.5 * (((x - MEAN) / STD) ** 2).sum()


def flat(result):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)]).tolist()


def monte_carlo():
    x = uq.sample(INPUTS, 60, key=0)
    surrogate = uq.fit(uq.PCE(degree=6), INPUTS, x, x[:, 0] * np.exp(x[:, 1] / 2))
    tails = dict(key=1, quantiles=[0.5, 0.9999], thresholds=[3.0])
    box = uq.BlackBox(lambda x: np.array([x[0], x[0] * x[1]]) if x[0] > 1 else np.nan)
    results = {
        "awkward": uq.propagate(awkward, INPUTS, 600_001, on_failure="drop", **tails),
        "surrogate": uq.propagate(surrogate, INPUTS, 600_001, bins=[0, 1, 5], **tails),
        "two samples": uq.propagate(smooth, INPUTS, 2, key=1),
        # With this key the first three points fail, which is all of one process's share.
        "black box": uq.propagate(box, INPUTS, 4, key=3, on_failure=0.0),
        "sobol": uq.sobol(smooth, INPUTS, n=8192),
        "rare": uq.failure_probability(smooth, INPUTS, threshold=9.0, fails="above"),
        "count": uq.failure_probability(smooth, INPUTS, uq.MonteCarlo(), max_calls=70_001),
        "moments": uq.moments(smooth, INPUTS, n=4096),
        "gradient": jax.jit(jax.grad(lambda i: uq.moments(smooth, i, n=32).mean))(INPUTS),
    }
    return {name: flat(result) for name, result in results.items()}


def sampled(sampler, **settings):
    return uq.mcmc(log_density, np.zeros(2), sampler, **CHAINS | settings)


def summary(posterior):
    draws = posterior.draws
    found = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), posterior.acceptance, posterior.calls
    return {"shape": draws.shape, "different": len(set(draws[:, -1, 0])), "found": flat(found)}


def refusal(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "nothing"


def everywhere(folder):
    few = dict(key=0, chains=5, warmup=0, draws=WATCHED_STEPS)
    walk = uq.MetropolisHastings(1.0)
    starts = np.arange(10.0).reshape(5, 2)
    # The test began this run on one device.
    resumed = sampled(uq.DRAM(), checkpoint=Path(folder, f"chains{jax.process_index()}.uq"))
    return {
        "monte carlo": monte_carlo(),
        "chains": {
            "DRAM": summary(resumed),
            "NUTS": summary(sampled(uq.NUTS())),
            "SMC": summary(sampled(uq.SMC())),
        },
        "one chain": sampled(uq.DRAM(), chains=1).draws.shape,
        "work": {
            "propagate": work_of(lambda: uq.propagate(watched(smooth), INPUTS, 2**19, key=0)),
            "sobol": work_of(
                lambda: uq.sobol(watched(smooth), INPUTS, n=2**13, second_order=False)
            ),
            "chains": work_of(lambda: uq.mcmc(watched(log_density), starts, walk, **few)),
        },
        "raising model": refusal(
            lambda: uq.propagate(lambda x: eqx.error_if(x, x[0] > 2, "Too far."), INPUTS, 99, key=0)
        ),
    }


def on_devices(folder):
    weights = jax.device_put(jnp.array([1.0, 2.0]), jax.devices()[1])
    found = everywhere(folder)
    found["committed"] = float(uq.moments(lambda x: weights @ x, INPUTS, n=4096).mean)
    with jax.default_device(jax.devices()[2]):
        found["pinned"] = work_of(lambda: uq.propagate(watched(smooth), INPUTS, 2**17, key=0))
    print(json.dumps(found))


def in_cluster(folder):
    rank, calls = jax.process_index(), []

    def box(x):
        calls.append(x)
        return log_density(x)

    def broken_in_one(x):
        if rank == 1:
            raise FileNotFoundError("No mesh file.")
        return x[0]

    if rank == 0:
        x = uq.sample(INPUTS, 30, key=0)
        uq.fit(uq.PCE(degree=2), INPUTS, x, x[:, 0])(uq.sample(INPUTS, 1000, key=1))
        with uq.this_process_only():
            uq.propagate(smooth, INPUTS, 2, key=5)
    # Of its eight chunks, the sample's largest value lies in one.
    top = uq.sample(INPUTS, 2**19, uq.MonteCarlo(), key=0)[:, 0].max() - 1e-9
    refusals = {
        "failure": lambda: uq.propagate(lambda x: jnp.log(top - x[0]), INPUTS, 2**19, key=0),
        "exception": lambda: uq.sobol(uq.BlackBox(broken_in_one), INPUTS),
        "key": lambda: uq.propagate(smooth, INPUTS, 2, key=rank),
        "model": lambda: uq.moments(lambda x: rank * x[0], INPUTS),
        "density": lambda: uq.mcmc(lambda x: -(x - rank) @ (x - rank), np.ones(2), key=0),
        "call": lambda: (uq.moments, uq.sobol)[rank](smooth, INPUTS),
    }
    found = {"refusals": {name: refusal(call) for name, call in refusals.items()}}
    found |= everywhere(folder)
    posterior = uq.mcmc(
        uq.BlackBox(box), np.eye(2), uq.DRAM(np.eye(2)), key=0, warmup=0, draws=WATCHED_STEPS
    )
    found["black box"] = flat(posterior.draws), len(calls) / posterior.calls
    if rank == 0:
        found["left alone"] = refusal(lambda: uq.moments(smooth, INPUTS))
    print(json.dumps(found))
