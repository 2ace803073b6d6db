"""A run's report: its scores, its curves, and its best and worst frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.reports.curves import History, history_figure
from rawdet_hf.reports.examples import SHOWN_SCORE, best_and_worst, draw_comparison
from rawdet_hf.reports.pages import embedded, write_page


def write_report(
    target: Path,
    title: str,
    settings: Mapping[str, Any],
    history: History,
    metrics: Mapping[str, Any],
    test: FrameDataset | None = None,
    predictions: Sequence[Prediction] | None = None,
) -> None:
    galleries = {}
    if test is not None and predictions is not None:
        for heading, outcomes in zip(("Best frames", "Worst frames"), best_and_worst(test, predictions), strict=True):
            galleries[heading] = [
                (
                    test.labels[outcome.position],
                    outcome,
                    *map(embedded, draw_comparison(test, outcome.position, predictions[outcome.position])),
                )
                for outcome in outcomes
            ]
    write_page(
        target,
        "report.html.jinja",
        title=title,
        settings=settings,
        metrics=metrics,
        scores={name: value for name, value in metrics.items() if isinstance(value, float)},
        curves=embedded(history_figure(history)) if history else None,
        galleries=galleries,
        shown_score=SHOWN_SCORE,
    )
