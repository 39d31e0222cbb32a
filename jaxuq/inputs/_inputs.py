"""The joint distribution of a model's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend, is_traced, take_rows
from jaxuq._core.errors import InputError, check_type, listing

from ._copula import GaussianCopula
from ._density import infer_marginal
from ._discrete import Constant
from ._foreign import as_marginal
from ._marginal import Marginal
from ._points import as_points, as_rows


@storable
class Inputs(eqx.Module):
    """Named marginals, in column order, and optionally a copula that joins them."""

    names: tuple[str, ...] = eqx.field(static=True)
    marginals: tuple[Marginal, ...]
    copula: GaussianCopula | None

    def __init__(self, marginals: Mapping[str, Any], copula: GaussianCopula | None = None) -> None:
        check_type("marginals", marginals, Mapping, '{"load": uq.Normal(mean=10, std=2)}')
        if not marginals or not all(isinstance(name, str) for name in marginals):
            raise InputError("Inputs needs at least one marginal, and each name must be text.")
        self.names = tuple(map(str, marginals))
        self.marginals = tuple(as_marginal(m, f"Input {name!r}") for name, m in marginals.items())
        if copula is not None:
            check_type("copula", copula, GaussianCopula, "uq.GaussianCopula(correlation)")
            copula = copula.in_order_of(self.names)
            if not is_traced(copula):
                linked = np.count_nonzero(copula.correlation, axis=0) > 1
                for name, marginal, link in zip(self.names, self.marginals, linked, strict=True):
                    if link and isinstance(marginal, Constant):
                        raise InputError(f"Input {name!r} is constant, so it cannot be correlated.")
                copula = copula if linked.any() else None
        self.copula = copula

    @classmethod
    def from_data(cls, x: Any, names: Sequence[str] | None = None) -> "Inputs":
        """Kernel-density marginals and a Gaussian copula, from an array or a DataFrame."""
        rows, names = as_rows(x, names)
        marginals = dict(zip(names, map(infer_marginal, rows.T), strict=True))
        if len(marginals) < len(names):
            raise InputError(f"names has repeats: {listing(names)}.")
        return cls(marginals, GaussianCopula.from_data(rows))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> Marginal:
        return self.marginals[self.index(name)]

    def __repr__(self) -> str:
        lines = "".join(
            f"  {n!r}: {m!r},\n" for n, m in zip(self.names, self.marginals, strict=True)
        )
        return f"Inputs({{\n{lines}}}{'' if self.copula is None else ', copula=GaussianCopula'})"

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
        kept = np.array([self.index(name) for name in names], dtype=int)
        copula = self.copula and GaussianCopula(self.copula.correlation[kept][:, kept])
        return Inputs({name: self[name] for name in names}, copula)

    def unpack(self, x: Float[Array, "*n d"]) -> dict[str, Float[Array, "*n"]]:
        """The columns of `x` by name, as in `f(**inputs.unpack(x))`."""
        x = as_points(x, self.names)
        return {name: x[..., column] for column, name in enumerate(self.names)}

    def from_normal(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """Inputs from independent standard normals."""
        u = as_points(u, self.names)
        return self.from_scores(u if self.copula is None else self.copula.correlate(u))

    def to_normal(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        z = self._each(Marginal.to_normal, x)
        return z if self.copula is None else self.copula.decorrelate(z)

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
        columns = backend(values).moveaxis(values, -1, 0)
        if not is_traced(self.marginals, values):
            return np.stack(
                [method(*pair) for pair in zip(self.marginals, columns, strict=True)], -1
            )
        # Marginals of one kind share one vectorised formula, or 200 inputs would compile 200.
        kinds: dict[Any, list[int]] = {}
        for column, marginal in enumerate(self.marginals):
            leaves, structure = jax.tree.flatten(marginal)
            kinds.setdefault((structure, *map(jnp.shape, leaves)), []).append(column)
        parts = []
        for members in kinds.values():
            stacked = jax.tree.map(_stack, *(self.marginals[column] for column in members))
            parts.append(jax.vmap(method)(stacked, take_rows(columns, members)))
        order = np.argsort([column for members in kinds.values() for column in members])
        return jnp.moveaxis(take_rows(jnp.concatenate(parts), order.tolist()), 0, -1)


def _stack(*leaves: Any) -> Array:
    return backend(leaves).stack(leaves)


def check_inputs(inputs: Any) -> None:
    check_type("inputs", inputs, Inputs, 'uq.Inputs({"load": uq.Normal(mean=10, std=2)})')
    inputs.require_distribution()
