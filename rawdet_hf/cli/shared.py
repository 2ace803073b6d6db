"""What the commands that run a detector have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from rawdet_hf.frontends.settings import Curve
from rawdet_hf.utils.options import DeviceOptions, option, require_positive

if TYPE_CHECKING:
    from rawdet_hf.inference.predictor import Predictor

MODEL_HELP = "a model folder or Hub id; a stock transformers detector is wrapped frozen"


@dataclass(frozen=True, kw_only=True)
class PredictorOptions(DeviceOptions):
    curve: Curve | None = option(None, "default: the model's own; auto for a stock detector")
    bits: int | Literal["none"] | None = option(None, "default: the model's own; 8 for a stock one", metavar="N|none")
    gamma: float | None = option(None, "default: the model's own")
    short_side: int | None = option(None, "frames are resized to this (default: the model's own)", metavar="N")
    batch_size: int | None = option(None, "default: 1 on a CPU, otherwise 8", metavar="N")

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "short_side", "gamma")

    def load(self, source: str, class_names: Sequence[str] | None = None, protocol: str = "calibrated") -> "Predictor":
        from rawdet_hf.inference.predictor import Predictor
        from rawdet_hf.models.loading import load_detector, reconfigure
        from rawdet_hf.models.runtime import choose_device

        device = choose_device(self.device)
        model, processor = load_detector(source, class_names, protocol)
        processor = reconfigure(model, processor, self.short_side, curve=self.curve, bits=self.bits, gamma=self.gamma)
        return Predictor(model.to(device), processor, self.precision)


@dataclass(frozen=True, kw_only=True)
class TileOptions(PredictorOptions):
    tile: bool = option(False, "look for small objects in overlapping tiles, and for large ones in the whole frame")
    tile_size: int | None = option(None, "in full-size pixels; implies --tile (default: 1280)", metavar="N")
    tile_overlap: int | None = option(None, "default: 300 in every 1280", metavar="N")

    @property
    def is_tiled(self) -> bool:
        return self.tile or (self.tile_size, self.tile_overlap) != (None, None)

    @property
    def frames_per_batch(self) -> int | None:
        return 1 if self.is_tiled else self.batch_size

    def load(self, source: str, class_names: Sequence[str] | None = None, protocol: str = "calibrated") -> "Predictor":
        from rawdet_hf.inference.tiling import tiled

        plain = super().load(source, class_names, protocol)
        return tiled(plain, self.is_tiled, self.tile_size, self.tile_overlap, self.batch_size)


@dataclass(frozen=True, kw_only=True)
class LayoutOptions:
    shape: tuple[int, int] | None = option(None, "height and width of headerless files", metavar="N")
    cfa: str | None = option(None, "filter order of files that do not record it, such as RGGB")
    black_level: float | None = option(None, "black level of files that do not record it")
    white_level: float | None = option(None, "white level of files that do not record it")

    @property
    def layout(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LayoutOptions.__dataclass_fields__}


def print_scores(metrics: dict[str, Any]) -> None:
    def shown(value: float | None) -> str:
        return "    –" if value is None else f"{value:.3f}"

    overall = [name for name in metrics if name.startswith("AP")]
    print(f"{metrics['images']} frames:  " + "  ".join(f"{name} {shown(metrics[name]).strip()}" for name in overall))
    groups = {name: group["AP"] for name, group in metrics["per_group"].items()}
    for title, scores in (("AP by class", metrics["per_class"]), ("AP by sensor and condition", groups)):
        if scores:
            print(title, *(f"  {shown(value)}  {name}" for name, value in scores.items()), sep="\n")
