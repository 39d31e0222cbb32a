"""Packings, estimates and studies. Cells of three dimensions share a resolution of 24."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import jaxuq as uq
from jaxuq.models import rve

YOUNG, POISSON = [3.0, 76.0], [0.4, 0.23]
VOIGT_INDEX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


def array_of(fraction, centre):
    return rve.Packing([centre], 0.1).with_fraction(fraction)


def image_of(packing, side):
    points = (np.indices((side,) * 3).transpose(1, 2, 3, 0) + 0.5) / side
    inside = np.zeros((side,) * 3, bool)
    for centre, radius in zip(packing.centres, packing.radii, strict=True):
        inside |= np.linalg.norm((points - centre + 0.5) % 1 - 0.5, axis=-1) < radius
    return inside


@pytest.mark.parametrize("centre", [(0.5, 0.5), (0.013, 0.97)])
def test_a_square_array_of_fibres(centre):
    cell = rve.solve(array_of(0.47, centre), [68.3, 379.3], [0.3, 0.1])
    ratios = cell.poisson_ratios
    found = [*cell.young_moduli[[2, 0]], cell.shear_moduli[2], ratios[2, 0], ratios[0, 1]]
    assert_allclose(found, [215.33, 143.97, 45.82, 0.1946, 0.2550], rtol=2e-3)


def test_a_hexagonal_array_is_isotropic_across_its_fibres():
    rows = rve.Packing([[0, 0], [0.5, 3**0.5 / 2]], 0.1, cell=(1, 3**0.5)).with_fraction(0.3)
    cell = rve.solve(rows, YOUNG, POISSON)
    assert cell.anisotropy < 3e-4
    # Its bulk modulus departs from the lower bound only with the fifth power of the fraction.
    estimate = rve.mori_tanaka(0.3, YOUNG, POISSON, dimension=2)
    assert_allclose(cell.bulk, estimate.bulk, rtol=1e-3)
    assert_allclose(cell.averaged[2:5], estimate.stiffness[2:5], rtol=2e-3)


@pytest.mark.parametrize("centre", [(0.5, 0.5, 0.5), (0.01, 0.99, 0.3)])
def test_a_simple_cubic_array_of_spheres(centre):
    cell = rve.solve(array_of(0.2, centre), YOUNG, POISSON, resolution=24)
    c = cell.stiffness
    assert_allclose([cell.bulk, c[3, 3], (c[0, 0] - c[0, 1]) / 2], [6.351, 1.538, 1.840], rtol=5e-3)
    assert_allclose(cell.fractions, [0.8, 0.2], rtol=1e-4)


@pytest.mark.parametrize("young", [0.0, 3e-7, 0.1, 3e4])
@pytest.mark.parametrize("as_image", [False, True])
def test_dilute_pores_and_rigid_spheres_follow_eshelby(young, as_image):
    """A plain laminate in the cut voxels would be up to 4% off."""
    sphere = array_of(0.1, (0.5, 0.5, 0.5))
    labels = image_of(sphere, 72) if as_image else sphere
    cell = rve.solve(labels, [3.0, young], [0.3, 0.3], resolution=24)
    expected = rve.mori_tanaka(0.1, [3.0, young], [0.3, 0.3]).bulk
    assert_allclose(cell.bulk, expected, rtol=0.012 if as_image else 0.005)


@pytest.mark.parametrize(
    ("fraction", "spacing", "expected"), [(0.15, None, 4.08), (0.45, None, 8.76), (0.45, 1.0, 9.8)]
)
def test_random_spheres_match_finer_solutions(fraction, spacing, expected):
    packing = rve.pack(fraction, spacing=spacing, key=0)
    cell = rve.solve(packing, YOUNG, POISSON, resolution=24)
    assert_allclose(cell.young, expected, rtol=0.015 if spacing is None else 0.04)
    low, high = rve.hashin_shtrikman(fraction, YOUNG, POISSON)
    assert low.young < cell.young < high.young


def test_particles_of_any_size_keep_their_volume():
    centres = [[0.5, 0.5, 0.5], [0.0, 0.0, 0.0], [0.0, 0.5, 0.0]]
    for packing in rve.Packing(centres, [0.5, 0.3, 0.0]), rve.Packing(centres, 0.0):
        # With equal shear moduli, Hill's result depends on the volume alone.
        cell = rve.solve(packing, [2.0, 2.5], [0.0, 0.25], resolution=24)
        axial = 1 / ((1 - packing.fraction) / 2 + packing.fraction / 3)
        assert_allclose(cell.stiffness[0, 0], axial, rtol=1e-4)


@pytest.mark.parametrize("particles", [76.0, 0.0])
def test_five_derivatives_match_differences(particles, five_derivatives):
    point = np.array([3.0, particles, 0.4, 0.23, 0.42])
    gradient = five_derivatives(point)[1]
    for k in np.flatnonzero(point):
        move = np.eye(5)[k] * point[k] * 1e-4
        change = five_derivatives(point + move)[0] - five_derivatives(point - move)[0]
        assert_allclose(gradient[k], change / 2 / move[k], rtol=2e-4, atol=1e-6)
    assert np.isfinite(gradient).all()
    assert np.isnan(five_derivatives(np.array([3.0, 76.0, 0.4, 0.23, 0.7]))[1]).all()


@pytest.fixture(scope="module")
def five_derivatives():
    def young(values):
        packing = rve.pack(values[4], 8, key=1)
        return rve.solve(packing, values[:2], values[2:4], resolution=16, tolerance=1e-9).young

    return jax.jit(jax.value_and_grad(young))


@pytest.mark.parametrize("planar", [False, True])
def test_the_average_is_the_mean_over_rotations(planar):
    root = np.random.default_rng(0).normal(size=(6, 6))
    material = rve.Elasticity(root @ root.T, planar=planar)
    tensor = material.stiffness[VOIGT_INDEX[:, :, None, None], VOIGT_INDEX]
    # These groups average a tensor of the fourth order exactly.
    turns = Rotation.create_group("C7" if planar else "I").as_matrix()
    mean = np.einsum("nia,njb,nkc,nld,abcd->ijkl", *[turns] * 4, tensor, optimize=True) / len(turns)
    assert_allclose(material.averaged[VOIGT_INDEX[:, :, None, None], VOIGT_INDEX], mean, atol=1e-12)
    compliance = np.linalg.inv(material.averaged)
    assert_allclose(material.young, 1 / compliance[0, 0])
    assert_allclose(material.poisson, -compliance[0, 1] / compliance[0, 0])
    assert_allclose(material.anisotropy, np.linalg.norm(tensor - mean) / np.linalg.norm(mean))


def test_estimates_have_their_known_values_and_order():
    assert_allclose(rve.mori_tanaka(0.15, YOUNG, POISSON).young, 4.049, rtol=2e-4)
    assert_allclose(rve.mori_tanaka([0.55, 0.45], YOUNG, POISSON).young, 7.598, rtol=2e-4)
    assert_allclose(rve.voigt(0.45, YOUNG, [0.3, 0.3]).young, 0.55 * 3 + 0.45 * 76)
    assert_allclose(rve.reuss(0.45, YOUNG, POISSON).young, 1 / (0.55 / 3 + 0.45 / 76))
    low, high = rve.hashin_shtrikman(0.45, YOUNG, POISSON)
    assert_allclose(low.stiffness, rve.mori_tanaka(0.45, YOUNG, POISSON).stiffness)
    assert_allclose(high.stiffness, rve.mori_tanaka(0.55, YOUNG[::-1], POISSON[::-1]).stiffness)
    absent = rve.hashin_shtrikman([0.55, 0.45, 0, 0], [*YOUNG, 0, 1e3], [*POISSON, 0.3, 0.3])
    assert_allclose([bound.young for bound in absent], [low.young, high.young])


@pytest.mark.parametrize(("dimension", "exact"), [(3, 0.7 / 1.3), (2, None)])
def test_estimates_take_pores(dimension, exact):
    low, high = rve.hashin_shtrikman(0.3, [1.0, 0.0], [0.2, 0.2], dimension=dimension)
    assert 0 <= low.young < 1e-30
    if exact:
        # A Poisson ratio of 0.2 is kept at any porosity.
        assert_allclose([high.young, high.poisson], [exact, 0.2])
    else:
        assert_allclose(high.young_moduli[2], 0.7)


def test_estimates_trace():
    def young(fraction):
        return rve.hashin_shtrikman(fraction, YOUNG, POISSON, dimension=2).low.young

    slopes = jax.jit(jax.vmap(jax.grad(young)))(jnp.array([0.3, 1.2]))
    assert_allclose(slopes[0], (young(0.3001) - young(0.2999)) / 2e-4, rtol=1e-6)
    assert np.isnan(slopes[1])


def test_a_resolution_study_covers_its_error():
    sides = [128, 32, 64]
    study = rve.resolution_study(array_of(0.47, (0.5, 0.5)), [68.3, 379.3], [0.3, 0.1], sides)
    assert abs(study.finest.young_moduli[0] / 143.97 - 1) < study.error < 0.003
    assert study.to_pandas()["young"].tolist() == [*study.young[:2], study.finest.young]


def test_a_size_study_shows_the_scatter_fall():
    study = rve.size_study(0.4, YOUNG, POISSON, [16, 4], packings=6, dimension=2, spacing=1, key=0)
    assert study.young.shape == (2, 6)
    assert study.anisotropy[1].mean() < study.anisotropy[0].mean()
    low, high = study.interval()
    assert_allclose(high - low, 2 * 2.5706 * study.young.std(axis=1, ddof=1) / 6**0.5, rtol=1e-4)
    assert list(study.to_pandas().index) == [4, 16]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rve.voigt(45, YOUNG, POISSON), "between 0 and 1"),
        (lambda: rve.reuss([0.1, 0.2], YOUNG, POISSON), "add up to 1"),
        (lambda: rve.mori_tanaka(0.2, [1, 2, 3], [0.3] * 3), "each of the 3 phases"),
        (lambda: rve.mori_tanaka(0.2, YOUNG, [0.5, 0.2]), "below 0.5"),
        (lambda: rve.hashin_shtrikman(0.2, YOUNG, POISSON, dimension=1), "dimension"),
        (lambda: rve.solve(rve.pack(0.2, key=0), [1, 2, 3], [0.3] * 3), "two phases"),
        (lambda: rve.solve(rve.pack(0.2, key=0), YOUNG, POISSON, resolution=6), "apart"),
        (lambda: rve.solve(rve.pack(0.2, key=0), YOUNG, POISSON, voxel_size=1), "for images"),
        (lambda: rve.resolution_study(np.eye(4), YOUNG, POISSON, [8, 8, 4]), "at least 3"),
        (lambda: jax.grad(lambda f: array_of(f, (0, 0)).fraction)(0.9), "overlap"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()


def test_glass_in_epoxy_is_near_smiths_measurements(data):
    table = pd.read_csv(data / "smith1976_partial.csv").query("series == 'aged'")
    for fraction, measured in table[["volume_fraction", "E_GPa"]].to_numpy():
        cell = rve.solve(rve.pack(fraction, spacing=1, key=0), YOUNG, POISSON, resolution=24)
        assert_allclose(cell.young, measured, rtol=0.1)


def test_the_study_meets_the_papers_figures(tmp_path, monkeypatch, capsys):
    from examples import composite_study

    measured = tmp_path / "measured.csv"
    measured.write_text("volume_fraction,E_GPa\n0.3,6.0\n")
    options = f"--dimensions 2 --packings 2 --resolution 128 --measured {measured} --out {tmp_path}"
    monkeypatch.setattr("sys.argv", ["study", *options.split()])
    composite_study.main()
    printed, paper = capsys.readouterr().out, composite_study.PAPER[2]
    assert float(printed.split("new runs: ")[1].split()[0]) >= paper["r2"]
    chaos = uq.load(tmp_path / "pce-2d.uq")
    assert_allclose(uq.sobol(chaos, chaos.inputs).total, paper["sobol"], atol=0.02)
    assert_allclose(composite_study.spread(chaos, fraction=0.45).mean, paper["young"], rtol=0.1)
    assert (tmp_path / "study.png").stat().st_size


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(
    "name", ["young", "poisson", "averaged", "shear_moduli", "poisson_ratios", "anisotropy"]
)
def test_a_batch_gives_each_members_moduli(name, dimension):
    def estimate(fraction):
        return rve.mori_tanaka(fraction, YOUNG, POISSON, dimension=dimension)

    fractions = np.linspace(0.1, 0.5, 6)
    batch = jax.vmap(estimate)(fractions)
    expected = [getattr(estimate(fraction), name) for fraction in fractions]
    assert_allclose(getattr(batch, name), expected, atol=1e-12)
    assert len(batch.to_pandas().loc["young"]) == 6


@pytest.mark.parametrize(("end", "near"), [(0.0, 1e-9), (1.0, 1 - 1e-9)])
def test_bounds_keep_their_slopes_at_the_ends(end, near):
    slopes = jax.jacfwd(lambda f: [b.young for b in rve.hashin_shtrikman(f, YOUNG, POISSON)])
    assert_allclose(slopes(end), slopes(near), rtol=1e-6)
