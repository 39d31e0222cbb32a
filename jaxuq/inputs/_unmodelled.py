"""The inputs of a table that is too wide for their distribution to be inferred."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jaxuq._core.archive import storable
from jaxuq._core.errors import InputError

from ._inputs import Inputs


@storable
class Unmodelled(Inputs):
    """Names alone. Whatever needs more is refused."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.marginals, self.tied = tuple(names), (), ()
        self.copula = self.table_rows = self.whole = None

    def __repr__(self) -> str:
        return f"Unmodelled({len(self):,} inputs)"

    def subset(self, names: Sequence[str]) -> "Unmodelled":
        return Unmodelled(names)

    def joined(self, marginals: Mapping[str, Any]) -> "Unmodelled":
        return Unmodelled((*self.names, *marginals))

    def require_distribution(self) -> NoReturn:
        raise InputError(
            f"The table was too wide to infer a distribution of its {len(self):,} columns. "
            "uq.moments and uq.propagate resample the reduced variables instead. For anything "
            "else, use model.reduced, which is a surrogate of those, or give inputs yourself."
        )

    def __getitem__(self, name: str) -> NoReturn:
        self.require_distribution()

    def _each(self, *_: Any) -> NoReturn:
        self.require_distribution()
