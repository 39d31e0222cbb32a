"""Finding a posterior's modes and their shapes, before any sampling."""

from ._climb import climb
from ._curvature import curvature
from ._start import (
    MOST_DENSE,
    Peak,
    Start,
    check_proper,
    find_start,
    located_initial,
    shape_at_start,
    spread_out,
)
from ._summits import summits
from ._surfaces import Differences, Gradients, Surface

__all__ = [
    "MOST_DENSE",
    "Differences",
    "Gradients",
    "Peak",
    "Start",
    "Surface",
    "check_proper",
    "climb",
    "curvature",
    "find_start",
    "located_initial",
    "shape_at_start",
    "spread_out",
    "summits",
]
