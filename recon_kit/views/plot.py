"""Plots. Each returns a matplotlib figure: end a cell with it, or call its `savefig`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from ..inference.posterior import Posterior
from ..problem import Array
from ..study import Study
from .canvas import BELOW, BLUE, COLOURS, VERMILION, Figure, Posteriors, caption, literal, require
from .curves import Curves
from .marginals import TRUTH, Marginal, colour, estimate, keys, names_in

__all__ = ["chains", "convergence", "corner", "fit"]


def fit(post: Posterior) -> Figure:
    """The data, the best curve, the band that holds 95 % of new measurements, and the residuals."""
    require(post, Posterior, "fit")
    figure = Figure(figsize=(9 if np.iscomplexobj(post.problem.data) else 6.6, 4.6), layout="constrained")
    figure.flag({"": post})
    prediction = post.predict()
    curves = Curves(figure, post.problem, "best fit", "95 % predictive band")
    curves.show(prediction.best, prediction.residuals, prediction.predictive)
    return figure


def draw_search(axes: Any, study: Study) -> Any:
    """Each call's distance from the best. Returns the finished runs, whose last column is the cost."""
    runs = study.runs
    status = runs.columns[len(study.journal.names)]  # by place, as a parameter may have taken its name
    runs = runs[runs[status] != "pending"]
    costs, calls = runs.iloc[:, -1].astype(float).replace(np.inf, np.nan), np.arange(1, len(runs) + 1)
    above = (costs - costs.min()).to_numpy()
    axes.set_yscale("symlog", linthresh=1, linscale=0.7)
    axes.plot(calls, above, "o", color="0.55", ms=3, label="each call")
    axes.step(calls, np.fmin.accumulate(above), where="post", color=BLUE, label="best so far")
    if len(failed := calls[runs[status] == "failed"]):
        top = axes.get_xaxis_transform()
        axes.plot(failed, [0.96] * len(failed), "x", color=VERMILION, transform=top, label="failed")
    axes.set(xlim=(0, len(runs) + 1), ylim=(-0.3, 3 * np.fmax.reduce(above, initial=1)))
    axes.set_ylabel("−log posterior\nabove the best")
    axes.locator_params("x", integer=True)
    axes.locator_params("y", numticks=7)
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
    labels = [literal(caption(problem, name)) for name in problem.names]
    extent = (0.5, len(runs) + 0.5, len(labels) - 0.5, -0.5)
    image = places.imshow(problem.to_unit(runs).T, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none")
    places.set_yticks(range(len(labels)), labels, fontsize=9)
    places.set_xlabel("simulator call")
    bar = figure.colorbar(image, aspect=8, pad=0.02)
    bar.set_ticks([0, 1], labels=["lower\nbound", "upper\nbound"], fontsize=8)
    return figure


def chains(post: Posterior, *, names: Sequence[str] | None = None) -> Figure:
    """Three walkers' paths, over the median and the 68 % band of all walkers, which should stay level."""
    require(post, Posterior, "chains")
    names = _names({"": post}, names)
    columns = 1 + (len(names) > 4) + (len(names) > 12)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(3.6 + 2.6 * columns, 0.9 + 1.2 * rows), layout="constrained")
    figure.flag({"": post})
    for index, name in enumerate(names):
        axes, chain = figure.add_subplot(rows, columns, index + 1), post.chains[name]
        steps = np.arange(0, len(chain), 1 + len(chain) // 300)
        low, median, high = np.quantile(chain[steps], [0.16, 0.5, 0.84], axis=1)
        band = axes.fill_between(steps, low, high, color="0.85", lw=0, label="68 % of all")
        axes.set_prop_cycle(color=COLOURS)
        walkers = axes.plot(steps, chain[steps, :3], lw=0.7, label="single walkers")
        (middle,) = axes.plot(steps, median, color="black", lw=1.2, label="median of all")
        Marginal(name, {"": post}).put_on(axes.yaxis)
        axes.set(xlabel="step" if index >= len(names) - columns else "", xmargin=0)
        axes.tick_params(labelsize=8)
    figure.legend(handles=[walkers[0], middle, band], **BELOW)
    return figure


def corner(
    post: Posterior | Sequence[Posterior] | Posteriors,
    *others: Posterior,
    truths: Mapping[str, float] | Sequence[float | None] | None = None,
    labels: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """Marginals and pairs of one or more posteriors, with contours that hold 68 and 95 %.

    `labels` name the posteriors in the legend, as the keys of a dict of them do. `names` picks parameters and
    derived quantities. Titles give the first posterior's median and 68 % interval.
    """
    posts = _labelled(post, others, labels)
    names = _names(posts, names)
    marginals = [Marginal(name, posts, truth) for name, truth in zip(names, _truths(truths, names, posts))]
    figure = _triangle(marginals)
    truth = [Line2D([], [], **TRUTH)] if any(np.isfinite(x.truth) for x in marginals) else []
    several_modes = len(next(iter(posts.values())).modes) > 1
    notes = "\n".join(["contours: 68 and 95 %"] * (len(names) > 1) + ["titles pool all modes"] * several_modes)
    first: Any = figure.axes[0]  # the legend goes into the empty half of the square, or beside a single histogram
    place = "upper right" if len(names) > 1 else "upper left"
    first.legend(handles=keys(posts) + truth, title=notes, frameon=False, loc=place, bbox_to_anchor=(len(names), 1))
    _make_room(figure, headroom=0 if all(post.converged for post in posts.values()) else 0.4)
    figure.flag(posts)
    return figure


def _triangle(marginals: list[Marginal]) -> Figure:
    """Histograms on the diagonal and contours below it, on a figure that has no margins yet."""
    count = len(marginals)
    side = float(np.clip(8.4 / count, 1.05, 3)) * count
    figure = Figure(figsize=(side, side), dpi=min(100, 1450 / side))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.07, hspace=0.07)
    for row, column in zip(*np.tril_indices(count)):
        x, y = marginals[column], marginals[row]
        axes = figure.add_subplot(count, count, int(row * count + column + 1))
        x.put_on(axes.xaxis, labelled=row == count - 1)
        if row == column:
            x.draw(axes)
            _title(axes, x)
        else:
            y.put_on(axes.yaxis, labelled=column == 0)
            x.draw_against(axes, y)
    for axes in figure.axes[-count:]:
        axes.tick_params(axis="x", labelrotation=45)
    figure.axes[0].set_ylabel("density", fontsize=9)
    figure.align_xlabels(figure.axes[-count:])
    figure.align_ylabels([axes for axes in figure.axes[1:] if axes.get_ylabel()])
    return figure


def _title(axes: Any, marginal: Marginal) -> None:
    first = min(marginal.samples)
    median, errors = estimate(*np.quantile(marginal.samples[first], [0.16, 0.5, 0.84]))
    ink = "black" if list(marginal.samples) == [0] else colour(first)  # says whose figures these are
    title = f"{caption(marginal.problem, marginal.name, median)}\n{errors}"
    axes.set_title(literal(title), fontsize=9, loc="left", y=1, color=ink)


def _make_room(figure: Figure, headroom: float) -> None:
    """Grow a figure around its labels, in inches. A layout engine would pull the axes apart for the titles."""
    side = figure.get_figwidth()
    rim = [axes for axes in figure.axes if axes.get_xlabel() or axes.get_ylabel() or axes.get_title("left")]
    box = Bbox.union([axes.get_tightbbox() or axes.bbox for axes in rim])
    left, bottom, right, top = np.divide(box.extents, figure.dpi) + np.array([-0.1, -0.1, 0.1, 0.1 + headroom])
    width, height = right - left, top - bottom
    figure.set_size_inches(width, height)
    figure.subplots_adjust(-left / width, -bottom / height, (side - left) / width, (side - bottom) / height)


def _labelled(post: Any, others: Sequence[Posterior], labels: Sequence[str] | None) -> Posteriors:
    post, *others = [*post, *others] if isinstance(post, list | tuple) and post else [post, *others]
    given = dict(post) if isinstance(post, Mapping) else {"posterior 1" if others else "posterior": post}
    given |= {f"posterior {number}": other for number, other in enumerate(others, len(given) + 1)}
    for each in given.values() or [None]:
        require(each, Posterior, "corner")
    if labels is not None and (isinstance(labels, str) or not len(set(labels)) == len(labels) == len(given)):
        raise ValueError(f"labels must list a distinct name for each of the {len(given)} posteriors, not {labels!r}")
    return dict(zip(map(str, given if labels is None else labels), given.values()))


def _names(posts: Posteriors, names: Sequence[str] | None) -> list[str]:
    known = names_in(posts)
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(known):
        raise ValueError(f"names must be some of {known}, not {names}")
    return names


def _truths(truths: Any, names: list[str], posts: Posteriors) -> Array:
    """One for each name, and NaN where there is none."""
    truths = {} if truths is None else truths
    if hasattr(truths, "keys"):
        if len(truths) and set(truths.keys()).isdisjoint(names_in(posts)):
            raise ValueError(f"truths names {list(truths.keys())}, but the parameters are {names}")
        truths = [truths.get(name) for name in names]
    if len(truths) != len(names):
        raise ValueError(f"truths must be a dict, or hold one value for each of {names}")
    return np.nan_to_num(np.array(truths, dtype=float), nan=np.nan, posinf=np.nan, neginf=np.nan)
