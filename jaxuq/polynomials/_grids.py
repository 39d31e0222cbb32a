"""Gauss grids and Smolyak's sums of them, with the linear map from values to coefficients.

A grid of level l along an input has l + 1 nodes, and gives the degrees up to l exactly. A sparse
grid adds the projections of many small grids, each on its own terms, so that no term of the sum
aliases onto another (Constantine, Eldred and Phipps, 2012).
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, segment_sum
from jaxuq.inputs import Discrete, Inputs

from ._families import Families
from ._indices import key_weights, keys, truncated


@storable
class Batch(eqx.Module):
    """Tensor grids of one shape, with an axis for each input along which they have two nodes."""

    weights: Float[Array, " g"]
    transforms: tuple[Float[Array, "g degree node"], ...]
    points: Int[Array, "g *shape"]
    terms: Int[Array, "g *shape"]


def project(
    batches: tuple[Batch, ...], values: Float[Array, "points m"], terms: int
) -> Float[Array, "terms m"]:
    xp, parts = backend(batches, values), []
    # Without its offset, a constant output gets coefficients of exactly zero.
    offset, values = values[:1], xp.asarray(values - values[:1])
    for batch in batches:
        count = len(batch.weights)
        part = values[batch.points.reshape(count, -1)] * batch.weights[:, None, None]
        done = 1
        for transform in batch.transforms:
            part = transform[:, None] @ part.reshape(count, done, transform.shape[2], -1)
            done *= transform.shape[1]
        parts.append(part.reshape(-1, values.shape[1]))
    places = xp.concatenate([batch.terms.ravel() for batch in batches])
    sums = segment_sum(xp.concatenate(parts), places, terms)
    return xp.concatenate([sums[:1] + offset, sums[1:]])


def masses(batches: tuple[Batch, ...], points: int) -> Float[np.ndarray, " points"]:
    """The grids' own quadrature weights, averaged: how much of the inputs each point stands for."""
    total = np.zeros(points)
    for batch in batches:
        weights = math.prod(_along_axes([abs(transform[:, 0]) for transform in batch.transforms]))
        total += np.bincount(np.ravel(batch.points), np.ravel(weights), points)
    return total / total.sum()


class Grid(NamedTuple):
    points: Float[np.ndarray, "n d"]
    indices: Int[np.ndarray, "terms d"]
    batches: tuple[Batch, ...]
    degree: int
    sparse: bool


def _combination_weight(free: int, spare: int) -> int:
    """Of a grid that could be refined along `free` inputs, by `spare` levels in all."""
    return (-1) ** spare * math.comb(free - 1, spare) if free else 1


def grid_size(caps: list[int], degree: int, sparse: bool) -> int:
    """The points of the tensor grids, with those that they share counted each time."""
    if not sparse:
        return math.prod(cap + 1 for cap in caps)
    # By the sum of the levels, and by how many inputs are below their caps (up to degree + 1).
    sizes = {(0, 0): 1}
    for cap in caps:
        before, sizes = sizes, {}
        for (total, free), size in before.items():
            for level in range(min(cap, degree - total) + 1):
                place = total + level, min(free + (level < cap), degree + 1)
                sizes[place] = sizes.get(place, 0) + size * (level + 1)
    return sum(n for (total, free), n in sizes.items() if _combination_weight(free, degree - total))


def _rule(
    families: Families, inputs: Inputs, level: int
) -> tuple[Float[np.ndarray, "d node"], Float[np.ndarray, "d degree node"]]:
    """Each input's nodes by Golub and Welsch's method, and their map to its coefficients."""
    size, steps = level + 1, np.arange(level + 1)
    jacobi = np.zeros((len(inputs), size, size))
    jacobi[:, steps, steps] = families.a[:size].T
    jacobi[:, steps[1:], steps[:-1]] = families.b[:level].T
    germs = np.linalg.eigvalsh(jacobi)
    # Symmetric rules then share their middle node exactly.
    middle = families.a[0][:, None]
    germs = np.where(abs(germs - middle) < 1e-9 * families.b[0][:, None], middle, germs)
    nodes = families.points(germs).T
    for column, marginal in enumerate(inputs.marginals):
        if isinstance(marginal, Discrete) and level <= families.max_degree[column]:
            own = families.germs_along(column, marginal.values)[column]
            chosen = _nearest_distinct(germs[column], own)
            nodes[column], germs[column] = marginal.values[chosen], own[chosen]
    values = families.table(germs).reshape(-1, *germs.shape)[:size].transpose(1, 2, 0)
    values[families.max_degree < level] = np.eye(size)
    # Scaled by the roots of the Gauss weights the matrix is orthogonal, so its inverse is exact.
    roots = 1 / np.linalg.norm(values, axis=2)
    return nodes, np.linalg.inv(values * roots[:, :, None]) * roots[:, None]


