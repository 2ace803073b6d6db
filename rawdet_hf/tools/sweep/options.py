"""What `rawdet sweep` can be told."""

from dataclasses import KW_ONLY, MISSING, dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from rawdet_hf.data.options import DataOptions
from rawdet_hf.frontends.settings import Bits, Curve, GammaMode
from rawdet_hf.hub.config import check_model
from rawdet_hf.sensor.readouts import READOUT_HELP, Readout
from rawdet_hf.sensor.resizing import ShortSide
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.kinds import Count, File, ModelName, OptionalFile, Positive, Several, Whole
from rawdet_hf.utils.options import DeviceOptions, option
from rawdet_hf.utils.replacing import check_json_target


class Cell(NamedTuple):
    curve: str
    bits: int | None

    @property
    def name(self) -> str:
        return self.curve if self.bits is None else f"{self.curve}-{self.bits}bit"


@dataclass
class SweepOptions(DeviceOptions, DataOptions):
    """Score one detector under every curve and bit depth, as a table, a plot and a strip of predictions."""

    model: ModelName = option(MISSING, "a stock transformers detector, or one of ours", positional=True, metavar="M")
    _: KW_ONLY
    out: File = option(Path("sweep"), "the same command resumes; other curves or bits add cells", metavar="DIR")
    curve: Several[Curve] = option((), "default: all, with srgb where the data has it", metavar="NAME")
    bits: Several[Bits] = option((4, 6, 8, 12), "the bit depths")
    steps: Whole = option(200, "steps of fitting for each curve that has a γ; 0 fits nothing")
    batch_size: Count = option(4, "frames in a step of fitting")
    gamma: Positive | None = option(None, "where the γ of gamma and log-gamma starts (default: 1)")
    gamma_mode: GammaMode = option("single", "one γ, one for day and one for night, or one for each sensor")
    short_side: ShortSide | None = option(None, "frames are resized to this (default: the model's own)")
    readout: Readout | None = option(None, f"{READOUT_HELP} (default: the model's own, else the data's)")
    json: OptionalFile = option(None, "write the scores here too")

    def check(self) -> None:
        super().check()
        check_writable(self.out / "scores.json")
        check_json_target(self.json, "sweep")
        self.check_data("test")
        check_model(self.model)

    def cells(self, has_srgb: bool) -> list[Cell]:
        curves = list(self.curve) or [c for c in get_args(Curve) if has_srgb or c != "srgb"]
        quantized = [Cell(curve, bits) for bits in self.bits for curve in curves if curve != "srgb"]
        return list(dict.fromkeys([Cell("srgb", None)] * ("srgb" in curves) + quantized))
