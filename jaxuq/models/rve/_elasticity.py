"""A stiffness tensor, its orientation average, and the moduli that engineers read from them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, backend, one_program
from jaxuq._core.results import Result, frame

if TYPE_CHECKING:
    import pandas as pd

Stiffness = Float[Array, "6 6"]

# So that a cell without stiffness has moduli of 0.
_TINY = 1e-150


class Elasticity(Result):
    """`stiffness` is in Voigt's order xx, yy, zz, yz, xz, xy, for engineering shear strains.

    `young`, `poisson`, `shear` and `bulk` are those of `averaged`, its mean over all orientations.
    A `planar` material is made of fibres along z. Its mean is over rotations about z, and its
    moduli are the transverse ones; `bulk` is then that of plane strain.
    """

    stiffness: Stiffness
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
        return fibrous(bulk, shear, c[:2, 2].mean(), c[2, 2], (c[3, 3] + c[4, 4]) / 2)

    @property
    def compliance(self) -> Stiffness:
        """The inverse of `stiffness`; huge, but finite, for a load that the cell cannot bear."""
        c = self.stiffness
        return backend(c).linalg.inv(c + (1e-14 * c.trace() + _TINY) * np.eye(6))

    @property
    def young_moduli(self) -> Float[Array, "3"]:
        """Along x, y and z, without averaging."""
        return 1 / self.compliance.diagonal()[:3]

    @property
    def shear_moduli(self) -> Float[Array, "3"]:
        """For yz, xz and xy, without averaging."""
        return 1 / self.compliance.diagonal()[3:]

    @property
    def poisson_ratios(self) -> Float[Array, "3 3"]:
        """`[i, j]` is the contraction along j over the extension along i, under a pull along i."""
        normal = self.compliance[:3, :3]
        return np.eye(3) - normal / normal.diagonal()[:, None]

    @property
    def anisotropy(self) -> Scalar:
        """The tensor's distance from `averaged`, over that one's norm."""
        xp, counts = backend(self.stiffness), np.repeat([1.0, 2.0], 3)
        tensors = self.stiffness - self.averaged, self.averaged
        gap, whole = (xp.sqrt(counts @ tensor**2 @ counts) for tensor in tensors)
        return gap / (whole + _TINY)

    def _title(self) -> str:
        return "Effective moduli" + (", across fibres along z" if self.planar else "")

    def to_pandas(self) -> "pd.DataFrame":
        values = {name: getattr(self, name) for name in ("young", "poisson", "shear", "bulk")}
        values |= zip(("young_x", "young_y", "young_z"), self.young_moduli, strict=True)
        values["anisotropy"] = self.anisotropy
        return frame({"value": np.array([*values.values()])}, "quantity", [*values], ())


class _Moduli(NamedTuple):
    young: Scalar
    poisson: Scalar
    shear: Scalar
    bulk: Scalar


@one_program
def _isotropic_moduli(c: Stiffness) -> _Moduli:
    bulk = c[:3, :3].mean()
    shear = (c[:3, :3].trace() - 3 * bulk + 2 * c[3:, 3:].trace()) / 10
    poisson = (3 * bulk - 2 * shear) / (6 * bulk + 2 * shear + _TINY)
    return _Moduli(2 * shear * (1 + poisson), poisson, shear, bulk)


@one_program
def _transverse_moduli(c: Stiffness) -> _Moduli:
    bulk, shear = c[:2, :2].mean(), (c[0, 0] + c[1, 1] - 2 * c[0, 1] + 4 * c[5, 5]) / 8
    with_z_free = bulk - c[:2, 2].mean() ** 2 / (c[2, 2] + _TINY)
    poisson = (with_z_free - shear) / (with_z_free + shear + _TINY)
    return _Moduli(2 * shear * (1 + poisson), poisson, shear, bulk)


def isotropic(bulk: Scalar, shear: Scalar) -> Stiffness:
    lame = bulk - 2 * shear / 3
    return fibrous(lame + shear, shear, lame, lame + 2 * shear, shear)


def fibrous(bulk: Any, shear: Any, coupling: Any, axial: Any, axial_shear: Any) -> Stiffness:
    """Isotropic about z, from Hill's moduli k, m, l, n and p."""
    return backend(bulk, shear, coupling, axial, axial_shear).array(
        [
            [bulk + shear, bulk - shear, coupling, 0, 0, 0],
            [bulk - shear, bulk + shear, coupling, 0, 0, 0],
            [coupling, coupling, axial, 0, 0, 0],
            [0, 0, 0, axial_shear, 0, 0],
            [0, 0, 0, 0, axial_shear, 0],
            [0, 0, 0, 0, 0, shear],
        ]
    )
