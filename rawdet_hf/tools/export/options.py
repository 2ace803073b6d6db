"""What `export` can be told."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, MISSING, dataclass
from pathlib import Path
from typing import Annotated

from rawdet_hf.hub.config import check_model
from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.kinds import File, Limit, ModelName, Takes, between
from rawdet_hf.utils.options import option
from rawdet_hf.utils.replacing import check_target

MAX_SIDE = 16384
Side = Annotated[int, Limit(range(32, MAX_SIDE + 1, 32).__contains__, f"choose multiples of 32 up to {MAX_SIDE}")]
Level = Annotated[int, between(0, 2**24 - 1)]


@dataclass
class ExportOptions(QuantizerOptions):
    """Write a detector as an ONNX graph from sensor counts to boxes, and its curve as a table from count to code."""

    model: ModelName = option(MISSING, "a model folder or Hub id", positional=True, metavar="M")
    _: KW_ONLY
    out: File = option(MISSING, "F.onnx, which also writes F.curve.csv; or F.csv for the table alone")
    size: Takes[Iterable[int] | None, tuple[Side, Side] | None] = option(
        None, "fix the input's height and width (default: any)"
    )
    sensor: str | None = option(None, "which of the model's sensors the table is for")
    black_level: Level | None = option(None, "of the sensor that the table is for (default: the model's sensor's)")
    white_level: Level | None = option(None, "likewise")

    def check(self) -> None:
        super().check()
        check_levels(self.black_level, self.white_level)
        check_writable(self.out, ".onnx", ".csv")
        check_target(self.graph, "export", "class_names", "quantizer")
        check_target(self.table, "export", "count,code")
        check_model(self.model)

    @property
    def graph(self) -> Path | None:
        return self.out if self.out.suffix.lower() == ".onnx" else None

    @property
    def table(self) -> Path:
        return self.out.with_suffix(".curve.csv") if self.graph else self.out


def check_levels(black: int | None, white: int | None) -> None:
    if black is not None and white is not None and black >= white:
        raise RawDetError(f"--black-level cannot be {black}; choose one under --white-level, {white}")
