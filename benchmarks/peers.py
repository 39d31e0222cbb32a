"""The same problems, stated for OpenTURNS."""

import openturns as ot
from openturns import experimental

import jaxuq as uq

ot.Log.Show(ot.Log.NONE)


def distribution(inputs):
    def marginal(m):
        match m:
            case uq.Uniform():
                return ot.Uniform(m.low, m.high)
            case uq.Normal():
                return ot.Normal(m.mean, m.std)
            case uq.LogNormal():
                return ot.LogNormal(m.log_mean, m.log_std)

    return ot.JointDistribution([marginal(m) for m in inputs.marginals])


def sparse_pce(inputs, x, y, degree, solver):
    """OpenTURNS' quickest sparse fit, by "OMP" or "LARS" with a Cholesky factorisation."""
    families = [
        ot.LegendreFactory() if isinstance(m, uq.Uniform) else ot.HermiteFactory()
        for m in inputs.marginals
    ]
    basis = ot.OrthogonalProductPolynomialFactory(families)
    size = basis.getEnumerateFunction().getBasisSizeFromTotalDegree(degree)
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
