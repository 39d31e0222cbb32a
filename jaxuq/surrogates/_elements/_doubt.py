"""The error that comes of not knowing just where a jump or a kink lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq.design import SobolSequence, sample

from .._base import Fitted, unkept
from ._cuts import Cut, Partition, Path
from ._nodes import Domain, Node

_DRAWS, _FEWEST_HITS, _MOST_HITS = 2**15, 64, 1024
# The vote of a cut's surfaces is weighted by distance, so it is surer than a count would be.
_OVERCONFIDENCE = 1.5


def _weight(path: Path, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
    return np.asarray(Partition.of([path], len(z)).weights(z))[0]


def _chances(cut: Cut, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
    """w (1 - w) for the weight w of a side. A band too thin to be hit is widened to match."""
    rows = (cut.gap or cut).rows
    for factor in 4.0 ** np.arange(12):
        wider = cut._replace(rows=rows.mean(axis=0) + factor * (rows - rows.mean(axis=0)))
        share = _weight(((wider, 1),), z)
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
    error = np.zeros(domain.y.shape[1])
    draws = np.asarray(
        domain.coordinates(sample(domain.data.inputs, _DRAWS, SobolSequence(), key=0))
    )
    for cut, path in edges.values():
        z = draws[:, _weight(path, draws) > 0.5]
        chances = _chances(cut, z)
        hits = np.flatnonzero(chances)
        z, kept = z[:, hits[:_MOST_HITS]], hits[:_MOST_HITS]
        apart = np.zeros((len(kept), len(error)))
        for leaf, element in zip(leaves, elements, strict=True):
            if len(later := leaf.path[len(path) :]) and later[0][0] is cut:
                shares = _weight(later[1:], z) * (2 * later[0][1] - 1)
                if len(own := np.flatnonzero(shares)):
                    apart[own] += shares[own, None] * unkept(element.mean_kernel)(z[:, own].T)
        error += chances[kept] @ apart**2 * len(hits) / max(len(kept), 1) / _DRAWS
    return error
