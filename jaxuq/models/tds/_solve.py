"""One solve of a plate, at the times asked for."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, backend, is_traced
from jaxuq._core.errors import InputError, ModelFailure, require_float64
from jaxuq._core.reversible import reversible

from ._plate import Plate

# The loosest tolerance that keeps the thesis's box within 1e-3 of the peak.
QUICK = 1e-4
_MOST_TRAPS = 64


class Solved(NamedTuple):
    """Stores are the lattice and each trap, or only their sum."""

    released: Float[Array, "m stores"]
    held: Float[Array, "m stores n"] | None = None


def nodes_for(tolerance: float) -> int:
    """As many as keep the error in space below that in time."""
    return round(20 * (QUICK / tolerance) ** 0.2)


def solve(
    plate: Plate,
    times: Float[Array, " m"],
    tolerance: float = QUICK,
    detailed: bool = False,
    scale: Scalar = 0.0,
) -> Solved:
    """At `times` in any order. A failure gives NaN under a trace, and an error otherwise.

    A step may err by `tolerance` of the flux's peak, or of `scale` if that is larger.
    """
    require_float64()
    if is_traced(tolerance) or not 1e-8 <= tolerance <= 1e-3:
        raise InputError(f"tolerance must be a plain number from 1e-8 to 1e-3, not {tolerance!r}.")
    if len(plate.binding) > _MOST_TRAPS:
        raise InputError(f"There can be at most {_MOST_TRAPS} traps, not {len(plate.binding)}.")
    marched = _marched(float(tolerance), detailed, plate, _ends(times), scale)
    xp = backend(marched)
    mesh, quartics, soundness = jax.tree.map(xp.asarray, marched)
    if xp is backend() and np.isnan(soundness):
        raise ModelFailure(
            "The solver could not follow this plate to its tolerance. Check the energies, the "
            "densities and their units."
        )
    step = xp.maximum(xp.searchsorted(mesh, times) - 1, 0)
    fraction = (times - mesh[step]) / (mesh[step + 1] - mesh[step])

    def at_times(powers: Float[Array, "steps 5 ..."]) -> Float[Array, "m ..."]:
        along, total = fraction.reshape(-1, *[1] * (powers.ndim - 2)), powers[step, 4]
        for power in 3, 2, 1, 0:
            total = total * along + powers[step, power]
        return soundness * total

    return Solved(**jax.tree.map(at_times, quartics))


def _ends(times: Float[Array, " m"]) -> Float[Array, " 2"]:
    """The first time after the start and the last, which alone decide the steps."""
    xp, last = backend(times), times.max()
    ends = xp.array([xp.where(times > 0, times, last).min(), last])
    return xp.where(last <= 0, 1e-30, ends)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _marched(tolerance: float, detailed: bool, plate: Plate, ends: Array, scale: Scalar) -> Any:
    (first, end), knot, scale = jax.lax.stop_gradient((ends, plate.times[-1], scale))
    # Rounded up, so that the last step too is the same for nearby times.
    mantissa, exponent = jnp.frexp(end)
    end = jnp.minimum(jnp.ldexp(jnp.ceil(128 * mantissa) / 128, exponent), knot)
    return reversible(functools.partial(_march, tolerance, detailed))((plate, first, end, scale))


def _march(tolerance: float, detailed: bool, given: tuple[Any, ...]) -> tuple[Any, ...]:
    """The steps' ends, their quartics, and 1 or NaN."""
    import diffrax

    from ._stepping import Controller, Stepper

    plate, first, end, scale = given
    stepper = Stepper(nodes_for(tolerance), detailed)
    # A flux that would take this long to empty the plate is as good as none.
    least = jax.lax.stop_gradient(scale + plate.first_content() / (1e7 * end))

    # At a bend each trap's own rate jumps, which the step after it cannot show.
    restart = 1e-5 if detailed else 0.03

    def attempt(before: tuple[Any, ...]) -> tuple[Any, ...]:
        solution = diffrax.diffeqsolve(
            stepper.term,
            stepper,
            0.0,
            end,
            None,
            stepper.first_state(plate),
            plate,
            saveat=diffrax.SaveAt(dense=True),
            stepsize_controller=Controller(before[0], first, least, restart),
            adjoint=diffrax.ForwardMode(),
            max_steps=int((20 + 3 * len(plate.binding)) * tolerance**-0.25) + 24 * len(plate.times),
            throw=False,
        )
        dense: Any = solution.interpolation
        return 0.3 * before[0], diffrax.is_okay(solution.result), dense.ts, dense.infos

    # About one solve in a thousand stalls where a trap runs out, and not again on other steps.
    def is_due(last: tuple[Any, ...]) -> Array:
        return ~last[1] & (last[0] > 0.01 * tolerance)

    start = jnp.array(tolerance, float)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, (start,)))
    _, succeeded, mesh, quartics = jax.lax.while_loop(is_due, attempt, (start, *blank[1:]))
    return (
        mesh,
        quartics,
        jnp.where(succeeded & (end > 0) & ~jnp.isnan(plate.times).any(), 1.0, jnp.nan),
    )
