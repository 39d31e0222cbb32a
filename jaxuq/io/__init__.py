"""`.uq` files and tables."""

from ._files import load, save
from ._tables import Table

__all__ = ["Table", "load", "save"]
