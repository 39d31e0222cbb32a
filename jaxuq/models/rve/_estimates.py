"""Bounds and estimates in closed form, from the phases' volume fractions alone.

`fractions` has one value a phase or, for two phases, is that of the second. With `dimension=2` the
material is made of parallel fibres. All of these work under jit, vmap and grad.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxuq._core.arrays import Scalar, as_floats, backend, known
from jaxuq._core.errors import InputError, check_choice

from ._elasticity import Elasticity, fibrous, isotropic
from ._phases import PerPhase, Phases, phases_of, sphere_constraints

# A pore's moduli, over the stiffest phase's: 0 to rounding, yet safe to divide by.
_VOID = 1e-40


class Bounds(NamedTuple):
    low: Elasticity
    high: Elasticity


def voigt(fractions: Any, young: Any, poisson: Any) -> Elasticity:
    """The mean stiffness: an upper bound for any microstructure."""
    shares, phases = _mixture(fractions, young, poisson)
    return Elasticity(isotropic(shares @ phases.bulk, shares @ phases.shear))


def reuss(fractions: Any, young: Any, poisson: Any) -> Elasticity:
    """The inverse of the mean compliance: a lower bound for any microstructure."""
    shares, phases = _mixture(fractions, young, poisson)
    return Elasticity(isotropic(_mean(shares, phases.bulk, 0), _mean(shares, phases.shear, 0)))


def hashin_shtrikman(fractions: Any, young: Any, poisson: Any, *, dimension: int = 3) -> Bounds:
    """Bounds on the stiffness, and so on `young`, `shear` and `bulk`, if it is isotropic."""
    shares, phases = _mixture(fractions, young, poisson)
    xp = backend(shares, phases)
    # Walpole's form, in which the extreme moduli may be those of different phases.
    moduli = _bulk(phases, dimension), phases.shear
    # Of two phases, an absent one changes no value, but it keeps the slopes right.
    present = (shares > 0) | (phases.number == 2)
    least = (xp.where(present, values, values.max()).min() for values in moduli)
    most = (xp.where(present, values, values.min()).max() for values in moduli)
    return Bounds(*(_embedded(shares, phases, dimension, *host) for host in (least, most)))


def mori_tanaka(fractions: Any, young: Any, poisson: Any, *, dimension: int = 3) -> Elasticity:
    """Spheres, or round fibres, of the other phases in a matrix of the first."""
    shares, phases = _mixture(fractions, young, poisson)
    return _embedded(shares, phases, dimension, _bulk(phases, dimension)[0], phases.shear[0])


def _bulk(phases: Phases, dimension: int) -> PerPhase:
    check_choice("dimension", dimension, (2, 3))
    return phases.lame + 2 * phases.shear / dimension


def _embedded(
    shares: PerPhase, phases: Phases, dimension: int, host_bulk: Scalar, host_shear: Scalar
) -> Elasticity:
    """Each phase strains as a lone inclusion in the host would."""
    bulks = _bulk(phases, dimension)
    if dimension == 3:
        swelling, shearing = sphere_constraints(host_bulk, host_shear)
        bulk, shear = _mean(shares, bulks, swelling), _mean(shares, phases.shear, shearing)
        return Elasticity(isotropic(bulk, shear))
    yielding = shares / (bulks + host_shear)
    coupling = yielding @ phases.lame / yielding.sum()
    stiffness = fibrous(
        _mean(shares, bulks, host_shear),
        _mean(shares, phases.shear, host_shear * (host_bulk / (host_bulk + 2 * host_shear))),
        coupling,
        shares @ (phases.lame + 2 * phases.shear) - yielding @ (phases.lame - coupling) ** 2,
        _mean(shares, phases.shear, host_shear),
    )
    return Elasticity(stiffness, planar=True)


def _mean(shares: PerPhase, moduli: PerPhase, constraint: Scalar) -> Scalar:
    """Harmonic without a constraint, and arithmetic under a rigid one."""
    weights = shares / (moduli + constraint)
    return weights @ moduli / weights.sum()


def _mixture(fractions: Any, young: Any, poisson: Any) -> tuple[PerPhase, Phases]:
    phases, shares = phases_of(young, poisson), as_floats("fractions", fractions)
    xp = backend(shares, phases)
    if not shares.ndim and phases.number == 2:
        shares = backend(shares).stack([1 - shares, shares])
    if shares.shape != (phases.number,):
        raise InputError(
            f"fractions must have one value for each of the {phases.number} phases, or be the "
            f"second's of two, but its shape is {shares.shape}."
        )
    valid = (shares >= -1e-12).all() & (abs(shares.sum() - 1) < 1e-4)
    if (seen := known(shares)) is not None and not valid:
        raise InputError(
            "fractions must lie between 0 and 1 and add up to 1, such as [0.55, 0.45], "
            f"not {np.asarray(seen).tolist()}."
        )
    shear = phases.shear + _VOID * phases.shear.max()
    return shares / shares.sum() * xp.where(valid, 1, np.nan), Phases(phases.lame, shear)
