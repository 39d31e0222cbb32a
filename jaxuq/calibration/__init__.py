"""Bayesian calibration."""

from ._calibrate import calibrate
from ._likelihood import GaussianNoise
from ._nuts import NUTS
from ._posterior import Posterior

__all__ = ["NUTS", "GaussianNoise", "Posterior", "calibrate"]
