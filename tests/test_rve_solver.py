"""Each new grid compiles for seconds, so most tests share SHAPE."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import rve

SHAPE = (9, 5, 7)
YOUNG, POISSON = [3.0, 76.0], [0.4, 0.23]
PAIRS = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]


def hooke(young, poisson):
    shear = young / (2 + 2 * poisson)
    stiffness = np.diag([2.0, 2, 2, 1, 1, 1]) * shear
    stiffness[:3, :3] += 2 * shear * poisson / (1 - 2 * poisson)
    return stiffness


def random_labels(phases, shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(phases, size=shape)


def exact_laminate(fractions, young, poisson, axis):
    """By the partial inverse, whose mean is the laminate's."""
    across = [k for k, pair in enumerate(PAIRS) if axis in pair]

    def swept(matrix):
        matrix = matrix.copy()
        for k in across:
            pivot, row, column = matrix[k, k], matrix[k].copy(), matrix[:, k].copy()
            matrix -= np.outer(column, row) / pivot
            matrix[k], matrix[:, k], matrix[k, k] = -row / pivot, column / pivot, 1 / pivot
        return matrix

    phases = zip(fractions, young, poisson, strict=True)
    return swept(sum(share * swept(hooke(e, nu)) for share, e, nu in phases))


def direct_solve(labels, young, poisson, size=(1, 1, 1)):
    """The same elements, assembled into one matrix; the stiffness and the strains."""
    labels = np.atleast_3d(labels)
    count, nodes = labels.size, np.arange(labels.size).reshape(labels.shape)
    slopes = np.zeros((count, 6, count, 3))
    for corner in itertools.product([0, 1], repeat=3):
        at = np.roll(nodes, np.negative(corner), (0, 1, 2)).ravel()
        for row, pair in enumerate(PAIRS):
            for i, j in {pair, pair[::-1]}:
                slopes[np.arange(count), row, at, i] += (2 * corner[j] - 1) / (4 * size[j])
    slopes = slopes.reshape(count, 6, -1)
    laws = np.array(list(map(hooke, young, poisson)))[labels.ravel()]
    stresses = laws @ slopes
    matrix = slopes.reshape(6 * count, -1).T @ stresses.reshape(6 * count, -1)
    displacements = -np.linalg.pinv(matrix, 1e-12, hermitian=True) @ stresses.sum(axis=0).T
    strains = np.eye(6) + slopes @ displacements
    return (laws @ strains).mean(axis=0), strains.reshape(*labels.shape, 6, 6)


def assert_same_stiffness(found, expected, tolerance=1e-9):
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance * expected.diagonal().min())


def one_hot(labels, phases=2):
    return np.eye(phases)[labels]


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("contrast", [1.0, 1e-5, 1e4])
def test_laminates_are_exact(axis, contrast):
    layers = np.arange(SHAPE[axis]) % 3
    labels = np.broadcast_to(np.expand_dims(layers, tuple({0, 1, 2} - {axis})), SHAPE)
    young, poisson = [3.0, 76.0 * contrast, 20.0], [0.4, 0.23, -0.2]
    expected = exact_laminate(np.bincount(layers) / len(layers), young, poisson, axis)
    assert_same_stiffness(rve.homogenize(labels, young, poisson), expected)


@pytest.mark.parametrize("layers", [[1, 1, 1, 1, 0.05, 0, 0, 0, 0], [0.9, 0] * 4 + [0.45]])
def test_a_laminate_that_cuts_voxels_is_exact(layers):
    glass = np.broadcast_to(np.reshape(layers, (-1, 1, 1)), SHAPE)
    cell = rve.solve(np.stack([1 - glass, glass], axis=-1), YOUNG, POISSON)
    assert_same_stiffness(cell.stiffness, exact_laminate([0.55, 0.45], YOUNG, POISSON, 0))
    published = [11.02985, 5.52686, 40.84393, 14.49172, 1.89430]
    assert_allclose(cell.stiffness[[0, 0, 1, 3, 5], [0, 1, 1, 3, 5]], published, atol=1e-5)
    assert_allclose(cell.fractions, [0.55, 0.45])


