"""Failure probabilities beside OpenTURNS, whose limit states are its own compiled formulas."""

import time
import warnings
from functools import partial

import numpy as np
import openturns as ot
from openturns import experimental

import jaxuq as uq

from . import peers
from .harness import clocked, header, row, timed
from .limit_states import OTHERS, REFERENCE

CASES = REFERENCE | OTHERS
LEARNT = "RP8", "RP38", "RP53", "RP60", "RP107", "RP111", "all of 3", "corner of a cube"


def event_of(case):
    function = ot.SymbolicFunction(list(case.inputs.names), [case.formula])
    vector = ot.CompositeRandomVector(function, ot.RandomVector(peers.distribution(case.inputs)))
    return ot.ThresholdEvent(vector, ot.Less(), 0.0)


def finished(algorithm):
    algorithm.run()
    return algorithm.getResult()


def sized(algorithm, samples, block):
    algorithm.setBlockSize(block)
    algorithm.setMaximumOuterSampling(samples // block)
    algorithm.setMaximumCoefficientOfVariation(0.0)
    return algorithm


def ours(case, method, key=0, **options):
    with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
        return uq.failure_probability(case.g, case.inputs, method, key=key, **options)


def rms(estimates, case):
    return float(np.sqrt(np.mean((np.array(estimates) / case.probability - 1) ** 2)))


def covering(results, case):
    return (
        f"{np.mean([r.interval.low <= case.probability <= r.interval.high for r in results]):.0%}"
    )


def side_by_side(method, rival, repeats):
    """In turns, since the machine's speed drifts. Time times squared error is the cost."""
    header(
        *("Case", "Error", "Within 25%", "Covered", "Calls", "First, s", "Warm, ms"),
        *("Peer's error", "Peer, ms", "At equal variance"),
    )
    for name, case in CASES.items():
        count = repeats // (1 if len(case.inputs) < 20 else 2 if len(case.inputs) < 200 else 8)
        first, event = clocked(partial(ours, case, method, count))[1], event_of(case)
        results, theirs, seconds = [], [], np.zeros(2)
        for key in range(count):
            start = time.perf_counter()
            results.append(ours(case, method, key))
            middle = time.perf_counter()
            try:
                theirs.append(finished(rival(event)).getProbabilityEstimate())
            except TypeError:  # how OpenTURNS reports that its density has collapsed
                theirs.append(np.nan)
            seconds += np.array([middle - start, time.perf_counter() - middle]) / count
        found = np.array([result.probability for result in results])
        error, peer_error = rms(found, case), rms(theirs, case)
        row(
            *(name, error, f"{np.mean(abs(found / case.probability - 1) < 0.25):.0%}"),
            *(covering(results, case), f"{np.mean([r.calls for r in results]):,.0f}", first),
            *(f"{1e3 * seconds[0]:.0f}", peer_error, f"{1e3 * seconds[1]:.0f}"),
            f"{seconds[1] * peer_error**2 / (seconds[0] * error**2):.1f}x",
        )


def subset():
    """`SubsetSimulation()` and OpenTURNS' with 10,000 samples a level. Errors are relative RMS."""
    side_by_side(uq.SubsetSimulation(), lambda e: sized(ot.SubsetSampling(e), 10_000, 100), 100)


def importance():
    """`ImportanceSampling()` and OpenTURNS' cross-entropy method with 10,000 samples a step."""

    def rival(event):
        return sized(ot.StandardSpaceCrossEntropyImportanceSampling(event, 0.1), 10_000, 10_000)

    side_by_side(uq.ImportanceSampling(), rival, 24)


def counting():
    """Plain Monte Carlo with ten million samples, or one million of 100 inputs."""
    header("Case", "First, s", "Warm, s", "Peer, s", "Warm ratio")
    for name, count in ("four-branch 6", 10**7), ("RP8", 10**7), ("RP63", 10**6):
        case = CASES[name]
        algorithm = ot.ProbabilitySimulationAlgorithm(event_of(case), ot.MonteCarloExperiment())
        own = timed(lambda case=case, n=count: ours(case, uq.MonteCarlo(), max_calls=n))
        peer = clocked(lambda a=algorithm, n=count: finished(sized(a, n, 10_000)))[1]
        row(name, own.first, own.warm, peer, f"{peer / own.warm:.1f}x")


def approximations():
    """Results over the truth. The peer has one start, at the mean, and uses Tvedt's formula."""

    def rival(case):
        solver, event = ot.AbdoRackwitz(), event_of(case)
        solver.setStartingPoint(event.getAntecedent().getDistribution().getMean())
        try:
            return finished(ot.SORM(solver, event)).getEventProbabilityTvedt() / case.probability
        except (RuntimeError, TypeError):
            return "an error"

    header(
        *("Case", "Points", "FORM", "SORM", "Covered", "First, s", "Warm, ms"),
        *("One start, no check, ms", "Peer's SORM", "Peer, ms"),
    )
    for name, case in CASES.items():
        sorm = timed(lambda case=case: ours(case, uq.SORM()), 0.3)
        try:
            bare = 1e3 * timed(lambda c=case: ours(c, uq.SORM(starts=1, check=0)), 0.3).warm
        except uq.InputError:
            bare = "an error"
        peer = timed(lambda case=case: rival(case), 0.3)
        row(
            *(name, len(sorm.result.design_points)),
            *(
                float(r.probability / case.probability)
                for r in (ours(case, uq.FORM()), sorm.result)
            ),
            covering([ours(case, uq.SORM(), key) for key in range(20)], case),
            *(sorm.first, 1e3 * sorm.warm, bare, peer.result, 1e3 * peer.warm),
        )


def peer_learning(case, calls):
    """OpenTURNS' AK with the U function on subset simulation, from a wide Latin hypercube."""
    event, width = event_of(case), len(case.inputs)
    cube = ot.JointDistribution([ot.Uniform(-4, 4)] * width)
    x = case.inputs.from_normal(np.array(ot.LHSExperiment(cube, max(12, 2 * width + 2)).generate()))
    kernel = ot.MaternModel(x.std(axis=0), [1.0], 2.5)
    basis = ot.ConstantBasisFactory(width).build()
    fitter = ot.GaussianProcessFitter(x, event.getFunction()(x), kernel, basis)
    simulation = sized(ot.SubsetSampling(event), 10_000, 100)
    criterion = experimental.ActiveLearningUFunction(0.0, 2.0)
    algorithm = experimental.ActiveLearningReliabilityAlgorithm(fitter, simulation, criterion)
    algorithm.setMaximumIterations(calls - len(x))
    result = finished(sized(algorithm, 10_000, 100))
    return result.getProbabilityEstimate(), result.getFunctionCallNumber() + len(x)


def learning():
    """`ActiveLearning()` with a limit on its calls. The peer has the same limit, and two tries."""
    header(
        *("Case", "Limit", "Calls", "Error", "Worst", "Covered", "Seconds"),
        *("Peer's calls", "Peer's error", "Peer, s"),
    )
    rows = [("four-branch 6", 70, 20)]
    rows += [(name, 100, 4) for name in LEARNT]
    for name, limit, repeats in rows:
        case, method = CASES[name], uq.ActiveLearning()
        runs = [clocked(partial(ours, case, method, k, max_calls=limit)) for k in range(repeats)]
        results, seconds = zip(*runs, strict=True)
        found = np.array([result.probability for result in results])
        theirs, peer_seconds = zip(
            *(clocked(partial(peer_learning, case, limit)) for _ in range(2)), strict=True
        )
        row(
            *(name, limit, f"{np.mean([r.calls for r in results]):.0f}", rms(found, case)),
            *(float(abs(found / case.probability - 1).max()), covering(results, case)),
            *(float(np.median(seconds)), f"{np.mean([calls for _, calls in theirs]):.0f}"),
            *(rms([p for p, _ in theirs], case), float(np.mean(peer_seconds))),
        )


GROUPS = {
    "subset": subset,
    "importance": importance,
    "counting": counting,
    "form": approximations,
    "learning": learning,
}
