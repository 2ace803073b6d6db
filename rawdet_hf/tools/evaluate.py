"""`evaluate`, which tells a detector from a backbone."""

from dataclasses import KW_ONLY, MISSING, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rawdet_hf.data.options import DataOptions
from rawdet_hf.hub.config import BACKBONE_TITLES, RAW_BACKBONE, check_model, peek_config
from rawdet_hf.inference.options import MODEL_HELP, PredictorOptions
from rawdet_hf.training.pretraining.options import PretrainRecipe
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import MARK, write_json
from rawdet_hf.utils.kinds import ModelName, OptionalFile, OptionalModel
from rawdet_hf.utils.options import command, convert_values, flag, option
from rawdet_hf.utils.replacing import check_json_target, check_target


@dataclass
class EvaluateOptions(PredictorOptions, DataOptions):
    """Score a detector: COCO AP overall and by class, sensor and condition. Or a backbone's robustness."""

    model: ModelName = option(MISSING, MODEL_HELP, positional=True, metavar="M")
    _: KW_ONLY
    split: str = option("test", "the split to score")
    streaming: bool = option(False, "for a backbone: read the pictures of a Hub dataset without storing them")
    teacher: OptionalModel = option(None, "for a backbone: the sRGB classifier (default: its own teacher)", metavar="M")
    json: OptionalFile = option(None, "write the scores and settings to this file")

    @cached_property
    def is_backbone(self) -> bool:
        if not Path(self.model).exists() and BACKBONE_TITLES.get(self.model.lower()):
            return True
        config = peek_config(self.model)
        is_timms = "architecture" in config or (not config and self.model.startswith("timm/"))
        return is_timms or config.get("model_type") in (RAW_BACKBONE, "convnext", "swin", "resnet")

    @property
    def plot(self) -> Path:
        return self.json.with_name(f"{self.json.stem}.robustness.png") if self.json else Path("robustness.png")

    def check(self) -> None:
        super().check()
        check_json_target(self.json, "evaluate")
        if not self.is_backbone:
            if self.teacher:
                raise RawDetError(f"--teacher applies to backbones, and {self.model} is a detector; drop it")
            self.check_data(self.split)
            return check_model(self.model)
        for name in ("sensors", "labels", "class_map", "tile", "tile_size", "tile_overlap", "split"):
            if getattr(self, name) not in (None, (), {}, "test"):
                raise RawDetError(f"{flag(name)} applies to detectors, and {self.model} is a backbone; drop it")
        if self.curve == "srgb":
            raise RawDetError("a backbone is scored on simulated RAW; choose a RAW curve, or leave out --curve")
        convert_values(PretrainRecipe, {"short_side": self.short_side or 224})
        check_target(self.plot, "evaluate", MARK)


@command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Scores a detector on a dataset, or a backbone on pictures as they get darker and noisier.

    Args:
        model: A folder, a Hub id or a loaded model. A stock transformers detector is wrapped frozen.
        data: A folder that `prepare` wrote, or its Hub id. For a backbone, a set of pictures.

    Returns:
        `AP`, `AP50` and the other scores, `per_class`, `per_group`, and the `settings` that produced them.

    Example:
        >>> rawdet_hf.evaluate("runs/retinanet", data="rawdet7", short_side=480)["AP"]
    """
    from rawdet_hf.inference.evaluate import evaluate_detector
    from rawdet_hf.training.pretraining.evaluate import evaluate_backbone

    metrics = evaluate_backbone(options) if options.is_backbone else evaluate_detector(options)
    if options.json:
        write_json(options.json, metrics)
    return metrics
