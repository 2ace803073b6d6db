"""A sweep as tables, a plot, and one frame under each curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.reports.drawing import draw_boxes
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.files import write_csv, write_file, write_picture

SCORES = ("AP", "AP50", "AP75", "AP95")
SHOWN_SCORE = 0.5
Cells = Mapping[str, Mapping[str, Any]]


def write_tables(cells: Cells, folder: Path) -> None:
    write_csv(folder / "table.csv", _rows(cells))
    write_file(folder / "table.md", markdown_table(cells) + "\n")
    write_picture(folder / "plot.png", _plot(cells), dpi=120)


def markdown_table(cells: Cells) -> str:
    header, *rows = _rows(cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def draw_strip(panels: Mapping[str, tuple[RawFrame, Prediction]], class_names: Sequence[str], target: Path) -> None:
    """One row for each bit depth, each led by the sRGB picture if there is one."""
    rows: dict[str, list[str]] = {}
    for name in panels.keys() if len(panels) == 1 else [name for name in panels if name != "srgb"]:
        rows.setdefault(name.rpartition("-")[2], ["srgb"] * ("srgb" in panels and name != "srgb")).append(name)
    columns, (height, width) = max(map(len, rows.values())), next(iter(panels.values()))[0].size
    figure = Figure(figsize=(4 * columns, (4 * height / width + 0.35) * len(rows)), layout="constrained")
    for row, names in zip(figure.subplots(len(rows), columns, squeeze=False), rows.values(), strict=True):
        for axes, name in zip(row, names, strict=True):
            frame, (boxes, scores, classes) = panels[name]
            shown = scores >= SHOWN_SCORE
            axes.imshow(draw_boxes(frame, boxes[shown], [class_names[c] for c in classes[shown]], scores[shown], 640))
            axes.set(title=name, xticks=[], yticks=[])
    write_picture(target, figure, dpi=120)


def _rows(cells: Cells) -> list[list[str]]:
    reference = cells.get("srgb", {}).get("AP")
    rows = [["curve", "bits", "gamma", *SCORES, "of sRGB", "readout", "bits per frame"]]
    for cell in cells.values():
        settings = cell["settings"]
        gammas = " ".join(f"{value:.2f}" for value in settings["gamma"].values())
        scores = ["" if cell[name] is None else f"{cell[name]:.3f}" for name in SCORES]
        share = f"{cell['AP'] / reference:.0%}" if reference else ""
        cost = settings.get("readout", ""), str(settings["bits_per_frame"])
        rows.append([settings["curve"], str(settings["bits"] or ""), gammas, *scores, share, *cost])
    return rows


def _plot(cells: Cells) -> Figure:
    lines: dict[str, list[tuple[int, float]]] = {}
    for cell in cells.values():
        lines.setdefault(cell["settings"]["curve"], []).append((cell["settings"]["bits"], cell["AP"] or 0))
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    if reference := lines.pop("srgb", None):
        axes.axhline(reference[0][1], color="black", linestyle="--", label="sRGB")
    for curve, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=curve)
    axes.set(xlabel="bits", ylabel="AP", ylim=0, xticks=sorted({b for line in lines.values() for b, _ in line}))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
