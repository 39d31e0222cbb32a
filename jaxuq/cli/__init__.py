"""The `jaxuq` command."""

from ._main import main

__all__ = ["main"]
