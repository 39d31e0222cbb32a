"""What every reduction offers."""

import abc
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import check_count
from jaxuq.inputs import is_constant

from ._encoders import Columns, Encoder
from ._inner import best_dimension
from ._table import Table

_MOST_VARIABLES = 64
_LEAST_RUNS = 4


class Tuned(NamedTuple):
    encoder: Encoder
    # The table's rows as new points would be encoded, which matters where the map has seen `y`.
    z: Float[np.ndarray, "n m"] | None
    description: str


@dataclass(frozen=True)
class Reduction(abc.ABC):
    """`dimension` fixes the number of reduced variables, if the inputs have so many."""

    dimension: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.dimension is not None:
            check_count("dimension", self.dimension)

    def of(self, table: Table) -> Tuned:
        if table.t.shape[1] and len(table.t) >= _LEAST_RUNS and not is_constant(table.y).all():
            tuned = self._tuned(table)
            if tuned.z is None or (np.ptp(tuned.z, axis=0) > 0).all():
                return tuned
        first = Columns.plain(np.append(table.columns.kept, 0)[:1])
        return Tuned(first, None, "one input, since the runs show nothing to choose by")

    @abc.abstractmethod
    def _tuned(self, table: Table) -> Tuned: ...

    def most(self, table: Table) -> int:
        return int(self.dimension or np.clip(len(table.t) // 3, 3, _MOST_VARIABLES))

    def leading(self, z: Float[np.ndarray, "n _"], table: Table) -> int:
        """How many of these variables to keep."""
        z = z[:, : self.most(table)]
        return z.shape[1] if self.dimension else best_dimension(z, table.y)
