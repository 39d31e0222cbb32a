"""Composite homogenisation: speed beside FANS and muGrid, accuracy, and the paper's study."""

import functools
import shutil
import time

import jax
import numpy as np
from scipy.ndimage import gaussian_filter

import jaxuq as uq
from examples import composite_study
from jaxuq.models import rve

from .harness import clocked, data_file, header, in_new_process, row, timed
from .rve_peers import fans, mugrid

GLASS = [3.0, 76.0], [0.4, 0.23]
PORES = [30.0, 0.0], [0.2, 0.2]


def _image(packing, side):
    """Each voxel takes the phase at its centre."""
    inside = np.zeros((side,) * packing.dimension, np.uint8)
    places = (np.arange(side) + 0.5) / side
    for centre, radius in zip(packing.centres, packing.radii, strict=True):
        squares = [np.float32((places - at + 0.5) % 1 - 0.5) ** 2 for at in centre]
        inside |= sum(np.ix_(*squares)) < radius**2
    return inside


def _blobs(shape, width, fractions):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=shape), width, mode="wrap")
    return np.digitize(noise, np.quantile(noise, np.cumsum(fractions)[:-1]))


def _error(stiffness, exact):
    return float(np.linalg.norm(stiffness - exact) / np.linalg.norm(exact))


def _has_fans():
    return shutil.which("FANS") or print("Skipped: put conda-forge's fans=0.6.2 on PATH.")