def _nearest_distinct(
    wanted: Float[np.ndarray, " k"], allowed: Float[np.ndarray, " values"]
) -> Int[np.ndarray, " k"]:
    """A discrete input can be run only at its values. Ties go to the lower, in any units."""
    from scipy.optimize import linear_sum_assignment

    if len(wanted) == len(allowed):
        return np.arange(len(wanted))
    return linear_sum_assignment((wanted[:, None] - 1e-7 - allowed[None]) ** 2)[1]


def _along_axes(parts: Any) -> Any:
    """For arrays of shape (g, n), each with its second axis in a place of its own."""
    return np.broadcast_arrays(
        *(
            part.reshape(len(part), *(-1 if other == axis else 1 for other in range(len(parts))))
            for axis, part in enumerate(parts)
        )
    )


def grid(families: Families, inputs: Inputs, degree: int, sparse: bool) -> Grid:
    """`families` must reach one degree further. Points are sorted, the last input fastest."""
    caps, width = np.minimum(families.max_degree, degree), len(inputs)
    if sparse:
        indices: Any = truncated(tuple(caps.tolist()), degree, 1.0, None, 2**31)
        free, spare = (indices < caps).sum(axis=1), degree - indices.sum(axis=1)
        weights = np.array(list(map(_combination_weight, free.tolist(), spare.tolist())), float)
        levels, weights = indices[weights != 0], weights[weights != 0]
    else:
        varying = np.flatnonzero(caps)
        box = np.indices((caps[varying] + 1).tolist())
        indices = np.zeros((math.prod(caps + 1), width), np.int8)
        indices[:, varying] = box.reshape(-1, len(indices)).T
        indices = indices[np.argsort(indices.sum(axis=1), kind="stable")]
        levels, weights = caps[None], np.ones(1)
    rules = {level: _rule(families, inputs, level) for level in {0, *np.unique(levels).tolist()}}
    # Grids are sorted by shape, each with its axes from the highest level down.
    axes = np.argsort(-levels, axis=1, kind="stable")[:, : max((levels > 0).sum(axis=1).max(), 1)]
    shapes, shape_of = np.unique(np.take_along_axis(levels, axes, 1), axis=0, return_inverse=True)
    known, blocks, batches, count = keys(indices), [], [], 0
    by_key = known.argsort()
    for number, shape in enumerate(shapes.tolist()):
        own = shape_of.ravel() == number
        pairs = list(zip([k for k in shape if k] or [0], axes[own].T, strict=False))
        nodes = _along_axes([rules[k][0][columns] for k, columns in pairs])
        block = np.tile(rules[0][0].T, (own.sum(), nodes[0][0].size, 1))
        for (_, columns), values in zip(pairs, nodes, strict=True):
            block[np.arange(len(block)), :, columns] = values.reshape(len(block), -1)
        hashes = sum(_along_axes([np.outer(key_weights(width)[c], range(k + 1)) for k, c in pairs]))
        terms = by_key[known.searchsorted(hashes, sorter=by_key)]
        rows = count + np.arange(terms.size).reshape(terms.shape)
        batches.append((weights[own], tuple(rules[k][1][c] for k, c in pairs), rows, terms))
        blocks.append(block.reshape(-1, width))
        count += terms.size
    every = np.concatenate(blocks)
    order = np.lexsort(every.T[::-1])
    every = every[order]
    new = np.r_[True, (every[1:] != every[:-1]).any(axis=1)]
    point = (np.cumsum(new) - 1)[order.argsort()]
    merged = tuple(Batch(w, t, point[rows], terms) for w, t, rows, terms in batches)
    return Grid(every[new], indices, merged, degree, sparse)
