"""HMC and NUTS: numpyro's trajectories, in coordinates that all the chains learn together."""

import abc
import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.evaluate import Kernel
from jaxuq._core.random import light_key

from .._diagnostics import Draws
from .._search import Start
from .._target import Problem, Target
from ._base import Job
from ._chains import MarkovSampler, Record, Tally
from ._clusters import fit_with_tails
from ._groups import Groups, agreed_steps
from ._jumps import Jumps, fill_jumps, jumped, may_jump, no_jumps, padded_mixture
from ._metric import better_scale, times, undone
from ._mixture import Mixture

_DIVERGENT_ENERGY = 1000.0
_MOST_LEAPS = 1024


@storable
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Flight:
    """Chains move in `white` coordinates, where the target's are centre + scale @ white."""

    white: Float[Array, "*chains d"]
    potential: Float[Array, "*chains"]
    gradient: Float[Array, "*chains d"]
    log_step: Float[Array, "*chains"]
    # Dual averaging of the step's logarithm: its mean, the mean miss, a count, and its anchor.
    averaging: Float[Array, "*chains 4"]


@storable
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Frame:
    centre: Float[Array, " d"]
    scale: Float[Array, "d d"] | Float[Array, " d"]
    target_accept: float


@storable
@dataclass(frozen=True, eq=False)
class Fleet:
    frame: Frame
    flight: Flight
    mixture: Mixture | None = None  # of jumps

    @property
    def values(self) -> Float[Array, " chains"]:
        return -self.flight.potential

    @property
    def positions(self) -> Float[Array, "chains d"]:
        return self.frame.centre + times(self.frame.scale, self.flight.white)


def _fresh_averaging(log_step: Float[Array, " chains"]) -> Float[np.ndarray, "chains 4"]:
    return np.column_stack([log_step, 0 * log_step, 0 * log_step, log_step + np.log(2)])


