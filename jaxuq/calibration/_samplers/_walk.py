"""Random-walk samplers: Metropolis-Hastings, adaptive Metropolis and DRAM."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.evaluate import Kernel
from jaxuq._core.random import uniforms

from .._diagnostics import Draws, least_correlation_time
from .._search import Differences, Start, located_initial, spread_out
from .._target import Problem, Target
from ._base import Job
from ._chains import MarkovSampler, Record, Tally
from ._clusters import fit_mixture, fit_with_tails, free_parameters, most_components
from ._groups import Groups, agreed_steps
from ._mixture import Mixture
from ._moves import UNIFORMS, Proposal, Walkers, best_acceptance, best_size, move


@storable
@dataclass(frozen=True, eq=False)
class Walk:
    positions: Float[np.ndarray, "chains d"]
    values: Float[np.ndarray, " chains"]
    covers: Float[Array, " chains"]
    log_sizes: Float[np.ndarray, " chains"]
    mixture: Mixture
    # The search's modes, if several. They keep a share, so that none is ever forgotten.
    modes: Mixture | None
    tuned_steps: int


def _adopting(motion: Walk, mixture: Mixture) -> Walk:
    if motion.modes is not None:
        mixture = Mixture.joined([0.9, 0.1], [mixture, motion.modes])
    return replace(motion, mixture=mixture, covers=mixture.log_density(motion.positions))


class _RandomWalk(MarkovSampler):
    default_chains, most_lengthening = 8, 16
    remedies = (
        "Raise warmup and draws, or use uq.SMC(), which weighs separate modes.",
        "Raise draws or thin, or use uq.NUTS() if the model has gradients.",
    )
    # Each sampler makes some of these its options.
    proposal_cov: Any = None
    adapt: bool = True
    adapt_after: int = 0
    scale: float | None = None
    shrink: float | None = None
    jumps: bool = False

    def __post_init__(self) -> None:
        if self.proposal_cov is not None:
            given = np.array(as_floats("proposal_cov", self.proposal_cov))
            object.__setattr__(self, "proposal_cov", given)
        object.__setattr__(self, "adapt_after", check_count("adapt_after", self.adapt_after, 0))
        for name in "scale", "shrink":
            if getattr(self, name) is not None and not 0 < getattr(self, name) < np.inf:
                raise InputError(f"{name} must be a positive number, not {getattr(self, name)!r}.")

    def default_warmup(self, width: int) -> int:
        return max(1000, 200 * width)

    def window_ends(self, warmup: int) -> list[int]:
        ends = {end for end in super().window_ends(warmup) if end >= self.adapt_after}
        first = {int(self.adapt_after)} if 20 <= self.adapt_after <= warmup else set()
        return sorted(ends | first) if self.adapt else []

    def target(self, problem: Problem) -> Target:
        if self.proposal_cov is None:
            return problem.free
        self._refuse_discrete(problem)
        return problem.natural()

    def _size(self, width: int) -> float:
        return best_size(width) if self.scale is None else self.scale**0.5

    def _given_root(self, width: int) -> Float[np.ndarray, "d d"]:
        matrix = self.proposal_cov
        if matrix.shape in ((), (width,)):
            matrix = matrix * np.eye(width)
        if matrix.shape != (width, width):
            raise InputError(f"proposal_cov has shape {matrix.shape}, for {width} parameters.")
        try:
            if np.isfinite(matrix).all() and np.allclose(matrix, matrix.T, atol=0):
                return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            pass
        raise InputError("proposal_cov must be symmetric and positive definite.")

    def first_motion(self, job: Job, target: Target, chains: int) -> tuple[Walk, Start | None]:
        width, start, modes = target.dimension, None, None
        if self.proposal_cov is None:
            start = job.start(target, chains, gradients=False)
            found = start.modes[: most_components(width) if self._jumps else 1]
            # Laplace's masses are rough, and a mode that is proposed too seldom traps a chain.
            masses = np.array([mode.log_mass for mode in found])
            weights = np.exp((masses - masses.max()) / 2)
            mixture = Mixture.of(weights, [m.centre for m in found], [m.scale for m in found])
            positions, modes = start.positions, mixture if len(found) > 1 else None
        else:
            root = self._given_root(width) / self._size(width)
            surface, free = Differences(target.values), job.problem.free
            if (given := located_initial(target, surface)) is None:
                positions = free.parameters(job.start(free, chains, gradients=False).positions)
            else:
                positions = spread_out(surface, given, chains, root, job.generator(0))
            mixture = Mixture.of([1.0], [positions.mean(axis=0)], [root])
        sizes = np.full(chains, np.log(self._size(width)))
        values, covers = target.values(positions), mixture.log_density(positions)
        return Walk(positions, values, covers, sizes, mixture, modes, 0), start

    @property
    def _jumps(self) -> bool:
        return bool(self.jumps and self.adapt)

    def retuned(self, motion: Walk, record: Record, cautious: bool = False) -> Walk:
        width, motion = record.shape[-1], replace(motion, tuned_steps=0)
        if len(record) < 4:
            return motion
        draws = record.swapaxes(0, 1)
        independent = record[..., 0].size / least_correlation_time(draws).max()
        points = draws.reshape(-1, width)
        fitted = fit_mixture(points, independent, most_components(width) if self._jumps else 1)
        if fitted is None:
            return motion
        # Few draws give a worse proposal than the curvature did. The rule is Akaike's.
        points = points[:: -(-len(points) // 2048)]
        gain = (fitted.log_density(points) - motion.mixture.log_density(points)).mean()
        if not gain > fitted.count * free_parameters(width) / min(independent, 4096):
            return motion
        sizes = np.full(len(draws), np.log(self._size(width)))
        return replace(_adopting(motion, fitted), log_sizes=sizes)

    def with_jumps(self, motion: Walk, draws: Draws) -> Walk:
        fitted = fit_with_tails(draws) if self._jumps else None
        return motion if fitted is None else _adopting(motion, fitted)

    def frozen(self, motion: Walk) -> Walk:
        return replace(motion, log_sizes=np.full_like(motion.log_sizes, motion.log_sizes.mean()))

    def run(
        self, target: Target, motion: Walk, seed: int, first: int, most: int, warm: bool
    ) -> tuple[Walk, Record, Tally]:
        chains, width = motion.positions.shape
        compiled = not target.problem.is_black_box
        groups = Groups(chains, apart=False)
        room = int(np.clip(2**18 // ((groups.size if compiled else chains) * width), 16, 2048))
        until = self.adapt_after - first if first < self.adapt_after else room
        count = agreed_steps(min(most, room, until))
        tuning = warm and self.adapt and self.scale is None and first >= self.adapt_after
        capacity = 2 * most_components(width) if self._jumps else 1
        mixture = motion.mixture.padded(capacity) if compiled else motion.mixture
        rule = _Rule(
            mixture, self.shrink, np.uint64(seed), chains, first - motion.tuned_steps, 1.0 * tuning
        )

        def arguments_of(members: np.ndarray) -> tuple[Any, ...]:
            parts = motion.positions, motion.values, motion.covers, motion.log_sizes
            *walkers, log_sizes = (part[members] for part in parts)
            carry = Walkers(*walkers), log_sizes, np.zeros((len(members), 4), int)
            return rule, members, carry, first, count

        def kept(result: Any) -> Any:
            return result[0], result[1][:count].swapaxes(0, 1)

        if compiled:
            result = groups.run(_scan, (room, self._jumps), target.kernel, arguments_of, kept)
        else:  # a black box's points are shared out instead
            result = kept(_loop(self._jumps, target.kernel, *arguments_of(np.arange(chains))))
        (walkers, log_sizes, tallies), record = result
        tuned = motion.tuned_steps + count * tuning
        moved = replace(motion, **walkers._asdict(), log_sizes=log_sizes, tuned_steps=tuned)
        return moved, record.swapaxes(0, 1), Tally(*tallies.sum(axis=0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Rule:
    mixture: Mixture
    shrink: float | None
    seed: Any
    chains: int
    tuning_since: int
    tuning: float  # 1 while the size of a step is being tuned, else 0


def _step(jumps: bool, kernel: Kernel, rule: _Rule, members: Array, carry: Any, step: Any) -> Any:
    walkers, log_sizes, tally = carry
    xp, (count, width) = backend(walkers), walkers.positions.shape
    stages = 1 + (rule.shrink is not None)
    index = (step * rule.chains + members).astype(np.uint64)
    noise = uniforms(rule.seed, index, UNIFORMS + stages * width)
    # In single precision, which halves the cost of a step and is off by a part in ten million.
    signed = ((2 * noise[:, UNIFORMS:] - 1) * (1 - 1e-7)).astype(np.float32)
    normals = 2**0.5 * xp.erfinv(signed).astype(float)
    normals = normals.reshape(count, stages, width).swapaxes(0, 1)
    jump = step % 2 == 0 if jumps else None
    proposal = Proposal(rule.mixture, xp.exp(log_sizes), jump, rule.shrink)
    walkers, verdict = move(kernel, proposal, walkers, normals, noise[:, :UNIFORMS].T)

    rate = rule.tuning * 2 / xp.sqrt(16 + step - rule.tuning_since)
    rate = rate if jump is None else rate * (step % 2)
    log_sizes = log_sizes + rate * (verdict.first - best_acceptance(width))
    calls = 1 + (stages - 1) * ~verdict.first
    counts = Tally(verdict.first | verdict.second, 0 * calls, verdict.failures, calls)
    return walkers, log_sizes, tally + xp.stack(counts, axis=1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan(
    room: int,
    jumps: bool,
    kernel: Kernel,
    rule: _Rule,
    members: Array,
    carry: Any,
    first: Array,
    count: Array,
) -> tuple[Any, Array]:
    def record(row: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        carry = _step(jumps, kernel, rule, members, state[0], first + row)
        return carry, jax.lax.dynamic_update_index_in_dim(state[1], carry[0].positions, row, 0)

    return jax.lax.fori_loop(
        0, count, record, (carry, jnp.zeros((room, *carry[0].positions.shape)))
    )


def _loop(
    jumps: bool, kernel: Kernel, rule: _Rule, members: Array, carry: Any, first: int, count: int
) -> tuple[Any, np.ndarray]:
    record = []
    for step in range(first, first + count):
        carry = _step(jumps, kernel, rule, members, carry, step)
        record.append(carry[0].positions)
    return carry, np.array(record)


@dataclass(frozen=True, eq=False)
class MetropolisHastings(_RandomWalk):
    """A random walk with a fixed normal proposal, by default shaped by the posterior's curvature.

    `proposal_cov` is in the parameters' own units: a matrix, its diagonal, or one variance.
    """

    proposal_cov: Any = None
    adapt = False


@dataclass(frozen=True, eq=False)
class AdaptiveMetropolis(_RandomWalk):
    """A random walk whose proposal becomes `scale` times the draws' covariance, during warm-up.

    That starts after `adapt_after` steps. Without `scale`, it is tuned by the acceptance rate.
    """

    proposal_cov: Any = None
    adapt_after: int = 0
    scale: float | None = None


@dataclass(frozen=True, eq=False)
class DRAM(_RandomWalk):
    """Adaptive Metropolis that tries a step `shrink` times as long after a rejection.

    It needs no gradients, and suits up to a few dozen parameters. With `jumps`, every other move
    first tries a draw from a mixture that is fitted in warm-up, which crosses between modes.
    """

    proposal_cov: Any = None
    adapt: bool = True
    shrink: float = 0.2
    adapt_after: int = 0
    scale: float | None = None
    jumps: bool = True
