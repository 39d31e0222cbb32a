"""Finding a posterior's modes and their shapes, before any sampling."""

from ._climb import climb
from ._curvature import curvature
from ._start import MOST_DENSE, Start, find_start, located_initial, shape_at_start
from ._summits import summits
from ._surfaces import Differences, Gradients, Surface

__all__ = [
    "MOST_DENSE",
    "Differences",
    "Gradients",
    "Start",
    "Surface",
    "climb",
    "curvature",
    "find_start",
    "located_initial",
    "shape_at_start",
    "summits",
]
