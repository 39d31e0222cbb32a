"""Problems for the benchmarks alone. Tune nothing on those in UNTUNED."""

import numpy as np

import jaxuq as uq


def problem_of(formula, *marginals):
    inputs = uq.Inputs({f"x{i}": marginal for i, marginal in enumerate(marginals)})
    return uq.models.Problem(inputs, lambda _, *x: formula(*x))


def _circuit(base, bias, feedback, collector, emitter, gain):
    """The midpoint voltage of a push-pull amplifier without an output transformer."""
    load = gain * (emitter + 9)
    drive = (12 * bias / (base + bias) + 0.74) * load
    return (drive + 11.35 * feedback + 0.74 * feedback * load / collector) / (load + feedback)


def _robot_arm(*x):
    """The reach of four segments, from their lengths and then their angles."""
    return abs((np.array(x[:4]) * np.exp(1j * np.cumsum(x[4:], axis=0))).sum(axis=0))


def _corner_peak(*x):
    return (1 + sum(value / (i + 2) for i, value in enumerate(x))) ** -2.0


_CIRCUIT_RANGES = (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)
UNTUNED = {
    "circuit": problem_of(_circuit, *(uq.Uniform(*ends) for ends in _CIRCUIT_RANGES)),
    "robot arm": problem_of(_robot_arm, *[uq.Uniform(0, 1)] * 4, *[uq.Uniform(0, 2 * np.pi)] * 4),
    "corner peak": problem_of(_corner_peak, *[uq.Uniform(0, 1)] * 15),
}
