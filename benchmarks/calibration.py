"""Samplers beside emcee, numpyro, blackjax, dynesty and SciPy."""

import warnings
from functools import partial

import arviz
import blackjax
import dynesty
import emcee
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import optimize, special

import jaxuq as uq

from . import posteriors
from .harness import data_file, header, row, timed


def _least_ess(draws):
    """By ArviZ for every sampler, outside the timing. jaxuq's time includes its own diagnostics."""
    draws = np.asarray(draws)
    return min(float(arviz.ess(draws[..., i])) for i in range(draws.shape[-1]))


def _rate_header():
    header(
        "Case",
        "Sampler",
        "First, s",
        "Warm, s",
        "ESS / s",
        "Mean",
        "Sd",
        "First ratio",
        "Warm ratio",
    )


def _rates(case, reference, runs, peer):
    """Rows for functions that return draws. Ratios are of ESS per second, to that of `peer`."""
    timings = {name: timed(run, budget=1) for name, run in runs.items()}
    sizes = {name: _least_ess(timing.result) for name, timing in timings.items()}
    for name, timing in timings.items():
        gaps = (f"{gap:.3f}" for gap in reference.gaps(timing.result))
        gain, theirs = sizes[name] / sizes[peer], timings[peer]
        ratios = (f"{gain * b / a:.1f}x" for a, b in zip(timing[:2], theirs[:2], strict=True))
        row(
            case,
            name,
            timing.first,
            timing.warm,
            f"{sizes[name] / timing.warm:,.0f}",
            *gaps,
            *ratios,
        )


def _draws(verb, *arguments, **options):
    return lambda: verb(*arguments, key=0, **options).draws


def _gaussian(width):
    log_density, std = posteriors.correlated_gaussian(width)
    return log_density, posteriors.Reference((), 0 * std, std)


def _logistic(width, rows):
    """A regression with uneven scales, whose moments come from a long run of numpyro."""
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, width)) @ (np.eye(width) + 0.5) * np.logspace(-1, 0.5, width)
    sides = np.where(rng.random(rows) < special.expit(design @ rng.normal(0, 0.3, width)), 1, -1)

    def log_density(x):
        xp = np if isinstance(x, np.ndarray) else jnp
        return -xp.logaddexp(0, -sides * (x @ design.T)).sum(axis=-1) - (x**2).sum(axis=-1) / 50

    kernel = numpyro.infer.NUTS(potential_fn=lambda x: -log_density(x), dense_mass=True)
    flat = np.asarray(_numpyro(kernel, np.zeros((4, width)), 1000, 10000)()).reshape(-1, width)
    return log_density, posteriors.Reference((), flat.mean(0), flat.std(0))


def _emcee(log_density, initial, warmup, draws):
    def run():
        sampler = emcee.EnsembleSampler(
            *initial.shape, log_density, vectorize=True, moves=emcee.moves.DEMove()
        )
        sampler.run_mcmc(
            emcee.State(initial, random_state=np.random.RandomState(0).get_state()), warmup + draws
        )
        return sampler.get_chain(discard=warmup).swapaxes(0, 1)

    return run


def dram():
    """5,000 steps of warm-up and 20,000 draws. emcee has 64 vectorised walkers and `DEMove`."""
    _rate_header()
    for case, (log_density, reference) in {
        "Gaussian, 10": _gaussian(10),
        "Logistic, 6": _logistic(6, 100),
        "Logistic, 20": _logistic(20, 200),
    }.items():
        initial = np.random.default_rng(0).normal(size=(64, len(reference.std)))
        runs = {"emcee": _emcee(log_density, initial, 5000, 20000)}
        for chains in 4, 64:
            for label, sampler in ("", uq.DRAM()), (", no jumps", uq.DRAM(jumps=False)):
                run = _draws(
                    uq.mcmc, log_density, initial[:chains], sampler, warmup=5000, draws=20000
                )
                runs[f"DRAM{label}, {chains} chains"] = run
        _rates(case, reference, runs, "emcee")


def _numpyro(kernel, initial, warmup=1000, draws=1000, jit=True, method="sequential"):
    """Four chains. In jit they are a `lax.map` or a `vmap` of one, which is numpyro at its best."""
    options = {"num_warmup": warmup, "num_samples": draws, "progress_bar": False}

    def run(key, start, chains=1):
        sampler = numpyro.infer.MCMC(
            kernel, num_chains=chains, chain_method="sequential", **options
        )
        sampler.run(key, init_params=start)
        samples = sampler.get_samples(group_by_chain=True)
        return samples if initial is not None else jnp.dstack([samples[n] for n in sorted(samples)])

    if not jit:
        return partial(run, jax.random.key(0), initial, 4)
    arguments = jax.random.split(jax.random.key(0), 4), initial
    if method == "vectorized":
        return partial(jax.jit(lambda *each: jax.vmap(run)(*each)[:, 0]), *arguments)
    return partial(jax.jit(lambda *each: jax.lax.map(lambda one: run(*one)[0], each)), *arguments)


