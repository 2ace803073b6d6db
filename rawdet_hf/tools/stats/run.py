"""Surveys a prepared dataset or bare label files, and writes the report."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from rawdet_hf.data.dataset import FrameDataset, open_dataset
from rawdet_hf.data.labels.coco import read_coco, with_shared_classes
from rawdet_hf.data.labels.types import EVERY_CLASS
from rawdet_hf.data.labels.voc import read_voc
from rawdet_hf.data.storage.info import INFO_FILE
from rawdet_hf.data.storage.store import open_store
from rawdet_hf.reports.drawing import contact_sheet, draw_boxes
from rawdet_hf.tools.stats.options import StatsOptions
from rawdet_hf.tools.stats.statistics import SurveyedFrame, brightness, label_statistics
from rawdet_hf.tools.stats.tables import statistics_tables
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.files import write_file, write_json, write_picture
from rawdet_hf.utils.locks import claimed
from rawdet_hf.utils.options import command

SHEET_FRAMES = 16


@command(StatsOptions)
def stats(options: StatsOptions) -> dict[str, Any]:
    """Counts what a dataset or a label file holds. Brightness is measured on the same frames in every run.

    Args:
        source: A prepared dataset or its Hub id, a COCO or VOC file, or a folder of such files.

    Returns:
        `images`, `boxes`, `per_class` and the others that docs/evaluation.md lists.

    Example:
        >>> rawdet_hf.stats("rawdet7", out="statistics")["per_class"]
    """
    source, paths = options.source, label_files(options.source)
    statistics, datasets = (_survey_labels(source, paths), []) if paths else _survey_dataset(source, options.samples)
    show(tables := statistics_tables(statistics))
    if options.json:
        write_json(options.json, statistics)
    if options.out:
        from rawdet_hf.tools.stats.plots import plot_statistics  # Matplotlib takes longer than the survey

        with claimed(options.out):
            write_json(options.out / "statistics.json", statistics)
            if datasets:
                write_picture(options.out / "frames.jpg", _sheet(datasets), quality=90)
            plot_statistics(statistics, options.out / "statistics.png")
            write_file(options.out / "statistics.txt", tables + "\n")
        show(f"\nPlots are in {options.out}")
    return statistics


def label_files(source: Path) -> list[Path]:
    """The COCO or VOC files that `source` is or directly holds. A prepared dataset has none."""
    if source.is_file() or (source.suffix.lower() in (".json", ".xml") and not source.is_dir()):
        return [source]
    if not source.is_dir() or (source / INFO_FILE).is_file():
        return []
    files = sorted(path for path in source.iterdir() if path.is_file() and not path.name.startswith("."))
    voc, coco = ([path for path in files if path.suffix.lower() == suffix] for suffix in (".xml", ".json"))
    return voc or coco


def _survey_labels(source: Path, paths: list[Path]) -> dict[str, Any]:
    """Each COCO file is a split, and their classes are matched by name."""
    if paths[0].suffix.lower() == ".xml":
        files = {source.stem: read_voc(paths)}
    else:
        files = {path.stem: read_coco(path) for path in paths}
    class_names, labels = with_shared_classes(list(files.values()))
    entries = [SurveyedFrame(frame, split) for split, frames in zip(files, labels, strict=True) for frame in frames]
    if not entries:
        raise RawDetError(f"{source}: it lists no images; give a label file that does")
    notes = sum((file.notes for file in files.values()), Counter[str]())
    return label_statistics(entries, class_names) | {"notes": dict(notes)}


def _survey_dataset(source: Path, samples: int) -> tuple[dict[str, Any], list[FrameDataset]]:
    info = open_store(source).read_info()
    configs = [config for config in ("raw", "srgb") if config in info.configs] or ["raw"]
    entries, datasets = [], []
    for split in info.splits:
        views = [open_dataset(source, split, config=config) for config in configs]
        measured: dict[int, dict[str, float]] = {labels.image_id: {} for labels in views[0].labels}
        for view in views:
            for position in tqdm(_drawn(len(view), samples), f"{split} {view.config}", leave=False, disable=None):
                sample = view[position]
                measured.get(sample.labels.image_id, {})[view.config] = brightness(sample.frame)
        entries += [SurveyedFrame(labels, split, measured[labels.image_id]) for labels in views[0].labels]
        datasets.append(views[0])
    statistics = label_statistics(entries, info.class_names, info.area_ranges)
    return statistics | {"notes": info.notes, "protocol": info.protocol}, datasets


def _sheet(datasets: list[FrameDataset]) -> Image.Image:
    """Takes turns between sensors and conditions, so that the rare ones show."""
    places = [(dataset, position) for dataset in datasets for position in range(len(dataset))]
    seen: Counter[tuple[Any, ...]] = Counter()
    turns: list[tuple[int, int, int]] = []
    for number in _drawn(len(places), len(places)):
        dataset, position = places[number]
        kind = (dataset.labels[position].sensor, dataset.labels[position].tags)
        seen[kind] += 1
        turns.append((seen[kind], len(turns), number))
    pictures = []
    for _, _, number in sorted(turns)[:SHEET_FRAMES]:
        dataset, position = places[number]
        sample = dataset[position]
        names = [
            "ignore" if label == EVERY_CLASS else dataset.info.class_names[label] + (" (crowd)" if is_crowd else "")
            for label, is_crowd in zip(sample.labels.classes, sample.labels.is_crowd, strict=True)
        ]
        pictures.append(draw_boxes(sample.frame, sample.labels.boxes, names, max_side=640))
    return contact_sheet(pictures)


def _drawn(count: int, samples: int) -> list[int]:
    return np.random.default_rng(0).permutation(count)[:samples].tolist()
