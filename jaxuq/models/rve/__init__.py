"""Composites: periodic packings, and the effective stiffness of a packing or an image."""

from ._convergence import ResolutionStudy, SizeStudy, resolution_study, size_study
from ._elasticity import Elasticity
from ._estimates import Bounds, hashin_shtrikman, mori_tanaka, reuss, voigt
from ._pack import pack
from ._packing import Packing
from ._solve import Fields, Homogenized, homogenize, solve

__all__ = [
    "Bounds",
    "Elasticity",
    "Fields",
    "Homogenized",
    "Packing",
    "ResolutionStudy",
    "SizeStudy",
    "hashin_shtrikman",
    "homogenize",
    "mori_tanaka",
    "pack",
    "resolution_study",
    "reuss",
    "size_study",
    "solve",
    "voigt",
]
