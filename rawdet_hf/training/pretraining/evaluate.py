"""How a backbone holds up as simulated exposures get darker and noisier (AODRaw, Figures 5 and 6)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from tqdm.auto import tqdm

from rawdet_hf.frontends.auto.exposure import DISPLAY_GAMMA
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import RAW_BACKBONE, peek_config
from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.models.backbones.model import RawBackboneForImageClassification as Classifier
from rawdet_hf.models.base import borrowed, set_quantizer
from rawdet_hf.models.loading import reconfigure
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.training.pretraining.crops import fixed_crop, plan_fixed_crops, read_planes
from rawdet_hf.training.pretraining.exposing import exposed, picture_batch, readout_record
from rawdet_hf.training.pretraining.images import NO_CLASS, Picture, PictureSet, open_pictures
from rawdet_hf.training.pretraining.plots import plot_robustness, robustness_table
from rawdet_hf.training.pretraining.teachers import TEACHERS, class_indices, load_teacher
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.kinds import Loaded
from rawdet_hf.utils.memory import Halving
from rawdet_hf.utils.options import choose_device
from rawdet_hf.utils.threads import default_workers, prefetched

# Brightness and noise level. The paper's curves run from 80 to 791, and from 1 to 10.
DARK, NORMAL = (80, 1), (791, 1)
CURVES = {"brightness": (DARK, (250, 1), NORMAL, (2500, 1)), "noise": (NORMAL, (791, 4), (791, 7), (791, 10))}
CONDITIONS = tuple(dict.fromkeys(condition for curve in CURVES.values() for condition in curve))
BATCH_SIZE = 20  # fixed, since a batch's noise is seeded by its number

Job = tuple[int, list[tuple[Picture, int]]]


@torch.no_grad()
def measure_robustness(
    student: Classifier,
    teacher: Classifier,
    pictures: PictureSet,
    precision: str,
    crops: int | None = None,
    accelerator: Accelerator | None = None,
) -> dict[str, Any]:
    """Top-1 agreement with the teacher, which sees the sRGB crop, and top-1 accuracy where the classes are known.

    Every call meets the same crops, cameras and noise. With an `accelerator`, every process must call it.
    """
    rank, processes = (accelerator.process_index, accelerator.num_processes) if accelerator else (0, 1)
    indices = class_indices(pictures.class_names, student.config) or [NO_CLASS] * len(pictures.class_names)
    classes = torch.tensor([*indices, NO_CLASS])
    jobs = islice(enumerate(_batched(plan_fixed_crops(pictures.held_out, crops))), rank, None, processes)
    batches = prefetched(partial(_load, student.config.image_size), jobs, default_workers(processes))
    student.eval()
    tallies = torch.zeros(len(CONDITIONS) + 1, 2, dtype=torch.long, device=student.device)
    for number, images, labels in tqdm(batches, desc="Measuring", unit="batch", disable=rank > 0, mininterval=1):
        if images:
            inputs = torch.from_numpy(np.stack(images)).to(student.device).permute(0, 3, 1, 2).contiguous() / 255
            with autocast(student.device, precision):
                tallies += _tally(student, teacher, inputs, classes[labels].to(student.device), number)
    (total, labelled), *hits = (accelerator.reduce(tallies, "sum") if accelerator else tallies).tolist()
    if not total:
        raise RawDetError("no held-out picture can be read; replace the files listed above")
    scores = {
        condition: {"agreement": agreed / total, **({"top1": right / labelled} if labelled else {})}
        for condition, (agreed, right) in zip(CONDITIONS, hits, strict=True)
    }
    curves = {
        name: [{"brightness": condition[0], "noise": condition[1], **scores[condition]} for condition in curve]
        for name, curve in CURVES.items()
    }
    averages = {name: (scores[DARK][name] + scores[NORMAL][name]) / 2 for name in scores[DARK]}
    return {**averages, "crops": total, "robustness": curves}


def with_before(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """Two measurements as one, in which each score has its `_before` beside it."""

    def paired(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
        return {f"{name}_before": old[name] for name in ("agreement", "top1") if name in old} | new

    curves = {name: list(map(paired, after["robustness"][name], before["robustness"][name])) for name in CURVES}
    return paired(after, before) | {"robustness": curves}


def _tally(student: Classifier, teacher: Classifier, pictures: Tensor, labels: Tensor, seed: int) -> Tensor:
    """A row of all crops and labelled ones, then for each condition those that agree and those that are right."""
    halving = Halving()  # after the noise is drawn, so that the scores do not depend on the device's memory
    features = torch.cat(halving(lambda part: teacher.features(picture_batch(part)), pictures))
    expected = teacher.classifier(features).argmax(1)
    rows = [(torch.ones_like(labels, dtype=torch.bool), labels != NO_CLASS)]
    for brightness, noise in CONDITIONS:
        generator = torch.Generator(pictures.device).manual_seed(seed)
        exposures = Exposures(brightness=(brightness,), noise=(noise,))
        batch = exposed(pictures, exposures, student.config, generator)
        features = torch.cat(halving(partial(_features, student, batch), range(len(pictures))))
        agreed = student.head_for_teacher(features).argmax(1) == expected
        rows.append((agreed, student.classifier(features).argmax(1) == labels))
    return torch.stack([torch.stack(row) for row in rows]).sum(2)


def _features(student: Classifier, batch: RawBatch, frames: range) -> Tensor:
    parts: Any = (None if values is None else values[frames.start : frames.stop] for values in batch)
    return student.features(RawBatch(*parts))


def _load(side: int, job: Job) -> tuple[int, Sequence[np.ndarray], list[int]]:
    images, labels = [], []
    for picture, number in job[1]:
        if (planes := read_planes(picture)) is not None:
            images.append(np.asarray(fixed_crop(planes, side, number)))
            labels.append(picture.label)
    return job[0], images, labels


def _batched(crops: Iterable[tuple[Picture, int]]) -> Iterator[list[tuple[Picture, int]]]:
    remaining = iter(crops)
    return iter(lambda: list(islice(remaining, BATCH_SIZE)), [])


def evaluate_backbone(options: Any) -> dict[str, Any]:
    """`evaluate` for one of our backbones, or an sRGB classifier behind a RAW curve, on the held-out pictures."""
    device, pictures = choose_device(options.device), open_pictures(options.data, options.streaming)
    student, teacher = _student_and_teacher(options.model, options.teacher)
    reconfigure(student, RawDetImageProcessor(), **options.values_of(QuantizerOptions))
    student.config.image_size = options.short_side or student.config.image_size
    if options.readout:
        student.config.readout, student.config.demosaic = options.readout, True
    precision = choose_precision(options.precision, device)
    metrics = measure_robustness(student.to(device), teacher.to(device), pictures, precision, options.limit)
    settings = {"model": str(options.model), "teacher": teacher.config.teacher, "short_side": student.config.image_size}
    metrics["settings"] = settings | {
        "precision": precision,
        **readout_record(student.config, student.quantizer.settings.bits),
        **asdict(student.quantizer.settings),
    }
    show(robustness_table(metrics))
    plot_robustness(metrics["robustness"], options.plot)
    show(f"The curves are in {options.plot}")
    return metrics


def _student_and_teacher(source: str, given: str | None) -> tuple[Any, Classifier]:
    if peek_config(source).get("model_type") != RAW_BACKBONE:
        student, teacher = (load_teacher(TEACHERS.get(name.lower(), name)) for name in (source, given or source))
        set_quantizer(student, QuantizerSettings("gamma", None, DISPLAY_GAMMA, learn_gamma=False), keep_gamma=False)
        return student, teacher
    if isinstance(source, Loaded):
        student, is_whole = borrowed(source.model).float(), isinstance(source.model, Classifier)
    else:
        student, report = Classifier.from_pretrained(source, dtype="float32", output_loading_info=True)
        is_whole = not report["missing_keys"]
    if not is_whole:
        raise RawDetError(
            f"{source} lacks the weights of a classifier, so it predicts no class; "
            "score a backbone that has its classifier, or a detector trained from this one"
        )
    config = student.config
    if not given and str(config.teacher).endswith("(loaded)"):
        raise RawDetError(f"{source} was pre-trained from a teacher that was only in memory; give that as --teacher")
    teacher = load_teacher(given or config.teacher or TEACHERS.get(config.backbone, config.backbone), config.backbone)
    if student.head_for_teacher.out_features != teacher.config.num_labels:
        raise RawDetError(f"{source} has other classes than {teacher.config.teacher}; give its own as --teacher")
    return student, teacher
