"""Our own time: each public interface on a small and a large input, and the ratios that we hold to."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import emcee
import numpy as np
import pandas as pd

import recon_kit as rk

from .harness import Metered, print_table

SIGMA = 0.05
LEVEL = rk.Parameter(1e-3, 1, log=True)


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def damped_waves(d, channels, seed=0):
    """A smooth problem of any size: weights of d // 2 slow waves, each with its own decay. And its truth."""
    x, rng = np.linspace(0, 1, channels), np.random.default_rng(seed)
    bounds = {f"{'ak'[i % 2]}{i // 2}": [(0.5, 2 + i / 10), (0.2, 2 + i / 10)][i % 2] for i in range(d)}
    waves = [np.cos(2.3 * np.pi * i * x + i) for i in range(d // 2)]

    def model(p):
        return sum(p[f"a{i}"] * np.exp(-p[f"k{i}"] * x) * wave for i, wave in enumerate(waves))

    truth = {name: low + (high - low) * rng.uniform(0.2, 0.8) for name, (low, high) in bounds.items()}
    return rk.Problem(bounds, rng.normal(model(truth), SIGMA), rk.Gaussian(SIGMA), x=x), model, truth


def interfaces(d, channels):
    problem, model, _ = damped_waves(d, channels)
    with tempfile.TemporaryDirectory() as folder:
        path, metered = Path(folder, "runs.jsonl"), Metered(model)
        study = rk.Study(problem, path)
        times = {"run, per call": (seconds(study.run, metered, 300, progress=False) - metered.seconds) / metered.calls}
        times["open the journal"] = seconds(rk.Study, problem, path)
        times["posterior"] = seconds(study.posterior)
        post = study.posterior()
        for name, noise in {
            "unknown level": None,
            "floor and relative": rk.Gaussian(lambda f, c: np.hypot(c["c"], c["r"] * f), {"c": LEVEL, "r": LEVEL}),
            "correlated": rk.Gaussian(LEVEL, correlation=rk.Parameter(1e-6, 0.1, log=True)),
            "StudentT": rk.StudentT(LEVEL),
        }.items():
            times[f"posterior and evidence, {name}"] = seconds(study.reuse(problem.replace(noise=noise)).posterior)
        times["sample, exact model"] = seconds(rk.sample, problem, model, vectorized=True)
        times["predict"] = seconds(post.predict)
        for name, subject in {"fit": post, "chains": post, "corner": post, "convergence": study}.items():
            times[f"plot.{name}"] = seconds(lambda: getattr(rk.plot, name)(subject).png())  # noqa: B023
        times["report"] = seconds(rk.report, post, Path(folder, "report.html"))
        times["widgets.explore"] = seconds(rk.widgets.explore, problem, study)
        times["widgets.monitor"] = seconds(rk.widgets.monitor, study, model, 300)
        times["widgets.what_if"] = seconds(rk.widgets.what_if, study)
        for _ in range(2):  # the second time round, the point is not one that `run` had chosen already
            times["ask"] = seconds(study.ask)
            run = study.pending[0]
            times["tell"] = seconds(study.tell, run.id, model(run.params))
        try:
            times["sobol"] = seconds(rk.sobol, study.run(model, 300, goal="explore", progress=False))
        except ValueError:
            times["sobol"] = np.nan
    return times


def each_interface():
    sizes = [(2, 30), (10, 2000)]
    table = pd.DataFrame({f"{d} parameters, {k} channels": interfaces(d, k) for d, k in sizes})
    print_table(table.map("{:.3f}".format).rename_axis("seconds").reset_index().to_dict("records"))


def whole_job(channels, relative):
    problem, model, _ = damped_waves(6, channels)
    if relative:
        problem = problem.replace(noise=rk.Gaussian(lambda f, c: np.hypot(c["c"], 0.01 * f), {"c": LEVEL}))
    study = rk.Study(problem, None)
    spent = seconds(lambda: study.run(model, 200, progress=False).posterior())
    memory = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024  # Linux only
    return {"channels": channels, "calls": len(study.runs), "seconds": round(spent, 1), "peak MB": round(memory)}


def channels():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:  # for each one's own memory
        print_table(
            [
                {"sigma": "depends on f" if relative else "known", **pool.submit(whole_job, k, relative).result()}
                for relative in (False, True)
                for k in (2000, 20_000)
            ]
        )


def stored_runs():
    rows = []
    for count in (200, 2000):
        (problem, model, _), rng = damped_waves(6, 200), np.random.default_rng(0)
        study = rk.Study(problem, None)
        for point in rng.random((count, 6)):
            study.add(params := problem.space.params(point), model(params))
        times = []
        for _ in range(6):
            times.append(seconds(study.ask))
            study.tell((run := study.pending[0]).id, model(run.params))
        rows.append(
            {"stored runs": count, "first ask": f"{times[0]:.2f}", "mean of 5 more": f"{np.mean(times[1:]):.2f}"}
        )
    print_table(rows)


def twenty_parameters():
    """Scored against a chain on the exact model."""
    rows, levels = [], [0.16, 0.5, 0.84, 0.025, 0.975]
    for seed in range(3):
        problem, model, _ = damped_waves(20, 2000, seed)
        study = rk.Study(problem, None, seed=seed)
        spent, post = seconds(study.run, model, 200, progress=False), study.posterior(20_000)
        exact = rk.sample(problem, model, ess=20_000, vectorized=True).samples
        errors = ((post.samples.quantile(levels) - exact.quantile(levels)).abs() / exact.std()).to_numpy()
        scores = {"error": f"{errors[:3].max():.2f}", "tail error": f"{errors[3:].max():.2f}"}
        rows.append({"calls": post.calls, "converged": post.converged, **scores, "seconds": f"{spent:.0f}"})
    print_table(rows)


def sampler(repeats=16):
    """Effective samples a second, by each one's own estimate and by the scatter of the means of repeats."""
    example = rk.examples.tutorial()
    problem, names = example.problem, list(example.problem.parameters)
    low, high = np.array([[p.low, p.high] for p in problem.parameters.values()]).T
    precision = np.linalg.inv([[0.5, -0.01], [-0.01, 0.5]])

    def log_p(x):
        f = example.model(dict(zip(names, x.clip(low, high).T[:, :, None])))
        sigma, off = np.hypot(np.exp(x[:, 5:6]), np.exp(x[:, 6:]) * f), x[:, 1:3] - [2.25, -2]
        prior = ((off @ precision) * off).sum(axis=1) + (x[:, 5] + 5) ** 2 + (x[:, 6] + 4) ** 2
        value = -(((problem.data - f) / sigma) ** 2 / 2 + np.log(sigma)).sum(axis=1) - prior / 2
        return np.where(((x > low) & (x < high)).all(axis=1), value, -np.inf)

    results = {"recon_kit": [], "emcee": []}
    for seed in range(repeats):
        start = time.perf_counter()
        post = rk.sample(problem, example.model, ess=20_000, seed=seed, vectorized=True)
        spent, samples = time.perf_counter() - start, post.samples
        results["recon_kit"].append((spent, post.summary().sampler_share.max() ** -2, samples.mean()))
        # emcee starts in the true posterior, and so is spared its burn-in.
        peer, first = emcee.EnsembleSampler(32, 7, log_p, vectorize=True), samples.sample(32, random_state=seed)
        state = emcee.State(first.to_numpy(), random_state=np.random.RandomState(seed).get_state())
        spent = seconds(peer.run_mcmc, state, 20_000)
        results["emcee"].append((spent, 640_000 / peer.get_autocorr_time(tol=0).max(), peer.get_chain().mean((0, 1))))
    rows = []
    for name, runs in results.items():
        spent, own, means = (np.array(column) for column in zip(*runs))
        scatter = (samples.var().to_numpy() / means.var(axis=0, ddof=1)).min()
        rates = {"ESS/s, own estimate": own.mean() / spent.mean(), "ESS/s, from repeats": scatter / spent.mean()}
        rows.append({"sampler": name, "seconds": f"{spent.mean():.2f}", **{k: round(v) for k, v in rates.items()}})
    print_table(rows)


def imports():
    rows = []
    dependencies = "numpy, scipy.linalg, scipy.optimize, scipy.stats, george, emcee"
    for modules in (dependencies, "recon_kit", "recon_kit; recon_kit.Study"):
        code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
        best = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
        rows.append({"import": modules, "seconds": f"{best:.3f}"})
    print_table(rows)


def main():
    # `channels` goes first, as its processes inherit this one's peak memory.
    parts = {f.__name__: f for f in (channels, imports, each_interface, stored_runs, twenty_parameters, sampler)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
