"""SIGKILL a process that reconstructs the tutorial problem on a journal, again and again, then let it end.

A run counts as finished once the study has reported it. A call that was under way may be made again.
"""

import multiprocessing
import signal
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import recon_kit as rk

from .harness import make_parser, print_table, run_all
from .posterior import FULL_BUDGET, SCORING_ESS
from .suite import is_right, posterior_case, score

NAME = "mgh17_noisy_0"
CALL_SECONDS = 0.05


def work(path, seed, pipe):
    """Send None on starting, and then the number of finished runs as it grows."""
    case = posterior_case(NAME)

    def model(p):
        time.sleep(CALL_SECONDS)
        return case.model(p)

    def report(status):
        if status.calls > stored:  # the check for an edited model reports too
            pipe.send(status.calls)

    pipe.send(None)
    study = rk.Study(case.problem, path, seed=seed)
    stored = len(study.journal.finished)
    study.run(model, FULL_BUDGET, progress=report)


def kill_one(path, seed, rng):
    """Whether the kill met a living process, and the number of runs that it had reported."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(path, seed, theirs))
    process.start()
    if not ours.poll(120):
        raise RuntimeError("the process did not start")
    ours.recv()
    if rng.random() < 0.5:  # timed from the first result, or most kills would strike while the study resumes
        ours.poll(5)
    time.sleep(rng.uniform(0, 4 * CALL_SECONDS))
    process.kill()
    process.join()
    if process.exitcode > 0:
        raise RuntimeError("the study failed by itself: see its traceback above")
    reported = 0
    while ours.poll():
        reported = ours.recv()
    return process.exitcode == -signal.SIGKILL, reported


def survive(kills, seed):
    case, rng = posterior_case(NAME), np.random.default_rng([seed, 1])
    known, lost, struck = set(), 0, 0
    with TemporaryDirectory() as folder:
        path = Path(folder) / "runs.jsonl"
        for _ in range(kills):
            alive, reported = kill_one(path, seed, rng)
            runs = rk.Study(case.problem, path).runs.query("status == 'ok'")
            stored = set(runs[list(case.problem.names)].itertuples(name=None))
            lost += max(len(known - stored), reported - len(stored))
            known, struck = stored, struck + alive
        study = rk.Study(case.problem, path, seed=seed).run(case.model, FULL_BUDGET, progress=False)
        post = study.posterior(SCORING_ESS)
    errors = score(case, post.samples)
    return {
        "struck": struck,
        "runs at the last kill": len(known),
        "lost": lost,
        "calls": post.calls,
        "error": round(errors[0], 2),
        "converged": bool(post.converged),
        "right": is_right(*errors),
    }


def main():
    parser = make_parser(__doc__, [NAME], seeds=1)
    parser.add_argument("--kills", type=int, default=50, help="of each study (default: %(default)s)")
    options = parser.parse_args()
    results = run_all(survive, [dict(kills=options.kills, seed=s) for s in range(options.seeds)], options)
    print_table(results.to_dict("records"))


if __name__ == "__main__":
    main()
