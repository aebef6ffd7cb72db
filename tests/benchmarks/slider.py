"""Time from a slider's move to its picture, over a bare matplotlib PNG redraw of the same figure.

Run `python tests/benchmarks/slider.py`. The exit code is 1 if a ratio is above 1.5.
"""

import sys
from io import BytesIO
from time import perf_counter

import numpy as np

import recon_kit as rk

LIMIT = 1.5


def timings(panel, moves=40):
    """Median seconds of both, taken in turns so that the machine's load affects them alike."""
    slider = next(iter(panel.sliders.values()))
    seconds = []
    for value in slider.value * np.linspace(1.001, 1.05, moves):
        picture = panel.image.value
        start = perf_counter()
        slider.value = value
        moved = perf_counter()
        panel.figure.savefig(BytesIO(), format="png")
        seconds.append((moved - start, perf_counter() - moved))
        assert panel.error is None and panel.image.value is not picture
    return np.median(seconds, axis=0)


def spectrum(channels):
    x = np.linspace(0, 1, channels)

    def model(p):
        return p["base"] + p["height"] * np.exp(-(((x - p["centre"]) / 0.2) ** 2))

    data = model({"base": 1, "height": 2, "centre": 0.5}) + np.random.default_rng(0).normal(0, 0.1, channels)
    return rk.Problem({"base": (0, 3), "height": (1, 4), "centre": (0.3, 0.7)}, data, x=x), model


def main():
    tutorial = rk.examples.tutorial()
    ratios = []
    cases = {"tutorial": (tutorial.problem, tutorial.model), "20,000 channels": spectrum(20_000)}
    for name, (problem, model) in cases.items():
        study = rk.Study(problem, None).run(model, 60, progress=False)
        for kind, source in {"model": model, "surrogate": study}.items():
            ours, bare = timings(rk.widgets.explore(problem, source, start=study.best))
            ratios.append(ours / bare)
            print(f"{name}, {kind}: {1e3 * ours:.0f} ms against {1e3 * bare:.0f} ms, ratio {ratios[-1]:.2f}")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
