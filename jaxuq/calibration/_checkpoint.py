"""A sampler's state in a `.uq` file, from which the same call goes on to the same draws."""

import dataclasses
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core import archive, cluster
from jaxuq._core.archive import storable
from jaxuq._core.errors import InputError

from ._samplers import Job, Sampler

_LEAST_SECONDS = 10.0
Points = Float[np.ndarray, "n d"]
Evaluated = tuple[Points, Float[np.ndarray, " n"]]


@storable
@dataclass(frozen=True, eq=False)
class Checkpoint:
    settings: tuple[tuple[str, Any], ...]
    draws: int | None
    state: Any = None
    calls: int = 0
    failures: int = 0
    # Code cannot be compared, so the target at the first and the latest points stands for it.
    witnesses: tuple[Evaluated, ...] = ()
    # A black box's likelihoods since `state`. The run asks for the same again, in the same order.
    journal: tuple[Evaluated, ...] = ()


def settings_of(sampler: Sampler | None, job: Job) -> dict[str, Any]:
    problem = job.problem
    settings = dataclasses.asdict(sampler) if sampler else {}  # type: ignore[call-overload]
    scores = np.outer([-1, 0, 2], np.ones(len(problem.names)))
    return {
        "sampler": type(sampler).__name__,
        **settings,
        "key": job.seed,
        "chains": job.chains,
        "warmup": job.warmup,
        "thin": job.thin,
        "a name": problem.names,
        "initial": problem.initial,
        "observed": problem.data_digest,
        "a bound": problem.bounds,
        "the prior": problem.prior and problem.prior.from_normal(scores),
    }


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, np.ndarray) and np.shape(new) == old.shape:
        return np.allclose(old, new, rtol=1e-12, atol=0)
    return np.array_equal(old, new)


class Checkpoints:
    """Saves every ten seconds, or less often if that would take over a twentieth of the time.

    In a cluster, only the first process touches the file.
    """

    def __init__(self, path: str | os.PathLike[str], sampler: Sampler, job: Job) -> None:
        self._path, self._sampler, self._job = archive.as_path(path), sampler, job
        self._writes = cluster.rank() == 0
        if self._writes and not self._path.parent.is_dir():
            raise InputError(f"The folder of the checkpoint {self._path} does not exist.")
        self._latest = Checkpoint(tuple(settings_of(sampler, job).items()), job.draws)
        self._journal: dict[bytes, Evaluated] = {}
        self._due, self._unsaved = 0.0, False
        # Made now, so that its own calls stay out of the journal and of the run's counts.
        self._problem = replace(job.problem)
        self._target = sampler.target(self._problem)

    def load(self) -> Any | None:
        if (stored := cluster.from_first(self._read, "checkpoint")) is None:
            return None
        self._job.problem.calls, self._job.problem.failures = stored.calls, stored.failures
        self._latest = replace(stored, draws=self._job.draws)
        self._journal = {entry[0].tobytes(): entry for entry in stored.journal}
        return stored.state

    def _read(self) -> Checkpoint | None:
        if not self._path.exists():
            return None
        stored = archive.read(self._path)
        if not isinstance(stored, Checkpoint):
            raise InputError(f"{self._path} holds something other than a checkpoint.")
        settings = dict(self._latest.settings)
        # A setting that the file lacks is newer than it.
        for name, value in stored.settings:
            if not _same(value, settings[name]):
                self._refuse(name)
        checks = [(self._target.values(points), values) for points, values in stored.witnesses]
        checks += [(self._problem.likelihood(x[:4]), y[:4]) for x, y in stored.journal[-1:]]
        if not all(np.allclose(*pair, 1e-9, 1e-6, equal_nan=True) for pair in checks):
            self._refuse("the model or the likelihood")
        if stored.draws != self._job.draws and stored.state is not None:
            longer = stored.draws and self._sampler.resumed(self._job, stored.state)
            stored = replace(stored, state=longer or self._refuse("draws"))
        return stored

    def _refuse(self, cause: str) -> Any:
        raise InputError(
            f"The checkpoint {self._path} is from another run: {cause} has changed. Delete the "
            "file, or name another."
        )

    def recalled(self, likelihood: Callable[[Points], np.ndarray], x: Points) -> np.ndarray:
        """Through the journal, since a black box can take hours between two states."""
        if (key := x.tobytes()) not in self._journal:
            self._journal[key], self._unsaved = (x, likelihood(x)), True
            if time.monotonic() >= self._due:
                self.flush()
        return self._journal[key][1]

    def offer(self, state: Any) -> None:
        if state is self._latest.state:
            return
        problem, start = self._job.problem, time.monotonic()
        witnesses = self._latest.witnesses
        if due := self._writes and (start >= self._due or state.progress >= 1 or not witnesses):
            points = np.asarray(state.landmarks)
            points = points[:: -(-len(points) // (16 if problem.is_black_box else 256))]
            with cluster.this_process_only():
                witnesses = *witnesses[:1], (points, self._target.values(points))
        self._latest = replace(
            self._latest,
            state=state,
            witnesses=witnesses,
            calls=problem.calls,
            failures=problem.failures,
        )
        self._journal, self._unsaved = {}, True
        if due:
            self.flush(start)

    def flush(self, start: float | None = None) -> None:
        if self._unsaved and self._writes:
            start = start or time.monotonic()
            archive.write(self._path, replace(self._latest, journal=tuple(self._journal.values())))
            now = time.monotonic()
            self._due, self._unsaved = now + max(_LEAST_SECONDS, 20 * (now - start)), False
