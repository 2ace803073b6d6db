"""Settings and scores as text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def shown(value: Any) -> str:
    """A setting, as one would type it."""
    if isinstance(value, dict):
        return (
            ", ".join(shown(entry) if key == "all" else f"{key} {shown(entry)}" for key, entry in value.items()) or "–"
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value)) or "–"
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def shown_score(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def printable(name: str) -> str:
    """A user's name, with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in name)


def aligned(heads: Sequence[Any], rows: Iterable[Sequence[str]]) -> str:
    lines = [[printable(cell) for cell in row] for row in (heads, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in lines)


def scores_text(metrics: Mapping[str, Any]) -> str:
    """A detector's scores, for a terminal."""
    overall = (f"{name} {shown_score(metrics[name])}" for name in metrics if name.startswith("AP"))
    lines = [f"{metrics['images']} frames:  " + "  ".join(overall)]
    groups = {name: group["AP"] for name, group in metrics["per_group"].items()}
    for title, scores in (("AP by class", metrics["per_class"]), ("AP by sensor and condition", groups)):
        lines += [title] * bool(scores) + [f"  {shown_score(value):>5}  {name}" for name, value in scores.items()]
    return "\n".join(lines)
