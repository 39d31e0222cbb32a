"""From a model, measurements and their noise to a log-likelihood."""

from ._discrepancy import Discrepancy
from ._experiment import Experiment, Setup, as_conditions
from ._gaussian import GaussianNoise, LogNormalNoise
from ._joint import Joint
from ._noise import Noise
from ._pointwise import Likelihood, StudentNoise

__all__ = [
    "Discrepancy",
    "Experiment",
    "GaussianNoise",
    "Joint",
    "Likelihood",
    "LogNormalNoise",
    "Noise",
    "Setup",
    "StudentNoise",
    "as_conditions",
]
