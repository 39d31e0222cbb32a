import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_simpson, solve_ivp
from scipy.special import exp1

import jaxuq as uq
from benchmarks import tds_cases as cases
from benchmarks.tds_cases import EI, STEEL, STEEL_PLATE, TEMPERATURES, two_traps
from benchmarks.tds_peer import ACTIVATION, converged_flux
from jaxuq.models import tds
from jaxuq.models.tds._plate import Plate
from jaxuq.models.tds._solve import solve

RAMP = tds.Ramp("200 °C/h", "20 °C", "45 min")
TRAPS = [tds.Trap(52.0, 8.0), tds.Trap(87.0, 2.0)]
KELVIN = np.linspace(300, 900, 121)
many = jax.jit(jax.vmap(two_traps))


def assert_near(curve, truth, share):
    assert_allclose(curve, truth, rtol=0, atol=share * np.abs(truth).max())


def test_without_traps_the_flux_is_the_fourier_series():
    def integral(t):
        return t * np.exp(-ACTIVATION / t) - ACTIVATION * exp1(ACTIVATION / t)

    waves = np.pi * np.arange(1, 400, 2)[:, None]
    modes = np.exp(-(waves**2) * (integral(TEMPERATURES) - integral(1.0)) / 0.1)
    exact = 4e-6 * np.exp(-ACTIVATION / TEMPERATURES) * modes.sum(axis=0)
    assert_near(tds.flux([], [], TEMPERATURES), exact, 1e-3)
    assert_near(tds.flux([], [], TEMPERATURES, tolerance=1e-7), exact, 2e-6)


def test_the_box_agrees_with_an_independent_solver():
    traps = itertools.product((-40, -10), (-7, -2))
    corners = [np.ravel(pair, "F") for pair in itertools.combinations_with_replacement(traps, 2)]
    points = np.vstack([corners, EI, cases.EII, uq.sample(cases.BOX, 4, key=0)])
    for x, curve in zip(points, many(points), strict=True):
        assert_near(curve, converged_flux(x[:2], x[2:], TEMPERATURES), 1e-3)
        assert_near(two_traps(x), curve, 1e-6)


def test_no_solve_fails_far_outside_the_box():
    points = np.random.default_rng(0).uniform([-90, -90, -12, -12], [-1, -1, 0, 0], (64, 16, 4))
    assert all((np.asarray(many(block)) >= 0).all() for block in points)


def test_temperatures_come_in_any_order_and_shape(compilations):
    whole = two_traps(EI)
    order = np.random.default_rng(0).permutation(200).reshape(20, 10)
    assert_allclose(two_traps(EI, TEMPERATURES[order]), whole[order])
    assert compilations(lambda: two_traps(EI, TEMPERATURES[:77])) == 0
    assert two_traps(EI, TEMPERATURES[150]) == pytest.approx(whole[150], rel=1e-3)
    assert two_traps(EI, [1.0, 2.0])[0] == two_traps(EI, 1.0) == 0


def test_both_derivatives_match_finite_differences():
    def curve(x):
        return tds.flux(x[:2], x[2:4], TEMPERATURES * x[6], heating_rate=x[4], activation=x[5])

    x = np.r_[EI, 0.1, 2.75, 1.0]
    slopes = jax.jit(jax.jacfwd(curve))(x)
    for step, column in zip(1e-7 * np.eye(7), slopes.T, strict=True):
        assert_near(column, (curve(x + step) - curve(x - step)) / 2e-7, 2e-3)
    assert_allclose(jax.jit(jax.grad(lambda x: curve(x).sum()))(x), slopes.sum(axis=0), 1e-9)
    step = np.array([0, 0.01, 0, 0])
    above, below = (converged_flux(y[:2], y[2:], TEMPERATURES) for y in (EI + step, EI - step))
    assert_near(slopes[:, 1], (above - below) / 0.02, 3e-3)


def test_the_physical_interface_is_the_same_model():
    traps = [tds.Trap(-h * cases.ENERGY, 10**n * cases.SITES) for h, n in EI.reshape(2, 2).T]
    parts = cases.THESIS_PLATE, traps, cases.THESIS_RAMP, 293 * TEMPERATURES
    per_face = tds.simulate(*parts, unit="mol/m²/s").rate
    assert_near(per_face / cases.FLUX_UNIT, converged_flux(EI[:2], EI[2:], TEMPERATURES), 1e-4)
    assert_allclose(tds.simulate(*parts).rate, per_face * 2 / 0.005 * 1.008 / 7.87)


