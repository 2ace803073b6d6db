"""The page that compares results: their table, bars by bit depth and curve, and bars by sensor."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rawdet_hf.frontends.settings import Curve
from rawdet_hf.reports.comparison import SCORES, ComparedRun, caution, shared_facts, table
from rawdet_hf.reports.pages import embedded, write_page
from rawdet_hf.reports.tables import shown

Bars = Mapping[str, Mapping[str, Sequence[float]]]  # series → place on the axis → its scores
_CURVES = get_args(Curve)


def write_comparison(target: Path, results: Sequence[ComparedRun], metric: str = "AP") -> None:
    shared, plots = shared_facts(results), {}
    with rc_context({"text.parse_math": False}):  # names are users' text
        if not {"curve", "bits"} <= shared.keys():
            plots[f"{metric} by bit depth and curve"] = embedded(quantizer_figure(results, metric))
        has_groups = any(result.metrics.per_group for result in results)
        plots[f"{metric} by {'sensor and condition' if has_groups else 'run'}"] = embedded(
            group_figure(results, metric)
        )
    write_page(
        target,
        "comparison.html.jinja",
        title=f"{len(results)} results compared",
        shared={name: value for name, value in shared.items() if value != shown(None)},
        caution=caution(results),
        rows=table(results),
        scores=SCORES,
        plots=plots,
    )


def quantizer_figure(results: Sequence[ComparedRun], metric: str) -> Figure:
    """A panel for each model and data. Results that share a bar, such as seeds, are dots around their mean."""
    apart = [name for name in results[0].facts if name not in (*shared_facts(results), "curve", "bits", "γ", "seed")]
    panels = defaultdict(list)
    for result in results:
        if getattr(result.metrics, metric) is not None:
            panels[" · ".join(f"{name} {result.facts[name]}" for name in apart)].append(result)
    figure = Figure(figsize=(11, 3.2 * max(1, len(panels))), layout="constrained")
    all_axes = figure.subplots(max(1, len(panels)), squeeze=False, sharey=True)[:, 0]
    for axes, (title, members) in zip(all_axes, panels.items(), strict=False):
        bars: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in sorted(members, key=_depth):
            bars[result.facts["curve"]][_depth(result)[1]].append(getattr(result.metrics, metric))
        places = [place for _, place in sorted(set(map(_depth, members)))]
        colours = {name: f"C{_CURVES.index(name) if name in _CURVES else len(_CURVES)}" for name in sorted(bars)}
        _draw_bars(axes, dict(sorted(bars.items(), key=lambda item: colours[item[0]])), places, colours)
        axes.set(title=textwrap.fill(title, 100), ylabel=metric)
    return figure


def group_figure(results: Sequence[ComparedRun], metric: str) -> Figure:
    """Each result's bar on each sensor: training on all of them, beside training on one."""
    bars = {}
    for result in results:
        groups = {"overall": result.metrics, **result.metrics.per_group}
        scores = {name: getattr(group, metric) for name, group in groups.items()}
        bars[result.name] = {name: [value] for name, value in scores.items() if value is not None}
    palette = colormaps["tab10" if len(bars) <= 10 else "tab20"]
    figure = Figure(figsize=(11, max(3.6, 0.25 * len(bars))), layout="constrained")
    axes = figure.subplots()
    places = list({place: None for scores in bars.values() for place in scores})
    _draw_bars(axes, bars, places, {name: palette(index % palette.N) for index, name in enumerate(bars)})
    axes.set(ylabel=metric)
    return figure


def _depth(result: ComparedRun) -> tuple[float, str]:
    """A result's order on the axis, and the name of its place."""
    if result.facts["curve"] == "srgb":
        return np.inf, "sRGB"
    bits = result.facts["bits"]
    return (int(bits), f"{bits} bits") if bits.isdecimal() else (1000, "unquantized")


def _draw_bars(axes: Axes, bars: Bars, places: Sequence[str], colours: Mapping[str, object]) -> None:
    present = {place: [name for name in bars if place in bars[name]] for place in places}
    width = min(0.2, 0.85 / max([1, *map(len, present.values())]))
    handles = {}
    for position, (place, names) in enumerate(present.items()):
        for index, name in enumerate(names):
            scores, centre = bars[name][place], position + (index - (len(names) - 1) / 2) * width
            handles[name] = axes.bar(centre, np.mean(scores), 0.92 * width, color=colours[name])
            if len(scores) > 1:
                axes.plot([centre] * len(scores), scores, "k.")
            elif width / len(places) > 0.03:  # there is room for the figure
                axes.bar_label(handles[name], fmt="%.3f", fontsize=8)
    axes.set_xticks(range(len(places)), places, rotation=30 * (len(places) > 8))
    axes.set(xlim=(-0.5, max(1, len(places)) - 0.5), axisbelow=True)
    axes.margins(y=0.1)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    named = [name for name in bars if name in handles]
    axes.legend([handles[name] for name in named], named, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
