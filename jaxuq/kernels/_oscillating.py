"""Kernels that swing between positive and negative, at frequencies that a fit finds."""

from dataclasses import dataclass, field

from jaxuq._core.errors import check_count, check_type

from ._families import Gaussian
from ._kernel import Kernel


@dataclass(frozen=True)
class Oscillating:
    """The `envelope` times a weighted mean of cosines and a constant."""

    envelope: Kernel = field(default=Gaussian(), kw_only=True)

    def __post_init__(self) -> None:
        check_type("envelope", self.envelope, Kernel, "uq.kernels.Matern52()")


@dataclass(frozen=True)
class SpectralMixture(Oscillating):
    """Up to `components` plane waves, each with its own direction, frequency and share."""

    components: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("components", self.components)


@dataclass(frozen=True)
class HoleEffect(Oscillating):
    """Waves of one length in every direction, after scaling each input: ripples and rings.

    Their mean is a Bessel function of the distance in two inputs, and sin(h) / h in three.
    """


def envelope_of(kernel: Kernel | Oscillating) -> Kernel:
    return kernel.envelope if isinstance(kernel, Oscillating) else kernel