@pytest.mark.parametrize("mixed", [False, True])
def test_equal_shear_moduli_give_hills_result(mixed):
    poisson = np.array([0.1, 0.45, 0.3])
    young, axial = 2 * (1 + poisson), (2 - 2 * poisson) / (1 - 2 * poisson)
    labels = random_labels(3)
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], SHAPE) if mixed else one_hot(labels, 3)
    expected = np.diag([2.0, 2, 2, 1, 1, 1])
    expected[:3, :3] += 1 / (shares @ (1 / axial)).mean() - 2
    assert_same_stiffness(rve.homogenize(shares if mixed else labels, young, poisson), expected)


@pytest.mark.parametrize(
    ("shape", "size", "young"),
    [
        (SHAPE, (1, 1, 1), [3.0, 76.0, 20.0]),
        (SHAPE, (1, 1, 1), [3.0, 0.0, 20.0]),
        ((4, 6, 4), (1.0, 0.5, 2.0), [3.0, 76.0, 20.0]),
        ((12, 9), (1, 1), [3.0, 76.0, 20.0]),
        ((2, 1, 512), (1, 1, 1), [3.0, 76.0, 20.0]),
    ],
    ids=["solids", "pores", "even grid of bricks", "2-D", "long enough for the FFT"],
)
def test_stiffness_and_fields_match_a_direct_solve(shape, size, young):
    period = np.minimum(shape, 16)
    labels, poisson = random_labels(3, period), [0.4, 0.23, 0.1]
    expected, strains = direct_solve(labels, young, poisson, (*size, 1))
    copies = shape // period
    cell = rve.solve(np.tile(labels, copies), young, poisson, voxel_size=size, tolerance=1e-12)
    assert_same_stiffness(cell.stiffness, expected)
    if copies.max() == 1:
        mean = np.array([1.0, -2, 3, 0.5, 4, -1])
        laws = np.array(list(map(hooke, young, poisson)))[labels]
        stress = np.einsum("...ij,...j", laws, (strains @ mean).reshape(*shape, 6))
        assert_allclose(cell.fields(strain=mean).stress, stress, atol=1e-3)
        assert_allclose(cell.fields(stress=expected @ mean).stress, stress, atol=1e-3)


def test_a_uniform_cell_has_its_own_moduli_and_stress():
    cell = rve.solve(np.ones(SHAPE, int), YOUNG, POISSON)
    assert_allclose([cell.young, cell.poisson, cell.anisotropy], [76, 0.23, 0], atol=1e-12)
    fields = cell.fields(stress=[2, 0, 0, 1, 0, 0])
    assert_allclose(fields.von_mises, np.full(SHAPE, 7**0.5))
    assert_allclose(fields.strain[1, 2, 3] * 76, [2, -0.46, -0.46, 2.46, 0, 0], atol=1e-10)
    assert "9 x 5 x 7" in repr(cell)


def test_a_solid_that_is_cut_through_bears_nothing_across_the_cut():
    labels = np.zeros(SHAPE, int)
    labels[:3] = 1
    cell = rve.solve(labels, [3.0, 0.0], [0.3, 0.3])
    assert_allclose(cell.young_moduli, [0, 2, 2], atol=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_do_not_matter(unit):
    labels = random_labels(2)
    found = rve.homogenize(labels, np.multiply(YOUNG, unit), POISSON)
    assert_same_stiffness(found / unit, rve.homogenize(labels, YOUNG, POISSON))


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels.astype(bool),
        lambda labels: labels.astype(np.uint8),
        lambda labels: labels.astype(np.float32),
        lambda labels: labels.tolist(),
        jnp.asarray,
        one_hot,
        lambda labels: np.moveaxis(one_hot(labels), -1, 0).astype(bool),
        lambda labels: np.roll(labels, (2, 1, 3), (0, 1, 2)),
    ],
)
def test_forms_of_one_image_agree(form):
    labels = random_labels(2)
    expected = rve.homogenize(labels, YOUNG, POISSON)
    assert_same_stiffness(rve.homogenize(form(labels), YOUNG, POISSON), expected)


def test_resampling_keeps_a_laminate_and_its_fractions():
    expected = exact_laminate([0.55, 0.45], YOUNG, POISSON, 0)
    fine = np.zeros((20, 13, 15), int)
    fine[:9] = 1
    size = np.divide(SHAPE, fine.shape)
    for image in fine, one_hot(fine):
        found = rve.homogenize(image, YOUNG, POISSON, resolution=9, voxel_size=size)
        assert_same_stiffness(found, expected)
    coarse = np.array([0, 1, 1]).reshape(3, 1, 1)
    found = rve.homogenize(coarse, YOUNG, POISSON, resolution=SHAPE, voxel_size=(3, 5, 7))
    assert_same_stiffness(found, exact_laminate([1 / 3, 2 / 3], YOUNG, POISSON, 0))


