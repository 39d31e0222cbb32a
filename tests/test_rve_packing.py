import itertools
import re

import jax
import numpy as np
import pytest
from scipy.optimize import nnls

from jaxuq import InputError
from jaxuq.models.rve import Packing, pack
from jaxuq.models.rve._dropping import drop

CORES = {2: 0.8, 3: 0.5625}
BALL = {2: np.pi, 3: 4 * np.pi / 3}
both = pytest.mark.parametrize("dimension", [2, 3])


def neighbours(packing):
    """The offset and spacing of every pair, over all adjacent images."""
    images = np.array(list(itertools.product((-1, 0, 1), repeat=packing.dimension))) * packing.cell
    offsets = packing.centres[:, None] - packing.centres + images[:, None, None]
    spacings = np.linalg.norm(offsets, axis=-1) / np.add.outer(packing.radii, packing.radii)
    np.fill_diagonal(spacings[len(images) // 2], np.inf)
    return offsets, spacings


@both
@pytest.mark.parametrize("count", [1, 2, 3, 4, 6, 7, 13, 31, 150])
def test_half_full_without_overlap(dimension, count):
    packing = pack(0.5, count, dimension=dimension, key=count)
    assert packing.centres.shape == (count, dimension)
    assert ((packing.centres >= 0) & (packing.centres < 1)).all()
    assert count * BALL[dimension] * packing.radii[0] ** dimension == pytest.approx(0.5, rel=1e-13)
    assert packing.fraction == pytest.approx(0.5, rel=1e-13)
    assert packing.spacing == pytest.approx(neighbours(packing)[1].min(), rel=1e-12)
    assert packing.spacing > 1


@both
@pytest.mark.parametrize("shake", [True, False])
def test_default_spacing_is_the_papers(dimension, shake):
    for key in range(10):
        packing = pack(0.3, dimension=dimension, shake=shake, key=key)
        assert packing.count == {2: 80, 3: 30}[dimension]
        assert 1 <= packing.spacing / (CORES[dimension] / 0.3) ** (1 / dimension) < 1.005


def test_centres_depend_on_the_key_and_not_on_the_fraction(compilations):
    assert compilations(lambda: pack(0.2, key=0)) == 0
    centres = pack(0.2, key=3).centres
    assert np.array_equal(pack(0.5, key=jax.random.key(3)).centres, centres)
    assert np.array_equal(pack(0.0, key=3).centres, centres)
    assert np.allclose(jax.jit(lambda fraction: pack(fraction, key=3))(0.4).centres, centres)
    assert not np.allclose(pack(0.2, key=4).centres, centres)


@both
@pytest.mark.parametrize(
    ("fraction", "spacing"), [(0.55, 1), (0.45, 1.05), (0.25, 1), (0.1, 1), (0.05, 1.5)]
)
def test_closest_pairs_are_at_the_given_spacing(dimension, fraction, spacing):
    packing = pack(fraction, 60, dimension=dimension, spacing=spacing, key=1)
    assert (packing.count, packing.fraction) == (60, pytest.approx(fraction))
    assert 1 - 1e-9 < neighbours(packing)[1].min() / spacing < 1.03


@both
@pytest.mark.parametrize("count", [1, 2, 5, 30, 120])
def test_the_default_spacing_can_be_asked_for(dimension, count):
    default = pack(0.4, count, dimension=dimension, key=2)
    again = pack(0.4, count, dimension=dimension, spacing=default.spacing, key=2)
    assert again.spacing >= default.spacing * (1 - 1e-9)


@pytest.mark.parametrize("fraction", [0, 1e-300, 1e-4])
def test_dilute(fraction):
    assert pack(fraction, 5000, spacing=1, key=0).spacing >= 1


@pytest.mark.parametrize(
    ("dimension", "count", "width", "density"), [(2, 1500, 35.3, 0.815), (3, 1500, 8.2, 0.58)]
)
def test_dropped_balls_rest_on_earlier_ones(dimension, count, width, density):
    bed = drop(count, width, dimension, np.random.default_rng(0))
    for index, ball in enumerate(bed):
        offsets = ball - bed[:index]
        offsets[:, :-1] -= width * np.round(offsets[:, :-1] / width)
        distances = np.linalg.norm(offsets, axis=1)
        assert (distances > 1 - 1e-8).all()
        if ball[-1] > 1:
            assert nnls(offsets[distances < 1 + 1e-8].T, np.eye(dimension)[-1])[1] < 1e-7
    low, high = 3, bed[:, -1].max() - 3
    volume = np.sum((bed[:, -1] > low) & (bed[:, -1] < high)) * BALL[dimension] / 2**dimension
    assert volume / (width ** (dimension - 1) * (high - low)) == pytest.approx(density, abs=0.012)


@both
def test_no_layer_and_no_direction_stands_out(dimension):
    waves, directions = [], []
    for key in range(40):
        packing = pack(0.5, 60, dimension=dimension, key=key)
        # The amplitude of density waves shows a sparse layer wherever the cell was shifted to.
        phases = np.multiply.outer(packing.centres, np.arange(1, 3))
        waves.append(np.abs(np.exp(2j * np.pi * phases).mean(axis=0)))
        offsets, spacings = neighbours(packing)
        near = offsets[spacings < 1.1 * spacings.min()]
        directions.append(near / np.linalg.norm(near, axis=1, keepdims=True))
    # Independent points would give 0.11.
    assert np.mean(waves, axis=0).max() < 0.04
    directions = np.concatenate(directions)
    assert np.mean(directions**2, axis=0) == pytest.approx(1 / dimension, abs=0.008)
    assert np.mean(directions**4, axis=0) == pytest.approx(
        3 / dimension / (dimension + 2), abs=0.012
    )


def test_thinned_beds_fill_the_whole_cell():
    centres = pack(0.2, 1000, spacing=1, key=0).centres
    for axis in centres.T:
        assert np.histogram(axis, 4, (0, 1))[0] == pytest.approx(250, abs=45)


def test_own_arrays():
    hexagonal = Packing([[0, 0], [-0.5, 0.75**0.5]], 0.5, cell=(1, 3**0.5))
    assert hexagonal.fraction == pytest.approx(np.pi / 12**0.5)
    assert hexagonal.spacing == pytest.approx(1)
    assert hexagonal.centres[1, 0] == 0.5
    cubic = Packing([[-1e-20, 0, 0]], 0.5, cell=2)
    assert (cubic.cell, cubic.dimension, cubic.centres.max()) == ((2.0, 2.0, 2.0), 3, 0)
    assert repr(cubic) == "Packing(1 sphere in a 2 x 2 x 2 cell, fraction 0.06545, spacing 2)"


@both
def test_spacing_of_unequal_particles(dimension):
    rng = np.random.default_rng(0)
    grown = jax.jit(Packing.with_fraction)
    for _ in range(20):
        cell, sizes = rng.uniform(0.5, 2, dimension), 1e-6 * rng.random(40) ** 4
        packing = Packing(rng.random((40, dimension)) * cell, sizes, cell)
        assert packing.spacing == pytest.approx(neighbours(packing)[1].min())
    largest = packing.fraction * packing.spacing**dimension
    assert np.isfinite(grown(packing, largest).radii).all()
    assert np.isnan(grown(packing, largest * 1.0001).radii).all()


def test_with_fraction_traces():
    packing = pack(0.2, key=0)

    def radius(packing, fraction):
        return packing.with_fraction(fraction).radii[0]

    expected = pack(0.4, key=0).radii[0]
    for slope in jax.grad(radius, 1), jax.jit(jax.grad(radius, 1)):
        assert slope(packing, 0.4) == pytest.approx(expected / (3 * 0.4))
    assert np.isnan(slope(packing, 0.6))
    batch = jax.vmap(packing.with_fraction)(np.array([0, 0.4, 0.6, -0.1]))
    np.testing.assert_allclose(batch.fraction, [0, 0.4, np.nan, np.nan])
    assert "Packing" in repr(batch)
    assert radius(packing.with_fraction(0), 0.4) == pytest.approx(expected)


def test_traced_particles_that_overlap_are_nan():
    def fraction(centres, radius):
        return Packing(centres, radius).fraction

    slope = jax.jit(jax.grad(fraction, 1))
    assert slope(np.eye(2) / 2, 0.1) == pytest.approx(4 * np.pi * 0.1)
    assert np.isnan(slope(np.zeros((2, 2)), 0.1))


@pytest.mark.parametrize(
    "build",
    [
        lambda fraction: pack(fraction, key=0),
        lambda fraction: pack(fraction, 5, key=0),
        lambda fraction: pack(fraction, 200, dimension=2, spacing=1.2, key=0),
        lambda fraction: pack(0.1, key=0).with_fraction(fraction),
    ],
)
def test_the_stated_largest_fraction_works(build):
    with pytest.raises(InputError, match="at most") as refusal:
        build(0.7)
    largest = float(re.search(r"at most (0\.\d+)", str(refusal.value))[1])
    assert build(largest).fraction == pytest.approx(largest)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pack(45, key=0), "0.45 for 45 %"),
        (lambda: pack(-0.1, key=0), "fraction must be"),
        (lambda: pack(np.nan, key=0), "fraction must be"),
        (lambda: pack([0.1, 0.2], key=0), "one number"),
        (lambda: pack(0.5, 30_000, spacing=1.2, key=0), "spacing at most 1.04 "),
        (lambda: pack(0.5, spacing=1e200, key=0), "spacing at most 1.04 "),
        (lambda: pack(0.5, 5, key=0), "another count"),
        (lambda: pack(0.3, 0, key=0), "count must be"),
        (lambda: pack(0.3, 10**6, key=0), "at most 30,000"),
        (lambda: pack(0.3, dimension=4, key=0), "dimension must be"),
        (lambda: pack(0.3, spacing=0.9, key=0), "at least 1"),
        (lambda: pack(0.3, spacing=np.nan, key=0), "at least 1"),
        (lambda: pack(0.3, key=None), "key must be"),
        (lambda: jax.jit(lambda f: pack(f, spacing=1, key=0))(0.3), "with_fraction"),
        (lambda: jax.jit(lambda packing: packing.spacing)(pack(0.3, key=0)), "outside jit"),
        (lambda: pack(0.3, key=0).with_fraction(-0.1), "fraction must be"),
        (lambda: Packing([0.5, 0.5], 0.1), "centres must have shape"),
        (lambda: Packing(np.empty((0, 3)), 0.1), "centres must have shape"),
        (lambda: Packing([[0, 0], [0, np.inf]], 0.1), "row 1"),
        (lambda: Packing([[0, 0]], [0.1, 0.1]), "radius must be one number"),
        (lambda: Packing([[0, 0]], -0.1), "at least 0"),
        (lambda: Packing([[0, 0]], 0.1, (1, 1, 1)), "cell must be"),
        (lambda: Packing([[0, 0]], 0.1, 0), "cell must be"),
        (lambda: Packing([[0, 0]], 0.3, (1, 0.5)), "its own periodic image"),
        (lambda: Packing([[0.05, 0], [0.95, 0]], 0.1), "particle 1.*by 0.5 or less"),
        (lambda: Packing([[0, 0], [1, 1]], 0.1), "remove one"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
