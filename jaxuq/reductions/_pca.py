"""Principal components."""

from dataclasses import dataclass

import numpy as np

from ._reduction import Reduction, Tuned
from ._table import Table


@dataclass(frozen=True)
class PCA(Reduction):
    """The leading principal components: the choice for fields and signals that are smooth."""

    def _tuned(self, table: Table) -> Tuned:
        size = self.leading(table.scores, table)
        return Tuned(table.linear_map(np.eye(size)), None, f"{size} principal components")
