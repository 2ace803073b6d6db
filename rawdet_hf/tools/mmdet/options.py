"""What `rawdet import` can be told."""

from dataclasses import KW_ONLY, MISSING, dataclass

from rawdet_hf.frontends.settings import Bits, Curve
from rawdet_hf.training.recipes import load_recipe
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import File, PathLike, Several, Takes
from rawdet_hf.utils.options import Options, option


@dataclass
class ImportOptions(Options):
    """Turn a checkpoint of the papers' MMDetection code into a model folder."""

    file: File = option(MISSING, "a checkpoint of the AODRaw or RAWDet-7 code", positional=True, metavar="FILE.pth")
    _: KW_ONLY
    out: File = option(MISSING, "the model folder to write", metavar="DIR")
    recipe: Takes[PathLike | None, str | None] = option(
        None, "gives the input's form and size where the file has no config", metavar="R"
    )
    curve: Curve | None = option(None, "the curve that the weights were trained on; srgb for pictures")
    bits: Bits | None = option(None, "the bit depth that they were trained on")
    classes: Several[str] = option((), "the class names, in order, in place of the file's")

    def check(self) -> None:
        if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
            raise RawDetError(f"{self.out} exists and is not empty; choose another --out, or delete it")
        if self.recipe:
            load_recipe(self.recipe)
        if not self.file.is_file():
            raise RawDetError(f"{self.file} is not a file; pass the path of a .pth checkpoint")
