"""What the commands that run a detector can be told."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Annotated, Literal

from rawdet_hf.frontends.settings import AUTO_VERSION_HELP, AutoVersion, Bits, Curve, QuantizerSettings
from rawdet_hf.hub.config import check_model
from rawdet_hf.sensor.formats.layout import LayoutOptions
from rawdet_hf.sensor.readouts import READOUT_HELP, Readout
from rawdet_hf.sensor.resizing import ShortSide
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Count, Files, Limit, OptionalFile, OptionalModel, Positive, Several, Share
from rawdet_hf.utils.options import DeviceOptions, Options, option
from rawdet_hf.utils.replacing import check_json_target

MODEL_HELP = "a model folder or Hub id; a stock transformers detector is wrapped frozen"
MAX_DETECTIONS_HELP = "the most boxes in a frame or a tile (default: the model's own, usually 100)"
TILE_SIDE, TILE_OVERLAP = 1280, 300  # AODRaw's slices
TileSide = Annotated[int, Limit(lambda side: side >= 32, "choose 32 pixels or more")]


@dataclass(kw_only=True)
class QuantizerOptions(Options):
    curve: Curve | None = option(None, "default: the model's own; auto for a stock detector")
    bits: Bits | Literal["none"] | None = option(None, "default: the model's own; 8 for a stock one", metavar="N|none")
    gamma: Positive | None = option(None, "default: the model's own")
    readout: Readout | None = option(None, f"{READOUT_HELP} (default: the model's own, else the data's, else bin)")
    auto_version: AutoVersion | None = option(None, f"{AUTO_VERSION_HELP} (default: the model's own; else 2)")

    def check(self) -> None:
        super().check()
        if self.curve and self.gamma:
            QuantizerSettings(self.curve).check_has_gamma()


@dataclass(kw_only=True)
class SizeOptions(Options):
    short_side: ShortSide | None = option(None, "frames are resized to this (default: the model's own)")
    tile: bool | None = option(
        None, "look for small objects in overlapping tiles, and for large ones in the whole frame"
    )
    tile_size: TileSide | None = option(None, "in full-size pixels; implies --tile (default: 1280)")
    tile_overlap: Count | None = option(None, "default: 300 in every 1280")

    @property
    def tiling(self) -> tuple[int, int] | None:
        """The tiles' side and overlap, in whole Bayer quads."""
        if not (self.tile_size or self.tile_overlap if self.tile is None else self.tile):
            return None
        side = self.tile_size or TILE_SIDE
        overlap = self.tile_overlap or side * TILE_OVERLAP // TILE_SIDE
        return side + side % 2, overlap + overlap % 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tile_overlap or 0) > (most := (self.tile_size or TILE_SIDE) // 2):
            raise RawDetError(
                f"--tile-overlap cannot be {self.tile_overlap}; choose 1 to {most} pixels, half of a tile"
            )


@dataclass(kw_only=True)
class PredictorOptions(SizeOptions, QuantizerOptions, DeviceOptions):
    batch_size: Count | None = option(None, "default: 1 on a CPU, otherwise 8")
    max_detections: Count | None = option(None, MAX_DETECTIONS_HELP)


@dataclass(kw_only=True)
class GroupOptions(Options):
    sensor: str | None = option(None, "whose γ applies, if the model has several (default: that of the file's camera)")
    time: Literal["day", "night"] | None = option(None, "whose γ applies, if the model has one for each")


@dataclass
class DetectOptions(GroupOptions, LayoutOptions, PredictorOptions):
    """Find objects in your own RAW files."""

    inputs: Files = option(MISSING, "RAW files, or folders of them", positional=True, metavar="FILE|DIR")
    _: KW_ONLY
    model: OptionalModel = option(None, f"{MODEL_HELP} (default: MM-Grounding-DINO Swin-T)", metavar="M")
    classes: Several[str] = option((), "what to look for (default: the model's classes)")
    threshold: Share | None = option(None, "the lowest score that is reported (default: 0.5, or 0.3 for OWL)")
    json: OptionalFile = option(None, "write the boxes to this file")
    draw: OptionalFile = option(None, "write a picture of each frame with its boxes to this folder", metavar="DIR")
    as_seen: bool = option(False, "draw on the picture that the detector saw, after the quantizer")

    def check(self) -> None:
        super().check()
        if self.as_seen and not self.draw:
            raise RawDetError("--as-seen chooses the picture that is drawn on; name a folder after --draw")
        check_json_target(self.json, "detect")
        if self.draw and self.draw.exists() and not self.draw.is_dir():
            raise RawDetError(f"{self.draw} is a file; name a folder after --draw")
        if not any(path.exists() for path in self.inputs):
            raise RawDetError(f"{next(iter(self.inputs), 'no input')}: no such file or folder; check the path")
        check_model(self.model)
