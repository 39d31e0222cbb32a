"""Bayesian calibration."""

from ._calibrate import calibrate
from ._evidence import BayesFactors, bayes_factors
from ._likelihood import (
    Discrepancy,
    Experiment,
    GaussianNoise,
    Likelihood,
    LogNormalNoise,
    StudentNoise,
)
from ._mcmc import mcmc
from ._optimum import Optimum
from ._posterior import Posterior
from ._predictive import Predictive
from ._samplers import (
    DRAM,
    HMC,
    MAP,
    NUTS,
    SMC,
    AdaptiveMetropolis,
    GuidedSMC,
    LeastSquares,
    MetropolisHastings,
    Mixture,
    NestedSampling,
    fit_mixture,
)
from ._spaces import standard_log_density

__all__ = [
    "DRAM",
    "HMC",
    "MAP",
    "NUTS",
    "SMC",
    "AdaptiveMetropolis",
    "BayesFactors",
    "Discrepancy",
    "Experiment",
    "GaussianNoise",
    "GuidedSMC",
    "LeastSquares",
    "Likelihood",
    "LogNormalNoise",
    "MetropolisHastings",
    "Mixture",
    "NestedSampling",
    "Optimum",
    "Posterior",
    "Predictive",
    "StudentNoise",
    "bayes_factors",
    "calibrate",
    "fit_mixture",
    "mcmc",
    "standard_log_density",
]
