import itertools

import numpy as np

import jaxuq as uq


def normals(count, correlation=None):
    copula = None
    if correlation is not None:
        copula = uq.GaussianCopula(correlation + (1 - correlation) * np.eye(count))
    return joined(copula, count)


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


def joined(copula, count):
    return uq.Inputs({f"u{i + 1}": uq.Normal(0, 1) for i in range(count)}, copula)


def random_vinecop(width, trees=None, seed=0):
    """A pyvinecopulib vine of random structure, with each family and rotation in turn."""
    import pyvinecopulib as pv

    rng = np.random.default_rng(seed)
    first, noise = rng.normal(size=(2, 500))
    bent = pv.to_pseudo_obs(np.c_[first, (first + 0.5) ** 2 + 2 * noise])
    smooth = pv.Bicop.from_data(bent, pv.FitControlsBicop(family_set=[pv.BicopFamily.tll]))
    settings = [
        (pv.BicopFamily.gumbel, 90, [1.6]),
        (pv.BicopFamily.student, 0, [0.5, 4.3]),
        (pv.BicopFamily.clayton, 270, [1.2]),
        (pv.BicopFamily.gaussian, 0, [0.6]),
        (pv.BicopFamily.frank, 0, [-3.0]),
        (pv.BicopFamily.gumbel, 180, [1.3]),
        (pv.BicopFamily.clayton, 0, [0.7]),
    ]
    kinds = [pv.Bicop.from_family(f, r, np.array(p)[:, None]) for f, r, p in settings]
    cycle = itertools.cycle([smooth, *kinds[:3], pv.Bicop(), *kinds[3:]])
    structure = pv.RVineStructure.sample(width, seeds=[seed + 1])
    structure.truncate(trees or width - 1)
    pairs = [[next(cycle) for _ in range(width - 1 - t)] for t in range(trees or width - 1)]
    return pv.Vinecop.from_structure(structure=structure, pair_copulas=pairs)
