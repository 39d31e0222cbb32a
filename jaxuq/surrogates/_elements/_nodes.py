"""A part of the inputs with its runs, and those runs as the training data of an element."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import snapped
from jaxuq.design import SobolSequence, sample
from jaxuq.inputs import Constant, Discrete, Inputs, Marginal, TruncatedNormal, Uniform, is_constant

from .._base import Blendable, Fitter
from .._kriging import Coordinates
from .._region import region_of
from .._training import TrainingData
from .._validation import Rows
from ._cuts import Cut, Path

# How many layers of runs beyond a smooth border an element trains on.
_LAYERS = 2.5


class Domain:
    """All the runs, on the standardised scale on which cuts are made."""

    def __init__(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.data, self.coordinates = data, Coordinates.of(data, True)
        self.exact = np.asarray(self.coordinates(data.sites))
        self.z = snapped(self.exact)
        self.y = snapped((data.means - data.means.mean(axis=0)) * data.importance)
        self.rank, self.seed = rng.permutation(len(data.sites)), int(rng.integers(2**31))
        self.marginals = [data.inputs.marginals[column] for column in self.coordinates.columns]
        ends = np.array([marginal.support for marginal in data.inputs.marginals], float).T
        self.ends = np.nan_to_num(self.coordinates(ends), nan=np.inf, posinf=np.inf, neginf=-np.inf)
        self.ends[:, 0] = np.where(self.ends[:, 0] < self.ends[:, 1], self.ends[:, 0], -np.inf)

    @functools.cached_property
    def draws(self) -> Float[np.ndarray, "k n"]:
        return np.asarray(self.coordinates(sample(self.data.inputs, 2**15, SobolSequence(), key=0)))

    def root(self) -> "Node":
        every = np.arange(len(self.y))
        return Node(self, (), every, every)


@dataclass(frozen=True, eq=False)
class Node:
    """`own` are the sites inside it. It trains on `rows`, which include some beyond its borders."""

    domain: Domain
    path: Path
    own: Rows
    rows: Rows
    _fitters: dict[int, Fitter] = dataclasses.field(default_factory=dict)

    def split(self, cut: Cut) -> tuple["Node", "Node"]:
        own, rows = (cut.heights(self.domain.z[:, each]) for each in (self.own, self.rows))
        return (
            Node(
                self.domain,
                (*self.path, (cut, 0)),
                self.own[own <= 0],
                self.rows[rows <= cut.reach],
            ),
            Node(
                self.domain, (*self.path, (cut, 1)), self.own[own > 0], self.rows[rows > -cut.reach]
            ),
        )

    def smooth_cut(self, axis: int, position: float) -> Cut:
        """Both sides blend over half of the band that both train on."""
        count, width = len(self.rows), len(self.domain.z)
        shared = int(min(max(_LAYERS * count ** (1 - 1 / width), 5), 0.08 * count))
        distance = np.sort(abs(self.domain.z[axis, self.rows] - position))
        reach = max(distance[2 * shared : 2 * shared + 2].mean(), 1e-6)
        return Cut.across(axis, width, position, reach / 2)._replace(reach=2.0 + 1e-6)

    def shuffled(self) -> Rows:
        return self.rows[np.argsort(self.domain.rank[self.rows])]

    def _marginal(self, axis: int) -> Marginal:
        """Roughly the input's own distribution, within the box of the runs."""
        values, (low, high) = self.domain.exact[axis, self.rows], self.domain.ends[axis]
        if is_constant(values[:, None])[0]:
            return Constant(values[0])
        if isinstance(self.domain.marginals[axis], Discrete):
            return Discrete(np.unique(values))
        gap, every = np.ptp(values) / len(values), self.domain.exact[axis]
        # An element that reaches an end of the runs takes the input's tail there.
        slack = 8 * gap
        low = (
            low
            if np.isinf(low) and values.min() < np.quantile(every, 0.01) + slack
            else values.min() - gap
        )
        high = (
            high
            if np.isinf(high) and values.max() > np.quantile(every, 0.99) - slack
            else values.max() + gap
        )
        return Uniform(low, high) if np.isfinite(high - low) else TruncatedNormal(0, 1, low, high)

    @functools.cached_property
    def runs(self) -> Rows:
        """The rows of the user's table that it trains on."""
        return np.flatnonzero(np.isin(self.domain.data.site_of_row, self.rows))

    @functools.cached_property
    def data(self) -> TrainingData:
        whole, sites = self.domain.data, self.domain.exact[:, self.rows].T
        inputs = Inputs({f"z{axis}": self._marginal(axis) for axis in range(sites.shape[1])})
        return whole.changed(
            inputs=inputs,
            sites=sites,
            site_of_row=self.rows.searchsorted(whole.site_of_row[self.runs]),
            y=whole.y[self.runs].reshape(len(self.runs), -1),
            region=region_of(sites, inputs, False),
            too_few=len(sites) <= sites.shape[1] + 1,
            population=sites,
            notes=(),
            noise=None if whole.noise is None else whole.noise[self.runs],
            given_block=whole.block,
            is_element=True,
        )

    def fitter(self, method: Blendable) -> Fitter:
        if id(method) not in self._fitters:
            rng = np.random.default_rng(self.domain.seed)
            self._fitters[id(method)] = method.fitter(self.data, rng)
        return self._fitters[id(method)]

    def misses(self, method: Blendable) -> Float[np.ndarray, " own"]:
        """The squared leave-one-out error at each of its own sites, over the total variance."""
        residuals = self.fitter(method).hopeful_residuals()[self.rows.searchsorted(self.own)]
        return ((residuals * self.domain.data.importance) ** 2).sum(axis=1)
