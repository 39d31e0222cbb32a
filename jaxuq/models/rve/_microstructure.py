"""A user's packing or image, checked and put on a grid."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from jaxuq._core.arrays import Array, as_floats, backend, bucket, is_traced, known, on_host
from jaxuq._core.errors import InputError, check_count

from ._geometry import Geometry, Labels, Particles, Shares
from ._grid import Grid
from ._interfaces import skeleton
from ._packing import Packing
from ._phases import Phases
from ._voxels import nearest_two

MOST_VOXELS = 320**3
_MOST_SHARES = 16 * MOST_VOXELS
# Voxels between neighbouring particles' centres, and the fewest along the cell, by dimension.
_DEFAULT_PITCH, _DEFAULT_LEAST = {2: 28, 3: 15}, {2: 128, 3: 40}
_LEAST_PITCH = 3
# Shares kept as bytes add up to 1 only this well.
_SLACK = 0.01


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
    image = _phases_first(image, phases.number) if has_shares else image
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
        shares = [_resampled(share, shape) for share in _checked_shares(image)]
    else:
        labels = _checked_labels(image, phases.number)
        if not any(np.mod(shape, given)):
            for axis, times in enumerate(np.floor_divide(shape, given).tolist()):
                labels = labels.repeat(times, axis) if times > 1 else labels
            return grid, Labels(labels.reshape(grid.sides).astype(np.int32))
        if phases.number * grid.size > _MOST_SHARES:
            raise InputError(f"{phases.number:,} phases are too many to resample to {shape}.")
        validity = backend(labels).where(
            (labels.min() >= 0) & (labels.max() < phases.number), 1, np.nan
        )
        shares = [_resampled(labels == phase, shape) * validity for phase in range(phases.number)]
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
    steps = np.divide(lengths, shape)
    # Rounded, since equal grids share their compiled programs.
    unit = min(
        (step for step, side in zip(steps, shape, strict=True) if side > 1), default=steps[0]
    )
    spacing = [
        round(step / unit, 12) if side > 1 else 1.0
        for step, side in zip(steps.tolist(), shape, strict=True)
    ]
    return Grid((*shape, 1)[:3], tuple(map(float, (*spacing, 1.0)[:3])))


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


def _checked_labels(image: Shaped[Array, "..."], phases: int) -> Shaped[Array, "..."]:
    """Where it is traced, a wrong label gives NaN."""
    is_float = image.dtype.kind == "f"
    if (values := known(image)) is None:
        return backend(image).where(image % 1 == 0, image, -1) if is_float else image
    values = np.asarray(values)
    if is_float and not (whole := np.isfinite(values) & (values == values.round())).all():
        raise InputError(
            f"labels must be whole numbers, but one is {values[~whole][0]}. Give volume fractions "
            "with shape (x, y, z, phases), as np.stack([1 - f, f], axis=-1) does; z is 1 in 2-D."
        )
    could_be_shares = is_float and values.shape[2:] == (phases,) and (values.sum(-1) == 1).all()
    if could_be_shares and (values != values[0, 0]).any():
        raise InputError(
            f"labels of shape {values.shape} could be a 3-D image or the shares of a 2-D one. "
            "Give an image as integers, or shares as labels[:, :, None]."
        )
    if values.min() < 0 or values.max() >= phases:
        raise InputError(
            f"labels run from {values.min():g} to {values.max():g}, but the {phases} phases of "
            f"young are numbered 0 to {phases - 1}. np.unique(labels, return_inverse=True)[1] "
            "renumbers them."
        )
    return values


def _phases_first(shares: Float[Array, "..."], phases: int) -> Float[Array, "phases x y z"]:
    """The phases are on the last axis, unless only the first one fits."""
    fits = [axis for axis in (-1, 0) if shares.shape[axis] == phases]
    if not fits:
        raise InputError(
            f"Shares need shape (x, y, z, {phases}) for the {phases} phases of young, "
            f"not {shares.shape}."
        )
    if len(fits) == 2 and (values := known(shares)) is not None:
        fits.sort(key=lambda axis: bool(abs(np.sum(values, axis) - 1).max() > _SLACK))
    return backend(shares).moveaxis(as_floats("labels", shares), fits[0], 0)


def _checked_shares(shares: Float[Array, "phases x y z"]) -> Float[Array, "phases x y z"]:
    xp, totals = backend(shares), shares.sum(axis=0)
    valid = (abs(totals - 1) <= _SLACK) & (shares.min(axis=0) >= -_SLACK)
    if (values := known(shares)) is not None and not valid.all():
        voxel = tuple(np.argwhere(~np.asarray(valid))[0].tolist())
        raise InputError(
            "The phases' shares of a voxel must lie between 0 and 1 and add up to 1, but those of "
            f"voxel {voxel} are {np.asarray(values)[:, *voxel].tolist()}."
        )
    shares = xp.where(shares < 0, 0, shares)
    return shares / xp.where(valid, shares.sum(axis=0), np.nan)[None]


def _resampled(share: Shaped[Array, "..."], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """The mean over each new voxel."""
    xp = backend(share)
    for axis, (old, new) in enumerate(zip(share.shape, shape, strict=True)):
        if new == old:
            continue
        # In units of 1 / (old new), so that a voxel of one phase stays exactly pure.
        starts = np.arange(new) * old
        moved, total = xp.moveaxis(share, axis, -1), 0
        for source in starts // new + np.arange(-(-old // new) + 1)[:, None]:
            overlap = np.minimum(starts + old, (source + 1) * new) - np.maximum(
                starts, source * new
            )
            weight = np.maximum(overlap, 0).reshape(*[1] * (share.ndim - 1), new)
            total += moved[..., np.minimum(source, old - 1)] * weight
        share = xp.moveaxis(total / old, -1, axis)
    return share
