"""A dataset's statistics as one figure."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rawdet_hf.reports.tables import printable
from rawdet_hf.utils.files import write_picture

Group = dict[str, Any]
Distribution = tuple[np.ndarray, np.ndarray]  # values, and how often each occurs
MAX_GROUPS = 10
MAX_CLASSES = 80
_BRIGHTNESS_TITLES = {"raw": "mean RAW signal, in stops from white", "srgb": "mean grey value of the sRGB picture"}
# Users' names stay text: a dollar sign starts no formula.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def plot_statistics(statistics: Group, path: Path) -> None:
    """Boxes per class, their centres, and a row of distributions for the conditions and for the sensors."""
    kinds = [kind for kind in ("condition", "sensor") if statistics[f"per_{kind}"]] or ["split"]
    panels: dict[str, Callable[[Group], Distribution]] = {
        "boxes in an image": partial(_counted, "images_by_box_count"),
        "classes in an image": partial(_counted, "images_by_class_count"),
        "√(box area ÷ image area)": _relative_sizes,
        **{_BRIGHTNESS_TITLES[config]: partial(_brightness, config) for config in statistics["brightness"]},
    }
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.4 * len(panels) + 2.5, 4.5 + 3.2 * len(kinds)), layout="constrained")
        top, *rows = figure.subfigures(1 + len(kinds), height_ratios=[4.5] + [3.2] * len(kinds), squeeze=False)[:, 0]
        classes, centres = top.subplots(1, 2, width_ratios=[2.6, 1])
        _plot_classes(classes, statistics["per_class"])
        _plot_centres(centres, statistics["centres"])
        for row, kind in zip(rows, kinds, strict=True):
            groups = sorted(statistics[f"per_{kind}"].items(), key=lambda item: -item[1]["images"])[:MAX_GROUPS]
            for axes, (title, distribution) in zip(row.subplots(1, len(panels)), panels.items(), strict=True):
                _plot_distributions(axes, distribution(statistics), [distribution(group) for _, group in groups])
                axes.set_xlabel(title)
            handles = [Line2D([], [], color=colour) for colour in ("0.8", *(f"C{n}" for n in range(len(groups))))]
            axes.legend(
                handles, ["all", *(_label(name) for name, _ in groups)], title=kind, frameon=False, loc=(1.02, 0)
            )
        write_picture(path, figure, dpi=100)


def _plot_classes(axes: Axes, per_class: dict[str, int]) -> None:
    names = sorted(filter(per_class.get, per_class), key=lambda name: -per_class[name])[:MAX_CLASSES]
    counts = [per_class[name] for name in names]
    bars = axes.bar(range(len(names)), counts, color="C0")
    if len(names) <= 20:
        axes.bar_label(bars, fmt="{:,.0f}")
    if counts and counts[0] > 50 * counts[-1]:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.set_xticks(range(len(names)), list(map(_label, names)), rotation=90 if len(names) > 10 else 0)
    axes.set_title("Boxes per class")


def _plot_centres(axes: Axes, centres: list[list[int]]) -> None:
    image = axes.imshow(centres, extent=(0, 1, 1, 0), vmin=0, vmax=max(1, np.max(centres)))
    axes.figure.colorbar(image, ax=axes, shrink=0.7, ticks=MaxNLocator(integer=True))
    axes.set_title("Box centres")


def _plot_distributions(axes: Axes, overall: Distribution, groups: list[Distribution]) -> None:
    """Each as shares of its own total, over the same bins."""
    values = overall[0]
    if values.dtype.kind == "i":
        step = values.max() // 25 + 1
        edges = np.arange(0, values.max() + step + 1, step) - 0.5
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        edges = np.histogram_bin_edges(values, 20)
    for index, (values, counts) in enumerate([overall, *groups]):
        if counts.sum():
            shares = np.histogram(values, edges, weights=counts)[0] / counts.sum()
            if index == 0:
                axes.stairs(shares, edges, fill=True, color="0.88")
            else:
                axes.plot((edges[:-1] + edges[1:]) / 2, shares, ".-", color=f"C{index - 1}", linewidth=1, markersize=3)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))


def _counted(key: str, group: Group) -> Distribution:
    return np.array(list(map(int, group[key]))), np.array(list(group[key].values()))


def _relative_sizes(group: Group) -> Distribution:
    counts = np.array(group["relative_sizes"])
    return np.linspace(0, 1, len(counts)), counts  # one value inside each bin, and both ends of the range


def _brightness(config: str, group: Group) -> Distribution:
    values = np.array(group["brightness"].get(config, []), float)
    return values, np.ones(len(values))


def _label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= 32 else text[:31] + "…"
