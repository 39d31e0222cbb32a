"""Principal components."""

from dataclasses import dataclass

import numpy as np

from jaxuq._core.errors import check_choice

from ._reduction import Reduction, Tuned
from ._table import Table


@dataclass(frozen=True)
class PCA(Reduction):
    """The leading principal components: the choice for fields and signals that are smooth.

    With `weighted`, each input's variance counts in proportion to its slope in a ridge regression.
    The components then resolve the part of a field that the output feels.
    """

    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("weighted", self.weighted, [False, True])

    def _tuned(self, table: Table) -> Tuned:
        table = _by_slopes(table) if self.weighted else table
        size = self.leading(table.scores, table)
        description = f"{size} {'weighted ' * self.weighted}principal components"
        return Tuned(table.linear_map(np.eye(size)), None, description)


def _by_slopes(table: Table) -> Table:
    scores, width = table.scores, table.t.shape[1]
    coefficients = scores.T @ table.y / ((scores**2).sum(axis=0) + width / 100)[:, None]
    slopes = np.linalg.norm(table.linear_map(coefficients).weights, axis=1)
    return table.weighted(np.arange(width), np.sqrt(slopes / (slopes.mean() + 1e-300) + 0.05))
