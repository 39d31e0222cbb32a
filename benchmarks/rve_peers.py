"""Homogenisation of a voxel image by FANS and by muGrid."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

VOIGT = (0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)
# FANS uses Mandel's notation, in the order xx, yy, zz, xy, xz, yz.
FANS_ORDER, MANDEL = [0, 1, 2, 5, 4, 3], np.sqrt([1, 1, 1, 2, 2, 2])
MOST_ITERATIONS = 2000


class Homogenised(NamedTuple):
    """The Voigt stiffness, and what it cost. `iterations` is the sum over the six load cases."""

    stiffness: np.ndarray
    seconds: float
    # Without start-up, FFT planning, files and the averaging of stresses.
    solver_seconds: float
    iterations: int


def lame(young, poisson):
    young, poisson = np.asarray(young, float), np.asarray(poisson, float)
    shear = young / (2 + 2 * poisson)
    return 2 * shear * poisson / (1 - 2 * poisson), shear


def fans(labels, young, poisson, element="HEX8R", tolerance=1e-2, processes=2):
    """FANS 0.6.2 on cubic voxels with axes x, y, z. A 2D image is taken as constant along z.

    The processes share out the six load cases, which needs no messages. `tolerance` is on the
    L1 norm of the residual, relative to about that of a first one.
    """
    program = shutil.which("FANS")
    if program is None:
        raise FileNotFoundError("FANS is not on PATH: install conda-forge's fans=0.6.2.")
    shares = np.array_split(np.eye(6), min(processes, 6))
    labels = np.atleast_3d(labels)
    # FANS fails with an odd number of voxels along z, and two periods give the same answer.
    labels = np.tile(labels, 1 + labels.shape[2] % 2)
    # Its relative tolerance is never met where the first residual is rounding, as in a laminate.
    faces = sum(np.count_nonzero(labels != np.roll(labels, 1, axis)) for axis in range(3))
    residual = tolerance * float(np.max(young)) * max(int(faces), 1) / 3
    first, shear = lame(young, poisson)
    moduli = {"bulk_modulus": (first + 2 * shear / 3).tolist(), "shear_modulus": shear.tolist()}
    problem = {
        "microstructure": {"filepath": "image.h5", "datasetname": "/image", "L": labels.shape},
        "problem_type": "mechanical",
        "matmodel": "LinearElasticIsotropic",
        "material_properties": moduli,
        "FE_type": element,
        "method": "cg",
        "error_parameters": {"measure": "L1", "type": "absolute", "tolerance": residual},
        "n_it": MOST_ITERATIONS,
        "extrapolate_displacement": False,
        "results": ["stress_average"],
    }
    with ThreadPoolExecutor(len(shares)) as pool:
        stresses, starts, ends, logs = zip(
            *pool.map(lambda share: _run(program, labels, problem, share), shares),
            strict=True,
        )
    steps = [int(step) for log in logs for step in re.findall(r"^it +(\d+)", log, re.MULTILINE)]
    mandel = np.concatenate(stresses)
    if MOST_ITERATIONS in steps or not np.isfinite(mandel).all():
        raise RuntimeError("FANS did not converge.")
    stiffness = (mandel / np.outer(MANDEL, MANDEL))[np.ix_(FANS_ORDER, FANS_ORDER)]
    timers = r"(?:Total Time \.+|Fundamental Solution\(s\):) +(\S+) sec"
    return Homogenised(
        (stiffness + stiffness.T) / 2,
        max(ends) - min(starts),
        max(sum(map(float, re.findall(timers, log))) for log in logs),
        len(steps),
    )


def _run(program, labels, problem, strains):
    """One run of FANS: the mean stresses, when it started and ended, and what it printed."""
    import h5py

    # As time steps of one load case the strains share a solver. FANS's own homogenized_tangent
    # does the same, but never with a tolerance below 1e-6.
    problem = problem | {"macroscale_loading": [strains.tolist()]}
    # Open MPI would otherwise spend its start-up on looking for fast networks.
    environment = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"} | os.environ
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(Path(folder, "image.h5"), "w") as file:
            file["image"] = labels.T.astype(np.uint16)
        Path(folder, "problem.json").write_text(json.dumps(problem))
        start = time.perf_counter()
        done = subprocess.run(
            [program, "problem.json", "results.h5"],
            cwd=folder,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            timeout=3600,
        )
        end = time.perf_counter()
        if done.returncode:
            raise RuntimeError(f"FANS failed:\n{done.stdout[-500:]}\n{done.stderr[:2000]}")
        with h5py.File(Path(folder, "results.h5")) as file:
            steps = file["image_results/load0"]
            stresses = [steps[f"time_step{i}/stress_average"][()] for i in range(len(strains))]
    return stresses, start, end, done.stdout


def mugrid(labels, young, poisson, tolerance=1e-2):
    """muGrid's fully integrated elements and preconditioned conjugate gradients, on one core.

    A 2D image gives the plane-strain stiffness (xx, yy, xy).
    """
    import muGrid
    from muGrid.Preconditioners import make_reference_stiffness_preconditioner
    from muGrid.Solvers import conjugate_gradients

    start, dimension = time.perf_counter(), labels.ndim
    spacing, moduli = [1.0] * dimension, lame(young, poisson)
    operator = muGrid.IsotropicStiffnessOperator(dimension, spacing)
    engine = muGrid.FFTEngine(labels.shape, ghosts=1)
    fields = [engine.real_space_field(name) for name in ("lambda", "mu")]
    for field, values in zip(fields, moduli, strict=True):
        field.p[...] = values[labels]
        engine.communicate_ghosts(field)
    material = [field._cpp for field in fields]
    displacement, load = (engine.real_space_field(name, (dimension,)) for name in ("u", "f"))
    preconditioner = make_reference_stiffness_preconditioner(
        engine,
        element=muGrid.FEMElement.q1,
        grid_spacing=spacing,
        lambda_ref=moduli[0].mean(),
        mu_ref=moduli[1].mean(),
    )
    iterations = 0

    def apply(vector, force):
        engine.communicate_ghosts(vector)
        operator.apply(vector, *fields, force)

    def count(iteration, _):
        nonlocal iterations
        iterations += iteration > 0

    ready, columns = time.perf_counter(), []
    components = [pair for pair in VOIGT if max(pair) < dimension]
    for pair in components:
        strain = np.zeros((dimension, dimension))
        strain[pair] = 0.5
        strain = (strain + strain.T).ravel()
        operator.apply_macro_rhs(*material, -strain, load._cpp)
        displacement.set_zero()
        conjugate_gradients(
            muGrid.Communicator(),
            engine.real_space_collection,
            load,
            displacement,
            apply,
            preconditioner,
            rtol=tolerance,
            # A layered image has load cases whose right-hand side is only rounding.
            atol=1e-12 * np.max(young),
            maxiter=MOST_ITERATIONS,
            callback=count,
        )
        engine.communicate_ghosts(displacement)
        stress = operator.average_stress(displacement._cpp, *material, strain)
        columns.append([stress[i * dimension + j] / labels.size for i, j in components])
    stiffness, end = np.array(columns), time.perf_counter()
    return Homogenised((stiffness + stiffness.T) / 2, end - start, end - ready, iterations)
