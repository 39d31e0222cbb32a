"""`.uq` files and tables."""

from ._files import load, save
from ._tables import MissingColumn, Table, read_text

__all__ = ["MissingColumn", "Table", "load", "read_text", "save"]
