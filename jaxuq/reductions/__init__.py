"""Maps from many inputs to a few variables, tuned on a cheap surrogate's error."""

from ._autoencoder import Autoencoder
from ._directions import Directions
from ._encoders import Columns, Encoder, Lookup
from ._inner import INNER_RUNS, cheap_error
from ._kernel_pca import KernelPCA
from ._pca import PCA
from ._reduction import Reduction, Tuned
from ._selection import Selection
from ._sheet import Sheet
from ._table import Table

__all__ = [
    "INNER_RUNS",
    "PCA",
    "Autoencoder",
    "Columns",
    "Directions",
    "Encoder",
    "KernelPCA",
    "Lookup",
    "Reduction",
    "Selection",
    "Sheet",
    "Table",
    "Tuned",
    "cheap_error",
]