def one_percent():
    """Seconds to Young's modulus within 1% of its limit, from the particles' centres."""
    if not _has_fans():
        return
    header("Case", "Solver", "Grid", "Error", "First, s", "Warm, s", "First ratio", "Warm ratio")
    cases = [
        ("30 glass spheres, 45%", rve.pack(0.45, key=21), GLASS),
        ("30 glass spheres, 15%", rve.pack(0.15, key=22), GLASS),
        ("30 pores, 30%", rve.pack(0.3, key=23), PORES),
        ("80 glass fibres, 45%", rve.pack(0.45, dimension=2, key=24), GLASS),
    ]
    for case, packing, materials in cases:
        jax.clear_caches()
        planar = packing.dimension == 2
        sides = [(8 if planar else 1) * side for side in (12, 16, 24, 32, 48, 64, 96, 128)]
        solve = functools.partial(rve.solve, packing, *materials, tolerance=1e-2)
        limit = solve(resolution=sides[-1], tolerance=1e-4).young
        # The coarsest grid from which all finer ones are within 1%.
        errors = {side: solve(resolution=side).young / limit - 1 for side in sides[:6]}
        side = min(n for n in errors if all(abs(e) < 0.01 for m, e in errors.items() if m >= n))
        jax.clear_caches()
        ours = timed(lambda solve=solve, side=side: solve(resolution=side).young)
        row(case, "jaxuq", side, f"{errors[side]:+.2%}", ours.first, ours.warm, "", "")

        def versus(solver, grid, young, whole, solving, limit=limit, ours=ours):
            ratios = f"{whole / ours.first:.1f}x", f"{solving / ours.warm:.0f}x"
            row("", solver, grid, f"{young / limit - 1:+.2%}", whole, solving, *ratios)

        runs, extrapolated = {}, None
        for side in sides[2:]:
            found = fans(_image(packing, side), *materials, tolerance=2e-2)
            young = rve.Elasticity(found.stiffness, planar=planar).young
            runs[side] = np.array([young, found.seconds, found.solver_seconds])
            if not extrapolated and side // 2 in runs:
                both = runs[side] * [2, 1, 1] + runs[side // 2] * [-1, 1, 1]
                if abs(both[0] / limit - 1) < 0.01:
                    extrapolated = f"{side // 2} and {side}", *both
            if abs(runs[side][0] / limit - 1) < 0.01:
                break
        versus("FANS", side, *runs[side])
        if extrapolated:
            versus("FANS, extrapolated", *extrapolated)


def images():
    """The default `homogenize` on an image, against FANS's loosest tolerance within 1e-5."""
    if not _has_fans():
        return
    header(
        "Image", "First, s", "Warm, s", "Error", "FANS, s", "Its solver, s", "Its error",
        "muGrid, s", "First ratio", "Warm ratio", "To its solver",
    )  # fmt: skip
    spheres, discs = rve.pack(0.45, key=21), rve.pack(0.45, dimension=2, key=24)
    concrete = [70.0, 20.0, 0.0], [0.17, 0.25, 0.25]
    cases = [(f"Spheres, {side}³", _image(spheres, side), GLASS) for side in (32, 64, 128)] + [
        ("Fibres, 512²", _image(discs, 512), GLASS),
        (
            "Stone, paste and pores, 75 x 61 x 50",
            _blobs((75, 61, 50), 3, [0.4, 0.5, 0.1]),
            concrete,
        ),
        ("Two metals, 90³", _blobs((90,) * 3, 4, [0.5, 0.5]), ([120.0, 400.0], [0.34, 0.28])),
    ]
    for case, labels, materials in cases:
        jax.clear_caches()
        ours = timed(functools.partial(rve.homogenize, labels, *materials))
        exact = rve.homogenize(labels, *materials, tolerance=1e-8)
        for tolerance in 10 ** -np.arange(2.5, 8, 0.5):
            theirs = fans(labels, *materials, tolerance=tolerance)
            if _error(theirs.stiffness, exact) < 1e-5:
                break
        # Its elements differ, so it has no common error; its residual is like FANS's.
        small = labels.size <= 64**3
        other = mugrid(labels, *materials, tolerance=tolerance).seconds if small else np.inf
        best = min(theirs.seconds, other)
        row(
            case, ours.first, ours.warm, _error(ours.result, exact), theirs.seconds,
            theirs.solver_seconds, _error(theirs.stiffness, exact), other if small else "",
            f"{best / ours.first:.1f}x", f"{best / ours.warm:.1f}x",
            f"{theirs.solver_seconds / ours.warm:.1f}x",
        )  # fmt: skip


def derivatives():
    """Young's modulus with its slopes for four moduli and the fraction, over the value alone."""
    header("Cell", "Call", "Value, s", "With `grad`", "With `jacfwd`", "First `grad`, s", "Error")
    point = np.array([3.0, 76.0, 0.4, 0.23, 0.45])
    for dimension, side in (3, 32), (3, 48), (3, 96), (2, 256):
        packing = rve.pack(0.45, dimension=dimension, key=25)

        def young(values, packing=packing, side=side):
            grown = packing.with_fraction(values[4])
            return rve.solve(grown, values[:2], values[2:4], resolution=side).young

        both = jax.jacfwd(lambda values, young=young: (young(values),) * 2, has_aux=True)
        for name, wrap in [("jit", jax.jit)] + [("plain", lambda f: f)] * (side == 48):
            calls = [wrap(f) for f in (young, jax.value_and_grad(young), both)]
            # In turns, since the machine's speed drifts by more than the differences.
            times = np.array([
                [clocked(lambda f=f: jax.block_until_ready(f(point)))[1] for f in calls]
                for _ in range(6 if side == 96 else 16)
            ])  # fmt: skip
            moves = np.diag(point * 1e-3)
            changes = np.array([calls[0](point + move) - calls[0](point - move) for move in moves])
            error = _error(calls[1](point)[1] * point, changes / 2e-3)
            ratios = (f"{ratio:.2f}x" for ratio in np.median(times[1:, 1:] / times[1:, :1], axis=0))
            cell = f"{side}{'²' if dimension == 2 else '³'}"
            row(cell, name, float(np.median(times[1:, 0])), *ratios, times[0, 1], error)


_LARGE_CELL = """
import time, jax, numpy as np
from jaxuq.models import rve
from benchmarks.rve import GLASS, _image
packing = rve.pack(0.45, key=21)
image = _image(packing, 128)
shares = _image(packing, 256).reshape(128, 2, 128, 2, 128, 2).mean(axis=(1, 3, 5))
start = time.perf_counter()
jax.block_until_ready({})
print(time.perf_counter() - start)
"""


def memory():
    """128³ voxels in a new process, with compilation."""
    header("Job", "Seconds", "Peak, GB")
    slope = "jax.grad(lambda f: rve.solve(packing.with_fraction(f), *GLASS, resolution=128).young)"
    for job, call in {
        "Labels": "rve.homogenize(image, *GLASS)",
        "Labels, with the stress field": "rve.solve(image, *GLASS).fields(strain=np.ones(6))",
        "Shares of two phases": "rve.homogenize(np.stack([1 - shares, shares], -1), *GLASS)",
        "A packing, with the slope for its fraction": f"{slope}(0.45)",
    }.items():
        row(job, *in_new_process(_LARGE_CELL.format(call)))


def accuracy():
    """The error of Young's modulus by resolution, from the same packing on 128³ voxels."""
    sides = 24, 32, 48, 64
    header("30 spheres", "E", *(f"{side}³" for side in sides), "Stated at 48³")
    for key, (case, fraction, spacing, materials) in enumerate(
        [
            ("Glass in epoxy, 15%", 0.15, None, GLASS),
            ("Glass in epoxy, 45%", 0.45, None, GLASS),
            ("Glass in epoxy, 50%", 0.5, None, GLASS),
            ("Glass in epoxy, 45%, touching", 0.45, 1.0, GLASS),
            ("Carbide in aluminium, 30%", 0.3, None, ([70.0, 410.0], [0.33, 0.14])),
            ("Glass in rubber, 30%", 0.3, None, ([0.01, 70.0], [0.49, 0.2])),
            ("Rubber in a plastic, 20%", 0.2, None, ([3.0, 0.01], [0.37, 0.499])),
            ("Foam beads in mortar, 40%", 0.4, None, ([20.0, 1.0], [0.2, 0.1])),
            ("Pores, 30%", 0.3, None, PORES),
        ],
        start=30,
    ):
        packing = rve.pack(fraction, spacing=spacing, key=key)
        study = rve.resolution_study(packing, *materials, sides[:3], tolerance=1e-3)
        fine, limit = (
            rve.solve(packing, *materials, resolution=n, tolerance=1e-3).young for n in (64, 128)
        )
        errors = (f"{young / limit - 1:+.2%}" for young in (*study.young, fine))
        row(case, f"{limit:.4g}", *errors, f"{study.error:.1%}")


def packings():
    """Seconds to pack, and Young's modulus of glass in epoxy at 45% over eight packings."""
    header("Particles", "Spacing", "Pack, s", "E", "Scatter", "Anisotropy")
    for dimension, counts in (3, [8, 30, 120]), (2, [20, 80, 320]):
        for spacing, chosen in (None, counts), (1.0, counts[1:2]):
            options = {"dimension": dimension, "spacing": spacing, "key": 0}
            table = rve.size_study(0.45, *GLASS, chosen, progress=False, **options).to_pandas()
            for count, found in table.iterrows():
                seconds = timed(functools.partial(rve.pack, 0.45, count, **options), 0.3).warm
                row(
                    f"{count} {'discs' if dimension == 2 else 'spheres'}",
                    "touching" if spacing else "the paper's",
                    seconds,
                    f"{found.young:.3f}",
                    found.scatter,
                    found.anisotropy,
                )


def study():
    """`examples/composite_study.py` with five keys; ranges, and the paper's in brackets."""
    header(
        "Cells", "R²", "Sobol, furthest from the paper", "E at 45%", "Scatter", "Direct", "Study, s"
    )
    for dimension, paper in composite_study.PAPER.items():
        found = []
        for key in range(5):
            start = time.perf_counter()
            run = composite_study.run(dimension, key)
            seconds, indices = time.perf_counter() - start, uq.sobol(run.chaos, run.chaos.inputs)
            found.append([
                uq.validate(run.chaos, run.x_new, run.y_new).r2,
                np.abs(np.array([indices.first, indices.total]) - paper["sobol"]).max(),
                composite_study.spread(run.chaos, fraction=0.45).mean,
                composite_study.scatter(run, 0.45)[0],
                seconds,
            ])  # fmt: skip
        count = rve.pack(0.45, dimension=dimension, key=0).count
        direct = rve.size_study(0.45, *GLASS, [count], packings=40, dimension=dimension, key=1)
        r2, gap, young, scatter, seconds = (
            f"{min(values):.{digits}f} to {max(values):.{digits}f}"
            for values, digits in zip(np.transpose(found), (5, 3, 3, 3, 0), strict=True)
        )
        r2, young = f"{r2} ({paper['r2']})", f"{young} ({paper['young']})"
        row(f"{dimension}D", r2, gap, young, scatter, f"{direct.scatter[0]:.3f}", seconds)


def smith():
    """Young's modulus in GPa: Smith's (1976), and means of four packings of 30 spheres."""
    import pandas as pd

    if not (path := data_file("smith1976_partial.csv")):
        return
    table = pd.read_csv(path)
    header("Epoxy", "Fraction", "Measured", "The paper's spacing", "Touching", "Mori-Tanaka")
    for series, rows in table.groupby("series"):
        materials = [rows["E_GPa"].iloc[0], 76.0], GLASS[1]
        for fraction, measured in rows[["volume_fraction", "E_GPa"]].to_numpy()[1:]:
            studies = (
                rve.size_study(fraction, *materials, [30], packings=4, spacing=spacing, key=0)
                for spacing in (None, 1.0)
            )
            models = *(s.young.mean() for s in studies), rve.mori_tanaka(fraction, *materials).young
            cells = (f"{young:.2f} ({young / measured - 1:+.0%})" for young in models)
            row(series, f"{fraction:.1%}", f"{measured:.2f}", *cells)


GROUPS = {
    "rve-percent": one_percent,
    "rve-images": images,
    "rve-derivatives": derivatives,
    "rve-memory": memory,
    "rve-accuracy": accuracy,
    "rve-packings": packings,
    "rve-study": study,
    "rve-smith": smith,
}
