import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxuq as uq
from benchmarks import tds_cases as cases
from benchmarks.tds_cases import STEEL_PLATE
from jaxuq.cli import main
from jaxuq.models import tds
from jaxuq.models.tds._errors import _RATIOS, Errors, envelope
from jaxuq.models.tds._inverse import Inverse
from jaxuq.models.tds._labels import matched
from jaxuq.models.tds._spectrum import Bins

EXAMPLE = (Path(__file__).parents[1] / "examples" / "steel.toml").read_text(encoding="utf-8")
TRAPS = [tds.Trap(52.0, 8.0), tds.Trap(87.0, 2.0)]
KELVIN = np.linspace(300, 900, 100)


def measured(rate=0.055, scale=1.0, seed=0, kelvin=KELVIN, **options):
    ramp = tds.Ramp(rate, rest=2700)
    clean = scale * tds.simulate(STEEL_PLATE, TRAPS, ramp, kelvin).rate
    noise = 0.01 * clean.max() * np.random.default_rng(seed).normal(size=len(kelvin))
    return tds.Spectrum(STEEL_PLATE, ramp, kelvin, clean + noise, **options)


def test_two_rates_give_the_traps_the_scales_and_the_noise(tmp_path):
    spectra = [measured(0.055, 1.1, name="$fast^$"), measured(0.014, 1 / 1.1, seed=1)]
    found = tds.fit(spectra, energy_unit="eV")
    assert len(found.traps) == 2 and not found.unidentified and not found.notes
    truths = {"energy_1": 52 / 96.485, "density_1": 8, "energy_2": 87 / 96.485, "density_2": 2}
    for name, truth in (truths | {"scale_1": 1.1, "scale_2": 1 / 1.1, "noise": 0.01}).items():
        low, high = found.posterior.interval(name, 0.998)
        assert low < truth < high < low * (2 if name == "noise" else 1.15)
    assert found.evidence.between("2 traps", "1 trap")[0] > 20
    assert found.misfit == pytest.approx(0.01, rel=0.15)
    for fit in found.fits:
        inside = (fit.interval.low < fit.spectrum.rate) & (fit.spectrum.rate < fit.interval.high)
        assert inside.mean() > 0.88 and (fit.band.low >= fit.interval.low).all()
    uq.save(tmp_path / "traps.uq", found.posterior)
    assert_allclose(uq.load(tmp_path / "traps.uq").draws, found.posterior.draws)
    axes = uq.plot.tds_fit(found, Figure().subplots(2), "°C")
    axes[0].figure.savefig(tmp_path / "fit.png")
    assert "$fast^$" in axes[0].get_title() and axes[1].get_xlim()[1] < 700


@pytest.mark.parametrize("noise", [0, 1.6e-5])
def test_eii_has_one_deep_trap_and_one_that_the_data_cannot_see(noise):
    found = tds.fit(cases.eii_spectrum(noise), 2, **cases.THESIS_PRIORS)
    table = found.to_pandas().sort_values("density")
    assert list(table.unidentified) == ["energy and density", ""]
    assert table.energy_low.iloc[1] - 0.05 < 30 * cases.ENERGY < table.energy_high.iloc[1] + 0.05
    assert table.density_low.iloc[1] < 1e-3 * cases.SITES < table.density_high.iloc[1]
    assert found.evidence.between("2 traps", "1 trap")[0] < np.log(10)
    assert found.traps[0].energy < found.traps[1].energy and "do not identify" in repr(found)


def test_the_evidence_and_the_posterior_agree_with_a_grid():
    spectrum = cases.eii_spectrum(5e-6)
    found = tds.fit(spectrum, 1, **cases.THESIS_PRIORS)
    inverse = Inverse([spectrum], "oriani", *cases.THESIS_PRIORS.values(), 0.15, True, True)
    draws = inverse.locate(*np.split(found.posterior.draws[..., :2].reshape(-1, 2), 2, axis=1))
    root, axis = np.linalg.cholesky(np.cov(draws.T)), np.linspace(-6, 6, 31)
    points = draws.mean(axis=0) + np.reshape(np.meshgrid(axis, axis), (2, -1)).T @ root.T
    logs = inverse.log_density(points)
    weights = np.exp(logs - logs.max())
    evidence = logs.max() + np.log(weights.sum() * 0.4**2 * np.linalg.det(root))
    assert found.evidence.log_evidence[0] == pytest.approx(evidence, abs=0.15)
    assert_allclose(np.cov(points.T, aweights=weights), root @ root.T, rtol=0.2)


def test_the_measured_steel_is_fitted_within_two_percent(data):
    found = tds.fit(cases.steel_spectrum(data / "tds", 200))
    assert found.misfit < 0.02 and len(found.traps) == 4 and list(found.unidentified) == [4]
    assert found.traps[0].energy == pytest.approx(52.6, abs=1.5)


