"""What `rawdet sweep` can be told."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from rawdet_hf.data.options import DataOptions
from rawdet_hf.frontends.settings import Curve, GammaMode, QuantizerSettings
from rawdet_hf.utils.errors import unknown_name
from rawdet_hf.utils.options import DeviceOptions, option, require_positive


class Cell(NamedTuple):
    curve: str
    bits: int | None

    @property
    def name(self) -> str:
        return self.curve if self.bits is None else f"{self.curve}-{self.bits}bit"


@dataclass(frozen=True, kw_only=True)
class SweepOptions(DeviceOptions, DataOptions):
    model: str = option(MISSING, "a stock transformers detector, or one of ours", positional=True, metavar="M")
    out: Path = option(Path("sweep"), "the same command resumes; other curves or bits add cells", metavar="DIR")
    curve: tuple[str, ...] = option((), "default: all, with srgb where the data has it", metavar="NAME")
    bits: tuple[int, ...] = option((4, 6, 8, 12), "the bit depths", metavar="N")
    steps: int = option(200, "steps of fitting for each curve that has a γ; 0 fits nothing", metavar="N")
    batch_size: int = option(4, "frames in a step of fitting", metavar="N")
    gamma: float | None = option(None, "where the γ of gamma and log-gamma starts (default: 1)", metavar="X")
    gamma_mode: GammaMode = option("single", "one γ, one for day and one for night, or one for each sensor")
    short_side: int | None = option(None, "frames are resized to this (default: the model's own)", metavar="N")
    json: Path | None = option(None, "write the scores here too", metavar="F")

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "short_side", "gamma")
        for curve in self.curve:
            if curve.lower() not in get_args(Curve):
                raise unknown_name("curve", curve, get_args(Curve))
        for bits in self.bits:
            QuantizerSettings(bits=bits)

    def cells(self, has_srgb: bool) -> list[Cell]:
        curves = [curve.lower() for curve in self.curve] or [c for c in get_args(Curve) if has_srgb or c != "srgb"]
        quantized = [Cell(curve, bits) for bits in self.bits for curve in curves if curve != "srgb"]
        return list(dict.fromkeys([Cell("srgb", None)] * ("srgb" in curves) + quantized))
