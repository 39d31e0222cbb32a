"""Gathering rows that coincide, or nearly."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import HOST, Array, backend, segment_sum
from jaxuq.inputs import compressed_scale, is_constant

# Beyond this, work that takes a millisecond for each column is left out if it can be.
MANY_COLUMNS = 300
_MOST_COMPARED = 100


def site_means(
    values: Float[Array, "n m"],
    site_of_row: Int[Array, " n"],
    count: int,
    weights: Float[Array, "n #m"] | None = None,
) -> Float[Array, "count m"]:
    shares = np.ones((len(values), 1)) if weights is None else weights
    rows = segment_sum(shares, site_of_row, count)
    means = segment_sum(values * shares, site_of_row, count) / rows
    # A second pass makes equal rows give back their exact value.
    deviations = values - backend(means).asarray(means)[site_of_row]
    return means + segment_sum(deviations * shares, site_of_row, count) / rows


def site_slopes(
    gradients: Float[Array, "n d m"] | None, site_of_row: Int[Array, " n"], count: int
) -> Any:
    if gradients is None:
        return None
    means = site_means(gradients.reshape(len(gradients), -1), site_of_row, count)
    return means.reshape(count, *gradients.shape[1:])


def variances_of_rows(
    rows: Float[Array, "n m"], means: Float[Array, "s m"], site_of_row: Int[Array, " n"]
) -> tuple[Float[Array, " m"], Float[Array, " m"]]:
    """The outputs' variance, and the part of it that lies within sites, which count equally."""
    within = site_means((rows - means[site_of_row]) ** 2, site_of_row, len(means)).mean(axis=0)
    return (means - means[:1]).var(axis=0, ddof=int(len(means) > 1)) + within, within


def column_order(sites: Float[np.ndarray, "s d"]) -> Int[np.ndarray, " d"]:
    """One set by the data, since ties, draws and rounding would let a table's order matter."""
    return np.lexsort(sites.argsort(axis=0, kind="stable")[:16])


def unit_coordinates(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Columns on [0, 1], with tails and decades compressed so that the bulk is resolved."""
    if x.shape[1] > MANY_COLUMNS:  # no two rows come close in all of them by chance
        return (x - x.min(axis=0)) / np.where(is_constant(x), np.inf, np.ptp(x, axis=0))
    columns = np.zeros(x.T.shape)
    for index in np.flatnonzero(~is_constant(x)):
        column = compressed_scale(np.sort(x[:, index])).forward(x[:, index], HOST)[0]
        columns[index] = (column - column.min()) / np.ptp(column)
    return columns.T


def rank_coordinates(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Columns on [0, 1], with their distinct values evenly spaced."""
    ranks = np.transpose([np.unique(column, return_inverse=True)[1] for column in x.T])
    return ranks / np.maximum(ranks.max(axis=0), 1)


def _continuous_columns(unit: Float[np.ndarray, "n d"]) -> int:
    levels = np.count_nonzero(np.diff(np.sort(unit.T), axis=1) > 1e-9, axis=1)
    return max(int((levels > 2 * math.sqrt(len(unit))).sum()), 1)


def _clusters(unit: Float[np.ndarray, "n d"], radius: float) -> Int[np.ndarray, " n"]:
    """Each point in turn claims those within `radius`, so a chain of small steps stays apart."""
    n, width = unit.shape
    direction = np.random.default_rng(0).uniform(1, 2, width)
    position = np.vecdot(np.ascontiguousarray(unit), direction / np.sum(direction))
    _, first, copy_of = np.unique(position, return_index=True, return_inverse=True)
    leader = first[copy_of]
    # Close points are close along any direction, which usually leaves few to look at.
    close = np.diff(position[first]) <= radius
    suspects = np.sort(first[np.r_[close, False] | np.r_[False, close]])
    if len(suspects):
        from scipy.spatial import KDTree

        points = unit[suspects]
        tree = KDTree(points)
        free = np.isfinite(tree.query(points, [2], p=np.inf, distance_upper_bound=radius)[0][:, 0])
        owner = np.arange(n)
        for point in np.flatnonzero(free):
            if free[point]:
                near = np.array(tree.query_ball_point(points[point], radius, p=np.inf))
                owner[suspects[near[free[near]]]] = suspects[point]
                free[near] = False
        leader = owner[leader]
    return np.unique(leader, return_inverse=True)[1]


def find_sites(
    unit: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n m"]
) -> Int[np.ndarray, " n"]:
    """One label for rows that are the same point, whatever the order of rows and columns."""
    order = np.lexsort([unit.sum(axis=1).round(9), y[:, y.std(axis=0).argmax()]])
    # So small that rows would hardly ever come this close by chance.
    radius = min(1e-4, 0.2 * (0.01 / len(unit) ** 2) ** (1 / _continuous_columns(unit)))
    return _clusters(unit[order], radius)[np.argsort(order)]


def find_huddles(sites: Float[np.ndarray, "s d"]) -> Int[np.ndarray, " s"]:
    """One label for sites so unusually close that one would give the other away."""
    if sites.shape[1] > _MOST_COMPARED:
        sites = sites[:, column_order(sites)[:: sites.shape[1] // _MOST_COMPARED]]
    unit = unit_coordinates(sites)
    by_chance = 0.05 * len(unit) ** (-1 / _continuous_columns(unit))
    return _clusters(unit, max(by_chance, _gap_around_groups(unit)))


def _gap_around_groups(unit: Float[np.ndarray, "s d"]) -> float:
    """A distance between those within groups of sites, as of one specimen, and those between.

    It is 0 unless many sites have a few neighbours far nearer than chance would put them.
    """
    most = min(len(unit) // 4, 32)
    if most < 3:
        return 0.0
    probes = unit[:: len(unit) // int(np.clip(2e7 // unit.size, 16, 64)) + 1]
    distances = np.array([np.sort(abs(unit - probe).max(axis=1)) for probe in probes])
    logs = np.log(distances[:, 1 : 2 * most + 1] + 1e-12)
    dimension = np.clip(math.log(2) / (np.median(logs[:, -1] - logs[:, most - 1]) + 1e-9), 1, 20)
    steps = np.diff(logs[:, : most + 1], axis=1)
    # Among random points, the k-th step exceeds s with probability exp(-k * dimension * s).
    unlikely = (steps > 1) & (steps * np.arange(1, most + 1) * dimension > 5)
    grouped = np.flatnonzero(unlikely.any(axis=1))
    if len(grouped) < max(len(probes) / 5, 4):
        return 0.0
    last = (steps * unlikely)[grouped].argmax(axis=1)
    return float(np.exp(np.median(logs[grouped, last] + 0.6 * steps[grouped, last])))


def count_conflicts(
    unit: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n m"], site: Int[np.ndarray, " n"]
) -> int:
    """How many sites have outputs farther apart than the distance between their rows explains."""
    count = site.max() + 1
    offset = abs(unit - site_means(unit, site, count)[site]).sum(axis=1, keepdims=True)
    allowed = (100 * site_means(offset, site, count)[site] + 1e-7) * y.std(axis=0) + 1e-14 * abs(y)
    return len(np.unique(site[(abs(y - site_means(y, site, count)[site]) > allowed).any(axis=1)]))
