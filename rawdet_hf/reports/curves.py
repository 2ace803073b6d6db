"""A run's curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rawdet_hf.utils.files import staged

PANELS = {"loss": "Loss", "gamma": "γ", "held_out": "Held-out frames", "learning_rate": "Learning rate"}
MAX_POINTS = 100
History = Sequence[Mapping[str, float]]


def plot_history(history: History, target: Path) -> None:
    with staged(target) as partial:
        history_figure(history).savefig(partial, dpi=110)


def history_figure(history: History) -> Figure:
    """One panel for each kind of column. Long runs are averaged over stretches of steps."""
    columns = list({name: None for row in history for name in row if name != "step"})
    kinds = dict.fromkeys([*PANELS, *(name.split("/")[0] for name in columns)])
    panels = {kind: names for kind in kinds if (names := [name for name in columns if name.split("/")[0] == kind])}
    figure = Figure(figsize=(4.2 * len(panels), 3.4), layout="constrained")
    for axes, (kind, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        lines = []
        for name in names:
            points = np.array([(row["step"], row[name]) for row in history if name in row])
            means = np.array([part.mean(0) for part in np.array_split(points, min(MAX_POINTS, len(points)))])
            lines += axes.plot(*means.T, marker="." if len(means) < 30 else None)
        axes.set(title=PANELS.get(kind, kind.replace("_", " ").capitalize()), xlabel="step")
        axes.grid(alpha=0.3)
        if len(names) > 1:
            for text in axes.legend(
                lines, [name.partition("/")[2] or "total" for name in names], fontsize=7
            ).get_texts():
                text.set_parse_math(False)  # sensor names are users' text
    return figure
