"""Loops that join designs, runs and fits."""

from ._two_stage import Replicated, two_stage

__all__ = ["Replicated", "two_stage"]
