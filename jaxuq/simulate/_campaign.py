"""A simulator, the place where it runs and the store of its runs, over one design or several."""

import functools
import os
import random
import secrets
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypedDict

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, check_count
from jaxuq._core.random import Key
from jaxuq._core.tracing import BlackBox
from jaxuq.inputs import Inputs

from . import _calling
from ._dispatch import Dispatch, Ended
from ._doubt import Doubt
from ._external import External, Setting, Simulator, check_timeout
from ._identity import identify
from ._jobs import job_for
from ._keys import as_stored, key_words, run_keys, words_of
from ._outcome import Outcome, collect, outcomes_of, padded, screened
from ._pools import choose_pool
from ._shipping import Portable
from ._store import RunKey, Store, as_folder

_BATCH, _STORED_BATCH = 65536, 256


class Options(TypedDict, total=False):
    """The arguments of `run` that loops over it pass on."""

    store: str | os.PathLike[str] | None
    version: str | None
    executor: Any
    workers: int | None
    timeout: float | None
    retries: int | None
    retry_failed: bool
    patience: int


class Campaign:
    """Use it in `with`. With `here`, a function runs in this process unless told otherwise.

    `latest` holds the last design's outcomes even after an exception, with None for the unfinished.
    """

    def __init__(
        self,
        simulator: Simulator,
        inputs: Inputs,
        *,
        jit: bool = False,
        key: Key | None = None,
        here: bool = False,
        store: str | os.PathLike[str] | None = None,
        version: str | None = None,
        executor: Any = None,
        workers: int | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        retry_failed: bool = False,
        patience: int = 20,
    ) -> None:
        folder = None if store is None else as_folder(store)
        setting = Setting(inputs, check_timeout(timeout), folder, secrets.token_hex(8))
        workers = None if workers is None else check_count("workers", workers)
        self._job = job_for(simulator, setting, jit, key is not None)
        self._key = words_of(key) if key is not None and self._job.takes_key else None
        self._doubt, self._retry_failed = Doubt(check_count("patience", patience)), retry_failed
        external = isinstance(simulator, External)
        usual = simulator.retries if isinstance(simulator, External) else 0
        self._retries = check_count("retries", usual if retries is None else retries, 0)
        if self._job.batched and (executor is not None or timeout or retries or (workers or 1) > 1):
            raise InputError(
                "A jitted or vectorized function runs in batches in this process, so it takes no "
                "executor, workers, timeout or retries."
            )
        if self._job.batched or (
            here and executor is None and not (external or workers or timeout)
        ):
            workers = 1
        task = functools.partial(_calling.several, self._job.attempt)
        portable = Portable(task, self._job.function, setting.campaign)
        self._pool = choose_pool(portable, setting, external, executor, workers)
        # With a store, no finished run may wait for another in its task.
        self._share = folder is None and timeout is None and not external
        self._store = folder and Store(folder, identify(simulator, inputs, version, self._key))
        self._unused = self._store.earlier if self._store else {}
        self.notes = self._store.notes if self._store else ()
        self.latest: list[Outcome | None] = []
        self._seen: Counter[tuple[float, ...]] = Counter()
        self._count, self._inputs = 0, inputs
        worked = (run for run, (_, outcome) in self._unused.items() if outcome.y is not None)
        self._doubt.control = next(worked, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with ExitStack() as stack:
            if self._store:
                stack.callback(self._store.close)
            self._pool.close()

    def lacks(self, x: Float[np.ndarray, "n d"]) -> bool:
        """Whether some of these runs are not in the store."""
        return any(run not in self._unused for run in run_keys(x, self._seen.copy()))

    def unused(self) -> Float[np.ndarray, "n d"]:
        """The points of the stored runs that no design has asked for yet."""
        return np.reshape([point for point, _ in self._unused], (-1, len(self._inputs)))

    def run(
        self, x: Float[np.ndarray, "n d"], advance: Callable[[int], None] = lambda steps: None
    ) -> list[Outcome | None]:
        """A point that an earlier design had too is a replication, and is run again."""
        outcomes = self.latest = [None] * len(x)
        self._job.check(x)
        x = as_stored(x, self.unused(), self._inputs)
        runs = run_keys(x, self._seen) if self._store or self._key else []
        if self._unused:
            outcomes[:] = [self._unused.pop(run, (0, None))[1] for run in runs]
            if self._retry_failed:
                outcomes[:] = [o if o and o.y is not None else None for o in screened(outcomes)]
        pending = [row for row, outcome in enumerate(outcomes) if outcome is None]
        first, self._count = self._count, self._count + len(x)
        words = key_words(self._key, runs) if self._key else None
        advance(len(x) - len(pending))

        def keep(ended: Ended) -> None:
            for row, outcome in ended:
                outcomes[row] = outcome
            if self._store:
                self._store.add((runs[row], first + row, outcome) for row, outcome in ended)
            advance(len(ended))

        def judge(ended: Ended) -> None:
            keep(ended)
            for row, outcome in ended:
                self._doubt.note(runs[row] if runs else None, outcome)
                if self._doubt.control is None and outcome.y is not None:
                    self._doubt.control = runs[row] if runs else (tuple(x[row]), 0)
            self._doubt.check_forms()

        if self._job.batched:
            size = _STORED_BATCH if self._store else _BATCH
            for rows in (pending[start : start + size] for start in range(0, len(pending), size)):
                y = self._job.batched(x[rows], None if words is None else words[rows])
                keep(list(zip(rows, outcomes_of(y), strict=True)))
            return outcomes
        dispatch = Dispatch(self._pool, x, words, pending, judge, self._retries, self._share, first)
        while dispatch.pending:
            dispatch.run(self._doubt.holds)
            if dispatch.pending and self._doubt.has_spread:
                self._check_setup()
            elif dispatch.pending:  # in an ordered design, neighbours fail together
                rest = list(dispatch.pending)
                dispatch.pending = deque(random.Random(0).sample(rest, len(rest)))
                self._doubt.has_spread = True
        return outcomes

    def _check_setup(self) -> None:
        """After a streak of errors, only a run that once worked can tell what is at fault."""
        doubt = self._doubt
        control: RunKey | None = doubt.control
        ended: Ended = []
        if control is not None:
            words = key_words(self._key, [control]) if self._key else None
            x = np.array([control[0]])
            Dispatch(self._pool, x, words, [0], ended.extend, self._retries).run()
        if ended and not ended[0][1].is_error:
            doubt.cleared()
            return
        if self._store:
            self._store.withdraw(doubt.streak)
        raise doubt.verdict()


def as_black_box(simulator: External, inputs: Inputs) -> BlackBox:
    """For analyses: each batch runs in parallel, and a failure is NaN."""
    campaign = Campaign(simulator, inputs)
    return BlackBox(lambda x: padded(collect(inputs.names, x, campaign.run(x))), vectorized=True)
