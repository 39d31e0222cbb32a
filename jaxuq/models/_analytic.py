"""Standard test functions. Each takes one point or a table, in NumPy or under JAX."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float

from jaxuq._core.arrays import Array, backend
from jaxuq.inputs import Inputs, LogNormal, Normal, Uniform, as_points


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its usual `inputs`."""

    inputs: Inputs
    formula: Callable[..., Array]

    @property
    def __name__(self) -> str:
        """By which a run store knows it."""
        return self.formula.__name__

    def __call__(self, x: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        x = as_points(x, self.inputs.names)
        return self.formula(backend(x), *self.inputs.unpack(x).values())


def _problem(**marginals: Any) -> Callable[[Callable[..., Array]], Problem]:
    """A pair stands for a uniform distribution between its ends."""
    built = {name: Uniform(*m) if isinstance(m, tuple) else m for name, m in marginals.items()}
    return lambda formula: Problem(Inputs(built), formula)


def _cube(width: int, low: float = 0.0, high: float = 1.0) -> dict[str, tuple[float, float]]:
    return {f"x{i + 1}": (low, high) for i in range(width)}


@_problem(**_cube(3, -math.pi, math.pi))
def ishigami(xp: Any, x1: Array, x2: Array, x3: Array) -> Array:
    """Ishigami and Homma's function, with a = 7 and b = 0.1."""
    return xp.sin(x1) * (1 + 0.1 * x3**4) + 7 * xp.sin(x2) ** 2


@_problem(
    radius=(0.05, 0.15),
    reach=(100, 50_000),
    upper_transmissivity=(63_070, 115_600),
    upper_head=(990, 1110),
    lower_transmissivity=(63.1, 116),
    lower_head=(700, 820),
    length=(1120, 1680),
    conductivity=(9855, 12_045),
)
def borehole(xp: Any, *x: Array) -> Array:
    """Water flow between two aquifers, in cubic metres a year."""
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = x
    resistance = xp.log(reach / radius) * (1 + upper / lower)
    resistance += 2 * length * upper / (radius**2 * conductivity)
    return 2 * math.pi * upper * (upper_head - lower_head) / resistance


@_problem(**_cube(20))
def morris(xp: Any, *x: Array) -> Array:
    """Morris's screening function, with alternating signs for its small coefficients."""
    w = [2.2 * v / (v + 0.1) - 1 if i in (2, 4, 6) else 2 * v - 1 for i, v in enumerate(x)]
    total = sum((20 if i < 10 else (-1) ** (i + 1)) * v for i, v in enumerate(w))
    for i, j in itertools.combinations(range(20), 2):
        total += (-15 if j < 6 else (-1) ** (i + j)) * w[i] * w[j]
    total -= 10 * sum(a * b * c for a, b, c in itertools.combinations(w[:5], 3))
    return total + 5 * w[0] * w[1] * w[2] * w[3]


@_problem(**_cube(8))
def sobol_g(xp: Any, *x: Array) -> Array:
    """Sobol's product of kinks, with a = (0, 1, 4.5, 9, 99, 99, 99, 99)."""
    weights = 0, 1, 4.5, 9, 99, 99, 99, 99
    factors = [(abs(4 * v - 2) + a) / (1 + a) for v, a in zip(x, weights, strict=True)]
    return xp.stack(factors).prod(axis=0)


@_problem(**{f"{kind}{rung + 1}": (0.9, 1.1) for rung in range(40) for kind in ("series", "shunt")})
def ladder(xp: Any, *resistances: Array) -> Array:
    """The voltage after the first resistor of a ladder of 40 rungs, from a source of 1 V."""
    onward: Any = 0.0  # the conductance of the rungs farther on
    for series, shunt in zip(resistances[-2::-2], resistances[::-2], strict=True):
        onward = 1 / (series + 1 / (onward + 1 / shunt))
    return 1 - resistances[0] * onward


@_problem(**_cube(2, -10.0, 10.0))
def drop_wave(xp: Any, x1: Array, x2: Array) -> Array:
    """Salomon's rings of unit wavelength on a cone, which García-Merino et al. call Drop-Wave."""
    radius = xp.hypot(x1, x2)
    return 1 - xp.cos(2 * math.pi * radius) + 0.1 * radius


@_problem(
    mass=(30, 60),
    area=(0.005, 0.02),
    volume=(0.002, 0.01),
    stiffness=(1000, 5000),
    pressure=(90_000, 110_000),
    ambient=(290, 296),
    filling=(340, 360),
)
def piston(xp: Any, *x: Array) -> Array:
    """The cycle time of a piston, in seconds."""
    mass, area, volume, stiffness, pressure, ambient, filling = x
    energy = pressure * volume * ambient / filling
    force = pressure * area + 19.62 * mass - stiffness * volume / area
    swept = area / (2 * stiffness) * (xp.sqrt(force**2 + 4 * stiffness * energy) - force)
    return 2 * math.pi * xp.sqrt(mass / (stiffness + area**2 * energy / swept**2))


@_problem(
    width=LogNormal(0.15, 0.0075),
    height=LogNormal(0.3, 0.015),
    span=LogNormal(5.0, 0.05),
    modulus=LogNormal(3e10, 4.5e9),
    load=Normal(1e4, 2e3),
)
def beam(xp: Any, width: Array, height: Array, span: Array, modulus: Array, load: Array) -> Array:
    """The midspan deflection of a simply supported beam, in metres."""
    return 5 * load * span**4 / (32 * modulus * width * height**3)
