"""The half plate's nodes, from the face at 0 to the middle at 1, and diffusion between them.

With z = D u and q = z'', z(x) is minus the integral of min(x, y) q(y) dy. A Gauss rule for that
integral is a three-point scheme which conserves mass exactly.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array

Nodal = Float[Array, " n"]
# The nodes crowd at the face, where dense traps keep the emptied layer very thin.
_CROWDING = 2


class Grid(NamedTuple):
    depths: Nodal
    weights: Nodal
    # What the rule errs by at the kink of min(x, y). Taking it off gives fourth order.
    excess: Nodal


@functools.cache
def grid(nodes: int) -> Grid:
    from scipy.special import betainc, roots_legendre

    roots, weights = (part[: -nodes - 1 : -1] for part in roots_legendre(2 * nodes))
    depths = betainc(_CROWDING + 1, 0.5, 1 - roots**2)
    weights = weights * (1 - roots**2) ** _CROWDING
    weights /= weights.sum()
    excess = np.minimum.outer(depths, depths) @ weights - (depths - depths**2 / 2)
    return Grid(depths, weights, excess)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def diffuse(nodes: int, uptake: Nodal, source: Nodal) -> Nodal:
    """The z of z'' = uptake z - source that is zero at the face and flat in the middle.

    A Thomas sweep in terms of the flow past each node. Unlike the matrix's entries, that keeps its
    digits where the nodes are 1e-12 apart.
    """
    on = grid(nodes)
    gaps = np.diff(on.depths, prepend=0)
    share, shift = 1 - uptake * on.excess, source * on.excess

    def outward(beyond: tuple[Any, Any], node: tuple[Array, ...]) -> tuple[Any, Any]:
        weight, gap, uptake, source, share, shift = node
        slope = weight * uptake + beyond[0] * share
        offset = beyond[0] * shift + beyond[1] - weight * source
        gain = 1 / (share + gap * slope)
        loss = (shift + gap * offset) * gain
        return (slope * gain, offset - slope * loss), (gain, loss)

    def inward(before: Any, node: tuple[Array, ...]) -> tuple[Any, Any]:
        gain, loss, share, shift = node
        z = before * gain - loss
        return share * z + shift, z

    rows = on.weights, gaps, uptake, source, share, shift
    _, (gain, loss) = jax.lax.scan(outward, (0.0, 0.0), rows, reverse=True)
    return jax.lax.scan(inward, 0.0, (gain, loss, share, shift))[1]


@diffuse.defjvp
def _diffuse_slope(nodes: int, primals: Any, tangents: Any) -> tuple[Nodal, Nodal]:
    """A second sweep. XLA makes one kernel of a small loop, but not of a differentiated one."""
    z = diffuse(nodes, *primals)
    return z, diffuse(nodes, primals[0], tangents[1] - tangents[0] * z)
