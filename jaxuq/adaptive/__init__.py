"""Loops that join designs, runs and fits."""

from ._active_learning import ActiveLearning
from ._adapted import Adapted
from ._fit_adaptive import fit_adaptive
from ._two_stage import Replicated, two_stage

__all__ = ["ActiveLearning", "Adapted", "Replicated", "fit_adaptive", "two_stage"]
