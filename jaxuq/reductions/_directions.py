"""Directions along which the output varies, by Gauss-Newton steps on the cheap surrogate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import check_choice

from ._inner import INNER_RUNS, descend, gaussian, weighted
from ._lasso import lasso_ranking
from ._reduction import Reduction, Tuned
from ._table import Table, spectrum

_MOST_DIRECTIONS = 6
_MOST_STEPS = 25
# About the least error of the cheap surrogate.
_EXACT = 1e-7
_PENALTIES = 10.0 ** np.arange(-12, 2.1, 0.5)


@dataclass(frozen=True)
class Directions(Reduction):
    """A few linear combinations: the choice when many inputs act together, as through a sum.

    `sparse` expects most inputs to have no part in them, and then needs far fewer runs.
    """

    sparse: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sparse", self.sparse, [False, True])

    def _tuned(self, table: Table) -> Tuned:
        if self.sparse:
            places, sizes = lasso_ranking(table.t, table.y, np.ones(table.t.shape[1]))
            kept = sizes > 1e-3 * sizes[0]
            table = table.weighted(places[kept], np.sqrt(sizes[kept] / sizes[0]))
        scores, sizes = table.scores, table.y.var(axis=0)
        outputs = np.flatnonzero(sizes >= 1e-3 * sizes.max())
        most = min(self.dimension or _MOST_DIRECTIONS, scores.shape[1])
        found = [_pursue(scores, table.y[:, [q]], most, bool(self.dimension)) for q in outputs]
        weights, z = (np.hstack(parts) for parts in zip(*(f[:2] for f in found), strict=True))
        if len(found) > 1:  # outputs may share their directions
            steepness = np.concatenate([np.linalg.norm(f.slopes, axis=0) for f in found]) + 1e-100
            axes = steepness[:, None] * spectrum((z * steepness).T)[0] / steepness.max()
            axes = axes[:, : self.leading(z @ axes, table)]
            weights, z = weights @ axes, z @ axes
        kind = "sparse" if self.sparse else "fitted"
        return Tuned(table.linear_map(weights), z, f"{z.shape[1]} {kind} directions")


class _Ridge(NamedTuple):
    """`z` has each row's variables under weights that were fitted without that row."""

    weights: Float[np.ndarray, "r m"]
    z: Float[np.ndarray, "n m"]
    residuals: Float[np.ndarray, "n 1"]
    slopes: Float[np.ndarray, "n m"]
    settings: Any

    @property
    def error(self) -> float:
        return float(np.mean(self.residuals**2))

    def turned(self) -> "_Ridge":
        """So that the first variable has the steepest slopes, and the last the gentlest."""
        axes = np.linalg.eigh(self.slopes.T @ self.slopes)[1][:, ::-1]
        return self._replace(
            weights=self.weights @ axes, z=self.z @ axes, slopes=self.slopes @ axes
        )


def _pursue(
    scores: Float[np.ndarray, "n r"], y: Float[np.ndarray, "n 1"], most: int, exactly: bool
) -> _Ridge:
    """One direction after another, for as long as they pay."""
    y, flat = y - y.mean(), np.ones(y.shape)
    best = _converged(scores, y, _linked(scores, y, *_step(scores, y, flat)))
    if best.error > 0.3 * y.var():  # perhaps it is even, with no slope to follow
        bent = _with_bend(scores, y, np.zeros((scores.shape[1], 0)), np.zeros((len(y), 0)), y)
        best = bent if bent.error < 0.8 * best.error else best
    for _ in range(most - 1):
        wider = (
            _with_bend(scores, y, *best[:3]) if exactly or best.error > _EXACT * y.var() else best
        )
        if not (exactly or wider.error < 0.8 * best.error):
            break
        best = wider if exactly else _pruned(scores, y, wider)
    return best.turned()


def _pruned(scores: Float[np.ndarray, "n r"], y: Float[np.ndarray, "n 1"], ridge: _Ridge) -> _Ridge:
    """A new direction may only have served to correct the others."""
    weights, z, _, slopes, _ = ridge.turned()
    if np.mean(slopes[:, -1] ** 2) > 30 * ridge.error:
        return ridge
    narrower = _converged(scores, y, _linked(scores, y, weights[:, :-1], z[:, :-1]))
    return narrower if narrower.error < 1.25 * ridge.error + _EXACT * y.var() else ridge


