"""What `export` can be told."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Annotated

from rawdet_hf.hub.config import check_model
from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable
from rawdet_hf.utils.kinds import File, Limit, ModelName, Takes, between
from rawdet_hf.utils.options import option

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
    black_level: Level = option(0, "of the sensor that the table is for")
    white_level: Level = option(16383, "of the sensor that the table is for")

    def check(self) -> None:
        super().check()
        if self.black_level >= self.white_level:
            raise RawDetError(
                f"--black-level cannot be {self.black_level}; choose one under --white-level, {self.white_level}"
            )
        check_writable(self.out, ".onnx", ".csv")
        check_model(self.model)
