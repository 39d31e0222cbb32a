"""Where runs are made: here, in threads, in worker processes, on an executor or on Dask."""

import functools
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from jaxuq._core.errors import InputError

from . import _processes
from ._external import Setting
from ._outcome import Outcome
from ._shipping import Portable
from ._workers import Workers, release, simulate

_RECOUNT_SECONDS = 1.0


def _settle(future: Future[Any], task: Callable[..., Any], batch: tuple[Any, ...]) -> None:
    try:
        future.set_result(task(*batch))
    except BaseException as error:
        future.set_exception(error)


class Pool:
    """Runs in this thread, one at a time."""

    # Whether quick runs should go several to a task.
    shares_tasks = False

    def __init__(self, task: Callable[..., Any], size: int, campaign: str) -> None:
        self._task, self._size, self._campaign = task, size, campaign

    def size(self) -> int:
        """The most tasks to have under way."""
        return self._size

    def submit(self, *batch: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(self._task(*batch))
        return future

    def death(self, error: BaseException) -> Outcome | None:
        """The failure that a task's error stands for, if it says that its worker died."""
        return None

    def stop(self) -> None:
        """End what is under way, as far as that can be done."""
        _processes.stop(self._campaign)

    def close(self) -> None:
        pass


class Threads(Pool):
    """Daemon threads, so that Python's exit does not wait for a server's answer."""

    def submit(self, *batch: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        threading.Thread(target=_settle, args=(future, self._task, batch), daemon=True).start()
        return future


class Processes(Threads):
    shares_tasks = True

    def __init__(self, task: Portable, size: int, campaign: str, timeout: float | None) -> None:
        self._workers = Workers(task.parcel, size, timeout)
        super().__init__(self._workers, size, campaign)

    def close(self) -> None:
        self._workers.close()

    stop = close


class Borrowed(Pool):
    """The user's executor, which is left open."""

    shares_tasks = True

    def __init__(self, task: Callable[..., Any], size: int, campaign: str, executor: Any) -> None:
        super().__init__(task, size, campaign)
        self._executor = executor

    def submit(self, *batch: Any) -> Future[Any]:
        return self._executor.submit(self._task, *batch)


class Dask(Borrowed):
    """With a size of 0, it follows the cluster as workers come and go."""

    def __init__(self, task: Callable[..., Any], size: int, campaign: str, executor: Any) -> None:
        super().__init__(task, size, campaign, executor)
        self._client, self._follows, self._counted = executor._client, not size, -_RECOUNT_SECONDS

    def size(self) -> int:
        if self._follows and time.monotonic() > self._counted + _RECOUNT_SECONDS:
            threads = sum(self._client.nthreads().values())
            # An adaptive cluster grows only while tasks wait.
            self._size, self._counted = threads + threads // 4 + 1, time.monotonic()
        return self._size

    def submit(self, *batch: Any) -> Future[Any]:
        # As a pure task, a retry would be answered from Dask's memory.
        return self._executor.submit(self._task, *batch, pure=False)

    def death(self, error: BaseException) -> Outcome | None:
        from distributed import KilledWorker

        if not isinstance(error, KilledWorker):
            return None
        return Outcome(reason="Each Dask worker that took it died.", log=str(error), killed=True)

    def stop(self) -> None:
        with suppress(Exception):  # the cluster may be what failed
            self._client.run(_end_campaign, self._campaign, on_error="ignore")


class DaskProcesses(Dask):
    """Its tasks start processes on the workers, which end with the campaign."""

    close = Dask.stop


def _end_campaign(campaign: str) -> None:
    _processes.stop(campaign)
    release(campaign)


def choose_pool(
    task: Portable, setting: Setting, external: bool, executor: Any, workers: int | None
) -> Pool:
    campaign, timed = setting.campaign, setting.timeout and not external
    if workers == 1 and executor is None and not timed:
        return Pool(task, 1, campaign)
    import loky

    if executor is None:
        size = workers or loky.cpu_count()
        if external:
            return Threads(task, size, campaign)
        return Processes(task, size, campaign, setting.timeout)
    if dask := sys.modules.get("distributed"):
        executor = executor.get_executor() if isinstance(executor, dask.Client) else executor
        if isinstance(executor, dask.cfexecutor.ClientExecutor):
            parcel = task.parcel  # made here, since Dask would hide why it cannot be
            if external:
                return Dask(task, workers or 0, campaign, executor)
            hosted = functools.partial(simulate, parcel, campaign, setting.timeout)
            return DaskProcesses(hosted, workers or 0, campaign, executor)
    if timed:
        raise InputError(
            "This executor cannot end a function that runs too long. Leave out executor= or "
            "timeout=, or make the simulator a uq.Command."
        )
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise InputError(
            "executor must be a concurrent.futures.Executor or a Dask Client (for Dask, "
            f'pip install ".[dask]"), not {executor!r}.'
        )
    size = workers or getattr(executor, "_max_workers", None) or loky.cpu_count()
    return Borrowed(task, size, campaign, executor)
