import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import normals, true_error, uniforms
from numpy.testing import assert_allclose, assert_array_equal

import jaxuq as uq
from jaxuq.kernels import Exponential, Gaussian, Matern32, Matern52, SpectralMixture
from jaxuq.processes._objective import Form, Objective, Sample

METHODS = {"PCE": uq.PCE(), "Kriging": uq.Kriging(), "PCK": uq.PCK()}
INPUTS = uq.Inputs({"a": uq.Uniform(0, 1), "b": uq.Normal(2, 0.3), "c": uq.LogNormal(1, 0.2)})
X = uq.sample(INPUTS, 16, uq.LatinHypercube(), key=0)
NEW = uq.sample(INPUTS, 7, key=1)


def function(x):
    return jnp.exp(x[..., 0]) * jnp.sin(x[..., 1]) + jnp.sqrt(x[..., 2] + x[..., 0])


def runs(f, x):
    return map(np.array, jax.jit(jax.vmap(lambda x: (f(x), jax.jacobian(f)(x))))(x))


Y, G = runs(function, X)


@pytest.fixture(scope="module", params=METHODS.values(), ids=METHODS)
def method(request):
    return request.param


@pytest.fixture(scope="module")
def model(method):
    return uq.fit(method, INPUTS, X, Y, gradients=G)


def test_gradients_lower_the_error_which_stays_honest(method, model):
    plain = uq.fit(method, INPUTS, X, Y, validate=False)
    error, x = true_error(model, function, INPUTS), uq.sample(INPUTS, 2000, key=3)
    assert error < true_error(plain, function, INPUTS) / 20
    assert 0.2 < model.error / error < 100
    assert uq.validate(model, x, function(x)).coverage > 0.85
    assert "gradients" in repr(model)


def test_units_and_order_change_nothing(method, model):
    scale = np.array([1e-9, 1e11, 1])
    inputs = uq.Inputs({"a": uq.Uniform(0, 1e-9), "b": uq.Normal(2e11, 0.3e11), "c": INPUTS["c"]})
    x, g = (pd.DataFrame(t, columns=INPUTS.names)[::-1] for t in (X * scale, G / scale * 1e-12))
    other = uq.fit(method, inputs, x, Y[::-1] * 1e-12, gradients=g)
    assert_allclose(other(NEW * scale) * 1e12, model(NEW), rtol=1e-7)
    assert other.error == pytest.approx(model.error, rel=1e-2)
    turned = uq.fit(
        method, INPUTS.subset("cba"), X[:, ::-1], Y, gradients=G[:, ::-1], validate=False
    )
    assert_allclose(turned(NEW[:, ::-1]), model(NEW), rtol=1e-7)


def test_refit_and_files(model, tmp_path):
    uq.save(tmp_path / "model.uq", model)
    loaded = uq.load(tmp_path / "model.uq")
    assert_array_equal(loaded.predict(NEW).std, model.predict(NEW).std)
    assert_allclose(loaded.refit(2 * Y + 1, gradients=2 * G)(NEW), 2 * model(NEW) + 1)
    weights = jax.jit(jax.grad(lambda *runs: model.refit(*runs)(NEW[0]), (0, 1)))(Y, G)
    assert weights[0] @ Y + np.vdot(weights[1], G) == pytest.approx(model(NEW[0]))
    assert_allclose(eqx.filter_jit(lambda m: m.refit(Y, G)(NEW))(model), model(NEW))
    with pytest.raises(uq.InputError, match=r"refit\(y, gradients=g\)"):
        model.refit(Y)


def test_a_second_fit_compiles_nothing(method, model, compilations):
    assert compilations(lambda: uq.fit(method, INPUTS, X[:9], Y[:9], gradients=G[:9])) == 0


@pytest.mark.parametrize("method", [uq.PCE(), uq.Kriging()], ids=["PCE", "Kriging"])
def test_many_outputs_repeats_and_inputs_without_slopes(method):
    def curve(x):
        return jnp.sin(x[0] * jnp.linspace(1, 2, 10).reshape(2, 5)) + x[1] * x[2] * x[3]

    marginals = uq.Uniform(0, 1), uq.Discrete([1, 2, 3]), uq.Constant(2), uq.Uniform(0, 1)
    inputs = uq.Inputs(dict(zip("abcd", marginals, strict=True)))
    x, new = uq.sample(inputs, 20, key=0)[np.r_[:20, 3, 3]], uq.sample(inputs, 7, key=1)
    y, g = runs(curve, x)
    g[..., 1:3] = 1e3
    model = uq.fit(method, inputs, x, y, gradients=g, validate=False)
    assert_allclose(model(new), jax.vmap(curve)(new), atol=0.01)


