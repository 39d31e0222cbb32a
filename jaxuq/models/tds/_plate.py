"""The equations, in units of the half thickness and of the first lattice concentration.

d/dt (u + sum of trapped) = D u''. Energies are over the gas constant, so in units of temperature.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar

PerTrap = Float[Array, " k"]
# Keeps the square of a lattice concentration in equilibrium with a trap from underflowing.
_LARGEST_EXPONENT = 200.0


class Capture(NamedTuple):
    """A lattice atom tries to enter a trap at the rate `frequency` exp(-`barrier` / T)."""

    frequency: Scalar
    barrier: PerTrap


class Plate(NamedTuple):
    diffusivity: Scalar  # at infinite temperature
    migration: Scalar
    occupancy: Scalar  # of the lattice, at the start
    binding: PerTrap
    capacity: PerTrap
    capture: Capture | None  # None for Oriani's equilibrium
    # The temperature is linear between these.
    times: Float[Array, " knots"]
    temperatures: Float[Array, " knots"]

    def temperature(self, times: Float[Array, " m"], within: Scalar) -> Float[Array, " m"]:
        """On the line of the leg that holds the time `within`, so that a knot has no kink."""
        leg = (self.times[1:-1] <= within).sum()
        (start, end), (first, last) = (
            (knots[leg], knots[leg + 1]) for knots in (self.times, self.temperatures)
        )
        return first + (last - first) / (end - start) * (times - start)

    def diffusion(self, temperature: Scalar) -> Array:
        return self.diffusivity * jnp.exp(-self.migration / temperature)

    def half_filling(self, temperature: Float[Array, " m"]) -> Float[Array, "m k"]:
        """The lattice concentration that half fills each trap, in equilibrium."""
        return _arrhenius(self.binding, temperature) / self.occupancy

    def capture_time(self, temperature: Float[Array, " m"]) -> Float[Array, "m k"]:
        """How long an empty trap takes to fill at the first lattice concentration."""
        assert self.capture is not None
        frequency, barrier = self.capture
        return 1 / (frequency * self.occupancy * _arrhenius(barrier, temperature))

    def first_trapped(self) -> PerTrap:
        return self.capacity / (1 + self.half_filling(self.temperatures[:1])[0])

    def first_content(self) -> Array:
        return 1 + self.first_trapped().sum()


def _arrhenius(energy: PerTrap, temperature: Float[Array, " m"]) -> Float[Array, "m k"]:
    return jnp.exp(-jnp.minimum(energy[None] / temperature[:, None], _LARGEST_EXPONENT))
