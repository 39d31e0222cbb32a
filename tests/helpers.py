import numpy as np

import jaxuq as uq


def normals(count, correlation=None):
    copula = None
    if correlation is not None:
        copula = uq.GaussianCopula(correlation + (1 - correlation) * np.eye(count))
    return uq.Inputs({f"u{i + 1}": uq.Normal(0, 1) for i in range(count)}, copula)


def uniforms(count, low=0.0, high=1.0):
    return uq.Inputs({f"x{i + 1}": uq.Uniform(low, high) for i in range(count)})


def fitted(function, inputs, n, method=None, key=0, **options):
    x = uq.sample(inputs, n, uq.LatinHypercube(), key=key)
    return uq.fit(method or uq.PCE(), inputs, x, function(x), **options)


def true_error(model, function, inputs):
    x = uq.sample(inputs, 4096, key=99)
    y = function(x)
    return ((np.asarray(model(x)) - y) ** 2).mean(axis=0).sum() / y.var(axis=0).sum()


def ishigami_indices():
    """First-order and total indices and the variance, in closed form."""
    v1, v2, v13 = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
    variance = v1 + v2 + v13
    return np.array([v1, v2, 0]) / variance, np.array([v1 + v13, v2, v13]) / variance, variance
