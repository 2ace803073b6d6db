"""What a run is about to do, in the few lines that it starts with."""

from typing import Any

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.hub.config import model_name
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.reports.tables import printable, shown
from rawdet_hf.training.options import TrainOptions


def summary(
    options: TrainOptions,
    model: Any,
    processor: RawDetImageProcessor,
    listed: FrameDataset,
    training: FrameDataset,
    held_out: FrameDataset | None,
) -> str:
    lines = {
        "Model": f"{model_name(model.config.to_dict())}, {model.config.num_labels} classes",
        "Starting weights": _start(options, model),
        "Input": _input(options, model, processor),
        "Frames": _frames(options, listed, len(training), len(held_out or ())),
    }
    return "\n".join(f"{title + ':':18}{printable(words)}" for title, words in lines.items())


def _start(options: TrainOptions, model: Any) -> str:
    if source := options.model or getattr(model.config, "base_model", None):
        return str(source) + ", frozen" * (options.detector == "frozen")
    if options.backbone_weights == "random":
        return "random"
    backbone = model.backbone.default_weights if options.backbone_weights == "imagenet" else options.backbone_weights
    return f"{backbone or 'ImageNet'} for the backbone, and random for the rest"


def _input(options: TrainOptions, model: Any, processor: RawDetImageProcessor) -> str:
    settings, gammas = model.quantizer.settings, model.quantizer.gammas()
    words = [f"curve {settings.curve}"]
    if settings.curve != "srgb":
        words.append(f"{settings.bits} bits" if settings.bits else "unquantized")
    if gammas:
        words.append(f"γ {shown(gammas)} ({'learned from there' if settings.learn_gamma else 'fixed'})")
    words += [f"readout {processor.readout}"] * (settings.curve != "srgb")
    sides = sorted({options.short_sides[-1], processor.short_side})
    return ", ".join(
        [*words, f"short side {' to '.join(map(str, sides))}", *[f"ISP {model.config.isp}"] * bool(model.config.isp)]
    )


def _frames(options: TrainOptions, listed: FrameDataset, used: int, held_out: int) -> str:
    stored = listed.info.splits["train"]
    chosen_by = [f"--{n}" for n in ("sensors", "labels", "limit") if getattr(options, n)]
    left_out = {
        "held out": held_out,
        "left out with no box": len(listed) - used - held_out,
        f"left out by {' and '.join(chosen_by)}": 0 if listed.info.tiling else stored - len(listed),
        "skipped by `prepare`": len(listed.info.skipped),
    }
    used_ones = f"{used:,} {'tiles' if listed.info.is_sliced else 'frames'} of {options.data} used"
    return ", ".join(
        [used_ones, *([f"{count:,} {why}" for why, count in left_out.items() if count] or ["none left out"])]
    )
