"""Local worker processes, each a loky executor of its own, so that one's death harms no other."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import Executor
from typing import Any

from jaxuq._core.errors import InputError

from . import _calling
from ._processes import FROM_OUTSIDE

_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
# After so long without a run a process ends, in case its campaign was killed on another machine.
_IDLE_SECONDS = 900


def _allow_open_files(count: int) -> None:
    """Each worker takes seven, and the usual limit is too low for a node of 192 cores."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )


class Workers:
    """Call it from any number of threads; each call has a process to itself."""

    def __init__(self, parcel: bytes, count: int, timeout: float | None) -> None:
        import cloudpickle
        import loky

        cloudpickle.register_pickle_by_value(_calling)
        _allow_open_files(8 * count + 128)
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
                1,
                timeout=_IDLE_SECONDS,
                initializer=_calling.start_worker,
                initargs=self._start,
                env=self._environment,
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
        """As `_calling.several`, with no report if the process died in one of several runs."""
        from loky import BrokenProcessPool

        with self._lock:
            worker = self._idle.pop() if self._idle else None
        worker = worker or self._new(words is not None)
        try:
            reports = worker.submit(_calling.serve, points, words, rows).result(self._timeout)
        except TimeoutError:
            self._kill(worker)
            return [{"reason": f"It ran past the timeout of {self._timeout:g} s."}], 0.0
        except BrokenProcessPool as error:
            self._kill(worker)
            cause = next((s.name for s in signal.Signals if f"{s.name}(" in str(error)), None)
            reason = f"Its worker process died{f' of {cause}' if cause else ''}."
            report = {"reason": reason, "log": str(error), "killed": cause in FROM_OUTSIDE}
            return [report] if len(rows) == 1 else [], 0.0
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


_hosted: dict[str, Workers] = {}


def simulate(parcel: bytes, campaign: str, timeout: float | None, *batch: Any) -> Any:
    """On a Dask worker, which must outlive a crash: Dask would blame its other tasks too."""
    # A daemon may have no children, lest they be orphaned. These end with their parent.
    multiprocessing.current_process().daemon = False
    if campaign not in _hosted:
        _hosted.setdefault(campaign, Workers(parcel, 1, timeout))
    return _hosted[campaign](*batch)


def release(campaign: str) -> None:
    if workers := _hosted.pop(campaign, None):
        workers.close()
