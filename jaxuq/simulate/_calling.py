"""What a worker does.

This module travels by value and imports nothing of jaxuq, so that a worker starts without JAX.
For that reason too, a run's report is a plain dict, with the fields of an `Outcome`.
"""

import errno
import functools
import importlib
import math
import multiprocessing
import os
import pickle
import random
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, UInt32

Report: TypeAlias = dict[str, Any]
# A point, the two words of its key if it has one, and its row in the design.
Attempt: TypeAlias = Callable[[np.ndarray, np.ndarray | None, int], Report]

NOT_FINITE = "The output is not finite."
# A task hands back what it has after this long, so that no slow run waits behind another.
SLICE_SECONDS = 0.03


def report_of(value: Any) -> Report:
    if type(value) in (float, np.float64):
        return {"y": float(value)} if math.isfinite(value) else {"reason": NOT_FINITE}
    names = tuple(value.keys()) if hasattr(value, "keys") else ()
    names = names if all(isinstance(name, str) for name in names) else ()
    value = [value[name] for name in names] if names else value
    if value is None or np.iscomplexobj(value) or not np.size(value):
        raise TypeError(f"The output must be real numbers, not {value!r:.60}.")
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    y = np.array(value, float)  # a copy, since a simulator may reuse its buffer
    if not np.isfinite(y).all():
        return {"reason": NOT_FINITE}
    return {"y": y if y.ndim else float(y), "names": names}


def guarded(function: Callable[..., Any], *arguments: Any) -> Report:
    """The output, or the exception as a failure. A full disk is no fault of this run."""
    try:
        return report_of(function(*arguments))
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return {"reason": f"{type(error).__name__}: {error}", "log": traceback.format_exc()}


def as_key(words: "UInt32[np.ndarray, '2']") -> Any:
    import jax

    return jax.random.wrap_key_data(jax.numpy.asarray(words), impl="threefry2x32")


def call(
    function: Callable[..., Any],
    point: "Float[np.ndarray, ' d']",
    words: "UInt32[np.ndarray, '2'] | None",
    row: int,
) -> Report:
    return guarded(function, point.copy(), *([] if words is None else [as_key(words)]))


def several(
    attempt: Attempt,
    points: "Float[np.ndarray, 'n d']",
    words: "UInt32[np.ndarray, 'n 2'] | None",
    rows: list[int],
) -> tuple[list[Report], float]:
    """Reports on as many of the points as fit in a slice, and the time that they took."""
    start, reports = time.perf_counter(), []
    for i, row in enumerate(rows):
        reports.append(attempt(points[i], None if words is None else words[i], row))
        if time.perf_counter() - start > SLICE_SECONDS:
            break
    return reports, time.perf_counter() - start


def whereabouts() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def unpack(parcel: bytes) -> Callable[..., Any]:
    """The task of `_shipping.pack`, with its modules' settings as the sender had them."""
    task, settings, sender = pickle.loads(parcel)
    if sender != whereabouts():
        for module, path, value in settings:
            *owners, name = path.split(".")
            setattr(functools.reduce(getattr, owners, importlib.import_module(module)), name, value)
        # A fork or a seed at import would give every worker the same numbers.
        np.random.seed()
        random.seed()
    return task


def start_worker(parcel: bytes, parent: int, folder: str, path: list[str]) -> None:
    os.chdir(folder)
    sys.path[:] = path
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent decides what Ctrl-C ends
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    # Unpacked on first use, from where an error reaches the parent.
    vars(multiprocessing.current_process())["task"] = functools.cache(lambda: unpack(parcel))


def _end_with(parent: int) -> None:
    import psutil

    while os.getppid() == parent:
        time.sleep(0.05)
    try:
        for child in psutil.Process().children(recursive=True):
            child.kill()
    finally:
        os._exit(1)


def warm_up(keyed: bool) -> None:
    """Imports, which must not count toward the first run's timeout."""
    vars(multiprocessing.current_process())["task"]()
    if keyed:
        as_key(np.zeros(2, np.uint32))


def serve(*batch: Any) -> Any:
    reports = vars(multiprocessing.current_process())["task"]()(*batch)
    sys.stdout.flush()
    return reports
