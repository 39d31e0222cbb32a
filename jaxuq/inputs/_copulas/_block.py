"""Groups of inputs that are independent of each other."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar, backend
from jaxuq._core.errors import InputError, check_type, listing

from .._marginal import with_fields
from ._base import Copula
from ._gaussian import GaussianCopula

Blocks = Sequence[tuple[Sequence[int], Copula | None]]


@storable
class BlockCopula(Copula):
    """A copula for each group of inputs, as in `{("a", "b"): uq.ClaytonCopula(2.0)}`.

    The groups are independent of each other, and so are inputs that no group names.
    """

    blocks: tuple[Copula, ...]
    columns: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)
    labels: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, blocks: Mapping[Any, Copula], *, width: int | None = None) -> None:
        """With a `width`, the groups hold columns of that many inputs in place of names."""
        check_type("blocks", blocks, Mapping, '{("a", "b"): uq.ClaytonCopula(2.0)}')
        if width is not None:
            self.blocks, self.columns = tuple(blocks.values()), tuple(blocks)
            self.width, self.labels = width, None
            return
        labels: list[str] = []
        placed = []
        for names, copula in blocks.items():
            if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
                raise InputError(f'Each block needs names such as ("a", "b"), not {names!r}.')
            check_type(f"The block {names!r}", copula, Copula, "uq.ClaytonCopula(2.0)")
            columns = range(len(labels), len(labels) + len(names))
            labels += names
            if twice := sorted({name for name in names if labels.count(name) > 1}):
                raise InputError(f"The blocks name {listing(twice)} more than once.")
            try:
                placed.append((columns, copula.in_order_of(names)))
            except InputError as error:
                raise InputError(f"The block {names!r}: {error}") from None
        flat = _flattened(placed)
        self.blocks, self.columns = tuple(flat.values()), tuple(flat)
        self.width, self.labels = len(labels), tuple(labels)

    def __repr__(self) -> str:
        return self.describe(self.labels)

    def describe(self, names: Sequence[str] | None = None) -> str:
        names, parts = names or list(map(str, range(self.width))), []
        for columns, block in zip(self.columns, self.blocks, strict=True):
            own = [names[column] for column in columns]
            parts.append(f"({', '.join(own)}): {block.describe(own)}")
        return f"BlockCopula({{{', '.join(parts)}}})"

    @property
    def size(self) -> int:
        return self.width

    @property
    def linked(self) -> Bool[np.ndarray, " d"]:
        linked = np.zeros(self.width, bool)
        for columns, block in zip(self.columns, self.blocks, strict=True):
            linked[list(columns)] = block.linked
        return linked

    def in_order_of(self, names: Sequence[str]) -> Copula | None:
        if self.labels is None:
            return super().in_order_of(names)
        if unknown := [label for label in self.labels if label not in names]:
            raise InputError(
                f"The copula names {listing(unknown)}, but the inputs are {listing(names)}."
            )
        # A column that no block holds is independent.
        return self.subset([self.labels.index(n) if n in self.labels else -1 for n in names])

    def _named(self, names: Sequence[str]) -> Iterator[tuple[Copula, list[str], dict[str, str]]]:
        """Each block, its inputs, and labels that tell its parameters from those of the others."""
        for columns, block in zip(self.columns, self.blocks, strict=True):
            own = [names[column] for column in columns]
            group = f"({', '.join(own)})"
            yield block, own, {p: p if "(" in p else p + group for p in block.parameters(own)}

    def parameters(self, names: Sequence[str]) -> dict[str, Scalar]:
        return {
            labels[name]: value
            for block, own, labels in self._named(names)
            for name, value in block.parameters(own).items()
        }

    def with_parameters(self, names: Sequence[str], values: Mapping[str, Scalar]) -> Copula:
        blocks = tuple(
            block.with_parameters(own, {name: values[label] for name, label in labels.items()})
            for block, own, labels in self._named(names)
        )
        return with_fields(self, {"blocks": blocks})

    def _among(self, columns: Sequence[int]) -> Iterator[tuple[Copula, list[int], list[int]]]:
        """Each block, its places in `columns`, and which of its own columns those are."""
        for own, block in zip(self.columns, self.blocks, strict=True):
            places = [place for place, column in enumerate(columns) if column in own]
            yield block, places, [own.index(columns[place]) for place in places]

    def has_exact_subset(self, columns: Sequence[int]) -> bool:
        return all(block.has_exact_subset(kept) for block, _, kept in self._among(columns))

    def subset(self, columns: Sequence[int]) -> Copula | None:
        placed = [(places, block.subset(kept)) for block, places, kept in self._among(columns)]
        return _simplest(_flattened(placed), len(columns))

    def _parts(self, values: Float[Array, "*n d"]) -> list[tuple[Copula, Array]]:
        pairs = zip(self.columns, self.blocks, strict=True)
        return [(block, values[..., np.array(columns)]) for columns, block in pairs]

    def _with(self, values: Float[Array, "*n d"], parts: list[Array]) -> Float[Array, "*n d"]:
        """`values` with each block's columns replaced by its part."""
        held = [column for columns in self.columns for column in columns]
        source = np.arange(self.width)
        source[held] = self.width + np.arange(len(held))
        return backend(values, parts).concatenate([values, *parts], axis=-1)[..., source]

    def correlate(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        u = self._checked(u)
        return self._with(u, [block.correlate(part) for block, part in self._parts(u)])

    def decorrelate(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        z = self._checked(z)
        return self._with(z, [block.decorrelate(part) for block, part in self._parts(z)])

    def log_density(self, z: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        z = self._checked(z)
        densities = (block.log_density(part) for block, part in self._parts(z))
        return sum(densities, np.zeros(z.shape[:-1]))


def _flattened(blocks: Blocks) -> dict[tuple[int, ...], Copula]:
    flat: dict[tuple[int, ...], Copula] = {}
    for columns, block in blocks:
        if isinstance(block, BlockCopula):
            for inner, part in zip(block.columns, block.blocks, strict=True):
                flat[tuple(columns[column] for column in inner)] = part
        elif block is not None:
            flat[tuple(columns)] = block
    return flat


def _simplest(blocks: dict[tuple[int, ...], Copula], width: int) -> Copula | None:
    """Gaussian blocks become one Gaussian copula, whose conditionals have closed forms."""
    if not blocks:
        return None
    if (whole := blocks.get(tuple(range(width)))) is not None:
        return whole
    correlation: Any = np.eye(width)
    for columns, block in blocks.items():
        if not isinstance(block, GaussianCopula):
            return BlockCopula(blocks, width=width)
        spread = np.eye(width)[:, columns]
        correlation = correlation + spread @ (block.correlation - np.eye(len(columns))) @ spread.T
    return GaussianCopula(correlation)
