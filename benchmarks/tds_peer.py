"""The thesis's desorption model in SciPy: graded finite volumes and banded LSODA."""

import numpy as np
from scipy.integrate import odeint

ACTIVATION, HEATING, OCCUPANCY = 6700 / (8.314 * 293), 0.1, 1e-6


def odeint_flux(enthalpy, log10_density, temperature, cells=32, rtol=2e-4, atol=1e-9):
    """The defaults are about the loosest that stay within 1e-3 of the peak in the box."""
    points = np.linspace(0, 1, 2 * cells + 1) ** 2.5 / 2
    over_width, over_gap = 1 / np.diff(points[::2]), 1 / np.diff(points[1::2], prepend=0)
    traps = list(zip(np.ravel(enthalpy), 10.0 ** np.ravel(log10_density), strict=True))
    flow, step = np.zeros(cells + 1), np.zeros(cells)

    def rate(u, time):
        heat = 1 + HEATING * time
        step[0], step[1:] = u[0], u[1:] - u[:-1]
        flow[:-1] = step * over_gap
        supply, capacity = (flow[1:] - flow[:-1]) * over_width * np.exp(-ACTIVATION / heat), 1.0
        for binding, density in traps:
            affinity = np.exp(-binding / heat)
            slope = density * affinity / (1 + affinity * OCCUPANCY * u) ** 2
            supply, capacity = supply - slope * u * (binding * HEATING / heat**2), capacity + slope
        return supply / capacity

    times = (np.r_[1, temperature] - 1) / HEATING
    u = odeint(rate, np.ones(cells), times, ml=1, mu=1, rtol=rtol, atol=atol, mxstep=10**6)
    return OCCUPANCY * np.exp(-ACTIVATION / temperature) * u[1:, 0] * over_gap[0]


def converged_flux(enthalpy, log10_density, temperature):
    """Richardson's extrapolation from two fine meshes."""
    coarse, fine = (
        odeint_flux(enthalpy, log10_density, temperature, cells, 1e-8, 1e-18) for cells in (96, 192)
    )
    return (4 * fine - coarse) / 3
