"""Problems for the benchmarks alone. Tune nothing on those called UNTUNED."""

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


def _goldstein_price(a, b):
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return np.log((1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second))


def _currin(a, b):
    cubic = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return -np.expm1(-0.5 / b) * cubic


def _lim(a, b):
    return ((30 + 5 * a * np.sin(5 * a)) * (4 + np.exp(-5 * b)) - 100) / 6


def _short_column(strength, moment, force):
    return 1 - 4 * moment / (5 * 15**2 * strength) - (force / (5 * 15 * strength)) ** 2


def _park(a, b, c, d):
    return (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))


def _four_branches(a, b):
    """A series system: the least of four margins."""
    along, across = abs(a + b) / 2**0.5, abs(a - b)
    return np.minimum(3 + 0.1 * across**2 - along, 6 / 2**0.5 - across)


def _sobol_levitan(*x):
    return np.exp(0.6 * sum(x[:10]) + 0.4 * sum(x[10:]))


def _basket_option(*u):
    return np.maximum(np.mean([np.exp((0.1 + 0.03 * i) * v) for i, v in enumerate(u)], 0) - 1, 0)


def _griewank(*x):
    return (
        1
        + sum(v**2 for v in x) / 4000
        - np.prod([np.cos(v / i**0.5) for i, v in enumerate(x, 1)], 0)
    )


def _cube(width, low=0, high=1):
    return [uq.Uniform(low, high)] * width


# Each with its runs for each input.
UNTUNED_FOR_AUTO = {
    "Goldstein-Price, log": (problem_of(_goldstein_price, *_cube(2, -2, 2)), 50),
    "Currin": (problem_of(_currin, *_cube(2)), 15),
    "four branches (kinks)": (problem_of(_four_branches, *[uq.Normal(0, 1)] * 2), 40),
    "Lim": (problem_of(_lim, *_cube(2)), 10),
    "short column": (
        problem_of(_short_column, uq.LogNormal(5, 0.5), uq.Normal(2000, 400), uq.Normal(500, 100)),
        10,
    ),
    "Alpine (kinks)": (
        problem_of(lambda *x: sum(abs(v * np.sin(v) + v / 10) for v in x), *_cube(3, 0, 6)),
        40,
    ),
    "Park": (problem_of(_park, *_cube(4)), 10),
    "Roos-Arnold (kinks)": (problem_of(lambda *x: abs(4 * np.array(x) - 2).prod(0), *_cube(4)), 50),
    "Griewank": (problem_of(_griewank, *_cube(5, -3, 3)), 30),
    "circuit": (UNTUNED["circuit"], 10),
    "robot arm": (UNTUNED["robot arm"], 50),
    "basket option (kink)": (problem_of(_basket_option, *[uq.Normal(0, 1)] * 10), 20),
    "corner peak": (UNTUNED["corner peak"], 20),
    "Sobol-Levitan": (problem_of(_sobol_levitan, *_cube(20)), 10),
}
