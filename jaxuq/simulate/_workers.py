"""Local worker processes, each a loky executor of its own, so that one's death harms no other."""

import os
import sys
import threading
from concurrent.futures import Executor
from typing import Any

from jaxuq._core.errors import InputError

from . import _calling

_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


class Workers:
    """Call it from any number of threads; each call has a process to itself."""

    def __init__(self, parcel: bytes, count: int, timeout: float | None) -> None:
        import loky

        path = [os.path.abspath(entry) for entry in sys.path]
        self._start = parcel, os.getpid(), os.getcwd(), path
        shared = dict.fromkeys(_THREAD_LIMITS, str(max(loky.cpu_count() // count, 1)))
        shared["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        self._environment = shared | os.environ | {"JAX_ENABLE_X64": "1"}
        self._timeout, self._lock, self._closed = timeout, threading.Lock(), False
        self._idle: list[Executor] = []
        self._all: set[Any] = set()

    def _new(self, keyed: bool) -> Executor:
        import loky

        with self._lock:
            if self._closed:
                raise RuntimeError("The campaign has ended.")
            worker = loky.ProcessPoolExecutor(
                1, initializer=_calling.start_worker, initargs=self._start, env=self._environment
            )
            self._all.add(worker)
            ready = worker.submit(_calling.warm_up, keyed)
        try:
            ready.result()
        except Exception as error:
            raise InputError(
                f"A worker process could not load the simulator: {error!r}. Pass workers=1 to "
                "run it in this process."
            ) from error
        return worker

    def __call__(self, points: Any, words: Any, rows: list[int]) -> tuple[list[Any], float]:
        from loky import BrokenProcessPool

        with self._lock:
            worker = self._idle.pop() if self._idle else None
        worker = worker or self._new(words is not None)
        try:
            reports = worker.submit(_calling.serve, points, words, rows).result(self._timeout)
        except TimeoutError:
            self._kill(worker)
            return [{"reason": f"It ran past the timeout of {self._timeout:g} s."}], 0.0
        except BrokenProcessPool:
            self._kill(worker)
            raise
        self._idle.append(worker)
        return reports

    def _kill(self, worker: Any) -> None:
        with self._lock:
            if worker not in self._all:
                return
            self._all.remove(worker)
        worker.shutdown(kill_workers=True)

    def close(self) -> None:
        with self._lock:
            self._closed, idle = True, list(self._idle)
            self._all -= set(idle)
            busy = list(self._all)
        for worker in idle:
            worker.shutdown(wait=False)
        for worker in busy:
            self._kill(worker)
