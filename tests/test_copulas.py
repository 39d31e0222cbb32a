"""What every copula promises, and each family against closed forms and pyvinecopulib."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import pyvinecopulib as pv
from helpers import joined, random_vinecop
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import ndtr, ndtri

import jaxuq as uq

CORRELATION = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
COPULAS = {
    "Gaussian": (uq.GaussianCopula(CORRELATION), 3),
    "Student": (uq.StudentCopula(CORRELATION, 3.5), 3),
    "Clayton": (uq.ClaytonCopula(2.0), 4),
    "Gumbel": (uq.GumbelCopula(2.0, rotation=180), 4),
    "Gumbel pair": (uq.GumbelCopula(3.0, rotation=90), 2),
    "Frank": (uq.FrankCopula(5.0), 4),
    "Frank pair": (uq.FrankCopula(-8.0), 2),
    "blocks": (
        uq.BlockCopula(
            {
                ("u5", "u2"): uq.ClaytonCopula(1.5, rotation=270),
                ("u1", "u4"): uq.GaussianCopula(CORRELATION[:2, :2]),
            }
        ),
        5,
    ),
    "vine": (uq.VineCopula.from_pyvinecopulib(random_vinecop(5)), 5),
}
ARCHIMEDEAN = {"clayton": uq.ClaytonCopula, "gumbel": uq.GumbelCopula, "frank": uq.FrankCopula}


@pytest.fixture(scope="module", params=COPULAS.values(), ids=COPULAS)
def inputs(request):
    return joined(*request.param)


def normal_points(count, width):
    return np.random.default_rng(0).normal(size=(count, width))


def test_scores_are_standard_normal_and_nothing_compiles(inputs, compilations):
    assert compilations(lambda: inputs.to_normal(inputs.from_normal(np.ones(len(inputs))))) == 0
    z = uq.sample(inputs, 2**14, uq.SobolSequence(), key=0)
    assert max(stats.kstest(column, "norm").statistic for column in z.T) < 0.008


def test_maps_undo_each_other_far_into_the_tails(inputs):
    copula = inputs.copula
    u = np.random.default_rng(0).choice([-8.0, -3, 0, 1, 8], (300, len(inputs)))
    z = copula.correlate(u)
    assert_allclose(copula.decorrelate(z), u, atol=1e-5)
    for far in u, 100 * u:
        results = copula.correlate(far), copula.decorrelate(far), copula.log_density(far)
        assert all(np.isfinite(result).all() for result in results)


def test_traced_maps_agree_and_the_density_is_their_jacobian(inputs):
    copula, u = inputs.copula, normal_points(6, len(inputs))
    u[0], u[1], u[2] = 0, 7, -7
    z = copula.correlate(u)

    def at_point(copula, u, z):
        jacobian = jax.jacrev(copula.correlate)(u)
        return copula.correlate(u), jacobian, jax.value_and_grad(copula.log_density)(z)

    mapped, jacobian, (density, slope) = jax.jit(jax.vmap(at_point, (None, 0, 0)))(copula, u, z)
    assert_allclose(mapped, z, atol=1e-8)
    assert_allclose(density, copula.log_density(z), atol=1e-8)
    expected = (z**2 - u**2).sum(axis=1) / 2 - np.linalg.slogdet(jacobian)[1]
    assert_allclose(density, expected, atol=1e-4)
    ahead, behind = (
        copula.log_density(z[:, None] + h * np.eye(len(inputs))) for h in (1e-6, -1e-6)
    )
    assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-4, atol=1e-4)
    many = np.tile(z, (50, 1))
    assert_allclose(jax.jit(lambda z: copula.decorrelate(z))(many)[-6:], u, atol=1e-6)


def test_shapes(inputs):
    copula, u = inputs.copula, normal_points(6, len(inputs))
    assert_allclose(copula.correlate(u.reshape(2, 3, -1))[1, 2], copula.correlate(u[5]))
    assert copula.log_density(u[0]).shape == () and copula.decorrelate(u[:0]).shape == u[:0].shape
    assert_allclose(copula.correlate(np.tile(u, (3000, 1)))[-6:], copula.correlate(u))
    with pytest.raises(uq.InputError, match=f"joins {len(inputs)} inputs"):
        copula.correlate(u[:, 1:])


def test_saving_and_loading(inputs, tmp_path):
    uq.save(tmp_path / "inputs.uq", inputs)
    loaded, x = uq.load(tmp_path / "inputs.uq"), uq.sample(inputs, 9, key=0)
    assert_array_equal(uq.sample(loaded, 9, key=0), x)
    assert_array_equal(loaded.log_pdf(x), inputs.log_pdf(x))
    assert repr(loaded) == repr(inputs) and type(inputs.copula).__name__ in repr(inputs)


def test_subsets_keep_their_distribution(inputs):
    x = uq.sample(inputs, 2**13, uq.SobolSequence(), key=0)
    backwards = inputs.subset(inputs.names[::-1])
    assert_allclose(backwards.log_pdf(x[:9, ::-1]), inputs.log_pdf(x[:9]), atol=1e-7)
    assert inputs.subset(inputs.names[:1]).copula is None
    for dropped in range(len(inputs) if len(inputs) > 2 else 0):
        rest = inputs.subset(np.delete(inputs.names, dropped).tolist())
        drawn = uq.sample(rest, 2**13, uq.SobolSequence(), key=1)
        assert_allclose(np.cov(drawn.T), np.cov(np.delete(x, dropped, axis=1).T), atol=0.04)


def test_designs_and_analyses_follow_the_copula(inputs):
    x = uq.sample(inputs, 20, uq.LatinHypercube(), key=0)
    strata = np.sort(ndtr(inputs.to_normal(x)) * 20, axis=0).astype(int)
    assert_array_equal(strata.T, np.tile(np.arange(20), (len(inputs), 1)))
    unit = ndtr(inputs.to_normal(np.vstack([x, uq.sample(inputs, 5, uq.MIPT(x), key=0)])))
    assert (abs(unit[20:, None] - unit[None, :20]) > 0.019).all()

    # A PCE on the marginals, whose squared coefficients would ignore the dependence.
    weights = np.array([1, 2, 0.5, 0.5, 2])[: len(inputs)]
    model = uq.fit(uq.PCE(), inputs, x, x @ weights)
    variance = weights @ inputs.copula.score_correlation() @ weights
    assert abs(variance / (weights @ weights) - 1) > 0.05
    assert uq.moments(model, n=2**14).variance == pytest.approx(variance, rel=0.01)
    same_draws = uq.sample(inputs, 1000, key=1) @ weights
    assert uq.propagate(model, inputs, 1000, key=1).mean == pytest.approx(same_draws.mean())


@pytest.mark.parametrize("family", ARCHIMEDEAN)
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_pairs_match_pyvinecopulib(family, rotation):
    tau = -0.6 if rotation in (90, 270) else 0.6
    rotation = 0 if family == "frank" else rotation
    copula = ARCHIMEDEAN[family].from_kendall(tau, rotation)
    peer = pv.Bicop.from_family(
        getattr(pv.BicopFamily, family), rotation, np.array([[copula.theta]])
    )
    z = normal_points(200, 2)
    assert peer.tau == pytest.approx(tau, abs=1e-7)
    assert_allclose(copula.log_density(z), np.log(peer.pdf(ndtr(z))), atol=1e-8)
    assert_allclose(ndtr(copula.decorrelate(z)[:, 1]), peer.hfunc1(ndtr(z)), atol=1e-9)


@pytest.mark.parametrize(
    ("copula", "generator", "inverse"),
    [
        (uq.ClaytonCopula(1.5), lambda s, xp: (1 + s) ** (-1 / 1.5), lambda p: p**-1.5 - 1),
        (
            uq.GumbelCopula(1.7),
            lambda s, xp: xp.exp(-(s ** (1 / 1.7))),
            lambda p: (-np.log(p)) ** 1.7,
        ),
        (
            uq.FrankCopula(4.0),
            lambda s, xp: -xp.log1p(np.expm1(-4.0) * xp.exp(-s)) / 4,
            lambda p: -np.log(np.expm1(-4 * p) / np.expm1(-4.0)),
        ),
    ],
)
def test_conditionals_are_ratios_of_the_generators_derivatives(copula, generator, inverse):
    z = normal_points(20, 5)
    sums, derivative = inverse(ndtr(z)).cumsum(axis=1), lambda s: generator(s, jax.numpy)
    for _ in range(4):
        derivative = jax.grad(derivative)
    values = jax.jit(jax.vmap(jax.vmap(derivative)))(sums)
    assert_allclose(ndtr(copula.decorrelate(z)[:, 4]), values[:, 4] / values[:, 3], rtol=1e-8)


@pytest.mark.parametrize("family", ARCHIMEDEAN.values())
@pytest.mark.parametrize("tau", [1e-4, 0.5, 0.95])
@pytest.mark.parametrize("width", [2, 40])
def test_weak_strong_and_wide_archimedean_copulas_invert(family, tau, width):
    copula, u = family.from_kendall(tau), np.clip(4 * normal_points(300, width), -8, 8)
    assert_allclose(copula.decorrelate(copula.correlate(u)), u, atol=1e-5)


def test_tails_match_their_limits():
    # Given one Clayton variable far down, P(other is lower) tends to 2^(-1 - 1 / theta).
    level = uq.ClaytonCopula(2.0).decorrelate([-9.0, -9.0])[1]
    assert ndtr(level) == pytest.approx(2**-1.5, rel=1e-12)
    level = uq.GumbelCopula(2.0).decorrelate([9.0, 9.0])[1]
    assert ndtr(level) == pytest.approx(2**-0.5, rel=1e-12)
    corner = uq.FrankCopula(3.0).log_density([9.0, -9.0])
    assert corner == pytest.approx(np.log(3 / np.expm1(3)), rel=1e-12)


def test_student_matches_scipy_in_the_tails():
    z, df = np.clip(4 * normal_points(200, 3), -8, 8), 3.5
    t = np.sign(z) * stats.t.isf(ndtr(-abs(z)), df)
    expected = stats.multivariate_t(shape=CORRELATION, df=df).logpdf(t)
    copula = uq.StudentCopula(CORRELATION, df)
    assert_allclose(copula.log_density(z), expected - stats.t.logpdf(t, df).sum(axis=1), atol=1e-6)
    given = (t[:, 1] - 0.6 * t[:, 0]) / np.sqrt((df + t[:, 0] ** 2) * 0.64 / (df + 1))
    score = -np.sign(given) * ndtri(stats.t.sf(abs(given), df + 1))
    assert_allclose(copula.decorrelate(z)[:, 1], score, atol=1e-6)
    x = uq.sample(joined(uq.StudentCopula.from_kendall([[1, 0.4], [0.4, 1]], 1), 2), 4000, key=0)
    assert stats.kendalltau(*x.T).statistic == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(
    "make",
    [
        uq.ClaytonCopula.from_kendall,
        uq.GumbelCopula.from_kendall,
        uq.FrankCopula.from_kendall,
        lambda rho: uq.StudentCopula(rho + (1 - rho) * np.eye(3), 4),
    ],
)
def test_parameters_can_be_differentiated(make):
    def product(parameter):
        return joined(make(parameter), 3).from_normal(np.array([0.3, -1.0, 2.0])).prod()

    slope = (product(0.4 + 1e-6) - product(0.4 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(product))(0.4) == pytest.approx(slope, rel=1e-5)


def test_a_second_bare_gradient_compiles_nothing(compilations):
    def slope(theta):
        return jax.grad(lambda theta: uq.ClaytonCopula(theta).log_density(np.ones(3)))(theta)

    assert compilations(lambda: slope(1.0)) and not compilations(lambda: slope(2.0))


def test_blocks_are_matched_by_name_and_leave_the_rest_alone():
    clayton, z = uq.ClaytonCopula(2.0, rotation=90), normal_points(9, 4)
    inner = uq.BlockCopula({("u4", "u2"): clayton})
    copula = joined(uq.BlockCopula({("u2", "u3", "u4"): inner}), 4).copula
    assert_allclose(copula.log_density(z), clayton.log_density(z[:, [3, 1]]))
    assert_array_equal(copula.correlate(z)[:, [0, 2]], z[:, [0, 2]])
    assert copula.linked.tolist() == [False, True, False, True]
    assert joined(uq.BlockCopula({}), 2).copula is None


def test_gaussian_blocks_become_one_gaussian_copula():
    table = pd.DataFrame(CORRELATION, columns=["u1", "u3", "u6"])
    blocks = {
        ("u6", "u1", "u3"): uq.GaussianCopula(table),
        ("u5", "u2"): uq.GaussianCopula([[1, 0.5], [0.5, 1]]),
    }
    expected = np.eye(6)
    expected[np.ix_([0, 2, 5], [0, 2, 5])], expected[[1, 4], [4, 1]] = CORRELATION, 0.5
    assert eqx.tree_equal(joined(uq.BlockCopula(blocks), 6).copula, uq.GaussianCopula(expected))


def test_a_matrix_that_is_not_positive_definite_names_the_inputs_at_fault():
    matrix = np.full((5, 5), 0.05) + 0.95 * np.eye(5)
    matrix[np.ix_([0, 2, 3], [0, 2, 3])] = [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]
    with pytest.raises(uq.InputError, match=r"not positive definite: columns 0, 2, 3 \("):
        uq.GaussianCopula(matrix)
    with pytest.raises(uq.InputError, match="inputs 'a', 'c', 'd' have"):
        uq.StudentCopula(pd.DataFrame(matrix, columns=list("abcde")), 4)
    with pytest.raises(uq.InputError, match="'b', 'c' are perfectly correlated"):
        uq.GaussianCopula([[1, 0, 0], [0, 1, -1], [0, -1, 1]], list("abc"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: uq.ClaytonCopula(-1.0), "theta.*rotation=90"),
        (lambda: uq.GumbelCopula(0.5), "theta must lie between 1"),
        (lambda: uq.FrankCopula(0.0), "not be 0"),
        (lambda: uq.GumbelCopula(2.0, rotation=45), "rotation"),
        (lambda: uq.GumbelCopula.from_kendall(-0.3), "needs rotation=90 or 270"),
        (lambda: uq.FrankCopula.from_kendall(1.0), "tau"),
        (lambda: uq.StudentCopula(CORRELATION, 0), "df"),
        (lambda: joined(uq.FrankCopula(-2.0), 3), "two inputs, but there are 3"),
        (lambda: joined(uq.ClaytonCopula, 2), "not the class"),
        (lambda: uq.BlockCopula({"ab": uq.FrankCopula(1.0)}), "needs names"),
        (lambda: uq.BlockCopula({("a", "b"): CORRELATION}), r"block \('a', 'b'\) must be"),
        (lambda: uq.BlockCopula({("a", "b"): uq.GaussianCopula(CORRELATION)}), "'b'.*joins 3"),
        (lambda: uq.BlockCopula(dict.fromkeys([("a", "b"), ("b", "c")], uq.FrankCopula(1))), "'b'"),
        (lambda: joined(uq.BlockCopula({("u1", "z"): uq.FrankCopula(1.0)}), 2), "names 'z'"),
        (lambda: uq.Inputs({"a": uq.Normal(0, 1), "b": 2}, uq.FrankCopula(1)), "'b' is constant"),
    ],
)
def test_bad_copulas(make, message):
    with pytest.raises(uq.InputError, match=message):
        make()
