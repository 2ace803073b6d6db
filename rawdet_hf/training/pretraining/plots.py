"""A backbone's scores against brightness and against noise."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rawdet_hf.utils.files import write_picture

Curves = Mapping[str, Sequence[Mapping[str, float]]]
SCORES = {"agreement": "agreement with the teacher", "top1": "top-1 accuracy"}
AXES = {"brightness": "mean brightness, of 65,535", "noise": "noise level"}


def plot_robustness(curves: Curves, target: Path) -> None:
    figure = Figure(figsize=(8.8, 3.6), layout="constrained")
    for axes, (varied, points) in zip(figure.subplots(1, len(curves), sharey=True), curves.items(), strict=True):
        positions = [point[varied] for point in points]
        for colour, (score, title) in enumerate(SCORES.items()):
            for name, label, style in ((score, title, "o-"), (f"{score}_before", f"{title}, before", ".--")):
                if name in points[0]:
                    axes.plot(positions, [100 * point[name] for point in points], f"C{colour}{style}", label=label)
        fixed = next(name for name in AXES if name != varied)
        axes.set(xlabel=AXES[varied], xscale="log" if varied == "brightness" else "linear")
        axes.set_title(f"At {fixed} {points[0][fixed]}")
        axes.set_xticks(positions, map(str, positions))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("%")
    figure.axes[0].legend(fontsize=8)
    write_picture(target, figure, dpi=110)


def robustness_table(metrics: Mapping) -> str:
    """For a terminal."""
    names = [name for score in SCORES for name in (f"{score}_before", score) if name in metrics]
    points = {(point["brightness"], point["noise"]): point for c in metrics["robustness"].values() for point in c}
    lines = [
        f"{metrics['crops']} crops:  " + "  ".join(f"{name} {metrics[name]:.3f}" for name in names),
        "  ".join(["  brightness", "noise", *names]),
    ]
    for (brightness, noise), point in points.items():
        lines.append("  ".join([f"{brightness:12}", f"{noise:5}", *(f"{point[n]:{len(n)}.3f}" for n in names)]))
    return "\n".join(lines)