def nuts():
    """Four chains, 1,000 steps of warm-up and 1,000 draws. numpyro has a dense mass matrix."""
    _rate_header()
    for case, (log_density, reference) in {
        "Gaussian, 10": _gaussian(10),
        "Gaussian, 100": _gaussian(100),
        "Logistic, 6": _logistic(6, 100),
        "Logistic, 40": _logistic(40, 2000),
    }.items():
        initial = np.random.default_rng(0).normal(size=(4, len(reference.std)))
        kernel = partial(
            numpyro.infer.NUTS, potential_fn=lambda x, f=log_density: -f(x), dense_mass=True
        )
        runs = {
            "numpyro in jit": _numpyro(kernel(), initial),
            "numpyro in jit, vectorised": _numpyro(kernel(), initial, method="vectorized"),
            "NUTS": _draws(uq.mcmc, log_density, initial, uq.NUTS(), warmup=1000, draws=1000),
        }
        _rates(case, reference, runs, "numpyro in jit")


def lotka_volterra():
    """Solved with diffrax, and default settings. numpyro starts from the posterior's mean."""
    if not (path := data_file("posteriors/lotka_volterra.json")):
        return
    reference = posteriors.lotka_volterra(path)
    model, _, observed, _ = reference.arguments

    def program():
        scales = jnp.array([0.5, 0.05, 0.5, 0.05])
        rates = numpyro.sample(
            "1", dist.TruncatedNormal(jnp.array([1, 0.05, 1, 0.05]), scales, low=0)
        )
        start = numpyro.sample("2", dist.LogNormal(jnp.full(2, np.log(10)), 1))
        std = numpyro.sample("3", dist.LogNormal(-jnp.ones(2), 1))
        numpyro.sample("y", dist.LogNormal(jnp.log(model(jnp.r_[rates, start])), std), obs=observed)

    # numpyro is started at the answer, so that it need not find the right mode itself.
    rates, start, std = np.split(np.array(reference.mean), [4, 6])
    near = numpyro.infer.init_to_value(values={"1": rates, "2": start, "3": std})
    runs = {
        "numpyro": _numpyro(numpyro.infer.NUTS(program, init_strategy=near), None, jit=False),
        "numpyro, dense and in jit": _numpyro(
            numpyro.infer.NUTS(program, init_strategy=near, dense_mass=True), None
        ),
    }
    for sampler in uq.NUTS(), uq.DRAM(), uq.SMC():
        runs[type(sampler).__name__] = _draws(uq.calibrate, *reference.arguments, sampler)
    _rate_header()
    _rates("Lotka-Volterra", reference, runs, "numpyro")


def references():
    """Default settings. The largest errors of the moments over ten keys."""
    header("Posterior", "Sampler", "Mean", "Sd", "Median calls", "Runs with a warning")
    for name, build in posteriors.REFERENCES.items():
        if not (path := data_file(f"posteriors/{name}.json")):
            return
        reference = build(path)
        for sampler in uq.NUTS(), uq.DRAM():
            with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                runs = [uq.calibrate(*reference.arguments, sampler, key=key) for key in range(10)]
            gaps = np.max([reference.gaps(run.draws) for run in runs], axis=0)
            calls, warned = (
                np.median([run.calls for run in runs]),
                sum(bool(run.notes) for run in runs),
            )
            row(name, runs[0].method, *(f"{gap:.3f}" for gap in gaps), f"{calls:,.0f}", warned)


def _in_scores(case):
    return lambda u: case.log_likelihood(case.prior.from_normal(u))


def _blackjax_smc(case):
    """4,000 particles, and five random-walk moves a parameter that follow their covariance."""
    width, log_likelihood = len(case.prior), _in_scores(case)

    @jax.jit
    def stage(key, state):
        root = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(state.particles.T))) * 2.38 / width**0.5
        walk = partial(
            blackjax.additive_step_random_walk.build_kernel(),
            random_step=blackjax.mcmc.random_walk.normal(root),
        )
        parts = walk, blackjax.rmh.init, {}, blackjax.smc.resampling.systematic, 0.5
        algorithm = blackjax.adaptive_tempered_smc(
            lambda u: -u @ u / 2, log_likelihood, *parts, num_mcmc_steps=5 * width
        )
        state, info = algorithm.step(key, state)
        return state, info.log_likelihood_increment

    def run(seed):
        key, total = jax.random.key(seed), 0.0
        state = blackjax.smc.tempered.init(jax.random.normal(key, (4000, width)))
        while state.tempering_param < 1:
            key = jax.random.split(key)[0]
            state, increment = stage(key, state)
            total += float(increment)
        return total, float(
            state.weights @ (case.prior.from_normal(np.asarray(state.particles))[:, 0] > 0)
        )

    return run


