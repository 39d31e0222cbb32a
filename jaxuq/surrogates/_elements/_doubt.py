"""The errors of elements that no held-out run shows: at jumps and kinks, and in the tails."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .._base import Fitted, unkept
from .._nested import beyond_folds
from .._validation import HeldOut
from ._cuts import Cut, weight_of
from ._nodes import Domain, Node

_FEWEST_HITS, _MOST_HITS = 256, 1024
# The vote of a cut's surfaces is weighted by distance, so it is surer than a count would be.
_OVERCONFIDENCE = 1.5


def _chances(cut: Cut, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
    """w (1 - w) for the weight w of a side. A band too thin to be hit is widened to match."""
    rows = (cut.gap or cut).rows
    for factor in 4.0 ** np.arange(12):
        wider = cut._replace(rows=rows.mean(axis=0) + factor * (rows - rows.mean(axis=0)))
        share = weight_of(((wider, 1),), z)
        if np.count_nonzero(chances := share * (1 - share)) >= min(_FEWEST_HITS, len(chances)):
            break
    # The sides of a kink part in proportion to the width.
    return _OVERCONFIDENCE * chances / factor ** (3 if cut.kind == "kink" else 1)


def error_at_edges(domain: Domain, leaves: Sequence[Node], elements: Sequence[Fitted]) -> Any:
    """For each output: the chance of the wrong side, times the sides' squared difference."""
    edges = {
        id(cut): (cut, leaf.path[:depth])
        for leaf in leaves
        for depth, (cut, _) in enumerate(leaf.path)
        if cut.kind != "blend"
    }
    if not edges:
        return 0.0
    error, draws = np.zeros(domain.y.shape[1]), domain.draws
    for cut, path in edges.values():
        z = draws[:, weight_of(path, draws) > 0.5]
        chances = _chances(cut, z)
        hits = np.flatnonzero(chances)
        kept = hits[:_MOST_HITS]
        z, apart = z[:, kept], np.zeros((len(kept), len(error)))
        for leaf, element in zip(leaves, elements, strict=True):
            if len(later := leaf.path[len(path) :]) and later[0][0] is cut:
                shares = weight_of(later[1:], z) * (2 * later[0][1] - 1)
                if len(own := np.flatnonzero(shares)):
                    apart[own] += shares[own, None] * unkept(element.mean_kernel)(z[:, own].T)
        chances, sides = chances[kept], np.sign(cut.heights(z))
        if cut.kind == "kink":  # where the sides are in the wrong order, the cut is surely off
            leading = (apart * domain.data.importance**2) @ (sides @ apart)
            chances = np.maximum(chances, leading * sides < 0)
        error += chances @ apart**2 * len(hits) / max(len(kept), 1) / draws.shape[1]
    return error


def error_in_tails(leaf: Node, element: Fitted, held_out: HeldOut) -> Any:
    data, ends = leaf.domain.data, [marginal.support for marginal in leaf.data.inputs.marginals]
    if np.isfinite(np.array(ends, float)).all():
        return 0.0
    if not any(cut.is_oblique for cut, _ in leaf.path):
        return beyond_folds(element, held_out, leaf.data) * len(leaf.own) / len(data.sites)
    # Its own estimate covers its box, which holds points of other elements too.
    draws = leaf.domain.draws[:, :8192]
    own, kernel = draws[:, weight_of(leaf.path, draws) > 0.5].T, unkept(element.prediction_kernel)
    total = sum((kernel(part).std ** 2).sum(axis=0) for part in np.array_split(own, 16))
    return np.maximum(total - len(own) * np.mean(held_out.residuals**2, axis=0), 0) / draws.shape[1]
