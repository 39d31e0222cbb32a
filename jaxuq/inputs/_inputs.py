"""The joint distribution of a model's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend, is_traced
from jaxuq._core.errors import InputError, check_type, listing

from ._copulas import BlockCopula, Copula
from ._discrete import Constant
from ._foreign import as_marginal
from ._inference import infer, tied_columns
from ._kinds import Kinds
from ._marginal import Marginal, with_fields
from ._points import as_points, as_rows


@storable
class Inputs(eqx.Module):
    """Named marginals, in column order, and optionally a copula that joins them."""

    names: tuple[str, ...] = eqx.field(static=True)
    marginals: tuple[Marginal, ...]
    copula: Copula | None
    # The length of the table from which they were inferred. `fit` then takes its rows for a table.
    table_rows: float | None = None
    # The inputs of which these are a subset, if the copula can only approximate that margin.
    whole: "Inputs | None" = None
    # Inputs that were linear functions of others in that table, which no copula keeps exactly.
    tied: tuple[str, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        marginals: Mapping[str, Any],
        copula: Copula | None = None,
        *,
        table_rows: float | None = None,
        whole: "Inputs | None" = None,
        tied: Sequence[str] = (),
    ) -> None:
        check_type("marginals", marginals, Mapping, '{"load": uq.Normal(mean=10, std=2)}')
        if not marginals or not all(isinstance(name, str) for name in marginals):
            raise InputError("Inputs needs at least one marginal, and each name must be text.")
        self.names = tuple(map(str, marginals))
        self.marginals = tuple(as_marginal(m, f"Input {name!r}") for name, m in marginals.items())
        if copula is not None:
            check_type("copula", copula, Copula, "uq.GaussianCopula(correlation)")
            copula = copula.in_order_of(self.names)
        if copula is not None and not is_traced(copula):
            linked = copula.linked
            for name, marginal, link in zip(self.names, self.marginals, linked, strict=True):
                if link and isinstance(marginal, Constant):
                    raise InputError(
                        f"Input {name!r} is constant, so it cannot be correlated. A "
                        "uq.BlockCopula can leave it out."
                    )
            copula = copula if linked.any() else None
        self.copula, self.table_rows, self.whole = copula, table_rows, whole
        self.tied = tuple(tied)

    @classmethod
    def from_data(
        cls,
        x: Any,
        names: Sequence[str] | None = None,
        *,
        marginals: str | Mapping[str, Any] = "kernel",
        copula: str | Copula = "gaussian",
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    ) -> "Inputs":
        """The distribution that an array or a DataFrame suggests.

        `marginals` is "kernel" or "parametric". It may also map names to either or to a given
        marginal, and the other columns then get "kernel". `copula` is "gaussian", "vine",
        "independent" or a given copula. `bounds` maps names to `(low, high)`, with None for an
        open end. Columns of a few values become `Discrete`.
        """
        rows, names = as_rows(x, names)
        found, joint = infer(rows, names, marginals, copula, bounds)
        tied = [names[column] for column in tied_columns(rows)] if joint is not None else ()
        return cls(found, joint, table_rows=float(len(rows)), tied=tied)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> Marginal:
        return self.marginals[self.index(name)]

    def __repr__(self) -> str:
        lines = "".join(
            f"  {n!r}: {_one_line(m)},\n" for n, m in zip(self.names, self.marginals, strict=True)
        )
        if self.copula is None:
            return f"Inputs({{\n{lines}}})"
        return f"Inputs({{\n{lines}}}, copula={self.copula.describe(self.names)})"

    def require_distribution(self) -> None:
        """Raises if these are mere names."""

    def index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"There is no input {name!r}. The inputs are {listing(self.names)}.")
        return self.names.index(name)

    @property
    def varying(self) -> list[int]:
        """The columns that are not constant."""
        return [
            i for i, marginal in enumerate(self.marginals) if not isinstance(marginal, Constant)
        ]

    @property
    def independent(self) -> "Inputs":
        """The same marginals without a copula."""
        return Inputs(dict(zip(self.names, self.marginals, strict=True)))

    def subset(self, names: Sequence[str]) -> "Inputs":
        """The joint distribution of these inputs alone, in this order."""
        kept = [self.index(name) for name in names]
        if len(set(kept)) < len(kept):
            raise InputError(f"names has repeats: {listing(names)}.")
        copula = self.copula and self.copula.subset(kept)
        exact = self.copula is None or self.copula.has_exact_subset(kept)
        whole = self.whole if exact or self.whole is not None else self
        marginals = {name: self[name] for name in names}
        tied = self.tied if set(self.tied) <= set(names) else ()
        return Inputs(marginals, copula, table_rows=self.table_rows, whole=whole, tied=tied)

    def joined(self, marginals: Mapping[str, Any]) -> "Inputs":
        """These inputs, followed by others that are independent of them."""
        if taken := [name for name in marginals if name in self.names]:
            raise InputError(f"There is an input {listing(taken)} already.")
        every = dict(zip(self.names, self.marginals, strict=True)) | dict(marginals)
        copula = self.copula and BlockCopula({self.names: self.copula})
        whole = self.whole and self.whole.joined(marginals)
        return Inputs(every, copula, whole=whole, tied=self.tied)

    def for_sampling(self) -> tuple["Inputs", list[int]]:
        """Inputs to draw from, and the columns of a draw that have exactly this distribution."""
        if self.whole is None:
            return self, list(range(len(self)))
        # These very marginals, so that derivatives by their parameters reach the draws.
        marginals = tuple((self if n in self.names else self.whole)[n] for n in self.whole.names)
        whole = with_fields(self.whole, {"marginals": marginals})
        return whole, list(map(whole.index, self.names))

    def unpack(self, x: Float[Array, "*n d"]) -> dict[str, Float[Array, "*n"]]:
        """The columns of `x` by name, as in `f(**inputs.unpack(x))`."""
        x = as_points(x, self.names)
        return {name: x[..., column] for column, name in enumerate(self.names)}

    def from_normal(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Inputs from independent standard normals."""
        u = as_points(u, self.names)
        return self.from_scores(u if self.copula is None else self.copula.correlate(u))

    def to_normal(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        if self.copula is None:
            return self._each(Marginal.to_normal, x)
        return self.copula.decorrelate(self.scores(x))

    def from_scores(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Inputs from their own normal scores, which the copula correlates."""
        return self._each(Marginal.from_normal, z)

    def from_uniform(self, p: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Inputs from independent uniforms on (0, 1)."""
        if self.copula is None:
            return self._each(Marginal.quantile, p)
        return self.from_normal(backend(p).ndtri(as_floats("p", p)))

    def log_pdf(self, x: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        total = self._each(Marginal.log_pdf, x).sum(-1)
        if self.copula is None:
            return total
        return total + self.copula.log_density(self.scores(x))

    def scores(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Each input's own normal score, kept finite at the ends of a support."""
        z = self._each(Marginal.to_normal, x)
        xp = backend(z)
        return xp.where(xp.isinf(z), 8 * xp.sign(z), z)

    def _each(self, method: Callable[..., Array], values: Any) -> Float[Array, "*n d"]:
        values = as_points(values, self.names)
        if is_traced(self.marginals, values):
            return Kinds.of(self.marginals).each(method, values)
        pairs = zip(self.marginals, np.moveaxis(values, -1, 0), strict=True)
        return np.stack([method(*pair) for pair in pairs], -1)

    def normal_kernel(self) -> Callable[[Float[Array, "n d"]], Float[Array, "n d"]]:
        """`from_normal` as a pytree of few leaves, for a program that is called very often."""
        return Partial(_from_normal, Kinds.of(self.marginals), self.copula)


def _from_normal(kinds: Kinds, copula: Copula | None, u: Float[Array, "n d"]) -> Array:
    return kinds.each(Marginal.from_normal, u if copula is None else copula.correlate(u))


def _one_line(marginal: Marginal) -> str:
    return " ".join(repr(marginal).split()).replace("( ", "(").replace(" )", ")")


def check_inputs(inputs: Any) -> None:
    check_type("inputs", inputs, Inputs, 'uq.Inputs({"load": uq.Normal(mean=10, std=2)})')
    inputs.require_distribution()
