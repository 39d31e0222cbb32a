"""A sampler's state in a `.uq` file, from which the same call goes on to the same draws."""

import dataclasses
import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core import archive
from jaxuq._core.archive import storable
from jaxuq._core.errors import InputError

from ._samplers import Job, Sampler
from ._target import Target

_LEAST_SECONDS = 10.0


@storable
@dataclass(frozen=True, eq=False)
class Checkpoint:
    settings: tuple[tuple[str, Any], ...]
    draws: int | None
    # Code cannot be compared, so the log-density at a few points stands for the problem.
    points: Float[np.ndarray, "n d"]
    values: Float[np.ndarray, " n"]
    calls: int
    failures: int
    state: Any


class Checkpoints:
    """Saves every ten seconds, or less often if that would take over a twentieth of the time."""

    def __init__(
        self, path: str | os.PathLike[str], sampler: Sampler, job: Job, target: Target
    ) -> None:
        self._path, self._sampler, self._job, self._target = (
            archive.as_path(path),
            sampler,
            job,
            target,
        )
        if not self._path.parent.is_dir():
            raise InputError(f"The folder of the checkpoint {self._path} does not exist.")
        self._due, self._unsaved = 0.0, False
        self._latest: Checkpoint | None = None
        options = {f.name: getattr(sampler, f.name) for f in dataclasses.fields(sampler)}  # type: ignore[arg-type]
        self._settings: dict[str, Any] = {
            "sampler": type(sampler).__name__,
            "key": job.seed,
        } | options
        self._settings |= {name: getattr(job, name) for name in ("chains", "warmup", "thin")}
        self._settings |= {
            name: getattr(job.problem, name) for name in ("names", "initial", "data_digest")
        }

    def load(self) -> Any | None:
        if not self._path.exists():
            return None
        stored = archive.read(self._path)
        if not isinstance(stored, Checkpoint):
            raise InputError(f"{self._path} holds something other than a checkpoint.")
        # A setting that the file lacks is newer than it.
        for name, value in stored.settings:
            if not np.array_equal(value, self._settings[name]):
                self._refuse({"data_digest": "observed"}.get(name, name))
        if not np.allclose(self._target.values(stored.points), stored.values, 1e-9, 1e-6):
            self._refuse("the model, the prior or the likelihood")
        state = stored.state
        if stored.draws != self._job.draws:
            state = stored.draws and self._sampler.resumed(self._job, state)
            if state is None:
                self._refuse("draws")
        self._job.problem.calls, self._job.problem.failures = stored.calls, stored.failures
        self._latest = stored
        return state

    def _refuse(self, cause: str) -> None:
        raise InputError(
            f"The checkpoint {self._path} is from another run: {cause} has changed. Delete the "
            "file, or name another."
        )

    def offer(self, state: Any) -> None:
        problem = self._job.problem
        counts = problem.calls, problem.failures
        if self._latest is None:
            points = np.asarray(state.positions[:4])
            witness = points, self._target.values(points)
            problem.calls, problem.failures = counts
        else:
            witness = self._latest.points, self._latest.values
        settings = tuple(self._settings.items())
        self._latest, self._unsaved = (
            Checkpoint(settings, self._job.draws, *witness, *counts, state),
            True,
        )
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._unsaved:
            start = time.monotonic()
            archive.write(self._path, self._latest)
            now = time.monotonic()
            self._due, self._unsaved = now + max(_LEAST_SECONDS, 20 * (now - start)), False
