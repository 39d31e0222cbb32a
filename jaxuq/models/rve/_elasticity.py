"""A stiffness tensor, its orientation average, and the moduli that engineers read from them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend, one_program
from jaxuq._core.errors import InputError
from jaxuq._core.results import Result, frame

if TYPE_CHECKING:
    import pandas as pd

Stiffness = Float[Array, "*batch 6 6"]

# So that a cell without stiffness has moduli of 0.
_TINY = 1e-150


def _checked(stiffness: Any) -> Stiffness:
    stiffness = as_floats("stiffness", stiffness)
    if stiffness.shape[-2:] != (6, 6):
        raise InputError(f"stiffness must have shape (6, 6), not {stiffness.shape}.")
    return stiffness


class Elasticity(Result):
    """`stiffness` is in Voigt's order xx, yy, zz, yz, xz, xy, for engineering shear strains.

    `young`, `poisson`, `shear` and `bulk` are those of `averaged`, its mean over all orientations.
    A `planar` material is made of fibres along z. Its mean is over rotations about z, and its
    moduli are the transverse ones; `bulk` is then that of plane strain. A batch from `vmap` gives
    each of these a leading axis.
    """

    stiffness: Stiffness = eqx.field(converter=_checked)
    planar: bool = eqx.field(static=True, default=False, kw_only=True)

    @property
    def _moduli(self) -> "_Moduli":
        return (_transverse_moduli if self.planar else _isotropic_moduli)(self.stiffness)

    @property
    def young(self) -> Scalar:
        return self._moduli.young

    @property
    def poisson(self) -> Scalar:
        return self._moduli.poisson

    @property
    def shear(self) -> Scalar:
        return self._moduli.shear

    @property
    def bulk(self) -> Scalar:
        return self._moduli.bulk

    @property
    def averaged(self) -> Stiffness:
        c, (_, _, shear, bulk) = self.stiffness, self._moduli
        if not self.planar:
            return isotropic(bulk, shear)
        axial_shear = (c[..., 3, 3] + c[..., 4, 4]) / 2
        return fibrous(bulk, shear, c[..., :2, 2].mean(-1), c[..., 2, 2], axial_shear)

    @property
    def compliance(self) -> Stiffness:
        """The inverse of `stiffness`; huge, but finite, for a load that the cell cannot bear."""
        c = self.stiffness
        ridge = 1e-14 * _diagonal(c).sum(-1) + _TINY
        return backend(c).linalg.inv(c + backend(c).tensordot(ridge, np.eye(6), 0))

    @property
    def young_moduli(self) -> Float[Array, "*batch 3"]:
        """Along x, y and z, without averaging."""
        return 1 / _diagonal(self.compliance)[..., :3]

    @property
    def shear_moduli(self) -> Float[Array, "*batch 3"]:
        """For yz, xz and xy, without averaging."""
        return 1 / _diagonal(self.compliance)[..., 3:]

    @property
    def poisson_ratios(self) -> Float[Array, "*batch 3 3"]:
        """`[i, j]` is the contraction along j over the extension along i, under a pull along i."""
        normal = self.compliance[..., :3, :3]
        return np.broadcast_to(np.eye(3), normal.shape) - normal / _diagonal(normal)[..., None]

    @property
    def anisotropy(self) -> Scalar:
        """The tensor's distance from `averaged`, over that one's norm."""
        xp, counts = backend(self.stiffness), np.repeat([1.0, 2.0], 3)
        tensors = self.stiffness - self.averaged, self.averaged
        gap, whole = (xp.sqrt(tensor**2 @ counts @ counts) for tensor in tensors)
        return gap / (whole + _TINY)

    def _title(self) -> str:
        return "Effective moduli" + (", across fibres along z" if self.planar else "")

    def to_pandas(self) -> "pd.DataFrame":
        values = {name: getattr(self, name) for name in ("young", "poisson", "shear", "bulk")}
        values |= zip(
            ("young_x", "young_y", "young_z"),
            np.moveaxis(np.asarray(self.young_moduli), -1, 0),
            strict=True,
        )
        values["anisotropy"] = self.anisotropy
        return frame(
            {"value": np.array([*values.values()])}, "quantity", [*values], np.shape(self.young)
        )


class _Moduli(NamedTuple):
    young: Scalar
    poisson: Scalar
    shear: Scalar
    bulk: Scalar


@one_program
def _isotropic_moduli(c: Stiffness) -> _Moduli:
    bulk = c[..., :3, :3].mean((-2, -1))
    shear = (_diagonal(c) @ np.repeat([1.0, 2.0], 3) - 3 * bulk) / 10
    poisson = (3 * bulk - 2 * shear) / (6 * bulk + 2 * shear + _TINY)
    return _Moduli(2 * shear * (1 + poisson), poisson, shear, bulk)


@one_program
def _transverse_moduli(c: Stiffness) -> _Moduli:
    bulk = c[..., :2, :2].mean((-2, -1))
    shear = (bulk - c[..., 0, 1] + c[..., 5, 5]) / 2
    with_z_free = bulk - c[..., :2, 2].mean(-1) ** 2 / (c[..., 2, 2] + _TINY)
    poisson = (with_z_free - shear) / (with_z_free + shear + _TINY)
    return _Moduli(2 * shear * (1 + poisson), poisson, shear, bulk)


def isotropic(bulk: Scalar, shear: Scalar) -> Stiffness:
    lame = bulk - 2 * shear / 3
    return fibrous(lame + shear, shear, lame, lame + 2 * shear, shear)


def fibrous(bulk: Any, shear: Any, coupling: Any, axial: Any, axial_shear: Any) -> Stiffness:
    """Isotropic about z, from Hill's moduli k, m, l, n and p."""
    xp = backend(bulk, shear, coupling, axial, axial_shear)
    entries = [0 * bulk, bulk + shear, bulk - shear, coupling, axial, axial_shear, shear]
    places = np.diag([1, 1, 4, 5, 5, 6])
    places[:3, :3] = [[1, 2, 3], [2, 1, 3], [3, 3, 4]]
    return xp.stack(entries, axis=-1)[..., places]


def _diagonal(matrix: Float[Array, "*batch n n"]) -> Float[Array, "*batch n"]:
    return matrix.diagonal(axis1=-2, axis2=-1)