def test_units_change_nothing():
    material = tds.Material("7.23e-4 cm^2 s-1", "0.058973 eV", "5.10075e29 1/m3", "7847.4 kg/m³")
    plate = tds.Specimen(material, "6300 um", f"{0.06 * 1.008 / 7.8474} wppm")
    traps = [tds.Trap((52 / 96.48533, "eV"), 8.0), tds.Trap("87000 J/mol", "1.204428e18 /cm³")]
    ramp = tds.Ramp((10 / 3, "K/min"), 293.15, "0.75 h")
    other = tds.simulate(plate, traps, ramp, (KELVIN - 273.15, "degC"), unit="wppm/min")
    assert_near(other.rate / 60, tds.simulate(STEEL_PLATE, TRAPS, RAMP, KELVIN).rate, 1e-4)


@pytest.mark.parametrize("kinetics", ["oriani", "mcnabb-foster"])
def test_every_store_keeps_its_mass(kinetics):
    time = np.linspace(600, 16_000, 2001)
    result = tds.simulate(STEEL_PLATE, TRAPS, RAMP, time=time, kinetics=kinetics, unit="mol/m³/s")
    lost = cumulative_simpson(result.rate, x=time, initial=0)
    assert_near(result.content + lost, np.full(2001, result.content[0]), 2e-5)
    assert result.content[-1] < 1e-4 and result.content[0] == pytest.approx(10, rel=0.02)
    assert_near(result.contributions.sum(axis=0) + result.lattice_contribution, result.rate, 1e-4)
    for rate, held in zip(result.contributions, result.trapped @ result.weights, strict=True):
        assert_near(cumulative_simpson(rate, x=time, initial=0), held[0] - held, 3e-4)
    assert result.depth[0] > 0 and 2.9e-3 < result.depth[-1] < 3.15e-3


def test_slow_kinetics_and_a_hold_agree_with_an_independent_solver():
    material = tds.Material(7.23e-8, 5.69, 8.47e5, attempt_rate=1e6)
    times, kelvin = [0, 300, 1300, 2000, 3000], [293, 293, 450, 450, 800]
    cells, seconds = 100, np.linspace(50, 3000, 60)
    points = 5e-4 * np.linspace(0, 1, 2 * cells + 1) ** 2

    def flows(lattice, heat):
        gradient = np.diff(lattice, prepend=0) / np.diff(points[1::2], prepend=0)
        return 7.23e-8 * np.exp(-5690 / heat) * gradient

    def rates(t, y):
        (lattice, filled), heat = y.reshape(-1, 2).T, 8.314462618 * np.interp(t, times, kelvin)
        capture = lattice / 8.47e5 * (1 - filled) - filled * np.exp(-60_000 / heat)
        capture *= 1e6 * np.exp(-15_000 / heat)
        supply = np.diff(flows(lattice, heat), append=0) / np.diff(points[::2])
        return np.c_[supply - 3 * capture, capture].ravel()

    start = np.tile([0.5, 1 / (1 + 8.47e5 / 0.5 * np.exp(-60_000 / 8.314462618 / 293))], cells)
    options = {"t_eval": seconds, "rtol": 1e-8, "atol": 1e-14, "lband": 2, "uband": 2}
    lattices = solve_ivp(rates, (0, 3000), start, "LSODA", **options).y[::2].T
    heats = 8.314462618 * np.interp(seconds, times, kelvin)
    truth = [flows(*pair)[0] for pair in zip(lattices, heats, strict=True)]

    parts = tds.Specimen(material, "1 mm", 0.5), [tds.Trap(60, 3, 15)], tds.Programme(times, kelvin)
    result = tds.simulate(*parts, time=seconds, kinetics="mcnabb-foster", unit="mol/m²/s")
    assert_near(result.rate, truth, 5e-4)
    assert_near(result.lattice[25], np.interp(result.depth, points[1::2], lattices[25]), 2e-3)


def test_fast_kinetics_tend_to_equilibrium():
    gaps = [
        abs(two_traps(EI, attempt_rate=rate) - two_traps(EI)).max() / two_traps(EI).max()
        for rate in (1e5, 1e6, 1e7, 1e12)
    ]
    assert gaps[0] > 2.5 * gaps[1] > 6 * gaps[2] and gaps[0] > 0.05 and gaps[3] < 5e-4


def test_physical_quantities_are_differentiable_and_bad_ones_give_nan():
    def spectrum(x):
        plate, ramp = tds.Specimen(STEEL, (x[0], "mm"), 0.06), tds.Ramp(x[1] / 20, rest=x[2] * 600)
        return tds.simulate(plate, [tds.Trap((x[3], "eV"), 8.0), TRAPS[1]], ramp, KELVIN).rate

    x = np.array([3.0, 1.0, 2.0, 0.5])
    slopes = jax.jit(jax.vmap(jax.jacrev(spectrum)))(np.array([x, x * [-1, 1, 1, 1]]))
    for step, column in zip(np.diag(x * [0.01, 0.01, 0.05, 0.003]), slopes[0].T, strict=True):
        assert_near(column * 2 * step.sum(), spectrum(x + step) - spectrum(x - step), 0.04)
    assert np.isnan(slopes[1]).any(axis=1).all()


