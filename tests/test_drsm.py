"""Dimension reduction joined to a surrogate."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import uniforms
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.models import HeatDiffusion, ladder
from jaxuq.reductions import PCA, Autoencoder, Directions, KernelPCA, Selection, _inner, _kernel_pca

RADIAL = uq.Kriging(uq.kernels.Gaussian(form="radial"), warp=False)


def pulses(count, seed, width=400):
    """Signals that lie on a curved surface of two dimensions."""
    place, height = np.random.default_rng(seed).uniform(size=(2, count, 1))
    x = (1 + height) * np.exp(-(((np.linspace(0, 1, width) - 0.2 - 0.6 * place) / 0.12) ** 2))
    return x - 0.5, (np.sin(3 * place) + height)[:, 0]


@pytest.fixture(scope="module")
def plate():
    plate = HeatDiffusion(20)
    k = np.asarray(plate.conductivity(uq.sample(plate.inputs, 2200, key=0)))
    y = np.asarray(plate.response(k))
    return uq.fit(uq.Auto(), None, k[:200], y[:200]), k[200:], y[200:]


def test_auto_reduces_a_field(plate):
    model, k, y = plate
    truth = uq.validate(model, k, y)
    assert isinstance(model.members[0], uq.Reduced)
    assert truth.error < 0.02 and 0.5 < model.error / truth.error < 3 and truth.coverage > 0.9


def test_statistics_resample_the_reduced_variables(plate):
    model, _, y = plate
    moments = uq.moments(model, model.inputs, n=4096)
    assert_allclose([moments.mean, moments.std], [y.mean(), y.std()], rtol=0.12)
    result = uq.propagate(
        model.map(lambda t: 2 * t), model.inputs, 4096, key=0, quantiles=[0.1, 0.9]
    )
    assert_allclose(result.quantiles, 2 * np.quantile(y, [0.1, 0.9]), rtol=0.05)
    for call in lambda: uq.sobol(model), lambda: uq.sample(model.inputs, 3, key=0):
        with pytest.raises(uq.InputError, match=r"400 columns.*model\.reduced"):
            call()


def test_a_field_unlike_the_runs_is_outside(plate):
    model, k, _ = plate
    shuffled = np.random.default_rng(0).permuted(k[:20], axis=1)
    assert model.predict(k).outside.mean() < 0.01 and model.predict(shuffled).outside.all()
    assert model.predict(k[:20] * 20).outside.all() and np.isfinite(model(k[0] - 1))


def test_a_wide_model_is_saved_and_fixed(plate, tmp_path):
    model, k, _ = plate
    uq.save(tmp_path / "plate.uq", model)
    loaded = uq.load(tmp_path / "plate.uq")
    assert_allclose(loaded.predict(k[:5]).std, model.predict(k[:5]).std)
    assert uq.moments(loaded, n=256).mean == uq.moments(model, model.inputs, n=256).mean
    assert model.fix(x1=k[0, 0])(k[0, 1:]) == pytest.approx(model(k[0]))


def test_statistics_stay_on_a_curved_surface():
    (x, y), (_, many) = pulses(300, 0), pulses(20_000, 1, 2)
    model = uq.fit(uq.DRSM(RADIAL, PCA()), None, x, y, validate=False)
    moments = uq.moments(model, n=4096)
    assert model.catalogue is not None
    assert_allclose([moments.mean, moments.std], [many.mean(), many.std()], rtol=0.08)


def test_the_ladder_keeps_its_first_rungs():
    x, new = (uq.sample(ladder.inputs, n, key=n) for n in (150, 1000))
    model = uq.fit(uq.DRSM(), ladder.inputs, x, ladder(x))
    assert model.reduced.inputs.names[:2] == ("series1", "shunt1") and model.dimension <= 20
    assert uq.validate(model, new, ladder(new)).error < 3.25e-5
    assert_allclose(model.reduced(model.reduce(new)), model(new))
    assert uq.moments(model, n=4096).std == pytest.approx(ladder(new).std(), rel=0.06)


def test_a_few_of_many_inputs_are_found():
    x = np.random.default_rng(0).uniform(-1, 1, (100, 1000))
    model = uq.fit(uq.DRSM(RADIAL, Selection()), None, x, x[:, 7] + x[:, 500] ** 2, validate=False)
    assert sorted(model.reduced.inputs.names) == ["x501", "x8"]


@pytest.mark.parametrize("link", [np.tanh, np.square])
def test_the_direction_of_a_ridge_is_found(link):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 30)), rng.normal(size=30) / 5
    model = uq.fit(uq.DRSM(RADIAL, Directions()), None, x, link(x @ weights), validate=False)
    slope = jax.grad(model)(x[0])
    assert abs(slope @ weights) / np.linalg.norm(slope) == pytest.approx(np.linalg.norm(weights))
    assert model.dimension <= 2


def test_a_sum_of_many_weak_inputs_is_found_from_fewer_runs():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(600, 150))
    y = x @ (0.95 ** np.arange(150) * rng.normal(size=150))
    model = uq.fit(uq.DRSM(RADIAL, Directions(sparse=True)), None, x[:110], y[:110], validate=False)
    assert uq.validate(model, x[110:], y[110:]).error < 0.06


def test_outputs_may_need_different_directions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 25))
    y = np.tanh(x @ rng.normal(size=(25, 4)) / 8) * [1, 1e6, 1, 1]
    model = uq.fit(uq.DRSM(reduction=Directions()), None, x[:200], y[:200], validate=False)
    assert np.all(uq.validate(model, x[200:], y[200:]).r2 > 0.999)


@pytest.mark.parametrize(
    "reduction",
    [
        PCA(dimension=6),
        PCA(weighted=True),
        KernelPCA(),
        KernelPCA("anisotropic"),
        KernelPCA("polynomial"),
        KernelPCA("polynomial", 2, dimension=6),
        Autoencoder(),
        Selection(dimension=6),
    ],
    ids=repr,
)
def test_each_reduction_works_and_survives_a_file(reduction, tmp_path):
    (x, y), (new, truth) = pulses(120, 0, 40), pulses(200, 1, 40)
    model = uq.fit(uq.DRSM(RADIAL, reduction), None, x, y, validate=False)
    assert np.mean((model(new) - truth) ** 2) < 0.01 * truth.var()
    assert model.reduce(new).shape == (200, reduction.dimension or model.dimension)
    uq.save(tmp_path / "model.uq", model)
    ahead, behind = (model(new[0] * (1 + step)) for step in (1e-3, -1e-3))
    slope = jax.grad(uq.load(tmp_path / "model.uq"))(new[0]) @ new[0]
    assert slope == pytest.approx(float(ahead - behind) / 2e-3, rel=1e-3)


@pytest.mark.parametrize("name", ["PCA", "KernelPCA"])
def test_components_agree_with_scikit_learn(name):
    decomposition = pytest.importorskip("sklearn.decomposition")
    x, y = pulses(60, 0, 20)
    x = x - x.mean(axis=0)
    reduction = getattr(uq.reductions, name)(dimension=3)
    model = uq.fit(uq.DRSM(RADIAL, reduction), None, x, y, validate=False)
    options = {"kernel": "rbf", "gamma": model.encoder.factors[0] ** 2 / 2} if "K" in name else {}
    peer = getattr(decomposition, name)(3, **options).fit(x / x.std(axis=0))
    new = x[:9] + 0.1 * x[9:18]
    assert_allclose(abs(model.reduce(new)), abs(peer.transform(new / x.std(axis=0))), atol=1e-6)


@pytest.mark.parametrize("degree", [0, 2])
def test_the_gradient_through_kernel_components_matches_differences(degree):
    rng = np.random.default_rng(0)
    t, y, settings = rng.normal(size=(30, 4)), rng.normal(size=(30, 1)), rng.normal(size=5) - 2
    products_at = _kernel_pca._truncated(_inner.weighted(t), degree, 3)

    def value(point):
        return _inner.Inner(products_at(point)[0], y, -2.0).value

    products, pull_back = products_at(settings)
    differences = [(value(settings + h) - value(settings - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
    assert_allclose(pull_back(_inner.Inner(products, y, -2.0).slopes()[0]), differences, rtol=1e-5)


def test_pure_noise_is_not_learnt():
    rng = np.random.default_rng(0)
    model = uq.fit(uq.DRSM(), None, rng.normal(size=(30, 100)), rng.normal(size=30))
    assert model.error > 0.85


def test_awkward_runs():
    x = uq.sample(uniforms(6), 40, key=0)
    constant = uq.fit(uq.DRSM(), None, x, np.full(40, 2.5))
    assert_allclose(constant(x[:3] + 0.01), 2.5)
    with pytest.warns(uq.UQWarning, match="Too few runs"):
        few = uq.fit(uq.DRSM(), None, x[:3], x[:3, 0])
    assert np.min(few.predict(x[3:]).std) > 0.5 * x[:3, 0].std()
    with pytest.warns(uq.UQWarning, match="Ignoring 'x7'"):
        padded = uq.fit(uq.DRSM(), None, np.c_[x, np.ones(40)], x[:, 0], validate=False)
    assert_allclose(padded(np.c_[x, np.zeros(40)]), x[:, 0], atol=1e-6)


def test_known_noise_reaches_the_final_surrogate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 30))
    y = pd.Series(x[:, 0] + 0.1 * rng.normal(size=80), name="flow")
    model = uq.fit(uq.DRSM(), None, x, y, noise_variance=0.01)
    assert model.is_stochastic and model.output_names == ("flow",)
    assert np.mean(model.predict(x).noise_variance) == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("method", [None, uq.PCE(degree=2)])
def test_replications_keep_their_noise(method):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(50, 8)), 8, axis=0)
    with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
        y = x[:, 0] + 0.3 * rng.normal(size=len(x))
        model = uq.fit(uq.DRSM(method, Selection()), None, x, y)
    assert np.mean(model.predict(x).noise_variance) == pytest.approx(0.09, rel=0.25)


def test_inputs_from_another_table_are_obeyed():
    rng = np.random.default_rng(0)
    inputs, x = uq.Inputs.from_data(rng.normal(size=(5000, 4))), rng.uniform(-3, 3, (80, 4))
    model = uq.fit(uq.DRSM(uq.PCE(), Selection()), inputs, x, x[:, 0] ** 2, validate=False)
    assert uq.moments(model, inputs, n=4096).mean == pytest.approx(1, abs=0.06)


def test_wrappers_and_blends_resample_too():
    x, y = pulses(80, 0)
    first, second = uq.DRSM(RADIAL, PCA()), uq.DRSM(RADIAL, PCA(dimension=4))
    for method in uq.Compressed(first), uq.Auto([first, second]):
        model = uq.fit(method, None, x, y)
        assert uq.moments(model, n=2048).std == pytest.approx(y.std(), rel=0.1)
    with pytest.warns(uq.UQWarning, match="rarer than one in 80"):
        uq.propagate(model, model.inputs, 10**4, key=0, quantiles=[0.999])
    assert len(model.reduced.inputs) < 30


def test_draws_of_declared_inputs_are_inside():
    inputs = uq.Inputs({f"x{i}": uq.LogNormal(1, 2) for i in range(25)})
    x = uq.sample(inputs, 60, key=0)
    model = uq.fit(uq.DRSM(uq.PCE(degree=1), PCA()), inputs, x, np.log(x).sum(1), validate=False)
    assert model.predict(uq.sample(inputs, 4000, key=1)).outside.mean() < 0.01


@pytest.mark.parametrize("method", [uq.Auto(), uq.DRSM()])
def test_two_runs(method):
    with pytest.warns(uq.UQWarning, match="Too few runs"):
        assert uq.fit(method, None, [[0, 1, 2], [1, 0, 3]], [1.0, 2.0]).error > 0.5


def test_bad_options():
    for message, call in {
        "reduction": lambda: uq.DRSM(reduction="pca"),
        "method": lambda: uq.DRSM(PCA()),
        "kernel": lambda: KernelPCA("rbf"),
        "With a degree": lambda: KernelPCA(degree=2),
        "dimension": lambda: PCA(dimension=0),
    }.items():
        with pytest.raises(uq.InputError, match=message):
            call()
