"""The surrogate that `Auto` fits: a weighted mean of others, or one alone."""

from typing import Any

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, is_traced, safe_sqrt
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs

from ._base import Fitted, Surrogate
from ._expansion import Expansion
from ._prediction import Prediction


def _as_one(variances: Float[Array, "k n m"], trust: Float[Array, "k m"]) -> Float[Array, "n m"]:
    return (trust[:, None] * safe_sqrt(variances)).sum(axis=0) ** 2


def blended_variance(
    means: Float[Array, "k n m"],
    variances: Float[Array, "k n m"],
    weights: Float[Array, "k m"],
    trust: Float[Array, "k m"],
) -> Float[Array, "n m"]:
    """The trusted members' variance, as if their errors were one, plus their disagreement."""
    apart = means - (weights[:, None] * means).sum(axis=0)[None]
    return _as_one(variances, trust) + (weights[:, None] * apart**2).sum(axis=0)


@storable
class Blend(Fitted):
    """What `fit(Auto(), ...)` returns. `candidates` lists each model tried, with its error."""

    inputs: Inputs
    members: tuple[Fitted, ...]
    weights: Float[Array, "members m"]
    # The members' parts in the variance, which validation then multiplies by `scale`.
    trust: Float[Array, "members m"]
    scale: Float[Array, " m"]
    # A variance that every point gets, over `output`, the variance of the rows.
    floor: Float[Array, " m"]
    output: Float[Array, " m"]
    loadings: Float[Array, "m rank"]
    error: Any
    output_errors: Float[Array, "*out"]
    candidates: tuple[tuple[str, float], ...] = eqx.field(static=True)
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    def polynomial(self) -> Expansion | None:
        return self.members[0].polynomial() if len(self.members) == 1 else None

    def resampled(self) -> Surrogate | None:
        """Members have variables of their own, so the heaviest that has any stands for all."""
        weights = np.mean(self.weights, axis=1) if len(self.members) > 1 else [1]
        stand_ins = (self.members[number].resampled() for number in np.argsort(weights)[::-1])
        return next(filter(None, stand_ins), None)

    @property
    def reduced(self) -> Surrogate:
        """That of the first member that `DRSM` fitted."""
        for member in self.members:
            if hasattr(member, "reduced"):
                return member.reduced
        raise AttributeError("No member of this blend has reduced variables.")

    @property
    def is_stochastic(self) -> bool:
        return all(member.is_stochastic for member in self.members)

    @property
    def work(self) -> int:
        return sum(member.work for member in self.members)

    def mean_kernel(self) -> Kernel:
        if len(self.members) == 1:
            return self.members[0].mean_kernel()
        return Partial(_mean, tuple(member.mean_kernel() for member in self.members), self.weights)

    def prediction_kernel(self) -> Kernel:
        kernels = tuple(member.prediction_kernel() for member in self.members)
        parts = self.weights, self.trust, self.scale, self.floor * self.output, self.loadings
        return Partial(_prediction, kernels, *parts)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        flags = [member.is_outside(x) for member in self.members]
        return backend(flags).stack(flags).any(axis=0)

    def refit(self, y: Float[Array, "n *out"]) -> "Blend":
        """The same members and weights for new outputs; fit for jit, vmap and grad."""
        members = tuple(member.refit(y) for member in self.members)
        return self._unvalidated(
            members=members, output=self._new_outputs(y, self.run_count).var(axis=0)
        )

    def _lines(self) -> list[str]:
        shares = np.mean(self.weights, axis=1)
        return [f"{shares[i]:.0%} {self.members[i].describe()}" for i in np.argsort(-shares)]

    def describe(self) -> str:
        return self.members[0].describe() if len(self.members) == 1 else "\n".join(self._lines())

    def __repr__(self) -> str:
        if is_traced(self):
            return "Blend(traced)"
        details = f"{len(self.members)} of {len(self.candidates)} candidates"
        first, *notes = self._summary(details).split("\n")
        return "\n".join([first, *(f"  {line}" for line in self._lines()), *notes])


def _mean(
    kernels: tuple[Kernel, ...], weights: Float[Array, "k m"], x: Float[Array, "n d"]
) -> Float[Array, "n *out"]:
    means = [kernel(x) for kernel in kernels]
    return sum(w.reshape(1, *mean.shape[1:]) * mean for w, mean in zip(weights, means, strict=True))  # type: ignore[return-value]


def _prediction(
    kernels: tuple[Kernel, ...],
    weights: Float[Array, "k m"],
    trust: Float[Array, "k m"],
    scale: Float[Array, " m"],
    floor: Float[Array, " m"],
    loadings: Float[Array, "m rank"],
    x: Float[Array, "n d"],
) -> Prediction:
    parts = [kernel(x) for kernel in kernels]
    xp, shape = backend(parts), (len(parts), len(x), len(scale))
    means, variances, noises = (
        xp.stack([getattr(part, name) for part in parts]).reshape(shape)
        for name in ("mean", "variance", "noise_variance")
    )
    noise = _as_one(noises, trust)
    variance = xp.maximum(blended_variance(means, variances + noises, weights, trust) - noise, 0)
    return Prediction.of(
        (weights[:, None] * means).sum(axis=0),
        variance * scale[None] + floor[None],
        noise * scale[None],
        loadings,
        parts[0].mean.shape[1:],
        xp.stack([part.outside for part in parts]).any(axis=0),
    )
