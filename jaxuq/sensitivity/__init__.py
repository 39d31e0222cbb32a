"""Which inputs matter."""

from ._sobol import SobolIndices, sobol

__all__ = ["SobolIndices", "sobol"]
