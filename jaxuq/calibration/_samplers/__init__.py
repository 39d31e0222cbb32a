"""The methods that `calibrate` and `mcmc` take."""

from ._base import Job, Outcome, Sampler
from ._clusters import fit_mixture
from ._guided import GuidedSMC
from ._hamiltonian import HMC, NUTS
from ._mixture import Mixture
from ._nested import NestedSampling
from ._optimise import MAP, LeastSquares
from ._smc import SMC
from ._walk import DRAM, AdaptiveMetropolis, MetropolisHastings

__all__ = [
    "DRAM",
    "HMC",
    "MAP",
    "NUTS",
    "SMC",
    "AdaptiveMetropolis",
    "GuidedSMC",
    "Job",
    "LeastSquares",
    "MetropolisHastings",
    "Mixture",
    "NestedSampling",
    "Outcome",
    "Sampler",
    "fit_mixture",
]