def test_inferred_and_dependent_inputs(method):
    inputs = normals(3, 0.8)
    x = uq.sample(inputs, 30, key=0)
    y, g = runs(lambda x: jnp.exp(x[0] / 3) * x[1] + x[2], x)
    model = uq.fit(method, None, x, y, gradients=g, validate=False)
    assert true_error(model, lambda x: np.exp(x[:, 0] / 3) * x[:, 1] + x[:, 2], inputs) < 1e-3


def test_a_polynomial_needs_fewer_runs_than_terms():
    inputs, indices = uniforms(5), uq.polynomials.multi_indices(5, 3)
    wanted, x = np.random.default_rng(0).normal(size=56), uq.sample(inputs, 24, key=0)
    y, g = runs(lambda x: uq.polynomials.basis(inputs, indices, x) @ wanted, x)
    model = uq.fit(uq.PCE(3, solver="ols"), inputs, x, y, gradients=g)
    own = uq.polynomials.positions(indices, model.indices)
    assert_allclose(model.coefficients[own], wanted, atol=1e-9)
    assert model.error < 1e-18


@pytest.mark.parametrize("kernel", [Gaussian(), Matern52(), Matern32()], ids=str)
def test_kriging_matches_the_textbook(kernel):
    lengths, x, y, g = np.array([0.8, 0.5, 0.4]), X[:6], Y[:6], G[:6]
    method = uq.Kriging(kernel, "simple", lengths=lengths, nugget=0, variance=1.0)
    model = uq.fit(method, INPUTS, x, y, gradients=g, validate=False)

    def with_slopes(f):
        return lambda x: jnp.concatenate([f(x)[None], jnp.moveaxis(jax.jacfwd(f)(x), -1, 0)])

    def block(a, b):
        return with_slopes(
            lambda a: with_slopes(lambda b: kernel(a[None], b[None], lengths)[0, 0])(b)
        )(a)

    blocks = jax.jit(jax.vmap(jax.vmap(block, (None, 0)), (0, None)))(np.r_[x, NEW], x)
    rows = np.asarray(blocks).swapaxes(1, 2).reshape(-1, 24)
    matrix, across, observed = rows[:24], rows[24::4], np.c_[y, g].ravel()
    weights, prediction = np.linalg.solve(matrix, across.T).T, model.predict(NEW)
    assert_allclose(prediction.mean, weights @ observed, rtol=1e-7)
    assert_allclose(prediction.variance, 1 - (weights * across).sum(axis=1), atol=1e-8)
    assert_allclose(model.covariance(NEW).diagonal(), prediction.variance)
    assert_allclose(jax.grad(model)(x[2]), g[2], rtol=1e-7)
    without_first = np.linalg.solve(matrix[4:, 4:], matrix[4:, 0])
    left_out = model.leave_one_out()
    assert left_out.mean[0] == pytest.approx(without_first @ observed[4:])
    assert left_out.variance[0] == pytest.approx(1 - without_first @ matrix[4:, 0])


@pytest.mark.parametrize(
    "kernel", [Gaussian(isotropic=True), Matern52(form="anova"), Matern32()], ids=str
)
def test_the_likelihoods_gradient_matches_differences(kernel):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3, 7)).repeat(3, axis=1)[:, :20]
    form = Form(kernel, warp=True, along=np.array([0, 2]))
    objective = Objective(form, Sample(z, *rng.normal(size=(2, 20, 2))))
    point = rng.normal(size=len(objective.centre)) / 3
    differences = [
        (objective(point + step).value - objective(point - step).value) / 2e-6
        for step in 1e-6 * np.eye(len(point))
    ]
    assert_allclose(objective(point).slopes()[0], differences, atol=1e-6)


