"""What the benchmark scripts share: options, the process pool, counting calls, and tables."""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from tqdm import tqdm


def make_parser(description, choices, seeds=10, first_seed=False):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=seeds, help="runs of each (default: %(default)s)")
    if first_seed:
        parser.add_argument("--first-seed", type=int, default=0, metavar="SEED", help="(default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=choices, metavar="NAME", help="any of: %(choices)s")
    parser.add_argument("--jobs", type=int, default=1, help="processes, with one BLAS thread each")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the raw results as JSON")
    return parser


def seed_range(options):
    return range(options.first_seed, options.first_seed + options.seeds)


def run_all(function, tasks, options):
    """A DataFrame with a row for each task: its keywords, and the dict that `function` makes of them."""
    # Fresh processes read these as they load BLAS.
    os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    rows = []
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(function, **task) for task in tasks]
        for task, future in zip(tasks, tqdm(futures, disable=None, leave=False)):
            try:
                rows.append(task | future.result())
            except Exception as error:
                error.add_note(f"in the run {task}")
                raise
            if options.save:  # after each run, so that an interrupt keeps the finished ones
                options.save.write_text(json.dumps(rows, indent=1))
    finally:
        pool.shutdown(cancel_futures=True)
    return pd.DataFrame(rows)


class Metered:
    """A function that counts its calls and the seconds spent in them."""

    def __init__(self, function):
        self.function, self.calls, self.seconds = function, 0, 0.0

    def __call__(self, argument):
        self.calls += 1
        start = time.perf_counter()
        try:
            return self.function(argument)
        finally:
            self.seconds += time.perf_counter() - start


def print_table(rows):
    """Print dicts with the same keys as a Markdown table."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()
