"""`DRSM()` on the talk's problems, and beside its peers on others."""

import functools
import warnings

import numpy as np

import jaxuq as uq
from jaxuq import models, reductions

from .harness import clocked, header, in_new_process, relative_error, row, timed

_NEW = 1000


def _ladder(seed, runs=1000):
    x = np.asarray(uq.sample(models.ladder.inputs, runs + _NEW, key=seed))
    return x, models.ladder(x)


@functools.cache
def _plate(seed, runs=300):
    plate = models.HeatDiffusion()
    k = np.asarray(plate.conductivity(uq.sample(plate.inputs, runs + _NEW, key=seed)))
    return k, np.asarray(plate.response(k))


def _oscillator(seed):
    """The energy that a damped oscillator takes from a smooth random load of 2,000 steps."""
    times = np.linspace(0, 10, 2000)
    field = models.RandomField.karhunen_loeve(times, uq.kernels.Gaussian(), 0.5, explained=0.999)
    load = np.asarray(field(uq.sample(field.inputs, 400 + _NEW, key=seed))) + np.sin(times)
    lag = np.maximum(times[::20, None] - times, 0)
    return load, np.sqrt(((load @ (np.exp(-0.3 * lag) * np.sin(1.2 * lag)).T) ** 2).mean(axis=1))


def _spectra(seed):
    """One of eight concentrations, from noisy transmittances at 700 wavelengths."""
    rng, wavelengths = np.random.default_rng(seed), np.linspace(0, 1, 700)
    bands = np.exp(-(((wavelengths - rng.uniform(size=(8, 3, 1))) / 0.06) ** 2)).sum(axis=1)
    amounts = rng.lognormal(-1.5, 0.6, (150 + _NEW, 8))
    return np.exp(-amounts @ bands) + rng.normal(0, 0.005, (len(amounts), 700)), amounts[:, 0]


def _hidden_piston(seed):
    """The piston's 7 inputs among 500."""
    x = np.asarray(uq.sample(models.piston.inputs, 200 + _NEW, key=seed))
    return np.c_[np.random.default_rng(seed).normal(size=(len(x), 493)), x], models.piston(x)


def _portfolio(seed):
    """A smooth option on a weighted sum of 120 returns."""
    rng = np.random.default_rng(seed)
    returns = rng.lognormal(0, 0.2, (400 + _NEW, 120))
    return returns, np.logaddexp(0, 100 * (returns @ rng.dirichlet(np.ones(120)) - 1.02))


def _fitted(method, x, y):
    with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
        return uq.fit(method, None, x[:-_NEW], y[:-_NEW])


def _peak_memory():
    """Of a new process that makes the plate's runs and fits them, in GB."""
    script = (
        "import jaxuq as uq; plate = uq.models.HeatDiffusion();"
        "k = plate.conductivity(uq.sample(plate.inputs, 300, key=0));"
        "uq.fit(uq.DRSM(), None, k, plate.response(k))"
    )
    return in_new_process(script)[0]


def talk():
    """The talk's two problems, as reconstructed. Ranges over five designs; 1,000 new points."""
    memory = _peak_memory()
    header("Problem", "Variables", "Error", "Estimated", "Coverage", "Fit, s", "Chosen")
    for name, problem in ("ladder, 1,000 runs", _ladder), ("plate, 300 runs", _plate):
        results, chosen = [], set()
        for x, y in map(problem, range(5)):
            model, seconds = clocked(functools.partial(_fitted, uq.DRSM(), x, y))
            truth = uq.validate(model, x[-_NEW:], y[-_NEW:])
            results.append((model.dimension, truth.error, model.error, truth.coverage, seconds))
            chosen.add(model.reduction.split(" ", 1)[1].split(" (")[0])
        spans = (f"{min(r):.2g} to {max(r):.2g}" for r in zip(*results, strict=True))
        row(name, *spans, "; ".join(sorted(chosen)))
    print(f"\nPeak memory for the plate: {memory:.2f} GB.\n")
    header("Reduction", *(f"{name}: variables, error, s" for name in ("Ladder", "Plate")))
    kernels = map(reductions.KernelPCA, ["polynomial", "gaussian", "anisotropic"])
    plain = reductions.PCA(), reductions.Selection(), reductions.Directions()
    for reduction in *plain, reductions.PCA(weighted=True), *kernels, reductions.Autoencoder():
        cells = []
        for x, y in _ladder(0), _plate(0):
            model, seconds = clocked(functools.partial(_fitted, uq.DRSM(None, reduction), x, y))
            error = relative_error(model(x[-_NEW:]), y[-_NEW:])
            cells.append(f"{model.dimension}, {error:.2g}, {seconds:.0f}")
        row(f"`{reduction}`".replace("dimension=None, ", "").replace("dimension=None", ""), *cells)