def _with_bend(
    scores: Float[np.ndarray, "n r"],
    y: Float[np.ndarray, "n 1"],
    weights: Float[np.ndarray, "r m"],
    z: Float[np.ndarray, "n m"],
    residuals: Float[np.ndarray, "n 1"],
) -> _Ridge:
    """With one more direction: that in which the residuals are most curved."""
    tamed = np.tanh(residuals / (2 * np.median(abs(residuals)) + 1e-300))
    values, vectors = np.linalg.eigh(scores.T @ ((tamed - tamed.mean()) * scores))
    new = vectors[:, [abs(values).argmax()]]
    start = _linked(scores, y, np.hstack([weights, new]), np.hstack([z, scores @ new]))
    return _converged(scores, y, _stepped(scores, y, start))


def _converged(
    scores: Float[np.ndarray, "n r"], y: Float[np.ndarray, "n 1"], best: _Ridge
) -> _Ridge:
    latest, stalls = best, 0
    for _ in range(_MOST_STEPS):
        latest = _stepped(scores, y, latest)
        stalls = 0 if latest.error < 0.95 * best.error else stalls + 1
        best = latest if latest.error < best.error else best
        if stalls > 1:
            break
    return best


def _stepped(
    scores: Float[np.ndarray, "n r"], y: Float[np.ndarray, "n 1"], ridge: _Ridge
) -> _Ridge:
    target = ridge.residuals + np.vecdot(ridge.slopes, ridge.z)[:, None]
    return _linked(scores, y, *_step(scores, target, ridge.slopes), ridge.settings)


def _step(
    scores: Float[np.ndarray, "n r"],
    target: Float[np.ndarray, "n 1"],
    slopes: Float[np.ndarray, "n m"],
) -> tuple[Float[np.ndarray, "r m"], Float[np.ndarray, "n m"]]:
    """Ridge regression of `target` on slopes . (scores @ weights), penalised by leave-one-out."""
    count, size = slopes.shape
    # The variables' offsets are free, and so is the output's.
    free = spectrum(np.column_stack([np.ones(count), slopes / (abs(slopes).max() + 1e-300)]))[0]
    terms = (scores[:, :, None] * slopes[:, None]).reshape(count, -1)
    terms, target = (part - free @ (free.T @ part) for part in (terms, target[:, 0]))
    vectors, values = spectrum(terms)
    penalties = _PENALTIES * values.max(initial=1e-300)
    inverse = 1 / np.add.outer(values, penalties)
    kept, along = values[:, None] * inverse, target @ vectors
    spare = 1 - (free**2).sum(axis=1, keepdims=True) - vectors**2 @ kept
    left_out = (target[:, None] - vectors @ (kept * along[:, None])) / np.maximum(spare, 1e-12)
    best = np.where(spare.min(axis=0) > 1e-7, (left_out**2).mean(axis=0), np.inf)[::-1].argmin()
    influence = ((vectors * inverse[:, -1 - best]) @ (vectors.T @ terms)).reshape(count, -1, size)
    weights = np.tensordot(target, influence, 1)
    own = np.einsum("nr,nrm->nm", scores, influence) * left_out[:, -1 - best, None]
    return weights, scores @ weights - own


def _linked(
    scores: Float[np.ndarray, "n r"],
    y: Float[np.ndarray, "n 1"],
    weights: Float[np.ndarray, "r m"],
    z: Float[np.ndarray, "n m"],
    settings: Any = None,
) -> _Ridge:
    """With the variables made uncorrelated, and the cheap surrogate fitted to them."""
    size = z.shape[1]
    spread = z.T @ z / len(z)
    root = np.linalg.cholesky(spread + np.diag(1e-9 * np.diag(spread) + 1e-200))
    weights, z = (np.linalg.solve(root, part.T).T for part in (weights, z))
    few = z[:INNER_RUNS]
    start, log_nugget = settings or (np.full(size, -1.5), -3.0)
    lengths, inner = descend(weighted(few), start, y[:INNER_RUNS], log_nugget, 3 if settings else 8)
    u, dual = z * np.exp(lengths / 2), np.asarray(inner.fit.unwhiten(inner.fit.residuals))
    norms = np.vecdot(u, u)
    pulls = gaussian(u @ u[:INNER_RUNS].T, norms, norms[:INNER_RUNS]) * dual.T
    mean = pulls.sum(axis=1, keepdims=True)
    slopes = (pulls @ few - mean * z) * np.exp(lengths)
    residuals = y - mean - inner.fit.coefficients
    residuals[:INNER_RUNS] = inner.left_out.residuals
    return _Ridge(weights, z, residuals, slopes, (lengths, inner.log_nugget))
