"""All the experiments together: their parameters, and one kernel for their log-likelihood."""

import functools
import hashlib
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, ModelFailure, check_choice, listing
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq._core.tracing import trace
from jaxuq.design import sample
from jaxuq.inputs import Constant, Inputs, Marginal, check_inputs
from jaxuq.surrogates import Subject, Surrogate, linearised, output_shape

from ._experiment import Experiment, Setup, as_noise, source_of
from ._kernel import Term, black_box_kernel, compiled_kernel
from ._noise import Data, Noise, Shape
from ._pointwise import Likelihood


class Joint:
    """`parameters` are the prior's inputs, then conditions that are priors, then noise settings.

    `kernel` maps rows of those that vary to log-likelihoods, which are NaN where the model fails.
    """

    def __init__(
        self,
        model: Any,
        prior: Inputs,
        observed: Any,
        noise: Any,
        surrogate_error: bool | None,
        differentiated: bool,
    ) -> None:
        check_inputs(prior)
        check_choice("surrogate_error", surrogate_error, [None, True, False])
        self._experiments = experiments = _as_experiments(observed)
        conditions = _condition_names(model, prior, experiments)
        self._prior_names = prior.names
        self._marginals: dict[str, Marginal] = {}
        inputs = {name: experiments[0].conditions[name] for name in conditions}
        self.subject = Subject(model, prior.joined(inputs), differentiated=differentiated)

        shared = None if noise is None else as_noise(noise)
        if any(e.noise is None for e in experiments) and shared is None:
            raise InputError("noise must be something like uq.GaussianNoise(std=0.5), not None.")
        self._noises: list[Noise] = [e.noise or shared for e in experiments]  # type: ignore[misc]
        self.setups = self._set_up(prior, conditions, shared)
        self.parameters = prior.joined(self._marginals)
        self.medians = np.asarray(self.parameters.from_normal(np.zeros(len(self.parameters))))
        varying = [self.parameters.names[column] for column in self.parameters.varying]
        if not varying:
            raise InputError("There is nothing to calibrate: every input is constant.")
        self.prior = self.parameters.subset(varying)
        self.noise_names = {name for setup in self.setups for name in setup.noise_names}

        self._shape = self._output_shape()
        self._data: list[Data] = []
        terms = [self._term(number) for number in range(len(experiments))]
        self.measurements = sum(int(data.used.sum()) for data in self._data)
        if not self.measurements:
            raise InputError("The mask leaves no measurement. It is True for those to use.")
        self.largest = max(abs(data.values[data.used]).max(initial=0) for data in self._data)
        self.kernel = self._kernel(terms, surrogate_error)

    def _add(self, name: str, marginal: Marginal) -> str:
        if name in self._marginals or name in self._prior_names:
            raise InputError(f"Two parameters would be named {name!r}; rename that input.")
        self._marginals[name] = marginal
        return name

    def _set_up(
        self, prior: Inputs, conditions: Sequence[str], shared: Noise | None
    ) -> tuple[Setup, ...]:
        several = len(self._experiments) > 1
        suffixes = [f"[{number}]" * several for number in range(len(self._experiments))]
        common = [source_of(*pair) for pair in zip(prior.names, prior.marginals, strict=True)]
        sources = [
            common + [self._source(name + suffix, e.conditions[name]) for name in conditions]
            for e, suffix in zip(self._experiments, suffixes, strict=True)
        ]
        # A noise object that several experiments were given is one noise.
        noise_names: dict[int, tuple[str, ...]] = {}
        for noise, suffix in zip(self._noises, suffixes, strict=True):
            if id(noise) not in noise_names:
                tail = "" if noise is shared else suffix
                unknowns = noise.unknowns().items()
                noise_names[id(noise)] = tuple(self._add(name + tail, m) for name, m in unknowns)
        return tuple(
            Setup(
                (*prior.names, *conditions),
                tuple(source),
                None if isinstance(noise, Likelihood) else noise,
                noise_names[id(noise)],
                experiment.observe is not None,
            )
            for experiment, source, noise in zip(
                self._experiments, sources, self._noises, strict=True
            )
        )

    def _source(self, name: str, marginal: Marginal) -> str | float:
        return source_of(
            name if isinstance(marginal, Constant) else self._add(name, marginal), marginal
        )

    def _probes(self, setups: Sequence[Setup], count: int) -> Float[np.ndarray, "n inputs"]:
        """The same `count` draws from the prior, in each of these experiments."""
        draws = np.asarray(sample(self.parameters, count, key=0))
        return np.vstack([setup.points(self.parameters.names, draws) for setup in setups])

    def _output_shape(self) -> Shape:
        if not self.subject.is_black_box:
            return output_shape(self.subject.kernel, len(self.subject.inputs))
        for point in self._probes(self.setups[:1], 256):
            output = self.subject.kernel(point[None])[0]
            if output.ndim or np.isfinite(output):
                return output.shape
        raise ModelFailure("The model is not finite at any of 256 draws from the prior.")

    @contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if len(self._experiments) == 1:
                raise
            raise InputError(f"Experiment {number} (counting from 0): {error}") from error

    def _term(self, number: int) -> Term:
        experiment, setup = self._experiments[number], self.setups[number]
        with self._blaming(number):
            surrogate = self.subject.surrogate
            observe, shape, names = None, self._shape, surrogate.output_names if surrogate else ()
            if experiment.observe is not None:
                observe, names = trace(experiment.observe, shape), ()
                shape = jax.eval_shape(observe, np.zeros((1, *shape))).shape[1:]
            data = experiment.data(shape, names)
            self._data.append(data)
            unknowns = tuple(source_of(name, self._marginals[name]) for name in setup.noise_names)
            noise = self._noises[number]
            noise.check(data.shape)
            unmeasured = np.where(data.used.any(axis=0), np.nan, data.values[0])
            entries = data.values.size + noise.is_correlated * data.values.shape[1] ** 2
            return Term(setup.sources, unknowns, observe, noise.score(data), unmeasured, entries)

    def _kernel(self, terms: list[Term], surrogate_error: bool | None) -> Kernel:
        surrogate, names = self.subject.surrogate, self.prior.names
        if self.subject.is_black_box:
            return black_box_kernel(self.subject.kernel, self._shape, names, terms)
        if surrogate is not None and surrogate_error is not False:
            overlaps = self._overlaps(surrogate)
            if surrogate_error or self._error_matters(terms, overlaps):
                stochastic = surrogate.fitted.is_stochastic
                model = self.subject.prediction_kernel()
                return compiled_kernel(model, self._shape, names, terms, overlaps, stochastic)
        return compiled_kernel(self.subject.kernel, self._shape, names, terms)

    def _overlaps(self, surrogate: Surrogate) -> Float[np.ndarray, " experiments"]:
        """How many experiments share each one's surrogate error, by how near their conditions lie.

        Counting an error that many times over keeps near copies from averaging it out.
        """
        points = np.vstack(
            [setup.points(self.parameters.names, self.medians[None]) for setup in self.setups]
        )
        scores = surrogate.inputs.scores(self.subject.in_surrogate_order(points))
        everything = np.ones(math.prod(self._shape), bool)
        pairs = zip(self.setups, self._data, strict=True)
        seen = np.array(
            [everything if s.has_observe else data.used.any(axis=0) for s, data in pairs]
        )
        nearness = (np.exp(-((scores - row) ** 2).sum(axis=1) / 2) for row in scores)
        shared = (near @ seen[:, own].any(axis=1) for near, own in zip(nearness, seen, strict=True))
        return np.maximum(list(shared), 1.0)

    def _error_matters(
        self, terms: list[Term], overlaps: Float[np.ndarray, " experiments"]
    ) -> bool:
        """A variance costs far more than a mean, so it is left out where it adds 1% or so."""
        if any(setup.noise_names for setup in self.setups):
            return True
        count = max(16, 256 // len(self.setups))
        points = self._probes(self.setups, count)
        whole, shares = evaluate(self.subject.prediction_kernel(), points), np.zeros(count)
        for number, (noise, data, term) in enumerate(
            zip(self._noises, self._data, terms, strict=True)
        ):
            own = jax.tree.map(
                operator.itemgetter(slice(number * count, (number + 1) * count)), whole
            )
            if term.observe is not None:
                own = jax.jit(linearised)(term.observe, own)
            mean, variance = np.asarray(own.mean), np.reshape(own.std, (count, -1)) ** 2
            resolved = np.square(noise.least_std(abs(mean).min(axis=0)))
            if not np.all(resolved > 0):
                return True
            shares += overlaps[number] * np.asarray(variance) @ (data.used.sum(axis=0) / resolved)
        return not (shares.mean() < 0.02 and shares.max() < 0.2)

    def whole(self, x: Float[np.ndarray, "*n varying"]) -> Float[np.ndarray, "*n d"]:
        """With the constant parameters put back."""
        values = np.tile(self.medians, (*x.shape[:-1], 1))
        values[..., self.parameters.varying] = x
        return values

    def share_outside(self, x: Float[np.ndarray, "n d"]) -> float | None:
        """Of these parameters, at which any experiment lies beyond the surrogate's region."""
        if self.subject.surrogate is None:
            return None
        x = x[:: max(1, len(x) * len(self.setups) // 2**16)]
        flags = [self.subject.is_outside(s.points(self.parameters.names, x)) for s in self.setups]
        return float(np.any(flags, axis=0).mean())

    @functools.cached_property
    def data_digest(self) -> str:
        """The same for the same measurements, however they are grouped."""
        values = np.sort(np.concatenate([data.values[data.used] for data in self._data]))
        return hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()


def _as_experiments(observed: Any) -> list[Experiment]:
    if isinstance(observed, list | tuple) and any(isinstance(e, Experiment) for e in observed):
        if not all(isinstance(each, Experiment) for each in observed):
            raise InputError("observed must be measurements or a list of uq.Experiment, not a mix.")
        return list(observed)
    return [observed if isinstance(observed, Experiment) else Experiment(observed)]


def _condition_names(model: Any, prior: Inputs, experiments: list[Experiment]) -> list[str]:
    names = list(experiments[0].conditions)
    for number, experiment in enumerate(experiments):
        if set(experiment.conditions) != set(names):
            raise InputError(
                f"Experiment {number} has the conditions [{listing(list(experiment.conditions))}], "
                f"but experiment 0 has [{listing(names)}]. All must set the same inputs."
            )
    if twice := [name for name in names if name in prior.names]:
        raise InputError(f"{listing(twice)} is both in the prior and a condition; keep one.")
    if names and isinstance(model, Surrogate):
        wanted, given = model.inputs.names, (*prior.names, *names)
        if {n.strip().casefold() for n in wanted} != {str(n).strip().casefold() for n in given}:
            raise InputError(
                f"The surrogate takes the inputs {listing(wanted)}, but the prior and the "
                f"conditions name {listing(given)}."
            )
    return names
