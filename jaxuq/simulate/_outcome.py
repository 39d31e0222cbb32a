"""How one run ended, and the result that is made of many."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.results import Result

from ._calling import NOT_FINITE

if TYPE_CHECKING:
    import pandas as pd

Form: TypeAlias = tuple[tuple[int, ...], tuple[str, ...]]


class Outcome(NamedTuple):
    """A finite output `y`, or the `reason` that there is none."""

    y: Any = None
    names: tuple[str, ...] = ()
    reason: str = ""
    log: str = ""
    folder: str | None = None
    killed: bool = False  # from outside, as by a scheduler

    @property
    def is_error(self) -> bool:
        """Whether it might be the setup's fault. A NaN is the model's own answer."""
        return self.y is None and self.reason != NOT_FINITE

    @property
    def form(self) -> Form:
        return getattr(self.y, "shape", ()), self.names and tuple(sorted(self.names))


def outcomes_of(y: Float[np.ndarray, "n *out"]) -> list[Outcome]:
    finite = np.isfinite(y).all(axis=tuple(range(1, y.ndim))).tolist()
    failed, values = Outcome(reason=NOT_FINITE), y.tolist() if y.ndim == 1 else np.array(y)
    return [Outcome(value) if good else failed for value, good in zip(values, finite, strict=True)]


def count_forms(outcomes: Iterable[Outcome | None]) -> Counter[Form]:
    return Counter(o.form for o in outcomes if o is not None and o.y is not None)


def describe(form: Form) -> str:
    return f"the names {list(form[1])} and shape {form[0]}" if form[1] else f"shape {form[0]}"


def screened(outcomes: Sequence[Outcome | None]) -> list[Outcome | None]:
    """With outputs of an unusual shape as failures: the first to end may be the one cut short."""
    if len(forms := count_forms(outcomes)) < 2:
        return list(outcomes)
    usual = max(forms, key=lambda form: (forms[form], math.prod(form[0])))
    return [
        o
        if o is None or o.y is None or o.form == usual
        else Outcome(
            reason=f"The output has {describe(o.form)}, and most have {describe(usual)}.",
            folder=o.folder,
        )
        for o in outcomes
    ]


class Failure(NamedTuple):
    """A failed run. `log` is its traceback, or the end of what its command printed."""

    row: int
    x: Float[np.ndarray, " d"]
    reason: str
    log: str
    folder: Path | None


class Runs(Result):
    """`x` and `y` hold the runs that succeeded, and `rows` their places in the design."""

    x: Float[np.ndarray, "n d"]
    y: Float[np.ndarray, "n *out"]
    failures: tuple[Failure, ...]
    rows: Int[np.ndarray, " n"]
    names: tuple[str, ...] = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    _folders: tuple[str | None, ...] = eqx.field(static=True)

    @property
    def folders(self) -> tuple[Path | None, ...]:
        """Where each of those runs of a `Command` left its files, if they were kept."""
        return tuple(None if folder is None else Path(folder) for folder in self._folders)

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        size = math.prod(self.y.shape[1:])
        labels = ["y"] if size == 1 else [f"y{i + 1}" for i in range(size)]
        labels = list(self.output_names) if len(self.output_names) == size else labels
        cells = np.hstack([self.x, self.y.reshape(len(self.x), size)])
        return pd.DataFrame(cells, pd.Index(self.rows, name="row"), [*self.names, *labels])

    def _title(self) -> str:
        return f"Runs: {len(self.x)} succeeded, {len(self.failures)} failed"

    def failure_note(self) -> str:
        first, count = self.failures[0], len(self.failures)
        point = dict(zip(self.names, first.x.tolist(), strict=True))
        return (
            f"{count} of {count + len(self.x)} runs failed, and are left out. The first was at "
            f"{point}: {first.reason.rstrip('.')}."
        )


def collect(
    names: tuple[str, ...],
    x: Float[np.ndarray, "n d"],
    outcomes: Sequence[Outcome | None],
    notes: tuple[str, ...] = (),
) -> Runs:
    """None stands for a run that has not ended."""
    rows, good, failures = [], [], []
    for row, outcome in enumerate(screened(outcomes)):
        if outcome is not None and outcome.y is not None:
            rows.append(row)
            good.append(outcome)
        elif outcome is not None:
            folder = None if outcome.folder is None else Path(outcome.folder)
            failures.append(Failure(row, x[row].copy(), outcome.reason, outcome.log, folder))
    labels = good[0].names if good else ()
    y = [o.y if o.names == labels else o.y[list(map(o.names.index, labels))] for o in good]
    kept, folders = np.array(rows, int), tuple(o.folder for o in good)
    return Runs(
        x[kept], np.array(y, float), tuple(failures), kept, names, labels, folders, notes=notes
    )


def padded(runs: Runs) -> Float[np.ndarray, "n *out"]:
    """The outputs of a finished design, with NaN for each failure."""
    y = np.full((len(runs.x) + len(runs.failures), *runs.y.shape[1:]), np.nan)
    y[runs.rows] = runs.y
    return y


def attach(error: BaseException, x: Any, y: Any, advice: str) -> None:
    """Let an exception carry the runs so far, which may have taken days."""
    vars(error).update(x=x, y=y)
    if len(x):
        error.add_note(
            f"The {len(x)} runs so far are this exception's .x and .y (in a notebook, "
            f"sys.last_value.x and .y). {advice}"
        )
