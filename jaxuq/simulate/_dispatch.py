"""The loop that keeps a pool busy, and hands on each run the moment that it ends."""

import queue
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, UInt32

from ._calling import SLICE_SECONDS
from ._outcome import Outcome
from ._pools import Pool

Ended: TypeAlias = list[tuple[int, Outcome]]
_MOST_IN_A_TASK = 4096


class Dispatch:
    """Runs the `pending` rows of `x`. No task starts before the last to end has been kept.

    With `share`, quick runs go several to a task.
    """

    def __init__(
        self,
        pool: Pool,
        x: Float[np.ndarray, "n d"],
        words: UInt32[np.ndarray, "n 2"] | None,
        pending: Iterable[int],
        keep: Callable[[Ended], None],
        retries: int,
        share: bool = False,
        first_row: int = 0,
    ) -> None:
        self.pending = deque(pending)
        self._pool, self._x, self._words, self._keep = pool, x, words, keep
        self._retries, self._share, self._first_row = (
            retries,
            share and pool.shares_tasks,
            first_row,
        )
        self._under_way: dict[Future[Any], list[int]] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._failures: Counter[int] = Counter()
        self._task_size, self._singly = 1, 0

    def run(self, hold: Callable[[int], bool] = lambda under_way: False) -> None:
        """Until no row is left, or until nothing is under way and `hold` lets nothing start."""
        try:
            while True:
                while self.pending and len(self._under_way) < self._pool.size():
                    if hold(len(self._under_way)):
                        break
                    self._submit()
                if not self._under_way:
                    return
                with suppress(queue.Empty):  # to see whether the pool has grown
                    self._receive(self._done.get(timeout=1))
        except BaseException:
            self._abandon()
            raise

    def _submit(self) -> None:
        count = 1 if self._singly else min(self._task_size, len(self.pending))
        self._singly = max(self._singly - 1, 0)
        rows = [self.pending.popleft() for _ in range(count)]
        words = None if self._words is None else self._words[rows]
        future = self._pool.submit(self._x[rows], words, [self._first_row + row for row in rows])
        self._under_way[future] = rows
        future.add_done_callback(self._done.put)

    def _receive(self, first: Future[Any]) -> None:
        # All that have ended share one write to the disk.
        futures = [first, *(self._done.get() for _ in range(self._done.qsize()))]
        if ended := [run for future in futures for run in self._ended(future)]:
            self._keep(ended)
        for future in futures:
            del self._under_way[future]

    def _ended(self, future: Future[Any]) -> Ended:
        rows = self._under_way[future]
        if future.cancelled():
            raise CancelledError("The executor cancelled a run, as it does when it is shut down.")
        if (error := future.exception()) is None:
            reports, seconds = future.result()
            outcomes = [Outcome(**report) for report in reports]
            if self._share:
                fits = int(SLICE_SECONDS / 2 * len(reports) / max(seconds, 1e-9))
                self._task_size = max(min(fits, 2 * len(reports), _MOST_IN_A_TASK), 1)
        elif (death := self._pool.death(error)) is None:
            raise error
        else:
            outcomes = [death] if len(rows) == 1 else []
        if not outcomes:  # a worker died, and any of them may be to blame
            self._singly += len(rows)
        self.pending.extendleft(reversed(rows[len(outcomes) :]))
        ended = zip(rows, outcomes, strict=False)
        return [(row, o) for row, o in ended if o.y is not None or not self._again(row, o)]

    def _again(self, row: int, outcome: Outcome) -> bool:
        self._failures[row] += 1
        if again := self._failures[row] <= self._retries + outcome.killed:
            self.pending.appendleft(row)
        return again

    def _abandon(self) -> None:
        """Keeps the successes that have come in. A failure may be the interruption's own work."""
        ended: Ended = []
        for future, rows in self._under_way.items():
            if not future.cancel() and future.done() and future.exception() is None:
                reports = zip(rows, future.result()[0], strict=False)
                ended += [(row, Outcome(**report)) for row, report in reports if "y" in report]
        try:
            with suppress(Exception):  # the first error is the one to tell
                self._keep(ended)
        finally:
            self._pool.stop()
