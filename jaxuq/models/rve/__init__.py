"""Representative volume elements of particle composites."""

from ._pack import pack
from ._packing import Packing

__all__ = ["Packing", "pack"]
