"""One detector under every curve and bit depth: fit what has a γ, then score all cells in one pass over the frames."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from safetensors.torch import load_file
from tqdm.auto import tqdm

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.data.labels.types import Sample
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.inference.evaluate import check_protocol, predict_dataset, score_dataset
from rawdet_hf.inference.options import PredictorOptions
from rawdet_hf.inference.predictor import Predictor, load_predictor
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.models.saving.provenance import weights_checksum
from rawdet_hf.sensor.readouts import READOUT_SETTINGS
from rawdet_hf.tools.sweep.options import Cell, SweepOptions
from rawdet_hf.tools.sweep.report import draw_strip, markdown_table, write_tables
from rawdet_hf.training.detection.train import train
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.files import check_same_settings, read_json, staged, write_json
from rawdet_hf.utils.locks import claimed
from rawdet_hf.utils.options import DeviceOptions, command

CHUNK = 32  # frames held decoded at once, and the most work that a kill can lose
FIXED = ("model", "steps", "batch_size", "gamma", "gamma_mode", "short_side", "precision")  # one of each to a folder


@dataclass(frozen=True, eq=False, repr=False)
class _DecodedOnce(FrameDataset):
    processor: RawDetImageProcessor
    samples: dict[int, Sample] = field(default_factory=dict)

    def __getitem__(self, position: int) -> Sample:
        if position not in self.samples:
            sample = super().__getitem__(position)
            self.samples[position] = Sample(self.processor.fit(sample.frame), sample.labels)
        return self.samples[position]


@command(SweepOptions)
def sweep(options: SweepOptions) -> dict[str, dict[str, Any]]:
    """Scores one detector under every curve and bit depth, and writes tables, a plot and a strip of predictions.

    Args:
        model: A folder, a Hub id or a loaded model. A stock transformers detector is wrapped frozen.
        data: A folder that `prepare` wrote, or its Hub id.

    Returns:
        The scores of each cell, as `evaluate` gives them, by names such as "log-4bit".

    Example:
        >>> rawdet_hf.sweep("facebook/detr-resnet-50", data="rawdet7", bits=[4, 8])["auto-4bit"]["AP"]
    """
    with claimed(options.out):
        return _sweep(options)


def _sweep(options: SweepOptions) -> dict[str, dict[str, Any]]:
    frames = options.open("test")
    cells = options.cells(has_srgb="srgb" in frames.info.configs)
    datasets = {cell: options.open("test", srgb=True) if cell.curve == "srgb" else frames for cell in cells}
    running = PredictorOptions(
        short_side=options.short_side, readout=options.readout, **options.values_of(DeviceOptions)
    )
    predictor = load_predictor(running, options.model, frames.info.class_names, frames.info)
    model, processor = predictor.model, predictor.processor
    check_protocol(model.config.protocol, frames)
    frames.check_gives(processor.readout)
    _check_folder(options, frames, predictor)
    quantizers = {cell: _quantizer(cell, options, processor).to(model.device) for cell in cells}

    def use(cell: Cell) -> Predictor:
        model.quantizer, predictor.processor = quantizers[cell], processor.changed(srgb=cell.curve == "srgb")
        return predictor

    checksums = {cell: f"{use(cell).checksum()} {quantizers[cell].settings}" for cell in cells}
    found: dict[Cell, list[Prediction]] = {cell: [] for cell in cells}
    for start in tqdm(range(0, len(frames), CHUNK), desc="Sweeping", unit="chunk"):
        decoded: dict[str, FrameDataset] = {}
        for cell, dataset in datasets.items():
            if start >= len(dataset):
                continue
            if dataset.config not in decoded:
                chunk = dataset.subset(range(start, min(start + CHUNK, len(dataset))))
                decoded[dataset.config] = _DecodedOnce(**vars(chunk), processor=processor)
            file, chunk = options.out / "predictions" / cell.name / f"{start:07d}.npz", decoded[dataset.config]
            made_from = [f"{checksums[cell]} {frames_checksum}" for frames_checksum in chunk.checksums()]
            if (predictions := _load(file, made_from)) is None:
                _save(file, made_from[0], predictions := predict_dataset(use(cell), chunk, progress=False))
            found[cell] += predictions

    scores = {cell.name: score_dataset(use(cell), datasets[cell], found[cell]) for cell in cells}
    write_tables(scores, options.out)
    for target in filter(None, (options.out / "scores.json", options.json)):
        write_json(target, scores)
    _draw(datasets, found, use, options.out / "strip.jpg")
    show(f"{markdown_table(scores)}\n\nThe tables, the plot and the strip are in {options.out}")
    return scores


def _check_folder(options: SweepOptions, frames: FrameDataset, predictor: Predictor) -> None:
    """Its tables are the results of one model on one dataset, and would be replaced."""
    file = options.out / "sweep.json"
    settings = {name: getattr(options, name) for name in FIXED} | {"test_data": frames.fingerprint()}
    settings["readout"] = predictor.processor.readout
    settings["weights"] = weights_checksum(predictor.model)  # a folder or a Hub id can come to hold others
    if file.exists():
        if any((options.out / name).exists() for name in ("fits", "predictions")):
            check_same_settings(options.out, "sweep", stored := read_json(file, dict), settings)
            if not {*stored.get("test_pixels", ())} & {*frames.checksums()}:
                raise RawDetError(
                    f"{options.out} holds a sweep of other pixels than {options.data} has; choose another --out"
                )
    elif options.out.exists() and any(options.out.glob("[!.]*")):
        raise RawDetError(f"{options.out} is not empty and holds no sweep; choose another --out")
    write_json(file, settings | {"test_pixels": frames.checksums()})


def _quantizer(cell: Cell, options: SweepOptions, processor: RawDetImageProcessor) -> Quantizer:
    values: dict[str, Any] = {**cell._asdict(), "gamma": options.gamma if "gamma" in cell.curve else None}
    if options.steps == 0 or not QuantizerSettings(**values).has_gamma:
        return Quantizer(QuantizerSettings(**values))
    run = options.out / "fits" / cell.name
    shared = ("model", "data", "sensors", "steps", "batch_size", "gamma_mode", "device", "precision")
    values |= {name: getattr(options, name) for name in shared}
    values |= {name: getattr(processor, name) for name in ("short_side", *READOUT_SETTINGS)}
    train("frozen", **values, max_aspect=processor.max_long_side / processor.short_side, out=run, score=False)
    quantizer = Quantizer(QuantizerSettings(**json.loads((run / "config.json").read_bytes())["quantizer"]))
    weights = load_file(run / "model.safetensors")
    quantizer.load_state_dict({name: weights[f"quantizer.{name}"] for name in quantizer.state_dict()})
    return quantizer


def _save(file: Path, made_from: str, predictions: list[Prediction]) -> None:
    with staged(file) as partial:
        columns = map(np.concatenate, zip(*predictions, strict=True))
        np.savez(partial, made_from, [len(found.scores) for found in predictions], *columns)


def _load(file: Path, made_from: list[str]) -> list[Prediction] | None:
    """None for a file that is missing, damaged, or of other weights, settings or frames."""
    try:
        with file.open("rb") as opened, np.load(opened) as arrays:
            stated, counts, *columns = arrays.values()
    except (OSError, ValueError, EOFError, BadZipFile, NotImplementedError, TokenError):
        return None
    if str(stated) not in made_from:
        return None
    return [Prediction(*row) for row in zip(*(np.split(c, counts.cumsum()[:-1]) for c in columns), strict=True)]


def _draw(
    datasets: Mapping[Cell, FrameDataset],
    found: Mapping[Cell, list[Prediction]],
    use: Callable[[Cell], Predictor],
    target: Path,
) -> None:
    """Shows the frame whose number of objects is nearest to a handful."""
    shortest = min(datasets.values(), key=len)
    image_id = min(shortest.labels, key=lambda labels: abs(len(labels.boxes) - 6)).image_id
    panels = {}
    for cell, dataset in datasets.items():
        index = [labels.image_id for labels in dataset.labels].index(image_id)
        panels[cell.name] = use(cell).seen(dataset[index].frame), found[cell][index]
    draw_strip(panels, shortest.info.class_names, target)
