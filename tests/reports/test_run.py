import json
from dataclasses import replace

import numpy as np
from support.pages import HOSTILE, Page

from rawdet_hf import open_dataset
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.evaluation.scoring import score
from rawdet_hf.reports.run import best_and_worst, write_report


def perfect(dataset):
    return [Prediction(labels.boxes, np.full(len(labels.boxes), 0.9), labels.classes) for labels in dataset.labels]


def test_a_run_writes_one_page_that_needs_nothing_else(tiny_run):
    page = Page((tiny_run / "report.html").read_text(encoding="utf-8"))
    metrics = json.loads((tiny_run / "metrics.json").read_bytes())
    assert {f"{metrics['AR']:.3f}", *metrics["per_class"], *metrics["per_group"], "Worst frames"} <= set(page.texts)
    assert page.tags.count("polyline") == len(metrics["precision_recall"]) > 0
    assert len(page.addresses) == 1 + 2 * 7 and all(address.startswith("data:image/") for address in page.addresses)


def test_frames_are_ranked_by_what_was_found_and_missed(scenes):
    dataset = open_dataset(scenes.data, "train")
    predictions = perfect(dataset)
    predictions[3] = predictions[3]._replace(scores=predictions[3].scores / 10)
    predictions[5] = Prediction(*(np.concatenate([column, column[:1]]) for column in predictions[5]))
    best, worst = best_and_worst(dataset, predictions)
    assert [(outcome.position, outcome.false) for outcome in worst[:2]] == [(3, 0), (5, 1)]
    assert (worst[0].found, worst[0].missed) == (0, len(dataset.labels[3].boxes))
    assert [outcome.f1 for outcome in best] == [1] * 4 and best[0].found == max(outcome.found for outcome in best)


def test_users_names_stay_text(scenes, tmp_path):
    dataset = open_dataset(scenes.data, "test", limit=1)
    names = [f"{HOSTILE} {index}" for index in range(7)]
    labels = [replace(dataset.labels[0], file_name=HOSTILE, sensor=HOSTILE)]
    dataset = replace(dataset, info=replace(dataset.info, class_names=tuple(names)), labels=labels)
    metrics = score(labels, perfect(dataset), names)
    history = [{"step": 1, "loss": 1.0, f"gamma/{HOSTILE}": 1.0, "gamma/day": 1.0}]
    write_report(tmp_path / "report.html", HOSTILE, {"model": HOSTILE}, history, metrics, (dataset, perfect(dataset)))
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and page.texts.count(HOSTILE) == 5 and set(names) <= set(page.texts)


def test_a_run_without_a_test_split_still_has_its_curves(tmp_path):
    write_report(tmp_path / "report.html", "run", {}, [{"step": 1, "loss": 1.0}], {})
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert len(page.addresses) == 1 and any("no scores" in text for text in page.texts)