@pytest.mark.parametrize("young", [YOUNG, [3.0, 1e-6], [3.0, 0.0]])
def test_an_even_mixture_is_the_stiffest_isotropic_one(young):
    cell = rve.solve(np.broadcast_to([0.55, 0.45], (*SHAPE, 2)), young, POISSON)
    assert_same_stiffness(cell.stiffness, rve.hashin_shtrikman(0.45, young, POISSON).high.stiffness)


def central_differences(function, point, step=1e-5):
    moves = np.diag(step * np.abs(point))
    slopes = [(function(point + move) - function(point - move)) / 2 / move.sum() for move in moves]
    return np.stack(slopes, axis=-1)


def test_first_and_second_derivatives_match_differences():
    labels, point = random_labels(2), np.array(YOUNG + POISSON)

    def young(values):
        return rve.solve(labels, values[:2], values[2:]).young

    gradient = jax.grad(young)
    assert_allclose(gradient(point), central_differences(young, point), rtol=1e-5)
    expected = central_differences(gradient, point, 1e-3)
    assert_allclose(jax.jit(jax.hessian(young))(point), expected, rtol=1e-3, atol=1e-6)


def test_a_second_derivative_through_a_scan_is_never_merely_wrong():
    layers = np.array([0, 1, 1]).reshape(3, 1, 1)

    def shear(young):
        def one(young):
            return rve.homogenize(layers, jnp.stack([young, 4.0]), [0.0, 0.0])[5, 5]

        return jax.lax.map(one, young * jnp.ones(2)).mean()

    found = jax.jit(jax.hessian(shear))(1.0)
    exact = jax.hessian(lambda young: 1.5 / (1 / young + 2 / 4))(1.0)
    assert np.isnan(found) or np.isclose(found, exact)


def test_derivatives_of_stresses_and_for_shares_match_differences():
    start = np.random.default_rng(1).normal(size=(12, 9, 1))

    def peak(values):
        glass = jax.nn.sigmoid(start * values[0] + values[1])
        shares, young = jnp.stack([1 - glass, glass], -1), jnp.stack([values[2], 76.0])
        cell = rve.solve(shares, young, POISSON, tolerance=1e-13)
        return cell.fields(stress=values[3] * np.ones(6)).von_mises[2, 3]

    point = np.array([2.0, -0.3, 3.0, 1.5])
    value_and_gradient = jax.jit(jax.value_and_grad(peak))
    expected = central_differences(lambda values: value_and_gradient(values)[0], point, 1e-3)
    assert_allclose(value_and_gradient(point)[1], expected, rtol=1e-3)


def test_under_jit_and_vmap_errors_are_nan():
    labels = random_labels(2)
    images = np.stack([labels, labels, labels - 1, labels + 1, labels])
    young = np.array([YOUNG] * 4 + [[1, 1e12]])
    poisson = np.array([POISSON, [0.5, 0.2], POISSON, POISSON, POISSON])
    solve = jax.jit(jax.vmap(lambda *given: rve.homogenize(*given, max_steps=60)))
    found = solve(images, young, poisson)
    assert_same_stiffness(found[0], rve.homogenize(labels, YOUNG, POISSON), 1e-6)
    assert np.isnan(found[1:]).all()


def test_new_values_compile_nothing(compilations):
    rve.homogenize(random_labels(2), YOUNG, POISSON)
    other = random_labels(2, seed=1).astype(np.uint8)
    assert not compilations(lambda: repr(rve.solve(other, [1, 0], [0.2, 0], tolerance=1e-3)))


