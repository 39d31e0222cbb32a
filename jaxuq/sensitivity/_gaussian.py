"""Exact conditional draws under a Gaussian copula."""

import numpy as np
from jaxtyping import Bool, Float

from jaxuq.inputs import Inputs

from ._cells import Cells, normal_between
from ._conditionals import Conditionals, Held, Orders, Points, Redrawn, room_after

Columns = Float[np.ndarray, "d n"]

_MOST_SLOPES = 2**22
_MOST_SWEEPS = 32
_FORGOTTEN = 0.01


class Gaussian(Conditionals):
    """In normal scores, B's departure from its conditional mean replaces A's."""

    def __init__(
        self, inputs: Inputs, correlation: Float[np.ndarray, "d d"], rng: np.random.Generator
    ) -> None:
        super().__init__(inputs)
        self._correlation, self._precision = correlation, np.linalg.inv(correlation)
        self._cells, self._rng = Cells(inputs), rng
        self._known: dict[bytes, Float[np.ndarray, "d*s d"]] = {}
        self._loose = self._cells.discrete & (np.count_nonzero(correlation, axis=0) > 1)
        if self._loose.any():
            self.affordable_orders = 16

    def redrawn(self, a: Points, b: Points, held: Held) -> Redrawn:
        points = room_after(a, b, len(held))
        by_input = np.moveaxis(points, -1, 0)
        many = 8 * len(by_input) < len(held) <= _MOST_SLOPES // len(by_input) ** 2
        if many and held.shape[1:3] == (1, 1) and not self._loose.any():
            # So many sets leave few points for each, and one product serves them all.
            gap = (a - b).reshape(-1, len(by_input)).T
            shifts = (self._regressions(held[:, 0, 0]) @ gap).reshape(by_input[:, 2:].shape)
            np.add(by_input[:, 1:2], shifts, out=by_input[:, 2:])
            return Redrawn(points)
        for s, r, g in np.ndindex(held.shape[:3]):
            # An axis of length one stands for all of its groups.
            group = by_input[:, :, r :: held.shape[1], g :: held.shape[2]]
            start, other = (group[:, i].reshape(len(group), -1) for i in (0, 1))
            z = self._drawn(self._within_cells(start, held[s, r, g]), other, held[s, r, g])
            group[:, 2 + s] = z.reshape(group[:, 0].shape)
        return Redrawn(points)

    def _regressions(self, held: Bool[np.ndarray, "s d"]) -> Float[np.ndarray, "d*s d"]:
        if (key := held.tobytes()) not in self._known:
            both = held[:, :, None] & held[:, None]
            among = np.where(both, self._correlation, np.eye(held.shape[1]))
            slopes = np.linalg.solve(among, self._correlation * held[:, :, None])
            self._known[key] = slopes.transpose(2, 0, 1).reshape(-1, held.shape[1])
        return self._known[key]

    def _drawn(self, a: Columns, b: Columns, held: Bool[np.ndarray, " d"]) -> Columns:
        # Two forms of one formula. Each solves for the smaller side.
        if 2 * held.sum() <= len(held):
            rows, kept = self._correlation[held], a[held]
            z = b + np.dot(np.linalg.solve(rows[:, held], rows).T, kept - b[held])
            z[held] = kept
        else:
            rows, z = self._precision[~held], a.copy()
            z[~held] += np.linalg.solve(rows[:, ~held], rows) @ (b - a)
        return z

    def _within_cells(self, z: Columns, held: Bool[np.ndarray, " d"]) -> Columns:
        """Held discrete inputs' scores, drawn afresh given all held values by Gibbs sweeps."""
        columns = np.flatnonzero(held & self._loose).tolist()
        if not columns:
            return z
        precision = np.zeros_like(self._correlation)
        precision[np.ix_(held, held)] = np.linalg.inv(self._correlation[np.ix_(held, held)])
        # What a sweep would remember if there were no cells, whose walls only help it forget.
        block = precision[np.ix_(columns, columns)]
        memory = abs(np.linalg.eigvals(np.linalg.solve(np.tril(block), np.triu(block, 1)))).max()
        z, ends = z.copy(), [self._cells.ends(column, z[column]) for column in columns]
        for sweep in range(1, _MOST_SWEEPS + 1):
            for column, (low, high) in zip(columns, ends, strict=True):
                std = precision[column, column] ** -0.5
                mean = z[column] - precision[column] @ z * std**2
                z[column] = mean + std * normal_between(
                    (low - mean) / std, (high - mean) / std, self._rng.random(len(mean))
                )
            if memory**sweep < _FORGOTTEN:
                break
        return z

    def nested(self, a: Points, b: Points, orders: Orders) -> Redrawn:
        if self._loose.any():
            return super().nested(a, b, orders)
        # One Cholesky factor in a group's order holds the regressions on all its leading sets.
        factor = np.linalg.cholesky(self._correlation[orders[..., None], orders[..., None, :]])
        gap = np.take_along_axis(a - b, orders[:, :, None], axis=-1)
        innovations = np.linalg.solve(factor, gap.swapaxes(2, 3))
        loadings = np.zeros((*orders.shape, a.shape[-1]))
        np.put_along_axis(loadings, orders[:, :, None], factor.swapaxes(2, 3), axis=-1)
        points = room_after(a, b, orders.shape[-1] - 1)
        np.einsum("rgkn,rgkd->krgnd", innovations[:, :, :-1], loadings[:, :, :-1], out=points[2:])
        for place in range(2, len(points)):
            points[place] += points[place - 1]
        return Redrawn(points)
