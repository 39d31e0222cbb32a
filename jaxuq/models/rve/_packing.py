"""Discs or spheres in a periodic cell."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend, first_bad_row, is_traced, known
from jaxuq._core.errors import InputError

from ._periodic import closest, least_spacing, wrapped

UNIT_BALL = {2: math.pi, 3: 4 * math.pi / 3}
# The spacing of particles that touch, less what rounding may take from it.
TOUCHING = 1 - 1e-9


class Packing(eqx.Module):
    """Discs or spheres that do not overlap, in a cell that repeats along every axis.

    `centres` has a row of two or three coordinates a particle, which are wrapped into the cell.
    `radius` is one number, or one a particle. `cell` is the side lengths, or one for all; the
    default is 1. Under jit and vmap, particles that overlap get NaN radii.
    """

    centres: Float[Array, "count d"]
    # The radii in two parts, so that a derivative for the fraction is for one number.
    sizes: Float[Array, " count"]
    scale: Scalar
    cell: tuple[float, ...] = eqx.field(static=True)

    def __init__(self, centres: Any, radius: Any, cell: Any = None) -> None:
        centres = _checked_centres(centres)
        self.cell = _checked_cell(cell, centres.shape[1])
        self.centres = wrapped(centres, np.array(self.cell))
        radius = _checked_radius(radius, len(centres))
        self.sizes, self.scale = (
            (radius, np.ones(())) if radius.ndim else (np.ones(len(centres)), radius)
        )
        if (seen := known((self.centres, self.radii))) is not None:
            _refuse_overlap(np.asarray(seen[0]), np.asarray(seen[1]), self.cell)
        else:
            room = least_spacing(self.centres, self.radii, np.array(self.cell))
            valid = (room >= TOUCHING) & (self.radii >= 0).all()
            self.scale = self.scale * backend(valid).where(valid, 1.0, np.nan)

    @property
    def radii(self) -> Float[Array, " count"]:
        return self.sizes * backend(self.scale).expand_dims(self.scale, -1)

    @property
    def dimension(self) -> int:
        return len(self.cell)

    @property
    def count(self) -> int:
        return self.sizes.shape[-1]

    @property
    def fraction(self) -> Scalar:
        """The share of the cell's volume, or area, that the particles fill."""
        return self._filled_by(self.radii)

    @property
    def spacing(self) -> float:
        """The least distance between two centres over the sum of their radii; 1 is touching."""
        if is_traced(self):
            raise InputError("spacing needs concrete centres and radii: read it outside jit.")
        return float(least_spacing(self.centres, self.radii, np.array(self.cell)))

    def with_fraction(self, fraction: Scalar) -> "Packing":
        """The same centres, with the radii scaled to fill `fraction`; for jit, vmap and grad.

        A fraction that is negative or makes particles overlap is refused, or gives NaN radii under
        jit and vmap. Radii that were all given as zero grow alike.
        """
        fraction = checked_fraction(fraction)
        sizes = self.sizes + (self.sizes.max() == 0)
        filled = self._filled_by(sizes)
        scale = (fraction / filled) ** (1 / self.dimension)
        room = least_spacing(self.centres, sizes, np.array(self.cell))
        fits = (scale * TOUCHING <= room) & (self.scale >= 0)
        if (seen := known((fraction, filled))) is not None and not is_traced(fits) and not fits:
            raise InputError(
                f"fraction {seen[0]:.6g} would make particles overlap: these centres take at "
                f"most {rounded_down(seen[1] * room**self.dimension)}."
            )
        # A product, so that derivatives are NaN too.
        scale = scale * backend(fits).where(fits, 1.0, np.nan)
        return eqx.tree_at(lambda packing: (packing.sizes, packing.scale), self, (sizes, scale))

    def _filled_by(self, radii: Float[Array, " count"]) -> Scalar:
        volume = UNIT_BALL[self.dimension] * (radii**self.dimension).sum(axis=-1)
        return volume / math.prod(self.cell)

    def __repr__(self) -> str:
        # JAX also builds pytrees of batches and of placeholders.
        if is_traced(self) or np.ndim(self.sizes) != 1:
            return eqx.tree_pformat(self)
        kind = ("disc" if self.dimension == 2 else "sphere") + "s" * (self.count > 1)
        cell = " x ".join(f"{side:g}" for side in self.cell)
        return (
            f"Packing({self.count} {kind} in a {cell} cell, fraction {self.fraction:.4g}, "
            f"spacing {self.spacing:.4g})"
        )


def rounded_down(limit: Scalar) -> str:
    """A limit for a message, which is still within the limit when typed back in."""
    step = 10.0 ** (math.floor(math.log10(limit)) - 3) if limit > 0 else 1.0
    return f"{math.floor(limit / step + 1e-9) * step:.4g}"


def checked_fraction(fraction: Any) -> Scalar:
    value = as_floats("fraction", fraction)
    if value.ndim:
        raise InputError(f"fraction must be one number, not an array of shape {value.shape}.")
    if (seen := known(value)) is not None and not 0 <= seen < 1:
        raise InputError(
            f"fraction must be at least 0 and below 1, such as 0.45 for 45 %, not {seen}."
        )
    return value if is_traced(value) else float(value)


def _checked_centres(centres: Any) -> Float[Array, "count d"]:
    centres = as_floats("centres", centres)
    if centres.ndim != 2 or centres.shape[1] not in UNIT_BALL or not len(centres):
        raise InputError(
            "centres must have shape (count, 2) or (count, 3), with a row for each of at least "
            f"one particle, not {centres.shape}."
        )
    if (seen := known(centres)) is not None and (bad := first_bad_row(np.asarray(seen))):
        raise InputError(f"centres must be finite, but row {bad[0]} is {seen[bad[0]]}.")
    return centres


def _checked_radius(radius: Any, count: int) -> Float[Array, "*count"]:
    radius = as_floats("radius", radius)
    if radius.shape not in ((), (count,)):
        raise InputError(
            f"radius must be one number or {count}, one a particle, not shape {radius.shape}."
        )
    radii = radius * np.ones(count)
    if (seen := known(radii)) is not None and (bad := ~(np.isfinite(seen) & (seen >= 0))).any():
        raise InputError(
            f"radius must be finite and at least 0, but is {seen[bad][0]} for particle "
            f"{bad.argmax()}."
        )
    return radius


def _checked_cell(cell: Any, dimension: int) -> tuple[float, ...]:
    if is_traced(cell):
        raise InputError("cell must be concrete: scale the centres and radii instead.")
    sides = as_floats("cell", 1.0 if cell is None else cell)
    if sides.shape not in ((), (dimension,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(
            f"cell must be one positive, finite side length or {dimension} of them, not {sides}."
        )
    return tuple(np.broadcast_to(sides, dimension).tolist())


def _refuse_overlap(centres: Any, radii: Any, cell: tuple[float, ...]) -> None:
    spacing, first, second = closest(centres, radii, np.array(cell))
    if spacing < TOUCHING:
        other = "its own periodic image" if first == second else f"particle {second}"
        remedy = f"scale radius by {rounded_down(spacing)} or less" if spacing else "remove one"
        raise InputError(
            f"Particle {first} overlaps {other} in the periodic cell: move the centres apart, "
            f"or {remedy}."
        )
