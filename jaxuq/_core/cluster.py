"""An analysis that all the processes of `jax.distributed` run together.

Each runs the same code on the same values, evaluates only its share, and receives the rest. That
happens only inside `together` and on the main thread, so nothing else can wait on another process.
"""

import builtins
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from . import errors, messages
from .arrays import Array
from .errors import InputError

Value = TypeVar("Value")

_REMEDY = "For calls that differ, use `with uq.this_process_only():`."


class _State(threading.local):
    analysis: str | None = None
    alone = False
    # Whether the others already know that the analysis has failed.
    settled = False


_state = _State()


class _Note(NamedTuple):
    topic: str
    length: int = 0
    body: bytes | None = None
    failure: tuple[str, str] | None = None


def sharing() -> bool:
    return _state.analysis is not None and not _state.alone


def process_count() -> int:
    return jax.process_count() if sharing() else 1


def rank() -> int:
    return jax.process_index() if sharing() else 0


def own_share(count: int) -> slice:
    """This process's run of `count` items. Shares differ by one at most, and may be empty."""
    start, stop = (-(-count * place // process_count()) for place in (rank(), rank() + 1))
    return slice(start, stop)


@contextmanager
def this_process_only() -> Iterator[None]:
    """Under `jax.distributed`, analyses within use this process alone and wait for no other."""
    before, _state.alone = _state.alone, True
    try:
        yield
    finally:
        _state.alone = before


@contextmanager
def together(analysis: str, arguments: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    """Share the work within, if `arguments()` is alike in all. An error in one is raised in all."""
    if (
        not jax.distributed.is_initialized()
        or jax.process_count() == 1
        or _state.alone
        or _state.analysis is not None
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    _state.analysis, _state.settled = analysis, False
    try:
        with this_process_only():
            own = dict(arguments())
        require_alike(own)
        yield
        gathered(None, "its end")
    except BaseException as error:
        if not _state.settled:
            messages.post(_Note(analysis, failure=(_known_kind(error), str(error))))
        raise
    finally:
        _state.analysis = None


def gathered(value: Value, step: str) -> list[Value]:
    """Every process's `value`, in order. `step` names the place, which all must have reached."""
    if not sharing():
        return [value]
    body = messages.encoded(value)
    short = body if len(body) <= messages.LONGEST_NOTE else None
    _state.settled = True
    notes = messages.swapped(_Note(f"{_state.analysis} ({step})", len(body), short))
    _check_in_step(notes)
    bodies = [note.body for note in notes]
    if None in bodies:
        bodies = messages.all_gathered(body, [note.length for note in notes])
    _state.settled = False
    return list(map(messages.decoded, bodies))


def from_first(compute: Callable[[], Value], step: str) -> Value:
    """What the first process computes alone."""
    is_first = rank() == 0
    with this_process_only():
        value: Any = compute() if is_first else None
    return gathered(value, step)[0]


def joined(own: Any, step: str) -> Any:
    """Every process's pytree of rows, end to end. None stands for no rows."""
    parts = [part for part in gathered(own, step) if part is not None]
    return parts[0] if len(parts) == 1 else jax.tree.map(_end_to_end, *parts)


def _end_to_end(*parts: np.ndarray) -> np.ndarray:
    # A black box that failed on all of one share has told only a NaN a row, and not their shape.
    shape = max((part.shape[1:] for part in parts), key=len)
    failed = [part.ndim <= len(shape) and not np.isfinite(part).any() for part in parts]
    pairs = zip(parts, failed, strict=True)
    return np.concatenate([np.full((len(p), *shape), np.nan) if lost else p for p, lost in pairs])


def shared_rows(task: Callable[[Any], Any], rows: Array) -> Any:
    """`task(rows)`, from each process's share of the rows."""
    if not sharing() or not len(rows):
        return task(rows)
    own = rows[own_share(len(rows))]
    with this_process_only():
        results = task(own) if len(own) else None
    return joined(results, f"{len(rows)} points")


def _known_kind(error: BaseException) -> str:
    """The nearest class that every process has, so that one `except` catches it in all."""
    homes = errors.__name__, builtins.__name__
    for kind in type(error).__mro__:
        with suppress(TypeError):  # a few cannot be made from a message alone
            if kind.__module__ in homes and kind(""):
                break
    return kind.__name__


def _check_in_step(notes: list[_Note]) -> None:
    for other, note in enumerate(notes):
        if note.failure is not None:
            name, text = note.failure
            kind = getattr(errors, name, None) or getattr(builtins, name)
            raise kind(f"In process {other}: {text}")
    for other, note in enumerate(notes):
        if note.topic != notes[0].topic:
            raise InputError(
                f"Every process must make the same calls, but process 0 is at {notes[0].topic} "
                f"and process {other} at {note.topic}. {_REMEDY}"
            )


def require_alike(values: dict[str, Any]) -> None:
    """Raises in every process unless all have these values, by name."""
    arguments = gathered(values, "its start")
    for other, own in enumerate(arguments):
        for name, value in arguments[0].items():
            if not _alike(value, own.get(name)):
                _state.settled = True
                raise InputError(
                    f"Every process must make the same call, but {name} differs between "
                    f"processes 0 and {other}. {_REMEDY}"
                )


def _alike(first: Any, second: Any) -> bool:
    """Up to rounding, which may differ between machines."""
    a, b = np.asarray(first), np.asarray(second)
    if a.shape != b.shape or a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.array_equal(a, b)
    spread = np.abs(np.where(np.isfinite(a), a, 0)).max(axis=0, initial=0) if a.ndim else 0
    return np.allclose(a, b, rtol=1e-7, atol=1e-10 * spread, equal_nan=True)
