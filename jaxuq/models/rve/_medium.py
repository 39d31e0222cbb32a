"""Hooke's law in each voxel: isotropic, or that of layers where an interface cuts the voxel."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxtyping import Float

from jaxuq._core.arrays import Array

from ._grid import Pair, Tensor, Vector, pair, stored, total

Field = Float[Array, "*grid"]


class Layers(NamedTuple):
    """What layers with the unit normal n add to twice the energy density.

    That is 2 coupling tr(e) n.e.n + across (n.e.n)² + sliding |e.n|², for a strain e.
    """

    coupling: Field
    across: Field
    sliding: Field
    normal: Vector


class Medium(NamedTuple):
    lame: Field
    shear: Field
    layers: Layers | None = None

    def stress(self, strain: Tensor, pairs: Iterable[Pair]) -> Tensor:
        trace = trace_of(strain)
        pressure = self.lame * trace
        stress = {p: 2 * self.shear * strain.get(p, 0) for p in pairs}
        if self.layers is not None:
            coupling, across, sliding, normal = self.layers
            edge, stretch = on_plane(strain, normal)
            pressure = pressure + coupling * stretch
            pull = coupling * trace + across * stretch
            half = {i: (sliding * edge[i] + pull * normal.get(i, 0)) / 2 for i in range(3)}
            for i, j in stress:
                stress[i, j] += sum(half[a] * normal[b] for a, b in [(i, j), (j, i)] if b in normal)
        return {(i, j): value + pressure if i == j else value for (i, j), value in stress.items()}

    def works(self, strains: Tensor) -> Float[Array, "loads loads"]:
        """Sums of each strain's stress times each strain, for strains of shape (loads, voxels).

        The moduli multiply last, so that all derivatives share the products of strains.
        """

        def outer(first: Array, second: Array) -> Float[Array, "loads loads voxels"]:
            return first[:, None] * second[None]

        trace = trace_of(strains)
        inner = sum(2 * (1 + (i != j)) * outer(part, part) for (i, j), part in strains.items())
        terms = [(self.lame, outer(trace, trace)), (self.shear, inner)]
        if self.layers is not None:
            coupling, across, sliding, normal = self.layers
            edge, stretch = stored(lambda: on_plane(strains, normal), self.shear)
            terms += [
                (coupling, outer(trace, stretch) + outer(stretch, trace)),
                (across, outer(stretch, stretch)),
                (sliding, sum(outer(part, part) for part in edge.values())),
            ]
        return total(products @ modulus[0] for modulus, products in terms)

    def scaled(self, factor: Any, lame: Any = 0, shear: Any = 0) -> "Medium":
        """`factor` times this stiffness, plus an isotropic one."""
        layers = self.layers
        if layers is not None:
            coupling, across, sliding, normal = layers
            layers = Layers(factor * coupling, factor * across, factor * sliding, normal)
        return Medium(factor * self.lame + lame, factor * self.shear + shear, layers)


def trace_of(strain: Tensor) -> Any:
    return sum(strain.get((i, i), 0) for i in range(3))


def on_plane(strain: Tensor, normal: Vector) -> tuple[Vector, Any]:
    """e.n and n.e.n."""
    edge = {
        i: sum(strain[pair(i, j)] * normal[j] for j in normal if pair(i, j) in strain)
        for i in range(3)
    }
    return edge, sum(edge[i] * normal[i] for i in normal)