class _Hamiltonian(MarkovSampler):
    default_chains, most_lengthening = 4, 8
    uses_gradients = True
    remedies = (
        "If they sit in separate modes, use uq.SMC(), which weighs them. Otherwise raise warmup.",
        "Raise draws.",
    )
    target_accept: float

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept}.")

    def check(self, problem: Problem) -> None:
        if problem.is_black_box:
            raise InputError(
                f"{type(self).__name__} needs gradients, which a BlackBox lacks. Use uq.DRAM() or "
                "uq.SMC(), or calibrate a surrogate of it."
            )
        self._refuse_discrete(problem)

    @abc.abstractmethod
    def trajectory(
        self, leap: Any, start: Any, step: Array, key: Array
    ) -> tuple[Any, Array, Tally]:
        """The next state, the mean probability of acceptance, and what happened on the way."""

    def default_warmup(self, width: int) -> int:
        return 500

    def first_motion(self, job: Job, target: Target, chains: int) -> tuple[Fleet, Start]:
        start = job.start(target, chains, gradients=True)
        values, slopes = target.slopes(start.positions)
        if start.modes:
            centre, scale = start.modes[0].centre, start.modes[0].scale
        else:
            centre = start.positions.mean(axis=0)
            scale = np.maximum((slopes**2).mean(axis=0), 1e-8) ** -0.25
        log_step = np.full(chains, -0.25 * np.log(target.dimension))
        white, gradient = undone(scale, start.positions - centre), -times(scale.T, slopes)
        flight = Flight(white, -values, gradient, log_step, _fresh_averaging(log_step))
        return Fleet(Frame(centre, scale, float(self.target_accept)), flight), start

    def retuned(self, motion: Fleet, record: Record, cautious: bool = False) -> Fleet:
        frame, flight = motion.frame, motion.flight
        if cautious:
            frame = replace(frame, target_accept=1 - (1 - frame.target_accept) / 3)
        if len(record):
            white, gradients = np.split(record, 2, axis=-1)
            shift = white.mean(axis=(0, 1))
            change = better_scale(white, gradients, frame.scale.ndim == 2)
            scale = frame.scale @ change if change.ndim == 2 else frame.scale * change
            frame = replace(frame, centre=frame.centre + times(frame.scale, shift), scale=scale)
            white, gradient = undone(change, flight.white - shift), times(change.T, flight.gradient)
            flight = replace(flight, white=white, gradient=gradient)
        log_step = flight.averaging[:, 0]
        flight = replace(flight, log_step=log_step, averaging=_fresh_averaging(log_step))
        return replace(motion, frame=frame, flight=flight)

    def with_jumps(self, motion: Fleet, draws: Draws) -> Fleet:
        return (
            replace(motion, mixture=fit_with_tails(draws)) if may_jump(draws.shape[-1]) else motion
        )

    def frozen(self, motion: Fleet) -> Fleet:
        flight = motion.flight
        return replace(motion, flight=replace(flight, log_step=flight.averaging[:, 0]))

    def run(
        self, target: Target, motion: Fleet, seed: int, first: int, most: int, warm: bool
    ) -> tuple[Fleet, Record, Tally]:
        chains, width = motion.flight.white.shape
        groups = Groups(chains, apart=True)
        room = int(np.clip(2**18 // (groups.size * width), 16, 512))
        count, jumping = agreed_steps(min(most, room)), motion.mixture is not None and not warm
        mixture, jumps = (
            padded_mixture(motion.mixture if jumping else None, width),
            no_jumps(chains, room, width),
        )
        if jumping and motion.mixture and jumps:
            steps = range(first, first + count)
            fill_jumps(
                jumps, target, motion.mixture, motion.frame.centre, motion.frame.scale, seed, steps
            )

        def arguments_of(members: np.ndarray) -> tuple[Any, ...]:
            own = jax.tree.map(lambda part: part[members], (motion.flight, jumps))
            numbers = np.uint64(seed), first * chains + members, chains, count, warm
            return motion.frame, mixture, *own, *numbers

        def kept(result: Any) -> Any:
            return result[0], result[1][:, :count, : None if warm else width], result[2]

        flight, record, tally = groups.run(_fly, (self, room), target.kernel, arguments_of, kept)
        return replace(motion, flight=flight), record.swapaxes(0, 1), Tally(*tally.sum(axis=0))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fly(
    sampler: _Hamiltonian,
    room: int,
    kernel: Kernel,
    frame: Frame,
    mixture: Mixture | None,
    flights: Flight,
    offers: Jumps | None,
    seed: Array,
    indices: Array,
    chains: Array,
    count: Array,
    warm: Array,
) -> tuple[Flight, Float[Array, "group room 2*d"], Array]:
    from numpyro.infer import hmc_util

    def place(white: Array) -> Array:
        return frame.centre + times(frame.scale, white)

    _, verlet = hmc_util.velocity_verlet(lambda white: -kernel(place(white)[None])[0], _kinetic)
    _, average = hmc_util.dual_averaging()

    def leap(step: Array, mass: Array, state: Any) -> Any:
        """Whether the model failed travels beside the gradient, which numpyro only passes on."""
        white, momentum, potential, (gradient, _) = state
        new = verlet(step, mass, (white, momentum, potential, gradient))
        return new._replace(z_grad=(new.z_grad, jnp.isnan(new.potential_energy)))

    def fly(flight: Flight, jumps: Jumps | None, index: Array) -> tuple[Flight, Array, Array]:
        def advance(row: Array, carry: tuple[Flight, Array, Array]) -> tuple[Flight, Array, Array]:
            flight, record, tally = carry
            push, key = jax.random.split(light_key(seed, index + row * chains))
            momentum = jax.random.normal(push, flight.white.shape)
            here = flight.white, flight.potential, flight.gradient
            white, potential, gradient = jumped(mixture, jumps, row, place, here)
            start = hmc_util.IntegratorState(
                white, momentum, potential, (gradient, jnp.array(False))
            )
            end, accept, counts = sampler.trajectory(leap, start, jnp.exp(flight.log_step), key)
            tuned = jnp.stack(average(frame.target_accept - accept, (0.0, *flight.averaging)))
            log_step = jnp.where(warm, jnp.clip(tuned[0], -100, 10), flight.log_step)
            averaging = jnp.where(warm, tuned[1:], flight.averaging)
            flight = Flight(end.z, end.potential_energy, end.z_grad[0], log_step, averaging)
            entry = jnp.concatenate([jnp.where(warm, end.z, place(end.z)), flight.gradient])
            counts = counts._replace(accepted=end.potential_energy != start.potential_energy)
            record = jax.lax.dynamic_update_index_in_dim(record, entry, row, 0)
            return flight, record, tally + jnp.array(counts)

        record = jnp.zeros((room, 2 * len(flight.white)))
        return jax.lax.fori_loop(0, count, advance, (flight, record, jnp.zeros(4, int)))

    if len(indices) > 1:
        return jax.vmap(fly)(flights, offers, indices)
    one = fly(*jax.tree.map(lambda part: part[0], (flights, offers, indices)))
    return jax.tree.map(lambda part: part[None], one)


def _kinetic(_: Any, momentum: Float[Array, " d"]) -> Float[Array, ""]:
    return (momentum**2).sum() / 2


@dataclass(frozen=True)
class NUTS(_Hamiltonian):
    """Hamiltonian Monte Carlo that tunes itself: the choice for a differentiable model.

    It does not cross between separated modes. Raise `target_accept` if steps diverge.
    """

    target_accept: float = 0.8
    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if check_count("max_tree_depth", self.max_tree_depth) > 20:
            raise InputError(f"max_tree_depth must be at most 20, not {self.max_tree_depth}.")

    def trajectory(
        self, leap: Any, start: Any, step: Array, key: Array
    ) -> tuple[Any, Array, Tally]:
        from numpyro.infer.hmc_util import build_tree

        mass, depth = jnp.ones_like(start.z), int(self.max_tree_depth)
        tree = build_tree(leap, _kinetic, start, mass, step, key, _DIVERGENT_ENERGY, depth)
        # A failure ends the tree, so it lies at one of its ends.
        failed = tree.z_left_grad[1] | tree.z_right_grad[1]
        end = start._replace(
            z=tree.z_proposal, potential_energy=tree.z_proposal_pe, z_grad=tree.z_proposal_grad
        )
        tally = Tally(0, tree.diverging & ~failed, failed, tree.num_proposals)
        return end, tree.sum_accept_probs / tree.num_proposals, tally


@dataclass(frozen=True)
class HMC(_Hamiltonian):
    """Hamiltonian Monte Carlo with `steps` leapfrog steps on average, whose size it tunes.

    By default there are enough to cross a normal posterior. Their number varies at random, since
    a fixed one can bring every trajectory back to its start. Prefer NUTS on a curved posterior.
    """

    steps: int | None = None
    target_accept: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and check_count("steps", self.steps) > _MOST_LEAPS:
            raise InputError(f"steps must be at most {_MOST_LEAPS}, not {self.steps}.")

    def trajectory(
        self, leap: Any, start: Any, step: Array, key: Array
    ) -> tuple[Any, Array, Tally]:
        share, chance = jax.random.uniform(key, (2,))
        longest = (
            jnp.minimum(np.pi / step, _MOST_LEAPS) if self.steps is None else 2 * self.steps - 1
        )

        def rise(state: Any) -> Array:
            energy = [s.potential_energy + _kinetic(None, s.r) for s in (state, start)]
            return jnp.nan_to_num(energy[0] - energy[1], nan=jnp.inf, posinf=jnp.inf)

        leaps, end = jax.lax.while_loop(
            lambda at: (at[0] <= share * longest) & (rise(at[1]) < _DIVERGENT_ENERGY),
            lambda at: (at[0] + 1, leap(step, None, at[1])),
            (0, start),
        )
        accept, failed = jnp.exp(-jnp.maximum(rise(end), 0)), end.z_grad[1]
        tally = Tally(0, (rise(end) >= _DIVERGENT_ENERGY) & ~failed, failed, leaps)
        return jax.tree.map(lambda *p: jnp.where(chance < accept, *p), end, start), accept, tally
