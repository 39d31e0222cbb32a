"""Loops that join designs, runs and fits."""

from ._adapted import Adapted
from ._fit_adaptive import fit_adaptive
from ._two_stage import Replicated, two_stage

__all__ = ["Adapted", "Replicated", "fit_adaptive", "two_stage"]
