"""The same problems, stated for other libraries."""

import contextlib
import math
import warnings

import numpy as np
import openturns as ot
import pylibkriging
from openturns import experimental
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jaxuq as uq

ot.Log.Show(ot.Log.NONE)


def distribution(inputs):
    def marginal(m):
        match m:
            case uq.Uniform():
                return ot.Uniform(m.low, m.high)
            case uq.Normal():
                return ot.Normal(m.mean, m.std)
            case uq.Exponential():
                return ot.Exponential(m.rate)
            case uq.LogNormal():
                return ot.LogNormal(m.log_mean, m.log_std)

    return ot.JointDistribution([marginal(m) for m in inputs.marginals])


def total_degree(inputs, degree):
    """OpenTURNS' basis, and how many of its terms reach up to `degree`."""
    families = [
        ot.LegendreFactory() if isinstance(m, uq.Uniform) else ot.HermiteFactory()
        for m in inputs.marginals
    ]
    basis = ot.OrthogonalProductPolynomialFactory(families)
    return basis, basis.getEnumerateFunction().getBasisSizeFromTotalDegree(degree)


def sparse_pce(inputs, x, y, degree, solver):
    """OpenTURNS' quickest sparse fit, by "OMP" or "LARS" with a Cholesky factorisation."""
    basis, size = total_degree(inputs, degree)
    algorithm = experimental.SparseExpansion(
        x, y[:, None], distribution(inputs), basis, size, "Cholesky"
    )
    algorithm.setSelectionMethod(solver)
    algorithm.run()
    return algorithm.getResult()


def same_expansion(model):
    """A PCE of uniform inputs with exactly `model`'s terms and coefficients."""
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * len(model.inputs))
    rank = basis.getEnumerateFunction().inverse
    terms = [basis.build(rank(index)) for index in model.indices.tolist()]
    expansion = ot.DualLinearCombinationFunction(terms, model.coefficients[:, None])
    to_germs = ot.DistributionTransformation(distribution(model.inputs), basis.getMeasure())
    return ot.ComposedFunction(expansion, to_germs)


def _unit(x, points):
    """Peers' default bounds suit inputs on about [0, 1]."""
    return (np.asarray(points) - x.min(axis=0)) / np.ptp(x, axis=0)


def libkriging(x, y):
    """pylibkriging's defaults with a Matérn 5/2 kernel. Like the others, it returns its mean."""
    model = pylibkriging.Kriging(np.array(y), _unit(x, x), "matern5_2")
    return lambda new: model.predict(_unit(x, new), False, False, False)[0]


def scikit_learn(x, y, smoothness=2.5):
    """An anisotropic Matérn kernel, which is Gaussian at infinite `smoothness`."""
    lengths = np.ones(x.shape[1])
    shape = kernels.RBF(lengths) if smoothness == np.inf else kernels.Matern(lengths, nu=smoothness)
    model = GaussianProcessRegressor(kernels.ConstantKernel() * shape, normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        model.fit(_unit(x, x), y)
    return lambda new: model.predict(_unit(x, new))


def smt(x, y):
    from smt.surrogate_models import KRG

    model = KRG(corr="matern52", hyper_opt="Cobyla", print_global=False)
    model.set_training_values(np.array(x), np.array(y))
    model.train()
    return lambda new: model.predict_values(np.array(new))


def every_surrogate(inputs, x, y):
    """Each peer's mean, by name. OpenTURNS gets every degree of up to about 2,000 terms."""
    for solver in "LARS", "OMP":
        for degree in 2, 3, 4, 5, 6, 8, 10, 14:
            if math.comb(len(inputs) + degree, degree) <= 2100:
                result = sparse_pce(inputs, x, y, degree, solver)
                yield f"OpenTURNS {solver} {degree}", result.getMetaModel()
    with contextlib.suppress(RuntimeError):  # it has no nugget, so its factorisation can fail
        yield "pylibkriging", libkriging(x, y)
    yield "scikit-learn Matérn", scikit_learn(x, y)
    yield "scikit-learn Gaussian", scikit_learn(x, y, np.inf)
