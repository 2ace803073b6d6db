"""Write a detector as an ONNX graph from sensor counts to boxes, and its curve as a table from count to code."""

from contextlib import ExitStack
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from rawdet_hf.frontends.settings import Curve
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable, staged
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str = option(MISSING, "a model folder or Hub id", positional=True, metavar="M")
    out: Path = option(MISSING, "F.onnx, which also writes F.curve.csv; or F.csv for the table alone", metavar="F")
    size: tuple[int, int] | None = option(None, "fix the input's height and width (default: any)", metavar="N")
    black_level: int = option(0, "of the sensor that the table is for", metavar="N")
    white_level: int = option(16383, "of the sensor that the table is for", metavar="N")
    curve: Curve | None = option(None, "default: the model's own")
    bits: int | Literal["none"] | None = option(None, "default: the model's own", metavar="N|none")
    gamma: float | None = option(None, "default: the model's own")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    if options.out.suffix.lower() not in (".onnx", ".csv"):
        raise RawDetError(f"cannot tell what to write to {options.out}; name a file that ends in .onnx or .csv")
    check_writable(options.out)

    from rawdet_hf.models.loading import load_detector, reconfigure
    from rawdet_hf.tools.export.curve_table import write_curve_table
    from rawdet_hf.tools.export.graph import export_onnx

    model, processor = load_detector(options.model)
    processor = reconfigure(model, processor, curve=options.curve, bits=options.bits, gamma=options.gamma)
    graph = options.out if options.out.suffix.lower() == ".onnx" else None
    table = options.out if graph is None else None if processor.srgb else graph.with_suffix(".curve.csv")
    check_writable(table)
    with ExitStack() as files:  # both or neither
        if table:
            write_curve_table(
                model.quantizer, files.enter_context(staged(table)), options.black_level, options.white_level
            )
        if graph:
            export_onnx(model, processor, files.enter_context(staged(graph)), options.size)
    if graph:
        print(f"The graph is in {graph}")
    if table:
        print(f"The curve is in {table}, for --black-level {options.black_level} --white-level {options.white_level}")
