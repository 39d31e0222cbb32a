"""Which inputs matter."""

from ._dgsm import DerivativeMeasures, dgsm
from ._gradients import Gradients
from ._morris import MorrisEffects, morris
from ._shapley import ShapleyEffects, shapley
from ._sobol import SobolIndices, sobol
from ._subspace import ActiveSubspace, active_subspace

__all__ = [
    "ActiveSubspace",
    "DerivativeMeasures",
    "Gradients",
    "MorrisEffects",
    "ShapleyEffects",
    "SobolIndices",
    "active_subspace",
    "dgsm",
    "morris",
    "shapley",
    "sobol",
]
