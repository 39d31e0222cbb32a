"""Checks of a user's image of labels or shares, and its mean over other voxels."""

import numpy as np
from jaxtyping import Float, Shaped

from jaxuq._core.arrays import Array, as_floats, backend, known
from jaxuq._core.errors import InputError

# Shares kept as bytes add up to 1 only this well.
_SLACK = 0.01


def checked_labels(image: Shaped[Array, "..."], phases: int) -> Shaped[Array, "..."]:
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


def phases_first(shares: Float[Array, "..."], phases: int) -> Float[Array, "phases x y z"]:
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


def checked_shares(shares: Float[Array, "phases x y z"]) -> Float[Array, "phases x y z"]:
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


def resampled(share: Shaped[Array, "..."], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """The mean over each new voxel."""
    xp = backend(share)
    for axis, (old, new) in enumerate(zip(share.shape, shape, strict=True)):
        if new == old:
            continue
        # In units of 1 / (old new), so that a voxel of one phase stays exactly pure.
        starts = np.arange(new) * old
        moved, total = xp.moveaxis(share, axis, -1), 0
        for source in starts // new + np.arange(-(-old // new) + 1)[:, None]:
            low, high = np.clip([source * new, (source + 1) * new], starts, starts + old)
            weight = (high - low).reshape(*[1] * (share.ndim - 1), new)
            total += moved[..., np.minimum(source, old - 1)] * weight
        share = xp.moveaxis(total / old, -1, axis)
    return share
