"""Random fields as sums of modes with independent standard normal weights."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats, first_bad_row
from jaxuq._core.errors import InputError, check_count, check_type
from jaxuq.inputs import Inputs, LogNormal, Normal, as_points
from jaxuq.kernels import Kernel

_MOST_NODES = 5000
_USUAL_NODES = 1600


@dataclass(frozen=True, eq=False)
class RandomField:
    """A Gaussian field of mean 0, whose variance is 1 less what the truncation left out."""

    modes: Float[np.ndarray, "terms points"]
    inputs: Inputs

    @classmethod
    def eole(
        cls, points: Any, nodes: Any, kernel: Kernel, lengths: Any, explained: float = 0.99
    ) -> "RandomField":
        """Li and Der Kiureghian's expansion: the best linear estimate from values at `nodes`.

        They should lie less than half a length apart. `explained` is the share of the variance
        at the nodes that is kept.
        """
        nodes = _places("nodes", nodes)
        return cls._of(
            _places("points", points), nodes, np.ones(len(nodes)), kernel, lengths, explained
        )

    @classmethod
    def karhunen_loeve(
        cls,
        points: Any,
        kernel: Kernel,
        lengths: Any,
        explained: float = 0.99,
        order: int | None = None,
    ) -> "RandomField":
        """The fewest modes that hold `explained` of the variance over the box around `points`.

        They come from Nyström's method, with `order` Gauss nodes along each side.
        """
        points = _places("points", points)
        sides = int(np.count_nonzero(np.ptp(points, axis=0))) or 1
        usual = min(round(_USUAL_NODES ** (1 / sides)), 400)
        order = usual if order is None else check_count("order", order)
        _check_size(order**sides)
        roots, shares = np.polynomial.legendre.leggauss(order)
        rules = [
            (low + (high - low) * (roots + 1) / 2, shares) if high > low else ([low], [1.0])
            for low, high in zip(points.min(axis=0), points.max(axis=0), strict=True)
        ]
        nodes, weights = (
            np.stack(np.meshgrid(*parts), -1).reshape(-1, len(rules))
            for parts in zip(*rules, strict=True)
        )
        return cls._of(points, nodes, weights.prod(axis=1), kernel, lengths, explained)

    @classmethod
    def _of(
        cls,
        points: Float[np.ndarray, "p k"],
        nodes: Float[np.ndarray, "q k"],
        weights: Float[np.ndarray, " q"],
        kernel: Kernel,
        lengths: Any,
        explained: float,
    ) -> "RandomField":
        check_type("kernel", kernel, Kernel, "uq.kernels.Gaussian()")
        _check_size(len(nodes))
        scale = as_floats("lengths", lengths)
        if scale.size not in (1, points.shape[1]) or not ((scale > 0) & (scale < np.inf)).all():
            raise InputError(f"lengths must be one positive number, or one an axis, not {lengths}.")
        if nodes.shape[1] != points.shape[1]:
            raise InputError("points and nodes must have the same number of coordinates.")
        if not (isinstance(explained, numbers.Real) and 0 < explained <= 1):
            raise InputError(f"explained must be above 0 and at most 1, not {explained!r}.")
        roots = np.sqrt(weights)
        values, vectors = np.linalg.eigh(kernel(nodes, nodes, scale) * np.outer(roots, roots))
        values, vectors = values[::-1], vectors[:, ::-1]
        enough = np.searchsorted(np.cumsum(values), explained * values.sum()) + 1
        terms = min(enough, np.count_nonzero(values > 1e-13 * values[0]))
        loadings = vectors[:, :terms] * np.outer(roots, values[:terms] ** -0.5)
        strips = np.array_split(points, math.ceil(len(points) / 1024))
        modes = np.vstack([kernel(strip, nodes, scale) @ loadings for strip in strips]).T
        if (held := (modes**2).sum(axis=0).mean()) < 0.9 * explained:
            raise InputError(
                f"{len(nodes):,} nodes are too far apart for these lengths: the modes hold "
                f"{held:.0%} of the variance. Give more nodes or a higher order, up to "
                f"{_MOST_NODES:,} nodes, or lower explained."
            )
        return cls(modes, Inputs({f"mode{i + 1}": Normal(0, 1) for i in range(terms)}))

    @property
    def variance(self) -> Float[np.ndarray, " points"]:
        return (self.modes**2).sum(axis=0)

    def __call__(self, weights: Float[Array, "*n terms"]) -> Float[Array, "*n points"]:
        return as_points(weights, self.inputs.names) @ self.modes

    def lognormal(
        self, weights: Float[Array, "*n terms"], mean: float, std: float
    ) -> Float[Array, "*n points"]:
        """The field whose logarithm is a multiple of this one, with this mean and deviation."""
        return LogNormal(mean, std).from_normal(self(weights))

    def __repr__(self) -> str:
        return "RandomField({} modes at {} points)".format(*self.modes.shape)


def _places(name: str, value: Any) -> Float[np.ndarray, "n k"]:
    places = as_floats(name, value)
    places = places[:, None] if places.ndim == 1 else places
    if places.ndim != 2 or not places.size or first_bad_row(places):
        raise InputError(f"{name} must be finite coordinates, of shape (n,) or (n, axes).")
    return places


def _check_size(nodes: int) -> None:
    if nodes > _MOST_NODES:
        raise InputError(f"An expansion takes at most {_MOST_NODES:,} nodes, not {nodes:,}.")
