"""Plots. Each returns a matplotlib figure: end a cell with it, or call its `savefig`."""

from collections.abc import Mapping, Sequence
from itertools import combinations, cycle
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..driver.study import Study
from ..samplers.posterior import Posterior
from .canvas import BLUE, COLOURS, VERMILION, Figure, caption, legend, literal, require
from .curves import Curves
from .marginals import Scale, contours, draw_marginals, estimate, names_in, varies

__all__ = ["chains", "convergence", "corner", "fit"]
TRUTH: dict[str, Any] = {"color": "black", "lw": 0.8, "ls": "--"}
NOT_CONVERGED = "NOT CONVERGED: do not quote these numbers"


def _figure(post: Posterior, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    if not post.converged:
        figure.warn(NOT_CONVERGED)
    return figure


def _names(posts: Sequence[Posterior], names: Sequence[str] | None) -> list[str]:
    known = names_in(posts)
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(known):
        raise ValueError(f"names must be some of {known}, not {names}")
    return names


def fit(post: Posterior) -> Figure:
    """The data, the best curve, the band that holds 95 % of new measurements, and the residuals."""
    require(post, Posterior, "fit")
    figure, prediction = _figure(post, 9 if np.iscomplexobj(post.problem.data) else 6.6, 4.6), post.predict()
    curves = Curves(figure, post.problem, "best fit", "95 % predictive band")
    curves.show(prediction.best, prediction.residuals, prediction.predictive)
    return figure


def draw_search(axes: Any, study: Study) -> Any:
    """Each call's distance from the best. Returns the finished runs, whose last column is the cost."""
    runs = study.runs
    status = runs.iloc[:, len(study.journal.names)]
    runs, failed = runs[status != "pending"], (status[status != "pending"] == "failed").to_numpy()
    costs, calls = runs.iloc[:, -1].to_numpy(float), np.arange(1, len(runs) + 1)
    costs = np.where(np.isfinite(costs), costs, np.nan)
    above = costs - np.fmin.reduce(costs, initial=np.inf)
    axes.set_yscale("symlog", linthresh=1, linscale=0.7)
    axes.plot(calls, above, "o", color="0.55", ms=3, label="each call")
    axes.step(calls, np.fmin.accumulate(above), where="post", color=BLUE, label="best so far")
    if failed.any():
        top = axes.get_xaxis_transform()
        axes.plot(calls[failed], [0.96] * failed.sum(), "x", color=VERMILION, transform=top, label="failed")
    axes.set(xlabel="simulator call", ylabel="−log posterior above the best", xlim=(0, len(runs) + 1))
    axes.set_ylim(-0.3, 3 * np.fmax.reduce(above, initial=1))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.get_major_locator().set_params(numticks=7)
    axes.legend(fontsize=8, loc="best")
    return runs


def convergence(study: Study) -> Figure:
    """How good each call was, and where between its bounds each parameter lay."""
    require(study, Study, "convergence")
    problem, height = study.problem, 0.6 + 0.18 * len(study.problem.names)
    figure = Figure(figsize=(6.6, 3.2 + height), layout="constrained")
    search, places = figure.subplots(2, sharex=True, height_ratios=[2.7, height])
    runs = draw_search(search, study)
    if not len(runs):
        raise ValueError("the study has no finished run to plot: first call study.run(model, budget)")
    rows = np.arange(len(problem.names))
    edges = np.arange(len(runs) + 1) + 0.5, np.arange(len(rows) + 1) - 0.5
    mesh = places.pcolormesh(*edges, problem.to_unit(runs).T, vmin=0, vmax=1, cmap="viridis", rasterized=True)
    places.set_yticks(rows, [literal(caption(problem, name)) for name in problem.names], fontsize=9)
    places.set(xlabel="simulator call", ylim=(len(rows) - 0.5, -0.5))
    search.set_xlabel("")
    bar = figure.colorbar(mesh, ax=places, aspect=8, pad=0.02)
    bar.set_ticks([0, 1], labels=["lower\nbound", "upper\nbound"], fontsize=8)
    return figure


def chains(post: Posterior, *, names: Sequence[str] | None = None) -> Figure:
    """Three walkers' paths, over the median and the 68 % band of all walkers, which should stay level."""
    require(post, Posterior, "chains")
    names = _names([post], names)
    columns = 1 + (len(names) > 4) + (len(names) > 12)
    rows = -(-len(names) // columns)
    figure = _figure(post, 3.6 + 2.6 * columns, 0.9 + 1.2 * rows)
    for index, name in enumerate(names):
        axes, chain = figure.add_subplot(rows, columns, index + 1), post.chains[name]
        steps = np.arange(0, len(chain), 1 + len(chain) // 300)
        low, median, high = np.quantile(chain[steps], [0.16, 0.5, 0.84], axis=1)
        band = axes.fill_between(steps, low, high, color="0.85", lw=0)
        axes.set_prop_cycle(color=COLOURS)
        walkers = axes.plot(steps, chain[steps, :3], lw=0.7)
        (middle,) = axes.plot(steps, median, color="black", lw=1.2)
        Scale.of(name, [post]).apply(axes.yaxis)
        axes.set(xlabel="step" * (index >= len(names) - columns), xmargin=0)
        axes.tick_params(labelsize=8)
    legend(figure, [(walkers[0], "single walkers"), (middle, "median of all"), (band, "68 % of all")])
    return figure


def corner(
    post: Posterior | Sequence[Posterior] | Mapping[str, Posterior],
    *others: Posterior,
    truths: Mapping[str, float] | Sequence[float | None] | None = None,
    labels: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """Marginals and pairs of one or more posteriors, with contours that hold 68 and 95 %.

    `labels` name the posteriors in the legend, as the keys of a dict of them do. `names` picks parameters and
    derived quantities. Titles give the first posterior's median and 68 % interval.
    """
    if isinstance(post, Mapping):
        labels = labels or [*map(str, post), *["other"] * len(others)]
        post = list(post.values())
    posts: list[Any] = [*(post if isinstance(post, list | tuple) else [post]), *others]
    for each in posts or [None]:
        require(each, Posterior, "corner")
    if labels is not None and (isinstance(labels, str) or len(labels) != len(posts)):
        raise ValueError(f"labels must list one name for each of the {len(posts)} posteriors, not {labels!r}")
    names = _names(posts, names)
    truth = _truths(truths, names, posts)
    scales = [Scale.of(name, posts, value) for name, value in zip(names, truth)]
    figure, grid = _grid(posts, names, scales, truth)
    for each, colour in zip(posts, cycle(COLOURS)):
        shown = [i for i, name in enumerate(names) if name in each.chains and varies(each[name])]
        for i, j in combinations(shown, 2):
            samples = np.array([each[names[i]], each[names[j]]])
            contours(grid[j, i], samples, [scales[i].log, scales[j].log], colour, filled=each is posts[0])
    for i, name in enumerate(names):
        first, colour = next(pair for pair in zip(posts, cycle(COLOURS)) if name in pair[0].chains)
        median, errors = estimate(*np.quantile(first[name], [0.16, 0.5, 0.84]))
        unit = getattr(first.problem.parameters.get(name), "unit", "")
        title = f"{caption(first.problem, name, unit=False)} = {median} {unit}".rstrip() + f"\n{errors}"
        grid[i, i].set_title(literal(title), fontsize=9, loc="left", color=colour if posts[1:] else "black")
    _legend(figure, posts, labels, any(value is not None for value in truth), len(names))
    return figure


def _truths(truths: Any, names: list[str], posts: list[Posterior]) -> list[float | None]:
    truths = {} if truths is None else truths
    if not hasattr(truths, "keys"):
        if len(truths) != len(names):
            raise ValueError(f"truths must be a dict, or hold one value for each of {names}")
        truths = dict(zip(names, truths))
    if len(truths) and set(truths.keys()).isdisjoint(names_in(posts)):
        raise ValueError(f"truths names {list(truths.keys())}, but the parameters are {names}")
    values = np.array([truths.get(name) for name in names], dtype=float)
    return [float(value) if np.isfinite(value) else None for value in values]


def _grid(posts: list[Posterior], names: list[str], scales: list[Scale], truth: Any) -> tuple[Figure, Any]:
    """The triangle of axes, with histograms and truths."""
    count = len(names)
    side = float(np.clip(8.4 / count, 1.05, 3)) * count
    longest = max(len(scale.text(end)) for scale in scales for end in (scale.low, scale.high))
    label = 0.1 + 0.17 * max(len(scale.label.splitlines()) for scale in scales)  # inches, like what follows
    margin = 0.15 + 0.065 * longest + label
    titles = [0.075 * (len(s.label) + longest + 2) - side * (1 - i / count) for i, s in enumerate(scales)]
    right = max(0.7 + 1.3 * (count == 1), *titles)
    top = 0.55 + 0.4 * (not all(post.converged for post in posts))
    width, height = margin + side + right, margin + side + top
    figure = Figure(figsize=(width, height), dpi=min(100, 1600 / width))
    figure.subplots_adjust(
        margin / width, margin / height, 1 - right / width, 1 - top / height, wspace=0.07, hspace=0.07
    )
    grid: Any = figure.subplots(count, count, squeeze=False)
    for axes in grid[np.triu_indices(count, 1)]:
        axes.remove()
    for i, (name, scale) in enumerate(zip(names, scales)):
        draw_marginals(grid[i, i], name, posts, scale)
        if truth[i] is not None:
            for line in [*(axes.axvline for axes in grid[i:, i]), *(axes.axhline for axes in grid[i, :i])]:
                line(truth[i], **TRUTH)
        for j in range(i, count):
            scale.apply(grid[j, i].xaxis, labelled=j == count - 1)
        for j in range(i):
            scale.apply(grid[i, j].yaxis, labelled=j == 0)
        grid[-1, i].tick_params(axis="x", labelrotation=45)
        grid[-1, i].xaxis.set_label_coords(0.5, -(margin - label) * count / side)
        grid[i, 0].yaxis.set_label_coords(-(margin - label) * count / side, 0.5)
    grid[0, 0].set_ylabel("density")
    grid[0, 0].yaxis.set_label_coords(-0.1 * count / side, 0.5)
    return figure, grid


def _legend(figure: Figure, posts: list[Posterior], labels: Any, truth: bool, count: int) -> None:
    labels = labels or [f"posterior {i + 1}" if posts[1:] else "posterior" for i in range(len(posts))]
    keys = [
        (Line2D([], [], color=colour), str(label) if post.converged else f"{label} (not converged)")
        for post, label, colour in zip(posts, labels, cycle(COLOURS))
    ]
    keys += [(Line2D([], [], **TRUTH), "truth")] * truth
    notes = ["contours: 68 and 95 %"] * (count > 1) + ["titles pool all modes"] * (len(posts[0].modes) > 1)
    place = (1, 1 - 0.9 / figure.get_figheight())
    legend(figure, keys, title="\n".join(notes), loc="upper right", bbox_to_anchor=place)
    if failed := [str(label) for post, label in zip(posts, labels) if not post.converged]:
        figure.warn(f"NOT CONVERGED: {', '.join(failed)}" if posts[1:] else NOT_CONVERGED)
