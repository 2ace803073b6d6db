"""Score a detector: COCO AP overall and by class, sensor and condition. Or a backbone's robustness."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.cli.evaluate_backbone import is_backbone, run_backbone
from rawdet_hf.cli.shared import MODEL_HELP, TileOptions, print_scores
from rawdet_hf.data.options import DataOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_json_target, write_json
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True, kw_only=True)
class Options(TileOptions, DataOptions):
    model: str = option(MISSING, MODEL_HELP, positional=True, metavar="M")
    split: str = option("test", "the split to score")
    streaming: bool = option(False, "for a backbone: read the pictures of a Hub dataset without storing them")
    json: Path | None = option(None, "write the scores and settings to this file", metavar="F")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    check_json_target(options.json)
    if options.json and options.labels and options.json.resolve() == options.labels.resolve():
        raise RawDetError(f"{options.json} holds the labels; choose another --json")
    if is_backbone(options.model):
        return run_backbone(options, set(values))
    dataset = options.open(options.split, srgb=options.curve == "srgb", whole_frames=options.is_tiled)

    from rawdet_hf.inference.evaluate import predict_dataset, score_dataset

    predictor = options.load(options.model, dataset.info.class_names, dataset.info.protocol)
    if predictor.processor.srgb and dataset.config != "srgb":
        dataset = options.open(options.split, srgb=True, whole_frames=options.is_tiled)
    metrics = score_dataset(predictor, dataset, predict_dataset(predictor, dataset, options.frames_per_batch))
    metrics["settings"].update(model=options.model, split=options.split)
    if options.json:
        write_json(options.json, metrics)
    print_scores(metrics)
