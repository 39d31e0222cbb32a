"""Models to try the library on."""

from ._analytic import Problem, beam, borehole, ishigami, morris, piston, sobol_g

__all__ = ["Problem", "beam", "borehole", "ishigami", "morris", "piston", "sobol_g"]