def test_contributions_are_right_just_after_heating_begins():
    kelvin = 293.15 + np.r_[0.01, 0.1, 0.5, 2, 100:400:50]
    usual, fine = (
        tds.simulate(STEEL_PLATE, TRAPS, RAMP, kelvin, tolerance=t) for t in (1e-5, 1e-7)
    )
    assert_near(usual.contributions, fine.contributions, 1e-3)


def test_a_logged_heating_and_a_sudden_one_are_followed():
    times = np.linspace(0, 10_000, 300)
    logged = tds.Programme(times, 293.15 + times / 18)
    ramp = tds.simulate(STEEL_PLATE, TRAPS, tds.Ramp("200 K/h"), time=times[1:])
    assert_near(tds.simulate(STEEL_PLATE, TRAPS, logged, time=times[1:]).rate, ramp.rate, 1e-4)
    sudden, quick = (
        tds.simulate(
            STEEL_PLATE,
            TRAPS,
            tds.Programme([0, 6e5, 6e5 + s, 7e5], [293, 293, 500, 500]),
            time=6e5 + times[3:],
        )
        for s in (1e-3, 1e-2)
    )
    assert_near(sudden.rate, quick.rate, 3e-4)


def test_impossible_experiments_give_nan_under_jit():
    @jax.jit
    def spectrum(times, concentration):
        plate, heating = (
            tds.Specimen(STEEL, 0.002, concentration),
            tds.Programme(times, KELVIN[::60]),
        )
        return tds.simulate(plate, TRAPS, heating, time=[100.0, 3000.0]).rate

    assert np.isfinite(spectrum(np.array([0.0, 2000, 4000]), 0.06)).all()
    for times, amount in (
        ([0, 5e3, 4e3], 0.06),
        ([50, 2e3, 4e3], 0.06),
        ([0, 1e3, 2e3], 0.06),
        ([0, 2e3, 4e3], 5e6),
    ):
        assert np.isnan(spectrum(np.array(times), amount)).all()


def test_a_failed_solve_is_never_a_curve():
    points = np.tile(EI, (16, 1))
    points[1, 0], points[2, 1], points[3, 2] = np.nan, 25.0, np.inf
    assert (np.isnan(many(points)).mean(axis=1) == np.isin(range(16), [1, 2, 3])).all()
    broken = Plate(
        4.0, 2.75, 1e-6, -EI[:2], jnp.array([1, jnp.inf]), None, *np.array([[0, 1.0], [1, 2]])
    )
    with pytest.raises(uq.ModelFailure, match="could not follow"):
        solve(broken, np.array([0.5]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tds.Specimen(STEEL, "-2 mm", 0.06), "thickness must be positive"),
        (lambda: tds.Specimen(STEEL, 6.3, 0.06), "thickness.*unit"),
        (lambda: tds.Specimen(STEEL, "6.3 kJ/mol", 0.06), "unit of thickness"),
        (lambda: tds.Specimen(STEEL, "6,3 mm", 0.06), "decimal point"),
        (lambda: tds.Specimen(tds.Material(1e-7, 5, 8e5), "1 mm", "1 wppm"), "density"),
        (lambda: tds.Material(7e-8, 5690, 8e5), "migration_energy.*unit"),
        (lambda: tds.Material(7e-8, 5.69, 5e29), "lattice_sites.*unit"),
        (lambda: tds.Trap(0.6, 1), "eV"),
        (lambda: tds.Trap(-50, 1), "binding energy must be positive"),
        (lambda: tds.Ramp(200), "heating_rate has no unit"),
        (lambda: tds.Programme([0, 5, 5], [300, 400, 500]), "rise"),
        (lambda: tds.simulate(STEEL_PLATE, TRAPS, RAMP, KELVIN - 200), "K or °C"),
        (lambda: tds.simulate(STEEL_PLATE, TRAPS, RAMP), "either"),
        (lambda: tds.simulate(STEEL_PLATE, TRAPS, RAMP, KELVIN, unit="ppm"), "unit of the rate"),
        (lambda: tds.simulate(STEEL_PLATE, TRAPS, RAMP, KELVIN, kinetics="x"), "kinetics"),
        (lambda: tds.simulate(STEEL_PLATE, [tds.Trap([50, 60], 1)], RAMP, KELVIN), "vmap"),
        (lambda: tds.flux([-25], [-3], 2.0, occupancy=[1e-6, 1e-5]), "one number"),
        (lambda: tds.flux([25], [-3], TEMPERATURES), "negative for a trap"),
        (lambda: tds.flux([-25], [-3], KELVIN), "T/T0"),
        (lambda: tds.flux([-25], [-3, -4], TEMPERATURES), "one value a trap"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()
