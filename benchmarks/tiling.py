"""AP of a detector on 24 MP frames pieced together from a dataset's small frames, with and without tiles.

    python benchmarks/tiling.py DATASET [--model facebook/detr-resnet-50] [--frames 3]

Each large frame holds frames of one sensor and time of day, in rows, each at its own size.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import torch

from rawdet_hf import folded_weights, keep_freed_memory
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.data.labels.types import Labels
from rawdet_hf.evaluation.scoring import score
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.inference.tiling import TiledPredictor
from rawdet_hf.models.loading import load_detector
from rawdet_hf.ops.boxes import area, iou

PLANES = (2000, 3000)


def assemble(dataset, sensor, image_id):
    samples = [dataset[index] for index, labels in enumerate(dataset.labels) if labels.sensor == sensor]
    first = samples[0].frame
    samples = [sample for sample in samples if sample.frame.time_of_day == first.time_of_day]
    planes = np.empty((4, *PLANES), first.planes.dtype)
    planes[:] = first.black_level[:, None, None]
    boxes, classes, top, left, row_height = [], [], 0, 0, 0
    for sample in samples * 20:
        _, height, width = sample.frame.planes.shape
        if left + width > PLANES[1]:
            top, left, row_height = top + row_height, 0, 0
        if top + height > PLANES[0]:
            break
        planes[:, top : top + height, left : left + width] = sample.frame.planes
        boxes.append(2 * (sample.labels.boxes * width / sample.labels.size[1] + [left, top] * 2))
        classes.append(sample.labels.classes)
        left, row_height = left + width, max(row_height, height)
    size, boxes = (2 * PLANES[0], 2 * PLANES[1]), np.concatenate(boxes).astype(np.float32)
    crowds = np.zeros(len(boxes), bool)
    labels = Labels(image_id, sensor, size, sensor, (), boxes, np.concatenate(classes), area(boxes), crowds)
    return replace(first, planes=planes, size=size), labels


def reports_on_seams(labels, found, windows):
    """For each object that a tile's edge crosses, the confident boxes of its class that match it."""
    edges = np.array([[left, top, left + width, top + height] for top, left, height, width in windows])
    crossed = np.zeros(len(labels.boxes), bool)
    for axis in range(2):
        lines = np.unique(edges[:, axis::2])
        crossed |= ((labels.boxes[:, axis, None] < lines) & (lines < labels.boxes[:, axis + 2, None])).any(1)
    overlaps = iou(torch.from_numpy(labels.boxes)[:, None], torch.from_numpy(found.boxes)).numpy()
    is_nearest = overlaps == overlaps.max(0)
    counts = ((overlaps >= 0.5) & is_nearest & (labels.classes[:, None] == found.classes) & (found.scores > 0.5)).sum(1)
    return counts[crossed], counts[~crossed]


@folded_weights()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--frames", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()
    dataset = open_dataset(options.dataset, "test")
    sensors = dataset.info.sensors[: options.frames]
    frames, labels = zip(*(assemble(dataset, sensor, number) for number, sensor in enumerate(sensors)), strict=True)
    plain = Predictor(*load_detector(options.model, dataset.info.class_names))
    tiled = TiledPredictor(plain)
    print(f"{len(frames)} frames, {sum(len(entry.boxes) for entry in labels)} objects")
    for name, predictor in (("down-sampled", plain), ("tiled", tiled)):
        start = time.process_time()
        found = [predictor([predictor.fit(frame)])[0] for frame in frames]
        seconds = (time.process_time() - start) / len(frames)
        scores = score(labels, found, dataset.info.class_names)
        print(f"{name}: AP {scores['AP']:.3f}, AP50 {scores['AP50']:.3f}, {seconds:.1f} s of CPU time a frame")
    counts = [reports_on_seams(*pair, tiled.windows(pair[0].size)) for pair in zip(labels, found, strict=True)]
    for place, reports in zip(("on a seam", "elsewhere"), map(np.concatenate, zip(*counts, strict=True)), strict=True):
        print(f"objects {place}: {(reports == 1).sum()} reported once, {(reports > 1).sum()} more often")


if __name__ == "__main__":
    main()