def _nested_search(x, y):
    """The talk's scheme from scikit-learn: a search around kernel PCA, then anisotropic Kriging."""
    from sklearn.decomposition import KernelPCA
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(x)
    t, ridge = scaler.transform(x), KernelRidge(kernel="poly", degree=2, gamma=1)
    grid = {
        "kernelpca__n_components": [5, 10, 20, 40],
        "kernelpca__gamma": np.array([0.02, 0.3]) / x.shape[1],
        "kernelridge__alpha": [1e-6, 1e-3],
    }
    search = GridSearchCV(make_pipeline(KernelPCA(kernel="rbf"), ridge), grid).fit(t, y)
    reduce = search.best_estimator_[0].transform
    z = reduce(t)
    kernel = ConstantKernel() * RBF(np.full(z.shape[1], 3 * z[:, 0].std())) + WhiteKernel(1e-3)
    process = GaussianProcessRegressor(kernel, normalize_y=True).fit(z, y)
    return lambda new: process.predict(reduce(scaler.transform(new)))


def _partial_least_squares(x, y):
    from smt.surrogate_models import KPLS

    model = KPLS(n_comp=3, eval_noise=True, n_start=1, hyper_opt="Cobyla", print_global=False)
    model.set_training_values(x, y)
    model.train()
    return lambda new: np.concatenate([model.predict_values(p) for p in np.array_split(new, 20)])


def _lasso(x, y):
    from sklearn.linear_model import LassoCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LassoCV()).fit(x, y).predict


def against_peers():
    """Error and seconds, with ours first and warm. Only the first two problems were tuned on."""
    peers = {
        "scikit-learn, kernel PCA and Kriging": _nested_search,
        "SMT, KPLS": _partial_least_squares,
        "scikit-learn, lasso": _lasso,
    }
    header("Problem", "Inputs", "Runs", "DRSM()", "Estimated", *peers)
    for problem in _ladder, _plate, _oscillator, _spectra, _hidden_piston, _portfolio:
        x, y = problem(0)
        ours, cells = timed(functools.partial(_fitted, uq.DRSM(), x, y)), []
        for peer in peers.values():
            # There KPLS needs 6 GB for its pairs of runs, and the lasso takes minutes.
            if problem is _plate and peer is not _nested_search:
                cells.append("not run")
                continue
            with warnings.catch_warnings(action="ignore"):
                mean, seconds = clocked(functools.partial(peer, x[:-_NEW], y[:-_NEW]))
                cells.append(f"{relative_error(mean(x[-_NEW:]), y[-_NEW:]):.2g}, {seconds:.2g} s")
        error = relative_error(ours.result(x[-_NEW:]), y[-_NEW:])
        own = f"{error:.2g}, {ours.first:.1f} and {ours.warm:.1f} s"
        name = problem.__name__.strip("_").replace("_", " ")
        row(name, x.shape[1], len(x) - _NEW, own, f"{ours.result.error:.2g}", *cells)


GROUPS = {"drsm": talk, "drsm-peers": against_peers}
