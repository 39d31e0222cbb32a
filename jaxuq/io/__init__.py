"""`.uq` files and tables."""

from ._files import load, save
from ._tables import Table, read_text

__all__ = ["Table", "load", "read_text", "save"]
