"""Covariances of a process and its slopes, for kernels that are products over the inputs.

Each site has a row for its value, and then one for its slope `along` each of some inputs. Between
two sites with correlation k, those rows have the covariance k (a b' + diag(c)), where a and b start
with 1 and go on with the derivatives of log k at either site, and c holds its mixed derivatives.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import COMPLEX_STEP, HOST, Array, backend

if TYPE_CHECKING:
    from ._objective import Covariance

Along = Int[Array, " k"]

# Without it, the likelihood would grow without end with the length of an input that has no effect.
_LEAST_SLOPE_NOISE = 1e-18


def speeds(covariance: "Covariance", z: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """The derivative of `covariance.place`."""
    skew, focus = (part[:, None] for part in covariance.warp or np.zeros((2, 1)))
    return ((1 + skew * z) ** 2 + (focus * z) ** 2) ** -0.5 / covariance.lengths[:, None]


def _by_gap(covariance: "Covariance", u: Any, v: Any, shares: Any) -> tuple[Any, Any, Any, Any]:
    """For each input's factor: itself as in `split`, its log slope, and minus the next one."""
    xp, kernel = backend(covariance, u, v), covariance.kernel
    gap = (u.T[:, :, None] - v[None]) * kernel.rate
    h = xp.where(gap.real < 0, -gap, gap)
    factor, exponent = kernel.split(h, xp)
    slope, bend = gap * (-kernel.rate * kernel.decay(h)), kernel.rate**2 * kernel.stiffness(h)
    if shares is None:
        return factor, exponent, slope, bend
    own = factor * xp.exp(-exponent) * shares[None, :, None]
    factor = own + (1 - shares)[None, :, None]
    own = own / factor
    return factor, 0.0, own * slope, own * (bend - (1 - own) * slope**2)


def with_slopes(
    covariance: "Covariance", u: Float[Array, "d n"], v: Float[Array, "d c"], along: Along
) -> Float[Array, "n rows"]:
    """Between the values at `u` and the rows of `v`, with slopes for each unit of `v`."""
    xp, shares = backend(covariance, u, v, along), covariance.shares
    own = (None if part is None else xp.asarray(part)[along] for part in (u, v, shares))
    slope = _by_gap(covariance, *own)[2].swapaxes(1, 2)
    k = covariance.between(u, v)[..., None]
    return xp.concatenate([k, -k * slope], axis=2).reshape(len(k), k.shape[1] * (1 + len(along)))


class _Pairs(NamedTuple):
    """Axes are a site, an input and another site. Slopes are for each unit of `z`."""

    factor: Any
    exponent: Any
    a: Float[Array, "n 1+k n"]  # b is its transpose
    c: Float[Array, "n k n"]

    @classmethod
    def of(cls, covariance: "Covariance", z: Float[Array, "d n"], along: Along) -> "_Pairs":
        xp, u = backend(covariance, z, along), covariance.place(z)
        factor, exponent, slope, bend = _by_gap(covariance, u, u, covariance.shares)
        speed = xp.asarray(speeds(covariance, z))[along]
        here, bend = speed.T[..., None], xp.broadcast_to(bend, slope.shape)
        ones = np.ones((len(here), 1, len(here)))
        a = xp.concatenate([ones, xp.asarray(slope)[:, along] * here], axis=1)
        return cls(factor, exponent, a, bend[:, along] * here * speed[None])


def matrix(covariance: "Covariance", z: Float[Array, "d n"], along: Along) -> Float[Array, "N N"]:
    """Between all the rows of these sites."""
    u, (_, _, a, c) = covariance.place(z), _Pairs.of(covariance, z, along)
    k, (count, per_site, _) = covariance.between(u, u)[:, None], a.shape
    blocks = (k * a)[..., None] * a.transpose(2, 0, 1).copy()[:, None]
    own = np.arange(1, per_site)
    if isinstance(blocks, np.ndarray):
        blocks[:, own, :, own] += (k * c).swapaxes(0, 1)
    else:
        blocks = blocks.at[:, own, :, own].add((k * c).swapaxes(0, 1))
    return blocks.reshape(count * per_site, count * per_site)


def row_noise(
    variances: Float[Array, " N"], per_site: int, of_values: Any, of_slopes: Any
) -> Float[Array, " N"]:
    """Shares of each row's own variance, so that long lengths cost no conditioning."""
    is_slope = np.arange(len(variances)) % per_site > 0
    return (variances * of_slopes + _LEAST_SLOPE_NOISE) * is_slope + of_values * ~is_slope


def _nudged(covariance: "Covariance") -> dict[str, dict[str, Any]]:
    """For each kind of setting, the fields after an imaginary step in that of every input."""
    step, shares = 1j * COMPLEX_STEP, covariance.shares
    fields: dict[str, Any] = {"lengths": {"lengths": covariance.lengths * (1 + step)}}
    if shares is not None:
        fields["shares"] = {"shares": shares + step * shares * (1 - shares)}
    if covariance.warp is not None:
        skew, focus = covariance.warp
        fields["skews"] = {"warp": (skew + step, focus)}
        fields["foci"] = {"warp": (skew, focus * (1 + step))}
    return fields


def setting_sums(
    covariance: "Covariance",
    z: Float[np.ndarray, "d n"],
    along: Along,
    weights: Float[np.ndarray, "N N"],
    vector: Float[np.ndarray, " N"],
) -> dict[str, tuple[Any, Any]]:
    """For each setting, with K' the derivative of `matrix`: sum(weights * K'), and K' @ vector.

    A setting moves one input's factor alone, so all of them together cost a few passes over K.
    """
    u, pairs = covariance.place(z), _Pairs.of(covariance, z, along)
    k, a, c = covariance.between(u, u)[:, None], np.asarray(pairs.a), np.asarray(pairs.c)
    count, per_site, _ = a.shape
    b = np.ascontiguousarray(a.transpose(2, 0, 1))
    blocks, v = weights.reshape(count, per_site, count, per_site), vector.reshape(count, per_site)
    by_a, by_c = (
        k * np.einsum("piqj,pqj->piq", blocks, b),
        k * np.einsum("piqi->piq", blocks)[:, 1:],
    )
    by_log = (by_a * a).sum(axis=1) + (by_c * c).sum(axis=1)
    along_b, slopes = np.einsum("pqj,qj->pq", b, v)[:, None], v.T[None, 1:]
    scaled = k * a
    pushed = scaled * along_b
    pushed[:, 1:] += k * c * slopes
    sums, own = {}, np.arange(1, per_site)
    for name, fields in _nudged(covariance).items():
        factor, exponent, *moved = _Pairs.of(dataclasses.replace(covariance, **fields), z, along)
        log = (HOST.imag(factor) / HOST.real(factor) - HOST.imag(exponent)) / COMPLEX_STEP
        new_a, new_c = moved[0][:, 1:].imag / COMPLEX_STEP, moved[1].imag / COMPLEX_STEP
        traces = np.einsum("piq,pq->i", log, by_log)
        traces[along] += (2 * new_a * by_a[:, 1:] + new_c * by_c).sum(axis=(0, 2))
        products = log @ pushed.swapaxes(1, 2)
        products[:, along] += (new_a.transpose(2, 1, 0) * slopes) @ scaled.swapaxes(1, 2)
        products[:, along, own] += (k * (new_a * along_b + new_c * slopes)).sum(axis=2)
        sums[name] = traces, products.swapaxes(0, 1).reshape(len(z), -1)
    return sums
