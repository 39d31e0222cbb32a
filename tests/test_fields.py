"""The ladder, random fields and the heated plate, against closed forms and direct solvers."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import HeatDiffusion, RandomField, ladder


def test_the_ladder_obeys_kirchhoff():
    x = np.asarray(uq.sample(ladder.inputs, 1, key=0)[0])
    series, shunt = 1 / x[::2], 1 / x[1::2]
    matrix = np.diag(series + shunt + np.append(series[1:], 0))
    matrix -= np.diag(series[1:], 1) + np.diag(series[1:], -1)
    assert ladder(x) == pytest.approx(np.linalg.solve(matrix, series * np.eye(40)[0])[0])
    assert ladder(np.ones(80)) == pytest.approx((3 - 5**0.5) / 2)


def test_karhunen_loeve_has_the_exponential_kernels_eigenvalues():
    points = np.linspace(-1, 1, 2001)
    field = RandomField.karhunen_loeve(points, uq.kernels.Exponential(), 1.0, explained=0.9)
    even = scipy.optimize.brentq(lambda w: 1 - w * np.tan(w), 0.1, 1.5)
    odd = scipy.optimize.brentq(lambda w: w + np.tan(w), 1.6, 3.1)
    sizes = np.trapezoid(field.modes[:2] ** 2, points)
    assert_allclose(sizes, 2 / (1 + np.square([even, odd])), rtol=1e-4)
    assert 0.9 < field.variance.mean() < 0.93


@pytest.mark.parametrize("expansion", ["eole", "karhunen_loeve"])
def test_the_plates_field_has_its_correlation(expansion):
    plate = HeatDiffusion(16, expansion)
    squares = ((plate.points[:, None] - plate.points) ** 2).sum(axis=-1)
    missed = plate.field.modes.T @ plate.field.modes - np.exp(-squares / 0.04)
    assert np.std(missed) < 0.004 and 0.98 < plate.field.variance.mean() < 1
    k = plate.conductivity(uq.sample(plate.inputs, 4096, uq.SobolSequence(), key=0))
    assert_allclose([k.mean(), k.std()], [1, 0.3], rtol=0.015)


def test_the_plate_has_the_reference_values():
    plate = HeatDiffusion()
    assert len(plate.inputs) == 53 and len(plate.points) == 16_900
    assert plate.response(np.ones(16_900)) == pytest.approx(1.090318, abs=1e-5)


@pytest.mark.parametrize("roughness", [0.3, 2.0])
def test_the_plate_agrees_with_a_direct_solver(roughness):
    cells = 40
    k = np.exp(roughness * np.random.default_rng(0).normal(size=(cells, cells)))
    number, matrix = np.arange(cells**2).reshape(k.shape), scipy.sparse.lil_array((cells**2,) * 2)
    for a, b in zip(
        np.r_[number[1:].flat, number[:, 1:].flat],
        np.r_[number[:-1].flat, number[:, :-1].flat],
        strict=True,
    ):
        matrix[a, b] = matrix[b, a] = -2 / (1 / k.flat[a] + 1 / k.flat[b])
    matrix.setdiag(2 * (k * (number >= cells**2 - cells)).ravel() - matrix.sum(axis=1))
    plate = HeatDiffusion(cells)
    heat = 500 / cells**2 * (abs(plate.points - 0.25) < 0.05).all(axis=1)
    expected = scipy.sparse.linalg.spsolve(matrix.tocsr(), heat)
    assert_allclose(plate.temperature(k.ravel()).ravel(), expected, rtol=1e-6)


def test_the_plate_is_differentiable():
    plate = HeatDiffusion(20)
    x = uq.sample(plate.inputs, 1, key=0)[0]
    ahead, behind = (plate(x + step * np.eye(len(x))[:3]) for step in (1e-4, -1e-4))
    assert_allclose(jax.grad(plate)(x)[:3], (ahead - behind) / 2e-4, rtol=1e-5)


def test_bad_fields_and_plates():
    kernel = uq.kernels.Gaussian()
    assert np.isnan(HeatDiffusion(10).response(np.r_[-1, np.ones(99)]))
    for message, call in {
        r"shape \(..., 100\)": lambda: HeatDiffusion(10).response(np.ones((10, 10))),
        "lengths": lambda: RandomField.eole([0, 1], [0, 1], kernel, -1),
        "explained": lambda: RandomField.eole([0, 1], [0, 1], kernel, 1, explained=99),
        "too far apart": lambda: RandomField.eole([0, 0.5, 1], [0, 1], kernel, 0.1),
        "5,000 nodes": lambda: RandomField.karhunen_loeve(np.eye(3), kernel, 1, order=400),
    }.items():
        with pytest.raises(uq.InputError, match=message):
            call()
