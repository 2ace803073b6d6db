"""The description track's table, plot and page."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from rawdet_hf.reports.pages import write_page
from rawdet_hf.tools.describe.marks import Marks, draw_marks
from rawdet_hf.tools.describe.metrics import FRACTIONS, METRICS, DescribedObject
from rawdet_hf.utils.files import staged

PREVIEW_SIDE = 800
Scores = Mapping[str, Mapping[str, Any]]  # by variant


def preview_path(index: int, variant: str, digest: str, marks: Marks) -> str:
    """It follows the pixels and the marks, so that a run that does not finish leaves the last page's pictures."""
    return f"pictures/{index + 1:04d}-{variant}-{zlib.crc32(digest.encode() + marks.squares.tobytes()):08x}.jpg"


def write_preview(target: Path, picture: Image.Image, marks: Marks) -> None:
    if target.exists():
        return
    if max(picture.size) > PREVIEW_SIDE:
        picture = ImageOps.contain(picture, (PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BOX)
    with staged(target) as partial:
        draw_marks(picture, marks).save(partial, quality=88)


def score_rows(scores: Scores) -> list[list[str]]:
    """A header and a row for each variant. A mean over fewer objects than BLEU's says over how many."""

    def cell(summary: Mapping[str, Any], metric: str) -> str:
        mean, error, count = (summary[metric + ending] for ending in ("", "_se", "_n"))
        digits = 3 if metric in FRACTIONS else 1
        if mean is None:
            return "–"
        spread = "" if error is None else f" ± {error:.{digits}f}"
        return f"{mean:.{digits}f}{spread}" + f" ({count})" * (count < summary["bleu_n"])

    counts = ("described", "unseen", "missing")
    rows = [
        [name, *(str(summary[count]) for count in counts), *(cell(summary, metric) for metric in METRICS)]
        for name, summary in scores.items()
    ]
    return [["Variant", *map(str.capitalize, counts), *METRICS.values()], *rows]


def plot_scores(scores: Scores, target: Path) -> None:
    """As the paper's Figure 6: a group of bars for each metric, with BLEU and Regex × 10."""
    metrics = [name for name in METRICS if name in FRACTIONS or any(s[name] is not None for s in scores.values())]
    factors = np.array([10 if name in FRACTIONS else 1 for name in metrics])
    figure = Figure(figsize=(3 + len(metrics) * max(1.3, 0.22 * len(scores)), 3.8), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(scores)
    for place, (variant, colour) in enumerate(zip(scores, _colours(list(scores)), strict=True)):
        means, errors = (np.array([scores[variant][name + end] for name in metrics], float) for end in ("", "_se"))
        centres = np.arange(len(metrics)) + (place - (len(scores) - 1) / 2) * width
        label = "srgb (ceiling)" if variant == "srgb" else variant
        axes.bar(centres, means * factors, width, yerr=errors * factors, color=colour, ecolor="black", label=label)
    axes.set_xticks(range(len(metrics)), [METRICS[name] + " × 10" * (name in FRACTIONS) for name in metrics])
    axes.set(ylim=(0, 10.5), ylabel="mean ± standard error", axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    with staged(target) as partial:
        figure.savefig(partial, dpi=130)


def _colours(variants: Sequence[str]) -> list[Any]:
    """One hue for each curve, darker with each of its variants."""
    from matplotlib import colormaps

    hues = {"srgb": "Greys", "linear": "Oranges", "log": "Blues", "log-gamma": "Greens", "gamma": "Purples"}
    curves = [variant.rpartition("-")[0] or variant for variant in variants]
    shades = [
        0.35 + 0.5 * (curves[:place].count(curve) + 0.5) / curves.count(curve) for place, curve in enumerate(curves)
    ]
    return [colormaps[hues.get(curve, "RdPu")](shade) for curve, shade in zip(curves, shades, strict=True)]


def write_captions_page(
    target: Path,
    scores: Scores,
    objects: Sequence[DescribedObject],
    frames: Sequence[tuple[str, Mapping[str, str]]],
    run: Mapping[str, Any],
) -> None:
    """`frames` holds each frame's name, and its previews by variant. Previews that it does not show are deleted."""
    sections = [(*frames[index], list(entries)) for index, entries in groupby(objects, lambda entry: entry.frame)]
    values = {"run": run, "rows": score_rows(scores), "variants": list(scores), "frames": sections, "metrics": METRICS}
    write_page(target, "descriptions.html.jinja", title="Object descriptions", **values)
    shown = {target.parent / path for _, previews in frames for path in previews.values()}
    for path in set(target.parent.glob(f"pictures/[0-9]*-*-{'[0-9a-f]' * 8}.jpg")) - shown:
        path.unlink()
