"""The grid for a user's packing or image, and its geometry there."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import as_floats, backend, bucket, is_traced, known, on_host
from jaxuq._core.errors import InputError, check_count

from ._geometry import Geometry, Labels, Particles, Shares
from ._grid import Grid
from ._images import checked_labels, checked_shares, phases_first, resampled
from ._interfaces import skeleton
from ._packing import Packing
from ._phases import Phases
from ._voxels import nearest_two

MOST_VOXELS = 320**3
_MOST_SHARES = 16 * MOST_VOXELS
# Voxels between neighbouring particles' centres, and the fewest along the cell, by dimension.
_DEFAULT_PITCH, _DEFAULT_LEAST = {2: 28, 3: 15}, {2: 128, 3: 40}
_LEAST_PITCH = 3


def discretised(
    microstructure: Any, phases: Phases, resolution: Any, voxel_size: Any
) -> tuple[Grid, Geometry]:
    if not isinstance(microstructure, Packing):
        return _image_on_grid(microstructure, phases, resolution, voxel_size)
    if voxel_size is not None:
        raise InputError("voxel_size is for images. A packing's voxels follow from resolution.")
    if phases.number != 2:
        raise InputError(
            f"A packing has two phases, the matrix and then the particles, not {phases.number}."
        )
    return _packing_on_grid(microstructure, resolution)


def _packing_on_grid(packing: Packing, resolution: Any) -> tuple[Grid, Particles]:
    cell, dimension = packing.cell, packing.dimension
    if np.ndim(packing.scale):
        raise InputError("This is a batch of packings: solve it under jax.vmap.")
    if (scale := known(packing.scale)) is not None and np.isnan(scale):
        raise InputError("This packing's radii are NaN: its particles overlapped under jit.")
    # By the count and not the radius, so that every volume fraction gets the same grid.
    pitches = max(cell) * (packing.count / math.prod(cell)) ** (1 / dimension)
    if resolution is None:
        wanted = max(_DEFAULT_PITCH[dimension] * pitches, _DEFAULT_LEAST[dimension])
        most = (MOST_VOXELS / math.prod(cell)) ** (1 / dimension) * max(cell)
        resolution = min(bucket(round(wanted)), int(most + 1e-6))
    shape = tuple(max(side, 2) for side in _shape(resolution, cell))
    if math.prod(shape) < _LEAST_PITCH**dimension * packing.count:
        raise InputError(
            f"resolution {resolution} cannot tell {packing.count} particles apart: use at least "
            f"{math.ceil(_LEAST_PITCH * pitches)}, and several times that for accuracy."
        )
    grid = _grid(shape, cell)
    unit = cell[0] / shape[0] / grid.spacing[0]
    particles = packing.centres / unit, packing.sizes / unit, packing.scale

    def find(centres: np.ndarray, sizes: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return nearest_two(grid, centres, sizes * scale)

    return grid, Particles(*particles, on_host(find, (2, *grid.sides), *particles))


def _image_on_grid(
    image: Any, phases: Phases, resolution: Any, voxel_size: Any
) -> tuple[Grid, Geometry]:
    is_whole = getattr(getattr(image, "dtype", None), "kind", "") in ("b", "i", "u")
    if not is_whole or np.ma.is_masked(image):
        image = as_floats("labels", image)
    if image.ndim not in (2, 3, 4) or not image.size:
        raise InputError(
            "labels must be a Packing, a 2-D or 3-D array of phase numbers, or each phase's share "
            f"of each voxel with shape (x, y, z, phases); but its shape is {image.shape}."
        )
    has_shares = image.ndim == 4
    image = phases_first(image, phases.number) if has_shares else image
    given = image.shape[has_shares:]
    lengths = tuple(_voxel_size(voxel_size, len(given)) * given)
    shape = given
    if resolution is not None:
        extents = [length if side > 1 else 0 for side, length in zip(given, lengths, strict=True)]
        sides = zip(given, _shape(resolution, extents), strict=True)
        shape = tuple(max(new, 2) if old > 1 else 1 for old, new in sides)
    grid = _grid(shape, lengths)
    if has_shares:
        if any(np.greater(shape, given)):
            raise InputError(
                f"Shares of shape {given} cannot be refined to {shape}: where the phases lie in "
                "each voxel is unknown. Give finer shares, or labels."
            )
        shares = [resampled(share, shape) for share in checked_shares(image)]
    else:
        labels = checked_labels(image, phases.number)
        if not any(np.mod(shape, given)):
            for axis, times in enumerate(np.floor_divide(shape, given).tolist()):
                labels = labels.repeat(times, axis) if times > 1 else labels
            return grid, Labels(labels.reshape(grid.sides).astype(np.int32))
        if phases.number * grid.size > _MOST_SHARES:
            raise InputError(f"{phases.number:,} phases are too many to resample to {shape}.")
        validity = backend(labels).where(
            (labels.min() >= 0) & (labels.max() < phases.number), 1, np.nan
        )
        shares = [resampled(labels == phase, shape) * validity for phase in range(phases.number)]
    stacked = backend(shares).stack(shares).reshape(phases.number, *grid.sides)
    return grid, Shares(stacked, on_host(skeleton, (), stacked, phases.shear))


def _shape(resolution: Any, lengths: Any) -> tuple[int, ...]:
    """`resolution` voxels along the longest side, or along each."""
    if not np.ndim(resolution):
        most = check_count("resolution", resolution, 2)
        return tuple(max(round(most * length / (max(lengths) or 1)), 1) for length in lengths)
    if len(resolution) != len(lengths):
        raise InputError(f"resolution must be one number or {len(lengths)}, not {resolution}.")
    return tuple(check_count("resolution", side) for side in resolution)


def _grid(shape: tuple[int, ...], lengths: tuple[float, ...]) -> Grid:
    if math.prod(shape) > MOST_VOXELS:
        raise InputError(
            f"A grid of shape {shape} is over the limit of {MOST_VOXELS:,} voxels: pass a lower "
            "resolution."
        )
    steps, varies = np.divide(lengths, shape), np.greater(shape, 1)
    # Rounded, since equal grids share their compiled programs.
    spacing = np.where(varies, steps / steps[varies].min(initial=np.inf), 1).round(12)
    return Grid((*shape, 1)[:3], (*spacing.tolist(), 1.0)[:3])


def _voxel_size(voxel_size: Any, dimension: int) -> Float[np.ndarray, " dimension"]:
    size = as_floats("voxel_size", 1.0 if voxel_size is None else voxel_size)
    if (
        is_traced(size)
        or size.shape not in ((), (dimension,))
        or not np.all((size > 0) & (size < np.inf))
    ):
        raise InputError(
            f"voxel_size must be one positive, concrete length or {dimension}, not {voxel_size}."
        )
    return size * np.ones(dimension)
