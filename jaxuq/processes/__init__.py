"""Gaussian processes on plain arrays: likelihoods, the search for settings, and conditioning."""

from ._conditioning import Conditioned, Process, condition, condition_on_slopes, independent
from ._likelihood import kriging_log_likelihood, sk_log_likelihood
from ._objective import Covariance, Form, Sample, Settings, Trial
from ._regression import Criterion, LeftOut, Regression
from ._search import Found, refine, search
from ._warps import PowerMap

__all__ = [
    "Conditioned",
    "Covariance",
    "Criterion",
    "Form",
    "Found",
    "LeftOut",
    "PowerMap",
    "Process",
    "Regression",
    "Sample",
    "Settings",
    "Trial",
    "condition",
    "condition_on_slopes",
    "independent",
    "kriging_log_likelihood",
    "refine",
    "search",
    "sk_log_likelihood",
]
