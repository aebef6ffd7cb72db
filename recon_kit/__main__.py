"""`python -m recon_kit`: the tutorial problem, from its bounds to its corner plot."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import recon_kit as rk


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    parser = argparse.ArgumentParser(
        prog="python -m recon_kit",
        description="Reconstruct the tutorial problem (two exponentials, with an unknown error model), "
        "print the verdict and the estimates, and save the corner plot.",
        epilog="The exit code is 0 if the posterior has converged, and 1 if not.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--budget", type=int, default=200, help="the most simulator calls to spend")
    parser.add_argument("--seed", type=int, default=0, help="of the search and the sampler")
    parser.add_argument("--output", type=Path, default="corner.png", help="a .png, .pdf or .svg file")
    options = parser.parse_args(arguments)
    example = rk.examples.tutorial()
    if options.budget < (least := len(example.problem.names) + 1) or options.seed < 0:
        parser.error(f"--budget must be at least {least}, and --seed at least 0")
    if options.output.suffix.lower() not in (".png", ".pdf", ".svg") or not options.output.parent.is_dir():
        parser.error("--output must be a .png, .pdf or .svg file in a folder that exists")
    post = rk.Study(example.problem, None, seed=options.seed).run(example.model, options.budget).posterior()
    print(f"\n{post}")
    rk.plot.corner(post, truths=example.truth).savefig(options.output)
    print(f"Saved the corner plot, with the true values, as {options.output.resolve()}")
    return 0 if post.converged else 1


if __name__ == "__main__":
    sys.exit(main())
