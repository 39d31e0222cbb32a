"""Models to try the library on."""

from . import rve, tds
from ._analytic import Problem, beam, borehole, drop_wave, ishigami, ladder, morris, piston, sobol_g
from ._fields import RandomField
from ._heat import HeatDiffusion
from ._stochastic import StochasticProblem, egg_box, mm1_queue, stochastic_ishigami

__all__ = [
    "HeatDiffusion",
    "Problem",
    "RandomField",
    "StochasticProblem",
    "beam",
    "borehole",
    "drop_wave",
    "egg_box",
    "ishigami",
    "ladder",
    "mm1_queue",
    "morris",
    "piston",
    "rve",
    "sobol_g",
    "stochastic_ishigami",
    "tds",
]
