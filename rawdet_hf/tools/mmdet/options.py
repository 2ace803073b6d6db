"""What `rawdet import` can be told."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from rawdet_hf.frontends.settings import Curve
from rawdet_hf.utils.options import option


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    file: Path = option(MISSING, "a checkpoint of the AODRaw or RAWDet-7 code", positional=True, metavar="FILE.pth")
    out: Path = option(MISSING, "the model folder to write", metavar="DIR")
    recipe: str | None = option(None, "gives the input's form and size where the file has no config", metavar="R")
    curve: Curve | None = option(None, "the curve that the weights were trained on; srgb for pictures")
    bits: int | None = option(None, "the bit depth that they were trained on", metavar="N")
    classes: tuple[str, ...] = option((), "the class names, in order, in place of the file's", metavar="NAME")
