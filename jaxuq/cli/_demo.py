"""`jaxuq demo`: the main job, on the borehole model."""

import time

from jaxuq.calibration import GaussianNoise, calibrate
from jaxuq.design import LatinHypercube, sample
from jaxuq.models import borehole
from jaxuq.propagation import moments, propagate
from jaxuq.sensitivity import sobol
from jaxuq.surrogates import PCE, fit, validate


def run() -> None:
    clock = time.perf_counter()

    def show(step: str, result: object) -> None:
        nonlocal clock
        print(f"== {step} ({time.perf_counter() - clock:.2f} s)\n{result!r}\n", flush=True)
        clock = time.perf_counter()

    inputs = borehole.inputs
    x = sample(inputs, 150, LatinHypercube(), key=0)
    model = fit(PCE(), inputs, x, borehole(x))
    show("Fit a surrogate to 150 runs of a borehole's water flow", model)

    fresh = sample(inputs, 10_000, key=1)
    show("Check its own error estimate on new runs", validate(model, fresh, borehole(fresh)))
    show("Mean and variance of the flow", moments(model, inputs))
    show("Which inputs matter", sobol(model, inputs))
    tails = propagate(model, inputs, 10**7, key=2, quantiles=[0.5, 0.999], thresholds=[200.0])
    show("Ten million samples", tails)

    flows = [96.0, 101.5, 99.0]
    posterior = calibrate(model, inputs, flows, GaussianNoise(std=3.0), key=3)
    show(f"What the measured flows {flows} say about the inputs", posterior)
