"""Plots. Each returns a matplotlib figure: end a cell with it, or call its `savefig`."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np

from ..inference.posterior import Posterior
from ..problem import Array
from ..study import Study
from .canvas import COLOURS, GREY, LEGEND_BELOW, Figure, Posteriors, caption, ink, literal, require
from .curves import draw_data, grid_of
from .marginals import Marginal, names_in
from .search import draw_search, finished_runs, outlook
from .triangle import triangle

__all__ = ["chains", "convergence", "corner", "fit"]

MAX_STEPS = 300  # of a chain that are drawn: about one a pixel


def fit(post: Posterior, *, dataset: str | None = None) -> Figure:
    """The data, the best curve, the band that holds 95 % of new measurements, and the residuals.

    It shows every data set, or the one named.
    """
    require(post, Posterior, "fit")
    known = list(post.problem.datasets)
    if dataset is not None and dataset not in known:
        raise ValueError(f"dataset must be one of {known}, not {dataset!r}")
    names = known if dataset is None else [dataset]
    rows, columns = grid_of(post.problem, names)
    wide = columns > 1 or any(post.problem.datasets[name].likelihood.complex for name in names)
    figure = Figure(figsize=(9 if wide else 6.6, 1.2 + 3.4 * rows), layout="constrained")
    figure.flag({"": post})
    for name, curves in draw_data(figure, post.problem, names, "best fit", "95 % predictive band").items():
        prediction = post.predict(dataset=name)
        curves.show(prediction.best, prediction.residuals, prediction.predictive)
    return figure


def convergence(study: Study) -> Figure:
    """How good each call was, the basins found, the calls that remain, and where each parameter lay."""
    require(study, Study, "convergence")
    problem = study.problem
    runs, outcomes = finished_runs(study)
    if not len(runs):
        raise ValueError("the study has no finished run to plot: first call study.run(model, budget)")
    labels = [literal(caption(problem, name)) for name in problem.names]
    height = 0.6 + 0.18 * len(labels)
    figure = Figure(figsize=(6.2 + 0.07 * max(map(len, labels)), 3.5 + height), layout="constrained")
    search, places = figure.subplots(2, sharex=True, height_ratios=[2.7, height])
    verdict = "Done" if study.done else "Not done"  # asked first, as that brings the status up to date
    status = study.status
    draw_search(search, outcomes, status)
    search.set_title(": ".join(filter(None, [verdict, outlook(status)])), fontsize=10)
    figure.legend(**LEGEND_BELOW | {"ncols": 5, "columnspacing": 1})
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
    columns = 1 if len(names) <= 4 else 2 if len(names) <= 12 else 3
    rows = ceil(len(names) / columns)
    figure = Figure(figsize=(3.6 + 2.6 * columns, 0.9 + 1.2 * rows), layout="constrained")
    figure.flag({"": post})
    for index, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, index + 1)
        chain = post.chains[name]
        steps = np.arange(0, len(chain), 1 + len(chain) // MAX_STEPS)
        low, median, high = np.quantile(chain[steps], [0.16, 0.5, 0.84], axis=1)
        band = axes.fill_between(steps, low, high, color=GREY, alpha=0.3, lw=0, label="68 % of all")
        axes.set_prop_cycle(color=COLOURS)
        walkers = axes.plot(steps, chain[steps, :3], lw=0.7, label="single walkers")
        (middle,) = axes.plot(steps, median, color=ink(), lw=1.2, label="median of all")
        Marginal(name, {"": post}).put_on(axes.yaxis, letters=14)
        axes.set(xlabel="step" if index >= len(names) - columns else "", xmargin=0)
        axes.tick_params(labelsize=8)
    figure.legend(handles=[walkers[0], middle, band], **LEGEND_BELOW)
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
    true_values = _truths(truths, names, posts)
    return triangle(posts, [Marginal(name, posts, truth) for name, truth in zip(names, true_values)])


def _labelled(post: Any, others: Sequence[Posterior], labels: Sequence[str] | None) -> Posteriors:
    if isinstance(post, list | tuple) and post:
        others = [*post[1:], *others]
        post = post[0]
    given = dict(post) if isinstance(post, Mapping) else {"posterior 1" if others else "posterior": post}
    given |= {f"posterior {number}": other for number, other in enumerate(others, len(given) + 1)}
    for each in given.values() or [None]:
        require(each, Posterior, "corner")
    if labels is not None and (isinstance(labels, str) or not len(set(labels)) == len(labels) == len(given)):
        raise ValueError(f"labels must list a distinct name for each of the {len(given)} posteriors, not {labels!r}")
    return dict(zip(map(str, given if labels is None else labels), given.values()))


def _names(posts: Posteriors, names: Sequence[str] | None) -> list[str]:
    known = names_in(posts)
    if names is None:
        return known
    names = [names] if isinstance(names, str) else list(names)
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
