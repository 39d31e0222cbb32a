"""Sampling plans."""

from ._allocation import allocate
from ._latin import LatinHypercube
from ._mipt import MIPT
from ._plans import Design, Grid, Halton, MonteCarlo, SobolSequence, draw, sample, sobol_stream
from ._replicates import (
    REPLICATES,
    confidence_interval,
    interval_of,
    replicate_batches,
    replicate_size,
    standard_error,
)

__all__ = [
    "MIPT",
    "REPLICATES",
    "Design",
    "Grid",
    "Halton",
    "LatinHypercube",
    "MonteCarlo",
    "SobolSequence",
    "allocate",
    "confidence_interval",
    "draw",
    "interval_of",
    "replicate_batches",
    "replicate_size",
    "sample",
    "sobol_stream",
    "standard_error",
]
