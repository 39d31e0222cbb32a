"""From the linear correlation of two variables to that of the normals beneath them."""

import numpy as np
from jaxtyping import Float

from ._marginal import Marginal

TERMS = 200


def hermite_spectrum(marginal: Marginal) -> Float[np.ndarray, " terms"] | None:
    """The standardised variable's Hermite coefficients; None if its variance is 0 or infinite."""
    u = np.linspace(-24, 24, 12289)
    root_weights = np.exp(-(u**2) / 4)
    root_weights /= np.linalg.norm(root_weights)
    x = marginal.from_normal(u)
    with np.errstate(all="ignore"):
        deviation = (x - x @ root_weights**2) * root_weights
        deviation /= np.linalg.norm(deviation)
    if x[0] == x[-1] or not (deviation[abs(u) > 11] ** 2).sum() < 1e-4:
        return None
    spectrum = np.empty(TERMS)
    before, current = np.zeros_like(u), root_weights
    for degree in range(TERMS):
        before, current = current, (u * current - degree**0.5 * before) / (degree + 1) ** 0.5
        spectrum[degree] = current @ deviation
    return spectrum


def linear_correlation(
    products: Float[np.ndarray, "pairs terms"], normal: Float[np.ndarray, " pairs"] | float
) -> Float[np.ndarray, " pairs"]:
    """Mehler's formula: a power series whose coefficients are the products of two spectra."""
    return normal * np.polynomial.polynomial.polyval(normal, products.T, tensor=False)


def normal_correlation(
    spectra: Float[np.ndarray, "d terms"], linear: Float[np.ndarray, "d d"]
) -> Float[np.ndarray, "d d"]:
    """By bisection, so a correlation that is out of reach gives the nearest, +-1."""
    rows, columns = np.nonzero(np.triu(linear, 1))
    products = spectra[rows] * spectra[columns]
    low, high = -np.ones(len(rows)), np.ones(len(rows))
    for _ in range(52):
        middle = (low + high) / 2
        short = linear_correlation(products, middle) < linear[rows, columns]
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    solved = np.eye(len(linear))
    solved[rows, columns] = solved[columns, rows] = low
    return solved
