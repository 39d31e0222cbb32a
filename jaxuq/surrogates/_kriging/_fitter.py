"""The assembly of a Kriging surrogate from its blocks of outputs."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import segment_sum
from jaxuq._core.errors import InputError
from jaxuq.design import sample
from jaxuq.inputs import is_constant
from jaxuq.kernels import Gaussian

from .._base import Fitter
from .._sites import site_means
from .._training import TrainingData
from .._validation import HeldOut, Rows, shared_loadings, widening
from ._block import Block, BlockFit
from ._component import Moments
from ._features import Coordinates
from ._noise import Replication, fit_with_noise
from ._sloped import Sloped, check_options
from ._surrogate import Calibration, GaussianProcess, Runs, joined
from ._trends import Proposal, TrendChooser

if TYPE_CHECKING:
    from ._methods import KrigingOptions

_MOST_BYTES = 8e9
_FEW_RUNS = 80


class KrigingFitter(Fitter):
    def __init__(
        self, options: "KrigingOptions", data: TrainingData, rng: np.random.Generator
    ) -> None:
        self.options, self.data, count = options, data, len(data.sites)
        self.block = data.block
        if data.slopes is not None:
            check_options(options, data)
        _check(options, data, int(self.block.max()) + 1)
        self.coordinates = Coordinates.of(data, options.warps)
        sloped = None if data.slopes is None else Sloped.of(data, self.coordinates)
        self._trends, rank = TrendChooser(options, data, rng), rng.permutation(count)
        self._blocks: list[Block] = []
        self._fits: list[BlockFit] = []
        self._noises: list[np.ndarray | None] = []
        self.modelled = options.stochastic or data.noise is not None
        for number in range(self.block.max() + 1):
            outputs, every = self.block == number, np.arange(count)
            y, known = (
                data.means[:, outputs],
                data.within[None] if data.noise is None else data.noise,
            )
            scatter = float(known[:, outputs].mean()) ** 0.5
            slopes = None if data.slopes is None else data.slopes[..., outputs]
            block = Block(
                options,
                data.sites,
                self.coordinates,
                y,
                rank,
                scatter,
                list(data.levels),
                sloped,
                slopes,
            )
            trend_for = functools.partial(self._trends.choose, every, number)
            if self.modelled and (scatter or not is_constant(y).all()):
                fit, noise = fit_with_noise(
                    block, _replication(data, outputs), self._trends.plain, trend_for
                )
            else:
                fit, noise = self._fit(block, number, trend_for(None)), None
            self._blocks.append(block)
            self._fits.append(fit)
            self._noises.append(noise)
        self._left_out = joined([fit.left_out for fit in self._fits], self.block)
        _, doubt, noise = map(np.asarray, self._left_out)
        self._doubt_share = np.mean(doubt / (doubt + noise + 1e-300), axis=0)
        self.is_noisy = bool(((self._doubt_share < 0.5) & noise.any(axis=0)).any())
        self.varying_noise = self.modelled and bool(np.log(noise + 1e-300).std(axis=0).max() > 0.3)

    def _fit(self, block: Block, number: int, trend: Proposal) -> BlockFit:
        data, every = self.data, np.arange(len(block.y))
        # An element is sketched first, and the full fit goes on from there.
        sketch = repr(self.options.sketch()), number
        fit = block.fit(every, trend, None, known=data.memo.get(sketch))
        # On a kink or a spike, the Gaussian kernel can be the likeliest and still swing wildly.
        rougher = [form for form in block.forms if not isinstance(form.kernel, Gaussian)]
        if rougher and isinstance(fit.found.form.kernel, Gaussian):
            missed, swing = self._risks(block, fit)
            if swing > missed / 10 or (data.slopes is not None and missed > 1e-3):
                rival = block.fit(every, trend, None, forms=rougher)
                fit = rival if sum(self._risks(block, rival)) < missed + swing else fit
        if data.is_element:
            data.memo[sketch] = fit.found
        return fit

    def _risks(self, block: Block, fit: BlockFit) -> tuple[float, float]:
        """The leave-one-out error, and how far a mean that is not exact strays past the runs."""
        y, x = block.y, self._draws
        missed = float(np.mean((y - fit.left_out.mean) ** 2)) / block.scale**2
        if missed < 1e-3:
            return missed, 0.0
        mean = fit.component.mean(x, self.coordinates(x))
        past = np.mean((mean - np.clip(mean, y.min(axis=0), y.max(axis=0))) ** 2) / block.scale**2
        return missed, float(past) * min(10 * missed, 1)

    @functools.cached_property
    def _draws(self) -> Float[np.ndarray, "n d"]:
        """Points like those that users will ask about."""
        count = int(np.clip(2**22 // len(self.block), 64, 1024))
        return np.asarray(sample(self.data.inputs, count, key=0))

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        return self.data.means - np.asarray(self._left_out.mean)

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The trend is chosen afresh, and the settings are searched again."""
        parts = []
        for number, (block, noise) in enumerate(zip(self._blocks, self._noises, strict=True)):
            trend = self._trends.choose(train, number, noise)
            found = self._fits[number].found
            # Few runs can hold a search in a false optimum, where a warm start would keep it.
            if len(block.sites) * block.per_site < _FEW_RUNS:
                component = block.fit(train, trend, noise, forms=[found.form]).component
            else:
                component = block.fit(train, trend, noise, found).component
            own = None
            if noise is not None:
                own = noise[test, None] / (component.variance.mean() or np.inf)
            parts.append(component.predict(block.sites[test], block.z[:, test], own))
        mean, variance, scatter = np.asarray(joined(parts, self.block))
        return mean, variance + scatter

    def surrogate(self, held_out: HeldOut | None) -> GaussianProcess:
        data, left_out = self.data, np.stack(self._left_out)
        every = np.arange(len(data.sites))
        own = HeldOut(every, every, self.hopeful_residuals(), left_out[1:].sum(axis=0))
        calibration = self._calibration(held_out, own)
        squared_error = np.full(len(self.block), np.nan)
        if held_out is not None:
            # A fold's search goes on from the full fit's, and may do better than that did.
            squares = (np.mean(each.residuals**2, axis=0) for each in (held_out, own))
            squared_error = np.maximum(*squares) + data.within + self._past_the_runs(calibration)
        return GaussianProcess(
            inputs=data.inputs,
            coordinates=self.coordinates,
            components=tuple(fit.component for fit in self._fits),
            block=self.block,
            runs=Runs(data.sites, data.site_of_row, data.row_weights, left_out),
            calibration=calibration,
            region=data.region.known_only_at(data.inputs, range(len(data.inputs))),
            output_names=data.output_names,
            notes=data.notes,
            **data.errors(squared_error),
        )

    def _calibration(self, held_out: HeldOut | None, own: HeldOut) -> Calibration:
        data, estimated = self.data, self.options.variance is None
        scale, most = np.ones((2, len(self.block))), np.full(len(self.block), np.inf)
        if held_out is not None and estimated:
            surprise, count = np.maximum(held_out.surprise(), own.surprise()), len(held_out.fold)
            most = (
                np.ptp(data.means, axis=0) ** 2 + self._left_out.noise.mean(axis=0) * self.modelled
            )
            most = most / (data.output_variance + 1e-300)
            if self.modelled:  # the noise is known, so what exceeds chance is the mean's error
                excess = np.maximum(surprise - 1 - (2 / count) ** 0.5, 0)
                scale[0] = (1 + excess / np.maximum(self._doubt_share, 1e-3)) * widening(count)
            else:
                # A grid's folds have wider gaps, which is no ground for narrower intervals.
                scale *= np.maximum(surprise, bool(data.levels)) * widening(count)
                scale[0] *= self._hole_factor()
        return Calibration(
            scale,
            most,
            np.asarray((data.needs_wide_intervals and estimated) * widening(len(data.sites) - 1)),
            data.means.mean(axis=0),
            data.output_variance,
            data.within * (not self.modelled),
            shared_loadings((held_out or own).residuals),
        )

    @functools.cached_property
    def _at_draws(self) -> Moments:
        """Uncalibrated predictions."""
        x = self._draws
        z, silent = self.coordinates(x), np.zeros((len(x), 1))
        return joined([fit.component.predict(x, z, silent) for fit in self._fits], self.block)

    def _hole_factor(self) -> Float[np.ndarray, " m"]:
        """A left-out run leaves a wider hole than new points fall in.

        In few dimensions a smooth kernel then claims a far smaller variance at new points than
        validation tested, and true errors do not fall so fast.
        """
        old, new = (
            np.median(m.variance + m.noise, axis=0) for m in (self._left_out, self._at_draws)
        )
        return np.clip(old / (2 * new + 1e-300), 1, 100) ** 0.5

    def _past_the_runs(self, calibration: Calibration) -> Float[np.ndarray, " m"] | float:
        """The variance that new points have over left-out runs, in corners that no run reached."""
        if self.data.inferred:  # some draws stray from where the rows of a table can lie
            return 0.0
        new, old = (calibration.variance(m).mean(axis=0) for m in (self._at_draws, self._left_out))
        return np.maximum(new - old, 0)


