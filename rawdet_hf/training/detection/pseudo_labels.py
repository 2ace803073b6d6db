"""Boxes for frames that have none: those that the frozen detector finds in their sRGB pictures."""

from dataclasses import replace

import numpy as np
from accelerate import Accelerator

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.inference.evaluate import predict_dataset
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.utils.errors import RawDetError

LOWEST_SCORE = 0.3
SHARE_OF_BEST = 0.7  # detectors differ in how sure they are, so a box is judged against its frame's best


def needs_self_labels(frames: FrameDataset, options: TrainOptions) -> bool:
    if options.targets == "auto":
        return options.detector == "frozen" and all(labels.is_crowd.all() for labels in frames.labels)
    if options.targets == "srgb" and options.detector != "frozen":
        raise RawDetError("--targets=srgb needs a frozen detector; to label frames for another, run `rawdet annotate`")
    return options.targets == "srgb"


def self_labelled(
    frames: FrameDataset, predictor: Predictor, options: TrainOptions, accelerator: Accelerator
) -> FrameDataset:
    """As many of `frames` as the run will draw, each with the boxes of its picture."""
    pictures = options.open("train", srgb=True)
    places = {labels.image_id: index for index, labels in enumerate(pictures.labels)}
    usable = [index for index, labels in enumerate(frames.labels) if labels.image_id in places]
    wanted = options.steps * options.batch_size if options.steps else None
    frames = frames.subset(sorted(np.random.default_rng(options.seed).permutation(usable)[:wanted]))
    pictures = pictures.subset(places[labels.image_id] for labels in frames.labels)

    model, fitted = predictor.model, predictor.model.quantizer
    model.quantizer = Quantizer(QuantizerSettings("srgb"))
    teacher = Predictor(model, predictor.processor.changed(srgb=True), predictor.precision)
    found = predict_dataset(teacher, pictures, accelerator=accelerator)
    model.quantizer = fitted

    relabelled = []
    for labels, picture, (boxes, scores, classes) in zip(frames.labels, pictures.labels, found, strict=True):
        kept = scores >= max(LOWEST_SCORE, SHARE_OF_BEST * scores.max(initial=0))
        # Where a protocol keeps the sensor's margins, the picture is smaller and shares the frame's top-left corner.
        boxes = boxes[kept].clip(0, np.tile(np.minimum(labels.size, picture.size)[::-1], 2)).astype(np.float32)
        areas, is_crowd = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.zeros(len(boxes), bool)
        relabelled.append(replace(labels, boxes=boxes, classes=classes[kept], areas=areas, is_crowd=is_crowd))
    with_boxes = [index for index, labels in enumerate(relabelled) if len(labels.boxes)]
    if not with_boxes:
        raise RawDetError(f"the detector finds nothing in the sRGB pictures of {options.data}; check the class names")
    return replace(frames, labels=relabelled).subset(with_boxes)
