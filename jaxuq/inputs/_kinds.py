"""Marginals of one kind share one vectorised formula, or 200 inputs would compile 200."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, take_rows

from ._copulas import stacked
from ._marginal import Marginal


class Kinds(eqx.Module):
    """A few arrays, which are far quicker to pass to a compiled program than many numbers."""

    stacks: tuple[Marginal, ...]
    members: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, marginals: Sequence[Marginal]) -> "Kinds":
        kinds: dict[Any, list[int]] = {}
        for column, marginal in enumerate(marginals):
            leaves, structure = jax.tree.flatten(marginal)
            kinds.setdefault((structure, *map(jnp.shape, leaves)), []).append(column)
        members = tuple(map(tuple, kinds.values()))
        return cls(tuple(stacked([marginals[c] for c in own]) for own in members), members)

    def each(self, method: Callable[..., Array], values: Float[Array, "*n d"]) -> jax.Array:
        columns = jnp.moveaxis(values, -1, 0)
        parts = [
            jax.vmap(method)(stack, take_rows(columns, list(own)))
            for stack, own in zip(self.stacks, self.members, strict=True)
        ]
        order = np.argsort(np.concatenate(self.members))
        return jnp.moveaxis(take_rows(jnp.concatenate(parts), order.tolist()), 0, -1)