def test_a_background_is_not_taken_for_traps_and_many_readings_keep_their_noise():
    clean = measured(kelvin=np.linspace(300, 900, 4000))
    offset = 0.1 * clean.rate.max()
    found = tds.fit(
        tds.Spectrum(STEEL_PLATE, clean.heating, clean.temperature, clean.rate + offset)
    )
    assert_allclose(found.to_pandas()[["energy", "density"]], [[52, 8], [87, 2]], rtol=0.02)
    fit = found.fits[0]
    assert fit.background == pytest.approx(offset, rel=0.03)
    assert np.median(found.posterior["noise"]) == pytest.approx(0.01 / 1.1, rel=0.2)
    assert ((fit.band.low <= fit.rate) & (fit.rate <= fit.band.high)).mean() > 0.95


def test_a_fit_that_misses_says_so_and_many_spare_traps_are_refused():
    with pytest.warns(uq.UQWarning) as doubts:
        tds.fit(measured(), 1, energies=(400, 900))
    assert any("does not describe" in str(doubt.message) for doubt in doubts)
    with pytest.raises(uq.InputError, match="evidence asks for 1"):
        tds.fit(cases.eii_spectrum(5e-6), 9, **cases.THESIS_PRIORS)


@pytest.mark.parametrize(
    ("after", "message"), [(np.linspace(890, 320, 60), "cooling"), (np.full(30, 900), "highest")]
)
def test_a_log_that_runs_on_past_the_ramp_is_refused(after, message):
    good = measured()
    with pytest.raises(uq.InputError, match=message):
        tds.Spectrum(STEEL_PLATE, good.heating, np.r_[KELVIN, after], np.r_[good.rate, 0 * after])


def test_the_likelihood_integrates_a_dense_gaussian():
    bins = Bins.of(measured(kelvin=np.linspace(300, 900, 200)))
    errors, centres = Errors([bins], True, False), bins.times.mean(axis=0)[:, None]
    residuals = np.random.default_rng(0).normal(size=(3, 128)).cumsum(axis=1)
    terms = []
    for (length, weight, _, share), ratio in itertools.product(errors.shapes, _RATIOS):
        smooth = uq.kernels.Matern32()(centres, centres, max(length, 1.5 / 128) * np.ptp(centres))
        covariance = np.diag(envelope(bins, share) ** 2 / bins.counts) + ratio * weight * smooth
        squares = (residuals * np.linalg.solve(covariance, residuals.T).T).sum(axis=1)
        terms.append(-np.linalg.slogdet(covariance)[1] / 2 - 64 * np.log(squares / 128))
    assert_allclose(errors.log_likelihood([residuals]), np.logaddexp.reduce(terms), atol=0.02)


def test_only_a_broad_misfit_widens_the_intervals():
    errors, rng = Errors([Bins.of(measured())], True, False), np.random.default_rng(0)
    noise = 0.01 * rng.normal(size=(1, 100))
    assert errors.excess([noise], 0) == 1
    assert errors.excess([noise + 0.03 * np.sin(KELVIN / 50)], 0) > 2


def test_a_faint_trap_does_not_blur_the_one_that_it_passes():
    rng = np.random.default_rng(0)
    traps = rng.normal([[0, 1], [0, -1]], [[0.01, 0.01], [1, 1]], (500, 2, 2))
    traps = np.take_along_axis(traps, traps[..., :1].argsort(axis=1), 1)
    labelled = np.take_along_axis(traps, matched(traps)[..., None], 1)
    assert labelled.std(axis=0).max(axis=1).min() < 0.012


def test_rows_in_any_order_make_the_same_spectrum_and_bins_keep_a_curve():
    spectrum, order = measured(), np.random.default_rng(0).permutation(102)
    kelvin, rate = np.r_[KELVIN, 293.15, 291][order], np.r_[spectrum.rate, 1, 1][order]
    other = tds.Spectrum(STEEL_PLATE, spectrum.heating, kelvin, rate)
    assert_allclose([other.time, other.rate], [spectrum.time, spectrum.rate])
    assert other.skipped == 2
    dense = np.linspace(300, 900, 5000)
    bins = Bins.of(tds.Spectrum(STEEL_PLATE, spectrum.heating, dense, 1e-9 * dense**2))
    assert_allclose(
        (((bins.times - 2700) * 0.055 + 293.15) ** 2).mean(axis=0) * 1e-9, bins.peak * bins.rates
    )