def _dynesty(case):
    log_likelihood = jax.jit(case.log_likelihood)

    def run(seed):
        sampler = dynesty.NestedSampler(
            lambda x: float(log_likelihood(x)),
            case.prior.from_uniform,
            len(case.prior),
            rstate=np.random.default_rng(seed),
        )
        sampler.run_nested(print_progress=False)
        results = sampler.results
        return results.logz[-1], results.importance_weights() @ (results.samples[:, 0] > 0)

    return run


def evidence():
    """The largest errors over the keys, of the log-evidence and of the share of mass at x1 > 0."""

    def ours(case, sampler, key):
        post = uq.calibrate(*case.arguments, sampler, key=key)
        return post.log_evidence, (post["x1"] > 0).mean()

    header("Case", "Sampler", "Keys", "First, s", "Warm, s", "Log-evidence", "Share")
    for name, case in {
        "Linear, 3": posteriors.linear_gaussian(3, 0.01),
        "Linear, 20": posteriors.linear_gaussian(20, 0.2),
        "Two modes, 2": posteriors.two_modes(2, 0.3, 0.1, 0.5),
        "Two modes, 5": posteriors.two_modes(5, 0.7, 0.1, 0.3),
        "Two modes, 10": posteriors.two_modes(10, 0.2, 0.3, 0.4),
        "Two modes, 10, a small basin": posteriors.two_modes(10, 0.7, 0.2, 0.5),
        "Banana, 5": posteriors.banana(5),
    }.items():
        runs = {
            "SMC": (partial(ours, case, uq.SMC()), 10),
            "NestedSampling": (partial(ours, case, uq.NestedSampling()), 10),
            "blackjax SMC": (_blackjax_smc(case), 10),
        }
        if len(case.prior) <= 3:  # it takes minutes on the others
            runs["dynesty"] = _dynesty(case), 2
        for label, (run, keys) in runs.items():
            timing = timed(partial(run, 0), budget=0)
            results = [timing.result, *map(run, range(1, keys))]
            errors = abs(np.array(results) - [case.log_evidence, case.share]).max(axis=0)
            row(name, label, keys, timing.first, timing.warm, *(f"{e:.3f}" for e in errors))


def least_squares():
    """Sums of damped waves. SciPy starts `least_squares` from 32 random points, in NumPy."""
    header("Case", "Method", "First, s", "Warm, s", "Misfit over the truth's")
    for waves, count in (1, 50), (3, 2000):
        times, rng = np.linspace(0, 5, count), np.random.default_rng(waves)

        def curve(x, xp=jnp, times=times):
            size, decay, frequency = x.reshape(3, -1, 1)
            return (size * xp.exp(-decay * times[None]) * xp.sin(frequency * times[None])).sum(0)

        highs = np.repeat([3.0, 2.0, 12.0], waves)
        truth = highs * rng.uniform(0.2, 0.8, len(highs))
        observed = curve(truth, np) + 0.02 * rng.normal(size=count)
        prior = uq.Inputs({f"x{i}": uq.Uniform(0, high) for i, high in enumerate(highs)})

        def residual(x, curve=curve, observed=observed):
            return curve(x, np) - observed

        arguments = curve, prior, observed, uq.GaussianNoise(0.02), uq.LeastSquares()

        def ours(arguments=arguments):
            with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                return uq.calibrate(*arguments, key=0).optimum.point

        def peer(residual=residual, highs=highs):
            starts = highs * np.random.default_rng(0).random((32, len(highs)))
            fits = (optimize.least_squares(residual, x, bounds=(0, highs)) for x in starts)
            return min(fits, key=lambda fit: fit.cost).x

        for name, run in ("LeastSquares", ours), ("SciPy", peer):
            timing = timed(run)
            misfit = (residual(timing.result) ** 2).sum() / (residual(truth) ** 2).sum()
            row(
                f"{3 * waves} inputs, {count:,} points",
                name,
                timing.first,
                timing.warm,
                f"{misfit:.4f}",
            )


GROUPS = {
    "dram": dram,
    "nuts": nuts,
    "lotka-volterra": lotka_volterra,
    "references": references,
    "evidence": evidence,
    "least-squares": least_squares,
}
