"""Limit states with known probabilities. Failure is g < 0.

`REFERENCE` is from TNO's RPrepo, with each probability recomputed. `OTHERS` have closed forms.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxuq as uq

ROOT2 = math.sqrt(2)


class Case(NamedTuple):
    g: Callable
    inputs: uq.Inputs
    probability: float
    # The same function for OpenTURNS, of x0, x1, ...
    formula: str


def named(*marginals):
    return uq.Inputs({f"x{column}": marginal for column, marginal in enumerate(marginals)})


def standard(width):
    return named(*[uq.Normal(0.0, 1.0)] * width)


def lognormals(*pairs):
    return named(*(uq.LogNormal(mean=mean, std=std) for mean, std in pairs))


def total(term, columns):
    return "(" + "+".join(term.format(f"x{column}") for column in columns) + ")"


def four_branch(k, probability):
    def g(u):
        across = u[0] - u[1]
        return jnp.minimum(3 + across**2 / 10 - abs(u[0] + u[1]) / ROOT2, k / ROOT2 - abs(across))

    formula = f"min(3+(x0-x1)^2/10-abs(x0+x1)/sqrt(2), {k}/sqrt(2)-abs(x0-x1))"
    return Case(g, standard(2), probability, formula)


def rp38(x):
    a, b, c, d, e, f, h = x
    ratio = (d**2 - 4 * e * f * h**2 + d * (f + 4 * e + 2 * f * h)) / (d * e * (d + f + 2 * f * h))
    return 155_900 - a * b**3 / (2 * c**3) * ratio


def rp60(x):
    a, b, c, d, s = x
    least = jnp.minimum(b, c)
    return jnp.minimum(a - s, jnp.maximum(jnp.minimum(least, d) - s / 2, jnp.maximum(d, least) - s))


REFERENCE = {
    "R-S": Case(lambda x: x[0] - x[1], named(uq.Normal(4, 1), uq.Normal(2, 1)), 0.07865, "x0-x1"),
    "four-branch 7": four_branch(7, 0.0022228),
    "four-branch 6": four_branch(6, 0.0044573),
    "RP8": Case(
        lambda x: x[0] + 2 * x[1] + 2 * x[2] + x[3] - 5 * x[4] - 5 * x[5],
        lognormals(*[(120, 12)] * 4, (50, 10), (40, 8)),
        0.00078979,
        "x0+2*x1+2*x2+x3-5*x4-5*x5",
    ),
    "RP22": Case(
        lambda u: 2.5 - (u[0] + u[1]) / ROOT2 + (u[0] - u[1]) ** 2 / 10,
        standard(2),
        0.0042073,
        "2.5-(x0+x1)/sqrt(2)+(x0-x1)^2/10",
    ),
    "RP38": Case(
        rp38,
        named(*(uq.Normal(mean, mean / 10) for mean in (350, 50.8, 3.81, 173, 9.38, 33.1, 0.036))),
        0.008051,
        "155900-x0*x1^3/(2*x2^3)*(x3^2-4*x4*x5*x6^2+x3*(x5+4*x4+2*x5*x6))/(x3*x4*(x3+x5+2*x5*x6))",
    ),
    "RP53": Case(
        lambda x: 2 + jnp.sin(2.5 * x[0]) - (x[0] ** 2 + 4) * (x[1] - 1) / 20,
        named(uq.Normal(1.5, 1), uq.Normal(2.5, 1)),
        0.03132,
        "2+sin(2.5*x0)-(x0^2+4)*(x1-1)/20",
    ),
    "RP60": Case(
        rp60,
        lognormals((2200, 220), (2100, 210), (2300, 230), (2000, 200), (1200, 480)),
        0.04484,
        "min(x0-x4, max(min(x1,x2,x3)-x4/2, max(x3,min(x1,x2))-x4))",
    ),
    "RP63": Case(
        lambda u: (u[1:] ** 2).sum() / 10 - 4.5 - u[0],
        standard(100),
        0.00037694,
        total("{}^2", range(1, 100)) + "/10-4.5-x0",
    ),
    "RP75": Case(lambda u: 3 - u[0] * u[1], standard(2), 0.0098193, "3-x0*x1"),
    "RP107": Case(
        lambda u: 5 * math.sqrt(10) - u.sum(),
        standard(10),
        2.8665e-07,
        "5*sqrt(10)-" + total("{}", range(10)),
    ),
    "RP111": Case(lambda u: 12.5 - abs(u[0] * u[1]), standard(2), 8.0351e-07, "12.5-abs(x0*x1)"),
}

_LOG_STD = math.sqrt(math.log(1.04))
OTHERS = {
    "20 exponentials": Case(
        lambda x: 45 - x.sum(),
        named(*[uq.Exponential(rate=1.0)] * 20),
        stats.gamma(20).sf(45),
        "45-" + total("{}", range(20)),
    ),
    "sphere, 5 inputs": Case(
        lambda u: 32 - (u**2).sum(),
        standard(5),
        stats.chi2(5).sf(32),
        "32-" + total("{}^2", range(5)),
    ),
    "any of 8": Case(
        lambda u: 4.5 - u.max(),
        standard(8),
        -np.expm1(8 * stats.norm.logcdf(4.5)),
        "4.5-max(" + ",".join(f"x{column}" for column in range(8)) + ")",
    ),
    "all of 3": Case(lambda u: 2 - u.min(), standard(3), stats.norm.sf(2) ** 3, "2-min(x0,x1,x2)"),
    "product of 4": Case(
        lambda x: x.prod() - 0.1,
        lognormals(*[(1, 0.2)] * 4),
        stats.norm.cdf((math.log(0.1) + 2 * _LOG_STD**2) / (2 * _LOG_STD)),
        "x0*x1*x2*x3-0.1",
    ),
    "corner of a cube": Case(
        lambda x: x.sum() - 0.1, named(*[uq.Uniform(0, 1)] * 3), 0.1**3 / 6, "x0+x1+x2-0.1"
    ),
    "two sides, 500 inputs": Case(
        lambda u: 4 * math.sqrt(500) - abs(u.sum()),
        standard(500),
        2 * stats.norm.sf(4),
        "4*sqrt(500)-abs" + total("{}", range(500)),
    ),
}
