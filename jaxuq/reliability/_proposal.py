"""The densities of importance sampling: mixtures of round normals.

A full covariance has too many parameters to learn for many inputs, and one that fits the thin
layer where failures lie gives weights of infinite variance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST

from ._limit_state import Points
from ._tally import Sample

# Below 1 / sqrt(2), weights have no variance over a half-space.
_NARROWEST = 0.72
_MOST_COMPONENTS = 16


class Proposal(NamedTuple):
    shares: Float[np.ndarray, " c"]
    centres: Float[np.ndarray, "c k"]
    scales: Float[np.ndarray, " c"]

    @classmethod
    def around(cls, centres: Points) -> "Proposal":
        """Shares halfway between equal ones and those of the half-spaces behind the centres."""
        tails = HOST.softmax(HOST.log_ndtr(-np.linalg.norm(centres, axis=1)))
        return cls((tails + 1 / len(centres)) / 2, centres, np.ones(len(centres)))

    @classmethod
    def joined(cls, shares: Sequence[float], parts: Sequence["Proposal"]) -> "Proposal":
        scaled = [
            p._replace(shares=share * p.shares) for share, p in zip(shares, parts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*scaled, strict=True)))

    @classmethod
    def fitted(cls, sample: Sample, independent: float, rng: np.random.Generator) -> "Proposal":
        """By expectation-maximisation, on a sample that is worth `independent` points."""
        sample = sample.thinned(2048)
        u, weights, width = sample.u, sample.shares, sample.u.shape[1]
        count = int(np.clip(independent / (2 * width + 4), 2, _MOST_COMPONENTS))
        fit = cls(np.ones(count) / count, _spread_out(u, weights, count, rng), np.ones(count))
        for _ in range(6):
            mass = HOST.softmax(fit._log_ratios(u), axis=0) * weights + 1e-300
            shares = mass.sum(axis=1)
            means = mass @ u / shares[:, None]
            lengths = (means**2).sum(axis=1)
            variances = np.maximum(mass @ (u**2).sum(axis=1) / shares - lengths, 0) / width
            # James and Stein's shrinkage, since noise in a mean multiplies the weights' variance.
            noise = max(width - 2, 0) / (independent * shares + 1)
            kept = np.clip(1 - noise / (lengths + 1e-300), 0.3, 1)
            variances += (1 - kept) * lengths / width
            fit = cls(shares, means * kept[:, None], np.maximum(variances**0.5, _NARROWEST))
        return fit._replace(shares=0.85 * fit.shares / fit.shares.sum() + 0.15 / count)

    @classmethod
    def best_blend(cls, parts: Sequence["Proposal"], sample: Sample) -> "Proposal":
        """In the shares that would give the least variance, though each keeps a little."""
        densities = 1 / np.array([part.weights(sample.u) for part in parts])
        shares = np.ones(len(parts)) / len(parts)
        for _ in range(20):
            blend = shares @ densities
            shares *= np.sqrt((densities / blend) @ (sample.shares / blend))
            shares = 0.97 * shares / shares.sum() + 0.03 / len(parts)
        return cls.joined(shares.tolist(), parts)

    def guarded(self) -> "Proposal":
        """With a wide twin of each component, which bounds the weights where the fit is thin."""
        widening = 1 + min(self.centres.shape[1] ** -0.5, 0.6)
        wide = self._replace(scales=np.maximum(self.scales, 1) * widening)
        return Proposal.joined([0.8, 0.2], [self, wide])

    def _log_ratios(self, u: Points) -> Float[np.ndarray, "c n"]:
        """Each component's part of the density, over the standard normal one."""
        precision, lengths = self.scales**-2, (self.centres**2).sum(axis=1)
        peaks = np.log(self.shares) - u.shape[1] * np.log(self.scales) - precision * lengths / 2
        logs = (self.centres * precision[:, None]) @ u.T
        logs += np.outer((1 - precision) / 2, np.einsum("nk,nk->n", u, u))
        return logs + peaks[:, None]

    def weights(self, u: Points) -> Float[np.ndarray, " n"]:
        logs = self._log_ratios(u)
        highest = logs.max(axis=0)
        return np.exp(-np.clip(highest, -300, 300)) / np.exp(logs - highest).sum(axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        picks = rng.choice(len(self.shares), count, p=self.shares)
        u = rng.standard_normal((count, self.centres.shape[1]))
        u *= self.scales[picks, None]
        return np.add(u, self.centres[picks], out=u)


def _spread_out(
    u: Points, weights: Float[np.ndarray, " n"], count: int, rng: np.random.Generator
) -> Points:
    """The seeding of k-means++, with a higher power so that a rare mode gets a centre."""
    gaps, chosen = np.ones(len(u)), []
    for turn in range(count):
        odds = weights * gaps**2 + 1e-300
        chosen.append(u[rng.choice(len(u), p=odds / odds.sum())])
        squares = ((u - chosen[-1]) ** 2).sum(axis=1)
        gaps = np.minimum(gaps, squares) if turn else squares
    return np.array(chosen)
