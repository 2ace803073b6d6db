"""The part of `rawdet evaluate` that draws a backbone's robustness curves."""

from pathlib import Path
from typing import Any, get_args, get_type_hints

from rawdet_hf.hub.config import RAW_BACKBONE, peek_config
from rawdet_hf.training.pretraining.options import PretrainRecipe, check_crop_side
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable, write_json
from rawdet_hf.utils.options import require_positive

PASSED_ON = ("streaming", "short_side", "device", "precision", "curve", "bits", "gamma")
APPLICABLE = {"model", "data", "json", "limit", "batch_size", *PASSED_ON}


def is_backbone(source: str) -> bool:
    if not Path(source).exists() and source.lower() in get_args(get_type_hints(PretrainRecipe)["backbone"]):
        return True
    config = peek_config(source)
    is_timms = "architecture" in config or (not config and source.startswith("timm/"))
    return is_timms or config.get("model_type") in (RAW_BACKBONE, "convnext", "swin", "resnet")


def run_backbone(options: Any, typed: set[str]) -> None:
    """`typed` names the options that were given."""
    for name in sorted(typed - APPLICABLE):
        raise RawDetError(
            f"--{name.replace('_', '-')} applies to detectors, and {options.model} is a backbone; drop it"
        )
    if options.curve == "srgb":
        raise RawDetError("a backbone is scored on simulated RAW; choose a RAW curve, or leave out --curve")
    if options.short_side:
        check_crop_side(options.short_side)
    require_positive(options, "limit")
    plot = options.json.with_name(f"{options.json.stem}.robustness.png") if options.json else Path("robustness.png")
    check_writable(plot)

    from rawdet_hf.training.pretraining.evaluate import evaluate_backbone
    from rawdet_hf.training.pretraining.plots import plot_robustness, robustness_table

    passed = {name: getattr(options, name) for name in PASSED_ON}
    metrics = evaluate_backbone(options.model, options.data, crops=options.limit, **passed)
    plot_robustness(metrics["robustness"], plot)
    print(robustness_table(metrics), f"The curves are in {plot}", sep="\n")
    if options.json:
        write_json(options.json, metrics)
