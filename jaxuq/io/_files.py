"""Saving and loading."""

import os
from typing import Any

from jaxuq._core import archive
from jaxuq._core.errors import InputError
from jaxuq.calibration import Posterior
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Surrogate

_SAVED = Surrogate, Inputs, Posterior


def save(path: str | os.PathLike[str], value: Surrogate | Inputs | Posterior) -> None:
    """Write a surrogate, inputs or a posterior. If that fails, any old file is left whole."""
    path = archive.as_path(path)
    if not isinstance(value, _SAVED):
        raise InputError(
            f"save takes a surrogate, inputs or a posterior, not {type(value).__name__}."
        )
    archive.write(path, value)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. A file holds data alone, so loading one runs no code."""
    value = archive.read(archive.as_path(path))
    if not isinstance(value, _SAVED):
        raise InputError(f"{path} holds no surrogate, inputs or posterior.")
    return value
