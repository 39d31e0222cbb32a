"""What every result shares: a table, shown as text or HTML."""

import abc
import html
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np

from .arrays import Array, is_traced

if TYPE_CHECKING:
    import pandas as pd

_TABLE_STYLE: dict[str, Any] = {"float_format": "{:.6g}".format, "max_rows": 60}


class Interval(NamedTuple):
    """Two numbers, or two arrays of one shape."""

    low: Any
    high: Any


class Result(eqx.Module):
    """Immutable, readable and convertible. `notes` repeats any warnings that came with it."""

    notes: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)

    @abc.abstractmethod
    def to_pandas(self) -> "pd.DataFrame": ...

    def _title(self) -> str:
        return type(self).__name__

    def _remarks(self) -> list[str]:
        return [f"Note: {note}" for note in self.notes]

    def __repr__(self) -> str:
        if is_traced(self):
            return f"{type(self).__name__}(traced)"
        table = self.to_pandas().to_string(**_TABLE_STYLE)
        return "\n".join([self._title(), table, *self._remarks()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())
        table = self.to_pandas().to_html(**_TABLE_STYLE)
        return f"<p><b>{html.escape(self._title())}</b></p>{table}{notes}"


def frame(
    columns: Mapping[str, Array], name: str, labels: Sequence[Any], out: tuple[int, ...]
) -> "pd.DataFrame":
    """A table from arrays of shape `(len(labels), *out)`, with a row for each output."""
    import pandas as pd

    index = pd.Index(labels, name=name)
    if out:
        outputs = range(out[0]) if len(out) == 1 else list(itertools.product(*map(range, out)))
        index = pd.MultiIndex.from_product([labels, outputs], names=[name, "output"])
    return pd.DataFrame({key: np.ravel(value) for key, value in columns.items()}, index=index)
