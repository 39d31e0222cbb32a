"""Gradients as further rows of a regression: each site's value, and then its slopes."""

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import COMPLEX_STEP, Array, backend


@storable
class Steps(eqx.Module):
    """A slope enters as the change over a step of its input, which is in the output's units."""

    along: Int[Array, " k"]
    sizes: Float[Array, "s d"]

    @classmethod
    def of(
        cls, families: polynomials.Families, x: Float[np.ndarray, "s d"], along: Int[Array, " k"]
    ) -> "Steps":
        """One unit of each germ."""
        moved = families.germs(x + 1j * COMPLEX_STEP * np.ptp(x, axis=0))[along]
        sizes = np.zeros(x.shape)
        sizes[:, along] = COMPLEX_STEP * np.ptp(x, axis=0)[along] / moved.imag.T
        return cls(along, sizes)

    def balanced(
        self, families: polynomials.Families, x: Float[np.ndarray, "s d"], degree: int
    ) -> "Steps":
        """Such that, at each site, polynomials up to `degree` change by as much as their size.

        Slopes then count less toward the ends of a range, where those of high degrees are huge.
        """
        value, change = self._univariate(families.up_to(degree), x)
        used = (np.arange(len(value))[:, None] <= families.max_degree)[..., None]
        size, steepness = ((part**2 * used).sum(axis=0).T for part in (value, change))
        return Steps(self.along, self.sizes * np.sqrt(size / np.where(steepness, steepness, 1)))

    @property
    def per_site(self) -> int:
        return 1 + len(self.along)

    def take(self, sites: Int[Array, " _"] | slice) -> "Steps":
        return Steps(self.along, backend(self, sites).asarray(self.sizes)[sites])

    def rows(
        self, values: Float[Array, "s m"], slopes: Float[Array, "s d m"]
    ) -> Float[Array, "rows m"]:
        xp = backend(self, values, slopes)
        changes = xp.asarray(slopes * self.sizes[..., None])[:, self.along]
        return xp.concatenate([values[:, None], changes], axis=1).reshape(-1, values.shape[1])

    def _univariate(
        self, families: polynomials.Families, x: Float[Array, "s d"]
    ) -> tuple[Float[Array, "degree d s"], Float[Array, "degree d s"]]:
        # Any straight continuation begins past the runs.
        table = families.unlimited().table(families.germs(x + 1j * COMPLEX_STEP * self.sizes))
        table = table.reshape(-1, *x.T.shape)
        return table.real, table.imag / COMPLEX_STEP

    def table(
        self, families: polynomials.Families, x: Float[Array, "s d"], lever: float = 1.0
    ) -> Float[Array, "_ rows"]:
        """`Families.table` at each site, and then `lever` steps along its tangent in each input.

        A term is linear in each of its factors, so there it is its value plus its change.
        """
        value, change = self._univariate(families, x)
        own = backend(self).concatenate([np.array([-1]), self.along])
        moves = lever * (np.arange(x.shape[1])[:, None] == own[None])
        table = value[..., None] + change[..., None] * moves[None, :, None]
        return table.reshape(-1, len(x) * self.per_site)

    def terms(
        self,
        families: polynomials.Families,
        factors: Int[Array, "order terms"],
        x: Float[Array, "s d"],
    ) -> Float[Array, "terms rows"]:
        values = polynomials.products(self.table(families, x), factors)
        return self.levered(values, 1.0, -1.0)

    def levered(
        self, rows: Float[Array, "r rows"], lever: float, share: float = 1.0
    ) -> Float[Array, "r rows"]:
        """With each slope's row times `lever`, plus a `share` of its site's first row."""
        sites = rows.reshape(len(rows), rows.shape[1] // self.per_site, self.per_site)
        value = sites[..., :1]
        joined = backend(rows).concatenate([value, lever * sites[..., 1:] + share * value], axis=2)
        return joined.reshape(rows.shape)
