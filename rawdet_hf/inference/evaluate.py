"""Scoring a model on a dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.data.sampler import same_size_batches
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.evaluation.scoring import score
from rawdet_hf.inference.predictor import Predictor, load_predictor, report_full
from rawdet_hf.models.frozen.class_names import plain_name
from rawdet_hf.models.layers.folding import folded_weights
from rawdet_hf.reports.tables import scores_text
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.threads import default_workers, prefetched


def evaluate_detector(options: Any) -> dict[str, Any]:
    """What `evaluate` does with a detector."""
    open_split = partial(options.open, options.split, whole_frames=bool(options.tiling))
    dataset = open_split(srgb=options.curve == "srgb")
    predictor = load_predictor(options, options.model, dataset.info.class_names, dataset.info)
    if predictor.processor.srgb and dataset.config != "srgb":
        dataset = open_split(srgb=True)
    metrics = score_dataset(predictor, dataset, predict_dataset(predictor, dataset))
    metrics["settings"].update(model=str(options.model), split=options.split)
    show(scores_text(metrics))
    return metrics


def check_protocol(model_protocol: str, dataset: FrameDataset) -> None:
    if model_protocol != dataset.info.protocol:
        raise RawDetError(
            f"the model needs protocol {model_protocol!r} and the data was prepared as {dataset.info.protocol!r}; "
            f"run `rawdet prepare {dataset.info.name} SOURCE --protocol {model_protocol} --out NEW_FOLDER`"
        )


@folded_weights()
def predict_dataset(
    predictor: Predictor, dataset: FrameDataset, accelerator: Accelerator | None = None, progress: bool = True
) -> list[Prediction]:
    """One prediction for each frame, in the dataset's classes. Each process does a share, and all get the whole."""
    check_protocol(predictor.model.config.protocol, dataset)
    dataset.check_gives(predictor.processor.readout)
    dataset_classes = _dataset_classes(predictor.class_names, dataset.info.class_names)
    rank, processes = (accelerator.process_index, accelerator.num_processes) if accelerator else (0, 1)
    sizes = [labels.size for labels in dataset.labels]
    batches = same_size_batches(sizes, predictor.batch_size)[rank::processes]

    def load(indices: list[int]) -> list[RawFrame]:
        return [predictor.fit(dataset[index].frame) for index in indices]

    if progress and rank == 0 and "tile_size" not in predictor.settings:
        most = predictor.model.config.max_detections
        crowded = [labels.file_name for labels in dataset.labels if (~labels.is_crowd).sum() > most]
        report_full(crowded, predictor, "passed, by the labels,")
    found = {}
    with tqdm(
        total=sum(map(len, batches)), desc="Detecting", unit="frame", disable=rank > 0 or not progress or None
    ) as bar:
        for indices, frames in zip(batches, prefetched(load, batches, default_workers(processes)), strict=True):
            for index, (boxes, scores, classes) in zip(indices, predictor(frames), strict=True):
                kept = dataset_classes[classes] >= 0
                found[index] = Prediction(boxes[kept], scores[kept], dataset_classes[classes][kept])
            bar.update(len(indices))
    if processes > 1:
        found = dict(gather_object(list(found.items())))
    return [found[index] for index in range(len(dataset))]


def score_dataset(predictor: Predictor, dataset: FrameDataset, predictions: Sequence[Prediction]) -> dict[str, Any]:
    """The scores, and the settings that produced them."""
    info, quantizer = dataset.info, predictor.model.quantizer
    protocol = get_protocol(info.protocol, info.name)
    scores = score(dataset.labels, predictions, info.class_names, area_ranges=info.area_ranges, protocol=protocol)
    settings = {
        **{name: asdict(quantizer.settings)[name] for name in ("curve", "bits", "log_range")},
        "gamma": quantizer.gammas(),
        **({"auto_version": quantizer.settings.auto_version} if quantizer.settings.curve == "auto" else {}),
        **({} if predictor.processor.srgb else {"readout": predictor.processor.readout}),
        "bits_per_frame": bits_per_frame(predictor, dataset),
        "protocol": info.protocol,
        "dataset": info.name,
        "build": info.build_hash,
        "data_checksum": dataset.checksum(),
        "short_side": predictor.processor.short_side,
        "precision": predictor.precision,
        "max_detections": predictor.model.config.max_detections,
        **predictor.settings,
    }
    return {**scores, "settings": settings}


def bits_per_frame(predictor: Predictor, dataset: FrameDataset) -> int:
    """What leaves the sensor, on average."""
    frames = zip(dataset.labels, dataset.stored_planes(), strict=True)
    return round(fmean(predictor.bits_sent(labels.size, planes) for labels, planes in frames))


def _dataset_classes(model_names: Sequence[str], dataset_names: Sequence[str]) -> np.ndarray:
    """For each of the model's classes, the dataset's class of that name, or −1."""
    indices = {plain_name(name): index for index, name in enumerate(dataset_names)}
    exact = {name: index for index, name in enumerate(dataset_names)}
    classes = np.array([exact.get(name, indices.get(plain_name(name), -1)) for name in model_names])
    if (classes < 0).all():
        raise RawDetError(
            f"the model's classes ({', '.join(model_names[:8])}) include none of the data's "
            f"({', '.join(dataset_names[:8])}); fine-tune it with `rawdet train --model`"
        )
    return classes
