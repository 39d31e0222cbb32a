import functools
import math
import subprocess
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.constants
from helpers import fitted, uniforms

import jaxuq as uq
from jaxuq._core.tracing import trace

settings = {}


def mean_of(function):
    return uq.moments(function, uniforms(1), n=4096).mean


def nested():
    table = np.array([settings["gain"], 0.0])
    return jax.jit(lambda x: (table * x).sum())


def on_host(x):
    gain = settings["gain"]
    return jax.pure_callback(lambda v: gain * v, x[0], x[0], vmap_method="expand_dims")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: settings["gain"] * x[0],
        lambda x: (np.array([settings["gain"], 0.0]) * x).sum(),
        lambda x: jax.lax.cond(x[0] > -1, lambda: settings["gain"] * x[0], lambda: 0.0),
        lambda x: nested()(x),
        on_host,
    ],
    ids=["scalar", "array", "branch", "nested jit", "callback"],
)
def test_an_edited_global_changes_the_result(function):
    results = []
    for settings["gain"] in 2.0, 2.0 + 2e-9, 6.0:
        results.append(mean_of(function))
    assert results[1] / results[0] == pytest.approx(1 + 1e-9, abs=1e-13)
    assert results[2] == pytest.approx(3, rel=1e-3)


def test_a_mapped_surrogate_sees_an_edited_global():
    model = fitted(lambda x: x[:, 0], uniforms(1), 10).map(lambda y: settings["gain"] * y)
    for gain in 2.0, 6.0:
        settings["gain"] = gain
        assert mean_of(model) == pytest.approx(gain / 2, rel=1e-3)


def test_the_same_program_compiles_once(compilations):
    mean_of(lambda x: jnp.tanh(x[0]) * 1.25)
    assert compilations(lambda: mean_of(lambda y: jnp.tanh(y[0]) * 1.25)) == 0


def overwrites(x):
    x[0] += 1
    return x[0] - 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sqrt(x[0] ** 2),
        lambda x: np.abs(x[0]),
        lambda x: x[0] if x[0] > 0 else 0,
        overwrites,
    ],
)
def test_plain_python_needs_a_black_box(function):
    with pytest.raises(uq.InputError, match="BlackBox"):
        mean_of(function)
    assert mean_of(uq.BlackBox(function)) == pytest.approx(0.5, abs=1e-3)


def test_a_black_box_is_called_once_for_each_point():
    calls = []
    uq.propagate(uq.BlackBox(lambda x: calls.append(x) or x[0]), uniforms(2), 300, key=0)
    np.testing.assert_array_equal(calls, uq.sample(uniforms(2), 300, key=0))


def drift(t, y, rate):
    return -settings["gain"] * rate * y


def solved(x):
    term, solver = diffrax.ODETerm(drift), diffrax.Tsit5()
    return uq.checked(diffrax.diffeqsolve(term, solver, 0.0, 1.0, 0.05, 1.0, x[0], throw=False))[0]


@jax.jit
def compiled(x):
    return jnp.exp(-settings["gain"] * x[0])


class Holder:
    @staticmethod
    @jax.jit
    def method(x):
        return jnp.exp(-settings["gain"] * x[0])


@jax.jit
def imports(x):
    from test_tracing import settings as imported

    return jnp.exp(-imported["gain"] * x[0])


WRAPPED = jax.jit(jax.vmap(lambda value: jnp.exp(-settings["gain"] * value)))


@functools.cache
def factory():
    return jax.jit(lambda x: jnp.exp(-settings["gain"] * x[0]))


@pytest.mark.parametrize(
    "function",
    [
        *(solved, compiled, imports),
        lambda x: Holder().method(x),
        lambda x: WRAPPED(x)[0],
        lambda x: factory()(x),
        jax.jit(lambda x: jnp.exp(-scipy.constants.g * x[0])),
        jax.jit(lambda x: jnp.exp(-np.loadtxt("gain.txt") * x[0])),
    ],
)
def test_inner_caches_do_not_hide_an_edit(function, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for gain in 1.0, 2.0:
        settings["gain"] = gain
        monkeypatch.setattr(scipy.constants, "g", gain)
        np.savetxt("gain.txt", [gain])
        assert mean_of(function) == pytest.approx(-np.expm1(-gain) / gain, rel=1e-3)
    assert trace(function, (1,)).func == trace(function, (1,)).func


def test_a_corrected_derivative_rule_is_used():
    def slope(claimed):
        same = jax.custom_vjp(lambda y: 1.0 * y)
        same.defvjp(lambda y: (y, None), lambda _, cotangent: (claimed * cotangent,))
        return jax.grad(
            lambda m: uq.moments(lambda x: same(x[0]), uq.Inputs({"a": uq.Normal(m, 1)}), n=64).mean
        )(0.0)

    assert (slope(5.0), slope(1.0)) == pytest.approx((5, 1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0] + x[1], "index 1 is out of bounds"),
        (lambda a, b: a + b, "one array of shape"),
        (lambda x: x[:, 0], "one array of shape"),
        (lambda x: {"y": x[0]}, "one array"),
        (lambda x: 1j * x[0], "complex"),
    ],
)
def test_mistakes_in_a_function_are_named(function, message):
    with pytest.raises(uq.InputError, match=message):
        mean_of(function)


HANGS = """
import jax.numpy as jnp, numpy as np, jaxuq as uq
inputs, places = uq.Inputs({"a": uq.Uniform(1, 2)}), np.linspace(0, 1, 100)
def two_factors(x):
    return sum(jnp.linalg.cholesky((x[0] + k) * np.eye(100)).trace() for k in (0, 1)) / 100
print(uq.propagate(two_factors, inputs, 4096, key=0).mean)
noise = uq.GaussianNoise(0.1, discrepancy=uq.Discrepancy(0.01 + places / 100, 0.1, places))
post = uq.calibrate(lambda x: x[0] * places, inputs, 1.5 * places, noise, uq.SMC(400), key=0)
print(post.mean[0])
"""


def test_batches_of_factorisations_do_not_hang():
    done = subprocess.run([sys.executable, "-c", HANGS], capture_output=True, timeout=300)
    assert list(map(float, done.stdout.split())) == pytest.approx(
        [(3**1.5 - 1) / 1.5, 1.5], abs=0.02
    )
