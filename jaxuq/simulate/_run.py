"""The `run` verb, and reading a store without its simulator."""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError, require_float64, warn
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key
from jaxuq.inputs import Inputs, as_rows, check_inputs

from ._campaign import Campaign
from ._external import Simulator
from ._outcome import Runs, attach, collect
from ._store import as_folder, read


def run(
    simulator: Simulator,
    inputs: Inputs,
    x: Any,
    *,
    store: str | os.PathLike[str] | None = None,
    version: str | None = None,
    key: Key | None = None,
    jit: bool = False,
    executor: Any = None,
    workers: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    retry_failed: bool = False,
    patience: int = 20,
    progress: bool | None = None,
) -> Runs:
    """Run `simulator`, a function of one point, a `Command` or a `UMBridge`, at each row of `x`.

    Each run is written to the folder `store` as it ends, and is never made again, nor is a failed
    one without `retry_failed`. `version` names the simulator there. With `key`, it is called as
    `f(x, key)`. A function is plain Python unless `jit`. `workers` runs go at once, by default one
    for each core, in local processes or on `executor`; `workers=1` stays in this process. After
    `patience` errors in a row it checks the setup, and stops if that is broken.
    Any exception carries the successes so far, as `error.x` and `error.y`.
    """
    require_float64()
    check_inputs(inputs)
    x = np.array(as_rows(x, inputs.names)[0])
    with Campaign(
        simulator,
        inputs,
        jit=jit,
        key=key,
        store=store,
        version=version,
        executor=executor,
        workers=workers,
        timeout=timeout,
        retries=retries,
        retry_failed=retry_failed,
        patience=patience,
    ) as campaign:
        try:
            with progress_bar("Running", len(x), progress) as advance:
                campaign.run(x, advance)
        except BaseException as error:
            so_far = collect(inputs.names, x, campaign.latest)
            resumes = "With store=, the" if store is None else "The"
            attach(error, so_far.x, so_far.y, f"{resumes} same call resumes.")
            raise
    runs = collect(inputs.names, x, campaign.latest, campaign.notes)
    if not runs.failures:
        return runs
    advice = " See .failures" + (", and retry_failed=True runs them again." if store else ".")
    return dataclasses.replace(runs, notes=(*runs.notes, warn(runs.failure_note() + advice)))


def load_runs(store: str | os.PathLike[str]) -> Runs:
    """Every run in a store, even while a campaign writes to it."""
    identity, stored, _, fingerprints = read(folder := as_folder(store))
    if identity is None:
        raise InputError(f"There is no run store in {folder}.")
    order = sorted(stored, key=lambda run: stored[run][0])
    x = np.reshape([point for point, _ in order], (len(order), len(identity.inputs)))
    doubts = ["The simulator's code or settings changed between these runs."]
    notes = tuple(map(warn, doubts * (len(fingerprints) > 1)))
    return collect(identity.inputs, x, [stored[run][1] for run in order], notes)
