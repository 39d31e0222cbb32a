"""Exceptions, the one warning class, and checks of simple arguments."""

import numbers
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax


class InputError(ValueError):
    """An argument, a table or a file that cannot be used; the message says which and why."""


class ModelFailure(InputError):
    """The model returned a non-finite value where an analysis needed one."""


class UQWarning(UserWarning):
    """A result was computed, but there is a reason to doubt it."""


def warn(message: str) -> str:
    """Warn from the user's own line, and return the message for the result's notes."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("jaxuq.", "equinox.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UQWarning, stacklevel=level)
    return message


def require_float64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise InputError(
            "jaxuq needs 64-bit floats, which were turned off after it was imported. "
            'Call jax.config.update("jax_enable_x64", True).'
        )


def check_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int; whole floats pass, since people write 1e6."""
    whole = hasattr(value, "__index__") or (
        isinstance(value, numbers.Real) and float(value).is_integer()
    )
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def check_type(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise InputError(f"{name} must be something like {example}, not {got}.")


def listing(items: Sequence[Any], most: int = 12) -> str:
    shown = ", ".join(repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")
