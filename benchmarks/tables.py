"""Surrogates of measured tables, under the protocols of Sudret's talk (2019)."""

import functools
import warnings

import numpy as np
import pandas as pd

import jaxuq as uq

from .harness import clocked, data_file, header, row

_FITS = 10


def _table(name, separator=","):
    path = data_file(name)
    return None if path is None else pd.read_csv(path, sep=separator).to_numpy(float)


def halves(table, size, noise_columns=0):
    for seed in range(_FITS):
        rng = np.random.default_rng(seed)
        x = np.hstack([table[:, :-1], rng.normal(size=(len(table), noise_columns))])
        train, test = rng.permutation(len(table))[: 2 * size].reshape(2, -1)
        yield x[train], table[train, -1], x[test], table[test, -1]


def five_folds(table, repeats_together):
    x, y = table[:, :-1], table[:, -1]
    group = np.unique(x, axis=0, return_inverse=True)[1] if repeats_together else np.arange(len(x))
    for seed in range(_FITS // 5):
        fold = np.random.default_rng(seed).permutation(group.max() + 1)[group] % 5
        for out in fold == np.arange(5)[:, None]:
            yield x[~out], y[~out], x[out], y[out]


def protocols():
    """For each name: its splits, and whether predictions are rounded."""
    files = ("ccpp.csv", ","), ("airfoil.csv", ",")
    files += ("winequality-red.csv", ";"), ("winequality-white.csv", ";")
    ccpp, airfoil, red, white = tables = [_table(*file) for file in files]
    if any(table is None for table in tables):
        return {}
    return {
        "CCPP": (halves(ccpp, 4784), False),
        "airfoil with noise columns": (halves(airfoil, 750, 36), False),
        "red wine": (five_folds(red, False), True),
        "white wine": (five_folds(white, False), True),
        "red wine, repeats together": (five_folds(red, True), True),
        "white wine, repeats together": (five_folds(white, True), True),
    }


def _mean_absolute_errors(method, names):
    from sklearn.ensemble import ExtraTreesRegressor

    header("Protocol", "MAE", "Its sd", "Fit, s", "ExtraTrees", "Its fit, s", "Coverage")
    for name, (splits, rounded) in protocols().items():
        if name not in names:
            continue
        results = []
        for x, y, new, truth in splits:
            with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                model, ours = clocked(functools.partial(uq.fit, method, None, x, y))
            trees, theirs = clocked(
                functools.partial(ExtraTreesRegressor(random_state=0).fit, x, y)
            )
            predictions = np.array([model(new), trees.predict(new)])
            errors = abs((predictions.round() if rounded else predictions) - truth).mean(axis=1)
            results.append((*errors, ours, theirs, uq.validate(model, new, truth).coverage))
        error, peer_error, ours, theirs, coverage = np.mean(results, axis=0)
        spread = np.std(results, axis=0, ddof=1)[0]
        row(name, error, f"{spread:.2f}", ours, peer_error, theirs, f"{coverage:.1%}")


def chaos():
    """`PCE()` with inferred inputs, which is the talk's aPCEonX. Means of ten fits."""
    _mean_absolute_errors(
        uq.PCE(), ["CCPP", "airfoil with noise columns", "red wine", "white wine"]
    )


def automatic():
    """`Auto()` on the same tables."""
    wines = [f"{colour} wine, repeats together" for colour in ("red", "white")]
    _mean_absolute_errors(uq.Auto(), ["CCPP", "airfoil with noise columns", *wines])


GROUPS = {"tables": chaos, "tables-auto": automatic}
