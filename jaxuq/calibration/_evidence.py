"""Comparing models by their evidence."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq._core.errors import InputError, check_choice, check_type, listing, warn
from jaxuq._core.results import Result, frame

from ._posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd


class BayesFactors(Result):
    """`log_factor` sets each model against the best. `probability` takes them as equally likely."""

    names: tuple[str, ...] = eqx.field(static=True)
    log_evidence: Float[np.ndarray, " k"]
    log_evidence_error: Float[np.ndarray, " k"]

    @property
    def best(self) -> str:
        return self.names[self.log_evidence.argmax()]

    @property
    def log_factor(self) -> Float[np.ndarray, " k"]:
        return self.log_evidence - self.log_evidence.max()

    @property
    def probability(self) -> Float[np.ndarray, " k"]:
        return HOST.softmax(self.log_evidence)

    def between(self, name: str, other: str) -> tuple[float, float]:
        """The logarithm of the factor in favour of `name`, and its standard error."""
        for each in name, other:
            check_choice("name", each, self.names)
        pair = [self.names.index(name), self.names.index(other)]
        error = np.hypot(*self.log_evidence_error[pair]) * (name != other)
        return float(np.subtract(*self.log_evidence[pair])), float(error)

    def to_pandas(self) -> "pd.DataFrame":
        errors = np.array([self.between(name, self.best)[1] for name in self.names])
        columns = {"log_evidence": self.log_evidence, "log_factor": self.log_factor}
        return frame(
            columns | {"error": errors, "probability": self.probability}, "model", self.names, ()
        )


def bayes_factors(posteriors: Mapping[str, Posterior]) -> BayesFactors:
    """Compare models that `SMC` or `NestedSampling` calibrated to the same measurements."""
    check_type("posteriors", posteriors, Mapping, '{"linear": first, "quadratic": second}')
    if len(posteriors) < 2:
        raise InputError("bayes_factors needs the posteriors of two or more models.")
    for name, posterior in posteriors.items():
        if not isinstance(posterior, Posterior) or posterior.log_evidence is None:
            raise InputError(f"{name!r} has no evidence. Use uq.SMC() or uq.NestedSampling().")
    if len({posterior.data_digest for posterior in posteriors.values()} - {""}) > 1:
        raise InputError(
            "These models were calibrated to different measurements, so their evidences cannot "
            "be compared. For noise on a logarithmic scale, use uq.LogNormalNoise on the same data."
        )
    doubtful = [name for name, posterior in posteriors.items() if not posterior.converged]
    notes = [warn(f"The evidence of {listing(doubtful)} has not converged.")] if doubtful else []
    pairs = np.array([(p.log_evidence, p.log_evidence_error) for p in posteriors.values()])
    return BayesFactors(tuple(posteriors), *pairs.T, notes=tuple(notes))
