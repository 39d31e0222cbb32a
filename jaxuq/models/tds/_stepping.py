"""A diffrax solver and step controller that use the plate's structure.

The solver is the implicit half of Kennedy and Carpenter's fourth-order pair. It steps the amounts
held, so mass is conserved however well its Newton iterations have converged.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar

from ._grid import Nodal, diffuse, grid
from ._plate import PerTrap, Plate

# The lattice and then each trap, or only their sum.
Stores = Float[Array, "stores n"]

_TABLEAU: Any = diffrax.KenCarp4.tableau.tableaus[1]
_FRACTIONS = np.r_[0, _TABLEAU.c]
_DIAGONAL = float(_TABLEAU.a_diagonal[-1])
_LOWER = np.array([np.zeros(6), *(np.pad(row, (0, 6 - len(row))) for row in _TABLEAU.a_lower)])
_BUTCHER = _LOWER + np.diag(_TABLEAU.a_diagonal)
_STAGE_ERRORS = _BUTCHER @ _FRACTIONS**2 - _FRACTIONS**3 / 3
# From values at the six stages to a quartic in time, with their leading error taken off.
_TO_QUARTIC = np.linalg.inv(np.c_[np.vander(_FRACTIONS, 5, increasing=True), _STAGE_ERRORS])[:5]
# One would need a fifth more steps and often stall. Three save no steps.
_NEWTON_ITERATIONS = 2
_EMPTY = 1e-120
_BRIEF = 1e-3
_ROUNDING = 1e-13


class State(NamedTuple):
    held: Stores
    rate: Stores
    lattice: Nodal
    growth: Nodal  # of the lattice concentration's logarithm, for the next guess


class _Errors(NamedTuple):
    size: Scalar
    flux: Scalar


class _Stage(NamedTuple):
    number: Any
    weights: Float[Array, " 5"]
    advance: Scalar
    diffusivity: Scalar
    half_filling: PerTrap
    lag: PerTrap | None  # the capture time, over the stage's implicit time


def _mixed(weights: Any, stages: Iterable[Array]) -> Any:
    """Sums over short axes are spelt out here, since XLA then fuses them with their neighbours."""
    return sum(weight * stage for weight, stage in zip(weights, stages, strict=False))


def _total(stores: Any) -> Any:
    return sum(stores)


def _conserved(time: Scalar, state: State, plate: Plate) -> State:
    """The differential half of the system. `Stepper` solves for the rest."""
    return State(state.rate, *(jnp.zeros_like(part) for part in state[1:]))


class Stepper(diffrax.AbstractSolver):
    """Its dense output is a quartic for the flux or, if `detailed`, for every store."""

    nodes: int = eqx.field(static=True)
    detailed: bool = eqx.field(static=True)

    term: ClassVar = diffrax.ODETerm(_conserved)
    term_structure: ClassVar = diffrax.AbstractTerm
    # `solve` evaluates the quartics, at all times at once.
    interpolation_cls: ClassVar[Any] = staticmethod(lambda **_: None)

    def first_state(self, plate: Plate) -> State:
        ones = jnp.ones(self.nodes)
        held = self._stores(plate, ones, plate.first_trapped()[:, None] * ones[None])
        return State(held, jnp.zeros_like(held), ones, jnp.zeros_like(ones))

    def _stores(self, plate: Plate, lattice: Nodal, trapped: Float[Array, "k n"]) -> Stores:
        if self.detailed or plate.capture is not None:
            return jnp.concatenate([lattice[None], trapped])
        return sum(trapped, lattice)[None]

    def _holding(self, plate: Plate, stage: _Stage, past: Stores, u: Nodal) -> tuple[Any, Any]:
        """What the stores hold at the lattice concentration `u`, and its slope.

        An implicit stage of McNabb-Foster kinetics is Oriani's isotherm with a memory.
        """
        capacity, half = plate.capacity[:, None], stage.half_filling[:, None]
        kept: Scalar = 0.0
        if stage.lag is not None:
            half, kept = half + stage.lag[:, None], stage.lag[:, None] * past[1:]
        over = 1 / (half + u[None])
        trapped = (kept + capacity * u[None]) * over
        slope = jnp.maximum(capacity * half - kept, 0) * over**2
        return self._stores(plate, u, trapped), self._stores(plate, jnp.ones_like(u), slope)

    def _settle(
        self, plate: Plate, stage: _Stage, past: Stores, lead: Scalar, guess: Nodal
    ) -> tuple[Nodal, Stores, Nodal]:
        """The lattice and the rates at which held = past + lead rate, and the flux left wrong."""
        on = grid(self.nodes)

        def newton(_: Any, last: tuple[Any, ...]) -> tuple[Nodal, Nodal, Stores]:
            held, slope = self._holding(plate, stage, past, u := last[0])
            source = (past - held + slope * u[None]) / lead
            uptake = slope / (stage.diffusivity * lead)
            z = diffuse(self.nodes, _total(uptake), _total(source))
            aim = z / stage.diffusivity
            return jnp.maximum(aim, 0.1 * u), aim, uptake * z[None] - source

        lattice, aim, rate = jax.lax.fori_loop(0, _NEWTON_ITERATIONS, newton, (guess, guess, past))
        held, slope = self._holding(plate, stage, past, lattice)
        gap = abs(_total(held + slope * (aim - lattice)[None] - past - lead * rate))
        # Capacity delays the gap's effect on the flux, but a trap soon loses it as it fills.
        capacity = jnp.maximum(_total(slope) - gap / lattice, 0)
        return lattice, rate, gap / (lead + capacity * (on.depths * on.weights) / stage.diffusivity)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: State, plate: Plate, *_: Any
    ) -> tuple[State, _Errors, dict[str, Array], None, Any]:
        span, weights = t1 - t0, grid(self.nodes).weights
        lead = _DIAGONAL * span
        temperature = plate.temperature(t0 + span * _FRACTIONS[1:], t0)
        stages = _Stage(
            np.arange(1, 6),
            _LOWER[1:, :5],
            span * np.diff(_FRACTIONS),
            plate.diffusion(temperature),
            plate.half_filling(temperature),
            None if plate.capture is None else plate.capture_time(temperature) / lead,
        )

        def advance(carry: Any, stage: _Stage) -> tuple[Any, None]:
            rates, before, growth, worst = carry
            past = y0.held + span * _mixed(stage.weights, rates)
            guess = jax.lax.stop_gradient(
                before * jnp.exp(jnp.maximum(growth * stage.advance, -0.5))
            )
            lattice, rate, defect = self._settle(plate, stage, past, lead, guess)
            # Bounded, unlike the logarithm that it stands for.
            growth = 2 * (lattice - before) / ((lattice + before) * stage.advance)
            return (
                rates.at[stage.number].set(rate),
                lattice,
                growth,
                jnp.maximum(worst, defect),
            ), None

        rates = jnp.zeros((6, *y0.rate.shape)).at[0].set(y0.rate)
        first = rates, y0.lattice, y0.growth, jnp.zeros(self.nodes)
        (rates, lattice, growth, defect), _ = jax.lax.scan(advance, first, stages)  # type: ignore[arg-type]
        held = y0.held + span * _mixed(_TABLEAU.b_sol, rates)

        watched = rates if self.detailed else _total(rates.swapaxes(0, 1))[:, None]
        released = -(watched * weights[None, None]).sum(axis=-1)
        dense = {"released": _mixed(_TO_QUARTIC.T[..., None], released[:, None])}
        if self.detailed:
            powers = _mixed((_TO_QUARTIC @ _BUTCHER).T[..., None, None], rates[:, None])
            dense["held"] = (span * powers).at[0].add(y0.held)
        errors = (
            (abs(_total(_mixed(_TABLEAU.b_error, watched))) * weights).sum(),
            (defect * weights).sum(),
            0.01 * dense["released"][4].sum(),
        )
        return (
            State(held, rates[-1], jnp.maximum(lattice, _EMPTY), growth),
            _Errors(jnp.sqrt(sum(error**2 for error in errors)), abs(released[-1].sum())),
            dense,
            None,
            diffrax.RESULTS.successful,
        )

    def init(self, *_: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: State, args: Plate) -> State:
        return terms.vf(t0, y0, args)


def _snapped(start: Scalar, span: Scalar) -> Array:
    """The step's end, to a few bits of its length.

    Nearby parameters then take the very same steps. Steps that slid with them would drag their
    errors along, and finite differences would be off by several percent.
    """
    exponent = jax.lax.bitcast_convert_type(span / 4, jnp.int64) >> 52 << 52
    tick = jax.lax.bitcast_convert_type(exponent, jnp.float64)
    return jnp.round((start + span) / tick) * tick


class Controller(diffrax.AbstractStepSizeController):
    """Holds the flux's error, from `first` on, to `tolerance` of its peak so far, or of `least`."""

    tolerance: Scalar
    first: Scalar
    least: Scalar
    # A bend in the heating starts a new layer at the face, so the next step is this much shorter.
    restart: float

    def wrap(self, direction: Any) -> "Controller":
        return self

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, plate: Plate, *_: Any) -> Any:
        # The flux starts infinite, so no first step is accurate. This one is too short to matter.
        emptying = jax.lax.stop_gradient(1 / plate.diffusion(plate.temperatures[0]))
        return _snapped(t0, 5 * self.tolerance * jnp.minimum(self.first, emptying)), jnp.zeros(())

    def adapt_step_size(
        self, t0: Any, t1: Any, y0: Any, y1: State, plate: Plate, errors: Any, _: Any, peak: Array
    ) -> tuple[Any, ...]:
        (size, flux), plate, decay = jax.lax.stop_gradient((errors, plate, abs(y1.growth[-1])))
        span, scale = t1 - t0, jnp.maximum(jnp.maximum(peak, flux), self.least)
        # A step before the first output counts only by the mass that it misplaces. So does a brief
        # one, which is then free to mend what Newton's iterations left of a long one.
        brief, ahead = _BRIEF * t0, jnp.minimum(0.3 * (self.first - t0), 1 / decay)
        allowed = jnp.maximum(span, jnp.maximum(brief, ahead)) * scale * self.tolerance
        error = jnp.where(t0 > 0, size * span / (allowed + _ROUNDING * plate.first_content()), 200)
        keep = (error < 2) | (t0 == 0)
        start = jnp.where(keep, t1, t0)
        factor = jnp.clip(jnp.nan_to_num(jax.lax.rsqrt(jnp.sqrt(error))), 0.2, 4)
        after_bend = jnp.maximum(self.restart * factor * span, 1e-10 * start)
        next_span = jnp.where(keep & (plate.times == start).any(), after_bend, factor * span)
        knot = jnp.where(plate.times > start, plate.times, jnp.inf).min()
        moving, results = next_span > 1e-12 * start, diffrax.RESULTS
        return (
            keep,
            start,
            jnp.where(
                start + 1.01 * next_span < knot, jnp.minimum(_snapped(start, next_span), knot), knot
            ),
            False,
            jnp.where(keep & (t1 >= self.first) & (span >= brief), scale, peak),
            results.where(moving, results.successful, results.dt_min_reached),
        )