def test_bad_spectra_and_options_are_named():
    good = measured()
    for rate, message in [
        (good.rate[1:], "shape"),
        (-good.rate, "sign"),
        (good.rate * 1e18, "Check that they are in wppm/s"),
        (np.r_[np.nan, good.rate[1:]], "index 0"),
    ]:
        with pytest.raises(uq.InputError, match=message):
            tds.Spectrum(STEEL_PLATE, good.heating, KELVIN, rate)
    for options in {"traps": 10}, {"energies": (90, 40)}, {"scatter": -1}, {"energy_unit": "K"}:
        with pytest.raises(uq.InputError, match=next(iter(options))):
            tds.fit(good, **options)


@pytest.fixture
def jaxuq(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, settings=EXAMPLE):
        Path("test.toml").write_text(settings, encoding="utf-8")
        return main(["tds", *line.split()]), *capsys.readouterr()

    return run


def test_simulate_then_fit_in_other_units(jaxuq):
    output = '[output]\ntemperature_unit = "°C"\nrate_unit = "mol/m2/s"\n'
    line = "simulate test.toml --out made.csv --plot made.svg --points 90"
    assert jaxuq(line, EXAMPLE + output) == (0, "", "")
    made = pd.read_csv("made.csv")
    assert made.T_C.iloc[-1] == 620 and "trap_2_mol_per_m2_s" in made
    assert jaxuq("fit test.toml made.csv", EXAMPLE + output + "[fit]\ntraps = 99")[2].endswith(
        "not 99.\n"
    )
    made.columns = ["t", "Temp (°C)", "Flux", *made.columns[3:]]
    made.sample(frac=1, random_state=0).to_csv("measured.csv", sep=";", decimal=",", index=False)
    columns = '[columns]\ntemperature = "temp (°C)"\nrate = "Flux"\nrate_unit = "mol m-2 s-1"\n'
    status, out, err = jaxuq("fit test.toml measured.csv --out traps.csv", EXAMPLE + columns)
    assert (status, err) == (0, "") and "test-fit.png" in out and Path("test-fit.png").exists()
    table = pd.read_csv("traps.csv")
    assert_allclose(table.energy_kJ_per_mol, [52, 86.84], atol=0.1)
    assert_allclose(table.density_mol_per_m3, [8, 1.9926], rtol=0.01)


@pytest.mark.parametrize(
    ("line", "old", "new", "message"),
    [
        ("simulate", '"6.3 mm"', '"-6.3 mm"', "[specimen]: thickness must be positive"),
        ("simulate", '"6.3 mm"', "6.3", "thickness needs a number and a unit"),
        ("simulate", '"6.3 mm"', "6.3 mm", "not valid TOML"),
        ("simulate", '"52 kJ/mol"', '"52 eV"', "[[traps]] number 1"),
        ("simulate", '"200 °C/h"', '"200 °C"', "unit of heating_rate"),
        ("simulate", "thickness", "thicknes", "Did you mean 'thickness'?"),
        ("simulate", 'rest = "45 min"', "", "lacks 'rest'"),
        ("simulate --out test.toml", "", "", "will not be overwritten"),
        ("fit", "", "", "Name a spectrum's file"),
        ("fit absent.csv", "", "", "absent.csv: No such file"),
        ("fit a.csv --out a.csv", "", "", "will not be overwritten"),
        ("fit a.csv a.csv", "", "", "twice"),
        ("fit a.csv --plot a.xyz", "", "", "--plot must end in"),
        ("fit a.csv", "[material]", '[columns]\nrate = "signal"\n[material]', "no column 'signal'"),
        ("fit a.csv", "[material]", '[columns]\nrate = "other"\n[material]', "Give rate_unit"),
        (
            "fit a.csv",
            "[material]",
            '[columns]\ntemperature = "T_K"\ntemperature_unit = "C"\n[material]',
            "says K",
        ),
        (
            "fit a.csv",
            "[material]",
            '[columns]\nrate = "r (wppm/min)"\nrate_unit = "wppm/s"\n[material]',
            "says wppm/min",
        ),
        ("fit a.csv", "[material]", '[columns]\nrate = "r (1e-4 wppm/s)"\n[material]', "factor"),
        (
            "fit a.csv",
            "[material]",
            '[columns]\ntime = "T_K"\ntime_unit = "s"\n[material]',
            "end of charging",
        ),
        ("fit a.csv", '"20 °C"', '"100 °C"', "below the start"),
    ],
)
def test_mistakes_in_the_files_are_named(jaxuq, line, old, new, message):
    rates = dict.fromkeys(["rate_wppm_per_s", "other", "r (wppm/min)", "r (1e-4 wppm/s)"], 1e-4)
    pd.DataFrame({"T_K": KELVIN} | rates).to_csv("a.csv", index=False)
    command, _, rest = line.partition(" ")
    status, out, err = jaxuq(f"{command} test.toml {rest}", EXAMPLE.replace(old, new))
    assert (status, out) == (2, "") and message in err