def test_kriging_copes_with_crowded_runs_and_an_idle_input():
    inputs = uniforms(2)
    x = uq.sample(inputs, 60, key=0)
    x = np.r_[x, x[:10] * (1 - 1e-5)]
    y, g = runs(lambda x: jnp.sin(3 * x[0]), x)
    model = uq.fit(uq.Kriging(Gaussian()), inputs, x, y, gradients=g)
    assert max(model.error, true_error(model, lambda x: np.sin(3 * x[:, 0]), inputs)) < 1e-9


def test_kriging_searches_on_whole_runs_of_many_inputs():
    inputs, w = uniforms(300, -1, 1), 0.4 * np.arange(1, 301) ** -0.7
    x = uq.sample(inputs, 5, key=0)
    y = np.exp(x @ w)
    model = uq.fit(uq.Kriging(Gaussian()), inputs, x, y, gradients=np.outer(y, w), validate=False)
    assert true_error(model, lambda x: np.exp(x @ w), inputs) < 0.1


def test_kriging_finds_the_noise_of_the_gradients():
    noisy = G + 0.3 * np.random.default_rng(0).normal(size=G.shape)
    model = uq.fit(uq.Kriging(), INPUTS, X, Y, gradients=noisy, validate=False)
    assert_allclose(model(X), Y, atol=1e-2)
    assert np.std(jax.vmap(jax.grad(model))(X) - G) < 0.1


@pytest.mark.parametrize("wrong", [-G, G * [1000, 1, 1], G[:, [1, 0, 2]]])
def test_wrong_gradients_are_reported(wrong):
    with pytest.warns(uq.UQWarning, match="gradients contradict the values"):
        model = uq.fit(uq.PCE(), INPUTS, X, Y, gradients=wrong)
    assert "contradict" in model.notes[0]
    assert model.error > true_error(model, function, INPUTS) / 3 > 0.01


def test_bad_gradients_are_refused():
    broken = G.copy()
    broken[4, 1] = np.nan
    table = pd.DataFrame(G, columns=INPUTS.names)
    for x, g, message in [
        (X, G.T, r"shape \(16, 3\)"),
        (X, broken, "row 4 .* input 'b'"),
        (X, table.drop(columns="c"), "no column 'c'"),
        (pd.DataFrame(X, columns=INPUTS.names), table[::-1], "different orders"),
    ]:
        with pytest.raises(uq.InputError, match=message):
            uq.fit(uq.PCE(), INPUTS, x, Y, gradients=g)
    with pytest.raises(uq.InputError, match="without gradients"):
        uq.fit(uq.PCE(), INPUTS, X, Y, validate=False).refit(Y, gradients=G)
    x = uq.sample(INPUTS, 2001, key=0)
    with pytest.raises(uq.InputError, match="at most 8,000"):
        uq.fit(uq.Kriging(), INPUTS, x, x.sum(axis=1), gradients=np.ones(x.shape))


@pytest.mark.parametrize(
    "refuser",
    [
        uq.Auto(),
        uq.MultiElement(uq.PCE()),
        uq.Compressed(uq.PCE()),
        uq.StochasticKriging(),
        uq.Projection(2),
        uq.Kriging(Exponential()),
        uq.Kriging(SpectralMixture()),
        uq.Kriging(Matern52(form="radial")),
        uq.Kriging(inducing=5),
        uq.Kriging(transform=True),
        uq.Kriging(trend=jnp.sin),
    ],
)
def test_gradients_are_never_ignored(refuser):
    with pytest.raises(uq.InputError, match="gradients"):
        uq.fit(refuser, INPUTS, X, Y, gradients=G)


@pytest.mark.parametrize("key", [0, 2])
def test_gradients_across_a_kink_do_not_make_kriging_swing(key):
    def clipped(x):
        return np.clip(x @ [1, 0.3], -2, 2)

    inputs = uq.Inputs({"a": uq.Normal(0, 1), "b": uq.Normal(0, 1)})
    x = uq.sample(inputs, 100, uq.LatinHypercube(), key=key)
    slopes = np.outer(abs(clipped(x)) < 2, [1, 0.3])
    model = uq.fit(uq.Kriging(), inputs, x, clipped(x), gradients=slopes, validate=False)
    assert true_error(model, clipped, inputs) < 0.05
