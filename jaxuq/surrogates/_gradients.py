"""Users' gradients: reading them, and seeing whether they can belong to the values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, as_floats, first_bad_row, is_traced
from jaxuq._core.errors import InputError, listing, warn
from jaxuq.inputs import column_labels, is_constant

_MOST_CHECKED_SITES = 1000
_MOST_CHECKED_OUTPUTS = 8


def as_gradients(
    gradients: Any, shape: tuple[int, ...], names: Sequence[str]
) -> Float[Array, "n d m"]:
    """From `(n, *out, d)` for outputs of this `shape`, or from a table with the inputs' names."""
    wanted = (*shape, len(names))
    if (labels := column_labels(gradients)) is not None:
        if missing := [name for name in names if name not in labels]:
            raise InputError(
                f"gradients has no column {listing(missing)}. It has {listing(list(labels))}; name "
                "each after its input, or pass an array."
            )
        gradients = as_floats("gradients", [gradients[labels[name]] for name in names]).T
    given = as_floats("gradients", gradients)
    if [size for size in given.shape if size != 1] != [size for size in wanted if size != 1]:
        raise InputError(
            f"gradients must have shape {wanted}, which is that of y and then one value an input, "
            f"as jax.vmap(jax.jacobian(f))(x) gives; not {given.shape}."
        )
    given = given.reshape(shape[0], -1, len(names))
    if not is_traced(given) and (bad := first_bad_row(given)):
        row, place, count = bad
        raise InputError(
            f"gradients is not finite in row {row} (counting from 0), for input "
            f"{names[place % len(names)]!r}; {count} of {len(given)} rows are affected. Repeat "
            "those runs, or leave their rows out."
        )
    return given.swapaxes(1, 2)


def contradictions(
    x: Float[np.ndarray, "s d"],
    y: Float[np.ndarray, "s m"],
    slopes: Float[np.ndarray, "s d m"],
    along: Int[np.ndarray, " k"],
    names: Sequence[str],
) -> tuple[str, ...]:
    """A warning if the values are explained well, but only by other multiples of the gradients.

    Between neighbours, the trapezoid rule on the gradients should give the change of the value.
    """
    reach = abs(slopes[:, along] * x.std(axis=0)[along, None]).max(axis=(0, 1))
    if (is_constant(y) & (reach > 1e-6 * max(abs(y).max(), 1e-6))).any():
        raise InputError(
            "An output is the same in every run although its gradients are not 0, so no error can "
            "be estimated. Check the gradients, or add runs where it differs."
        )
    step = len(x) // _MOST_CHECKED_SITES + 1
    x, y, slopes = x[::step], y[::step], slopes[::step]
    if (freedom := len(x) - 1 - len(along)) < 5:
        return ()
    unit = (x - x[0]) / (x.std(axis=0) + 1e-300)
    distances = (unit**2).sum(axis=1) - 2 * unit @ unit.T + np.diag(np.full(len(x), np.inf))
    here, there = np.repeat(np.arange(len(x)), 3), distances.round(9).argsort(axis=1)[:, :3].ravel()
    moves = (x[there] - x[here])[:, along]
    for output in range(0, y.shape[1], y.shape[1] // _MOST_CHECKED_OUTPUTS + 1):
        change = y[there, output] - y[here, output]
        first, second = (moves * slopes[end][:, along, output] for end in (here, there))
        parts, bend = (first + second) / 2, abs(first - second).sum(axis=1)
        missed = abs(change - parts.sum(axis=1)) > bend / 2 + abs(change) / 4
        sizes = np.linalg.norm(parts, axis=0) + 1e-300
        factors = np.linalg.lstsq(parts / sizes, change)[0] / sizes
        left = np.sum((change - parts @ factors) ** 2) / freedom
        rivals = (np.sum(miss**2) / len(x) for miss in (change, change - parts.sum(axis=1)))
        # Noise and features between the runs upset the rule too, but no factors would mend that.
        if missed.mean() > 0.6 and left < 0.5 * min(rivals):
            worst = np.argmax(abs(factors - 1) * sizes)
            doubt = (
                f"The gradients contradict the values, which change {factors[worst]:.2g} times as "
                f"fast with {names[along[worst]]!r} as they say. Check their sign, their units and "
                "the order of their columns."
            )
            return (warn(doubt),)
    return ()
