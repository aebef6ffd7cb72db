"""Wall time to a right posterior of the tutorial problem, with a model that sleeps.

Seconds are medians, and include the workers' start and the sampling. "dask" has four workers on a local
cluster, one of which is killed during the tenth call; no run may fail or stay pending.
"""

import os
import signal
import time
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import recon_kit as rk

from .harness import make_parser, print_table, run_all
from .posterior import FULL_BUDGET, SCORING_ESS
from .suite import is_right, posterior_case, score

WORKERS = {"1": 1, "4": 4, "8": 8, "dask": 4}


@contextmanager
def local_cluster(workers):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": workers, "threads_per_worker": 1}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def reconstruct(setup, sleep, seed):
    case = posterior_case("mgh17_noisy_0")
    cluster = local_cluster(WORKERS[setup]) if setup == "dask" else nullcontext()
    with TemporaryDirectory() as folder, cluster as executor:
        fuse = Path(folder) / "fuse"

        def model(p):
            time.sleep(sleep)
            try:
                fuse.unlink()  # succeeds in just one worker
            except FileNotFoundError:
                i = np.arange(33)  # written out, so that workers need not import the examples
                return p["b1"] + p["b2"] * np.exp(-i * p["b4"]) + p["b3"] * np.exp(-i * p["b5"])
            os.kill(os.getpid(), signal.SIGKILL)

        def progress(status):
            if executor and status.calls == 9:
                fuse.touch()

        start, study = time.perf_counter(), rk.Study(case.problem, Path(folder) / "runs.jsonl", seed=seed)
        study.run(model, FULL_BUDGET, workers=WORKERS[setup], executor=executor, progress=progress)
        post = study.posterior(SCORING_ESS)
        seconds, lost = time.perf_counter() - start, int((study.runs.status != "ok").sum())
        assert not fuse.exists(), "no worker was killed"
    right = post.converged and is_right(*score(case, post.samples))
    return {"seconds": seconds, "calls": post.calls, "lost": lost, "right": bool(right)}


def main():
    parser = make_parser(__doc__, list(WORKERS), seeds=3)
    parser.add_argument("--sleep", type=float, default=2, help="seconds a call (default: %(default)s)")
    options = parser.parse_args()
    grid = product(options.only or WORKERS, range(options.seeds))
    results = run_all(reconstruct, [dict(setup=w, sleep=options.sleep, seed=s) for w, s in grid], options)
    serial = results.seconds[results.setup == "1"].median()
    print_table(
        [
            {
                "workers": setup,
                "right": f"{runs.right.sum()}/{len(runs)}",
                "calls": f"{runs.calls.median():g}",
                "lost": runs.lost.sum(),
                "seconds": f"{runs.seconds.median():.1f}",
                "speed-up": f"{serial / runs.seconds.median():.1f}",
            }
            for setup, runs in results.groupby("setup", sort=False)
        ]
    )


if __name__ == "__main__":
    main()