def test_a_solve_that_does_not_converge_is_an_error_under_grad_too():
    def young(matrix):
        return rve.solve(random_labels(2), [matrix, 76.0], POISSON, max_steps=4).young

    for function in young, jax.grad(young):
        with pytest.raises(uq.ModelFailure, match="did not reach a tolerance of 1e-05 in 4 steps"):
            function(3.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poisson": [0.5, 0.2]}, "poisson is 0.5 in phase 0"),
        ({"poisson": [0.3, 0.6]}, "poisson is 0.6 in phase 1"),
        ({"poisson": [0.3, -1.0]}, "above -1"),
        ({"poisson": 0.3}, "one value a phase"),
        ({"young": [3.0, -1.0]}, "young is -1 in phase 1"),
        ({"young": [np.nan, 1.0]}, "young is nan"),
        ({"young": [1.0, np.inf]}, "young is inf"),
        ({"young": [0.0, 0.0]}, "no solid"),
        ({"labels": random_labels(2) * 255}, "run from 0 to 255"),
        ({"labels": random_labels(2) - 1}, "run from -1 to 0"),
        ({"labels": np.full(SHAPE, 0.45)}, "whole numbers"),
        ({"labels": np.full(SHAPE, np.nan)}, "whole numbers"),
        ({"labels": np.zeros(5, int)}, "2-D or 3-D"),
        ({"labels": np.zeros((0, 4, 4), int)}, "2-D or 3-D"),
        ({"labels": "scan.tif"}, "real numbers"),
        ({"labels": np.full((*SHAPE, 2), 0.4)}, "add up to 1"),
        ({"labels": np.full((*SHAPE, 4), 0.25)}, "for the 2 phases"),
        ({"labels": np.full((*SHAPE, 2), 0.5), "resolution": 20}, "cannot be refined"),
        ({"labels": np.broadcast_to(np.uint8(0), (1000,) * 3)}, "over the limit"),
        ({"resolution": 10**6}, "over the limit"),
        ({"resolution": (4, 4)}, "one number or 3"),
        ({"voxel_size": (1, 0, 1)}, "voxel_size"),
        ({"labels": one_hot(random_labels(2, (6, 6)))}, "shares of a 2-D one"),
        ({"young": pd.Series(YOUNG, [1, 0])}, "one order"),
        ({"young": pd.Series(YOUNG, [*"ab"]), "poisson": pd.Series(POISSON, [*"ba"])}, "one order"),
        ({"tolerance": 0}, "tolerance"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"labels": random_labels(2), "young": YOUNG, "poisson": POISSON} | change
    with pytest.raises(uq.InputError, match=message):
        rve.homogenize(**arguments)


def test_where_a_periodic_image_is_cut_does_not_matter():
    """Soft filler between wavy struts, which join up only across the faces."""
    x, y = np.indices((96, 72)) / np.reshape([96, 72], (2, 1, 1))
    struts = np.minimum(*((a + 0.2 * np.sin(2 * np.pi * b)) % 1 for a, b in [(x, y), (y, x)])) < 0.3
    found = [
        rve.homogenize(np.roll(struts, (8 * k, 8 * k), (0, 1)), [1e-3, 1], POISSON, resolution=12)
        for k in range(9)
    ]
    assert_allclose(found, [found[0]] * 9, atol=1e-8)


def test_rounding_in_an_even_mixture_changes_nothing():
    glass = 0.5 + 1e-7 * np.random.default_rng(0).normal(size=SHAPE)
    even, noisy = (np.stack([1 - f, f], -1) for f in (np.full(SHAPE, 0.5), glass))
    assert_same_stiffness(*(rve.homogenize(f, YOUNG, POISSON) for f in (noisy, even)), 1e-5)


def test_slopes_in_pure_voxels_match_differences_in_either_order_of_phases():
    @jax.jit
    @jax.value_and_grad
    def young(shares, moduli):
        return rve.solve(shares, moduli, [0.3, 0.3], tolerance=1e-12).young

    solid = np.ones((12, 9, 1))
    solid[3:6, 3:5] = 0
    shares = np.stack([1 - solid, solid], -1)
    for moduli, voxel, toward in ([1.0, 1e3], (4, 3), 1), ([76.0, 3.0], (9, 7), 0):
        move = np.zeros_like(shares)
        move[voxel] = np.roll([1, -1], toward)
        for order in slice(None), slice(None, None, -1):
            value, slopes = young(shares[..., order], np.array(moduli)[order])
            moved = young((shares + 1e-5 * move)[..., order], np.array(moduli)[order])[0]
            assert_allclose((slopes * move[..., order]).sum(), (moved - value) / 1e-5, rtol=1e-2)


def test_a_traced_label_out_of_range_is_nan_when_resampled():
    solve = jax.jit(lambda image: rve.homogenize(image, YOUNG, POISSON, resolution=2))
    assert np.isnan(solve(np.array([0, 1, 2]).reshape(3, 1, 1))).all()
