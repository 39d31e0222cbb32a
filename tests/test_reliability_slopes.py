import diffrax
import jax
import jax.numpy as jnp
import pytest
from scipy import stats

import jaxuq as uq
from benchmarks.limit_states import REFERENCE, named, standard

METHODS = [uq.MonteCarlo(), uq.SubsetSimulation(), uq.ImportanceSampling(), uq.FORM(), uq.SORM()]


def close(found, exact, rel):
    allowed = 4 * found.standard_error if found.standard_error > 0 else 1e-4 * abs(exact)
    return abs(found.value - exact) < min(allowed, rel * abs(exact))


@pytest.mark.parametrize("method", METHODS, ids=lambda m: type(m).__name__)
def test_derivatives_by_name(method):
    inputs = uq.Inputs({"R": uq.Normal(7, 1), "S": uq.Normal(2, 2), "extra": uq.Constant(0.0)})
    result = uq.failure_probability(lambda x: x[0] - x[1] + x[2], inputs, method, derivatives=True)
    density = stats.norm.pdf(5**0.5) / 5**0.5
    assert close(result.derivatives["R"]["mean"], -density, 0.25)
    assert close(result.derivatives["S"]["std"], 2 * density, 0.25)
    assert close(result.derivatives["extra"]["value"], -density, 0.25)
    assert "dP/d S.std" in repr(result)


def test_a_parameter_that_moves_the_end_of_a_range():
    # P = (high - 0.9) / high, whose derivative a score function gets with the wrong sign.
    result = uq.failure_probability(
        lambda x: 0.9 - x[0], named(uq.Uniform(0, 1)), uq.ImportanceSampling(), derivatives=True
    )
    assert close(result.derivatives["x0"]["high"], 0.9, 0.15)


@pytest.mark.parametrize(
    "g",
    [
        lambda u: jnp.exp(-5 * u[0]) - jnp.exp(-15),
        lambda u: jnp.tanh(20 * (3 - u[0])),
        lambda u: jnp.maximum(3 - u[0], -0.05),
        lambda u: (3 - u[0]) ** 3,
    ],
)
def test_the_derivative_depends_on_the_domain_alone(g):
    result = uq.failure_probability(g, standard(2), uq.ImportanceSampling(), derivatives=True)
    assert close(result.derivatives["x0"]["mean"], stats.norm.pdf(3), 0.12)


def test_a_probability_near_one():
    result = uq.failure_probability(lambda u: -4 - u[0], standard(2), uq.SORM(), derivatives=True)
    assert close(result.derivatives["x0"]["mean"], stats.norm.pdf(4), 0.5)


@pytest.mark.parametrize("method", [uq.ImportanceSampling(), uq.FORM()])
def test_the_shape_of_a_tabulated_marginal(method):
    inputs = named(uq.Gamma(2.0, scale=1.0))
    result = uq.failure_probability(lambda x: x[0] - 0.01, inputs, method, derivatives=True)
    exact = (stats.gamma(2.0001).cdf(0.01) - stats.gamma(1.9999).cdf(0.01)) / 0.0002
    assert result.probability == pytest.approx(stats.gamma(2).cdf(0.01), rel=0.04)
    assert close(result.derivatives["x0"]["shape"], exact, 0.12)


def test_sorm_sees_a_parameter_that_only_bends_the_surface():
    def g(u):
        return 3 - u[0] - 0.1 * u[1] ** 2

    def exact(std):
        return stats.norm.expect(lambda u: stats.norm.sf(3 - 0.1 * (std * u) ** 2))

    found = uq.failure_probability(g, standard(2), uq.SORM(check=40_000), derivatives=True)
    assert close(found.derivatives["x1"]["std"], (exact(1.01) - exact(0.99)) / 0.02, 0.3)


@pytest.mark.parametrize("method", [uq.ImportanceSampling(), uq.FORM()])
def test_grad_reaches_the_inputs_the_model_and_the_threshold(method):
    def probability(values):
        mean, strength, threshold = values
        inputs = named(uq.Normal(mean, 1.0))
        result = uq.failure_probability(
            lambda x: strength - x[0], inputs, method, threshold=threshold
        )
        return result.probability

    value, slopes = jax.value_and_grad(probability)(jnp.array([1.0, 5.0, 0.5]))
    assert value == pytest.approx(stats.norm.sf(3.5), rel=0.04)
    assert (slopes / stats.norm.pdf(3.5)).tolist() == pytest.approx([1, -1, 1], rel=0.1)


def test_grad_of_beta():
    def beta(mean):
        return uq.failure_probability(
            lambda x: 6 - x[0], named(uq.Normal(mean, 2.0)), uq.FORM()
        ).beta

    assert jax.grad(beta)(0.0) == pytest.approx(-0.5, rel=1e-4)


def test_a_solver_with_reverse_mode_only():
    def g(x):
        term = diffrax.ODETerm(lambda t, y, rate: rate * y)
        solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, 1.0, args=x[0] + x[1])
        return 20 - solution.ys[0]

    result = uq.failure_probability(g, standard(2), uq.SORM(check=0))
    assert result.probability == pytest.approx(stats.norm.sf(jnp.log(20) / 2**0.5), rel=1e-3)


def test_refusals():
    case = REFERENCE["R-S"]
    with pytest.raises(uq.InputError, match="jit"):
        jax.jit(lambda t: uq.failure_probability(case.g, case.inputs, threshold=t).probability)(0.0)
    with pytest.raises(uq.InputError, match="differentiate"):
        uq.failure_probability(uq.BlackBox(case.g), case.inputs, derivatives=True)
    with pytest.raises(uq.InputError, match="jumps"):
        uq.failure_probability(
            lambda u: jnp.where(u[1] > 2.5, -1, 3 - u[0]), standard(2), derivatives=True
        )
    with pytest.raises(uq.InputError, match="jumps"):
        uq.failure_probability(lambda x: jnp.sign(case.g(x)), case.inputs, derivatives=True)
