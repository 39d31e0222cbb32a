"""The stiffness of a voxel that holds several phases.

It is a laminate along the interface, which is exact for a flat one and far closer than any one
phase. At a high contrast, though, a mere sliver would cut or lock the voxel, as if each particle
were larger. Two corrections prevent that.
"""

import jax.numpy as jnp
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar

from ._grid import Vector, total
from ._medium import Field, Layers, Medium
from ._phases import PerPhase, Phases, sphere_constraints

# Between these ratios of shear moduli, a phase in a stiffer skeleton turns into a pore. An image's
# skeleton may be only particles that touch, so there it takes more.
PACKING_PORES, IMAGE_PORES = (1.0, 100.0), (50.0, 200.0)


def mixed(
    shares: Float[Array, "phases *grid"],
    normal: Vector,
    phases: Phases,
    skeleton: Scalar,
    pores: tuple[float, float],
    oriented: Field | None = None,
) -> Medium:
    """`skeleton` is the shear modulus of the stiffest solid that spans the cell.

    Pores in it only thin a voxel out, since a free surface does not constrain the strain. Where
    `oriented` is 0 there is no interface, and the mixture is Hashin and Shtrikman's stiffest.
    """

    def mean(values: PerPhase) -> Field:
        # A plain sum fuses with what follows, but takes long to compile for many phases.
        if len(shares) > 4:
            return jnp.tensordot(values, shares, 1)
        return total(share * values[phase] for phase, share in enumerate(shares))

    solid = phases.shear > 0
    lame, shear = jnp.where(solid, phases.lame, 1), jnp.where(solid, phases.shear, 1)
    low, high = pores
    way = jnp.log(jnp.clip(skeleton / shear, low, high) / low) / jnp.log(high / low)
    hollow = jnp.where(solid, ramp(way), 1)
    layered = mean(1 - hollow)
    whole = jnp.where(layered > 0, layered, 1)
    axial = lame + 2 * shear
    terms = 1 / axial, lame / axial, 2 * shear * lame / axial, shear, 1 / shear
    # Where there is only pore, the slope is that for adding the stiffest solid.
    stiffest = phases.shear.argmax()
    means = [jnp.where(layered > 0, mean((1 - hollow) * t), t[stiffest]) / whole for t in terms]
    medium = _laminate(normal, *means)
    medium = medium.scaled(layered, mean(hollow * phases.lame), mean(hollow * phases.shear))
    if oriented is None:
        return medium
    constraints = sphere_constraints(phases.bulk.max(), phases.shear.max())
    bulk, shear = (
        (1 - oriented) * mean(moduli / (moduli + constraint)) / mean(1 / (moduli + constraint))
        for moduli, constraint in zip((phases.bulk, phases.shear), constraints, strict=True)
    )
    return medium.scaled(oriented, bulk - 2 * shear / 3, shear)


def around_spheres(medium: Medium, share: Field, phases: Phases, radius: Scalar) -> Medium:
    """Move toward equal stresses where a stiff sphere, of `radius` voxels, is cut.

    Its surface bends away, so a sliver takes up the matrix's stretch like a short platelet and
    not like an endless layer. The weight is empirical: it cancels the leading error on random
    spheres at contrasts of 5 to 1,000, and fades as the grid is refined.
    """
    solid = (phases.shear > 0).all()
    bulk, shear = jnp.where(solid, phases.bulk, 1), jnp.where(solid, phases.shear, 1)
    contrast = jnp.maximum(shear[1] / shear[0], 1)
    locking = (contrast - 1) ** 2 / (contrast + 6) / 4
    weight = locking / (locking + radius + 1e-9)
    bulk, shear = (1 / ((1 - share) / pure[0] + share / pure[1]) for pure in (bulk, shear))
    return medium.scaled(1 - weight, weight * (bulk - 2 * shear / 3), weight * shear)


def ramp(value: Field) -> Field:
    """From 0 at 0 to 1 at 1, and level at both."""
    value = jnp.clip(value, 0, 1)
    return value**2 * (3 - 2 * value)


def _laminate(
    normal: Vector,
    compliance: Field,
    transfer: Field,
    in_plane: Field,
    shear: Field,
    shear_compliance: Field,
) -> Medium:
    """From the means of what is continuous across layers, as in Backus's average."""
    axial, series_shear = 1 / compliance, 1 / shear_compliance
    layers = Layers(
        coupling=axial * transfer * (1 - transfer) - in_plane,
        across=axial * (1 - transfer) ** 2 + in_plane + 2 * shear - 4 * series_shear,
        sliding=4 * (series_shear - shear),
        normal=normal,
    )
    return Medium(axial * transfer**2 + in_plane, shear, layers)