def _replication(data: TrainingData, outputs: np.ndarray) -> Replication:
    count, site = len(data.sites), data.site_of_row
    runs = np.bincount(site).astype(float)
    rows = data.y.reshape(len(site), -1)[:, outputs]
    squares = np.asarray(segment_sum((rows - data.means[site][:, outputs]) ** 2, site, count))
    if data.noise is None:
        # Where no repeat ever differs, they are copies and not replications.
        return Replication(runs if data.conflicts else np.ones(count), squares, None)
    weights = data.row_weights[:, outputs]
    known = site_means(data.noise[:, outputs], site, count, weights)
    return Replication(runs, squares, np.asarray(known))


def _check(options: "KrigingOptions", data: TrainingData, blocks: int) -> None:
    centres = options.centres(len(data.sites))
    # Three matrices to work in, and for each block one triangle, and its copy when predicting.
    if (size := 8 * centres**2 * (3 + 1.25 * blocks)) > _MOST_BYTES:
        raise InputError(
            f"Exact Kriging on {centres:,} distinct runs would need {size / 1e9:.0f} GB, and the "
            f"limit is {_MOST_BYTES / 1e9:.0f}. Use {type(options).__name__}(inducing=2000), which "
            "is a sparse approximation on all the runs, or uq.Auto()."
        )
    if options.transform and blocks < len(data.block):
        raise InputError("transform needs a process for each output, so it takes at most eight.")
    if options.transform and data.noise is not None:
        raise InputError("noise_variance is on the output's own scale, so it rules out transform.")
