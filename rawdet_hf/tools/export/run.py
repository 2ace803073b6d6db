"""`export`: the graph and the table, both or neither."""

from contextlib import ExitStack
from pathlib import Path

from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.tools.export.curve_table import write_curve_table
from rawdet_hf.tools.export.graph import export_onnx
from rawdet_hf.tools.export.options import ExportOptions
from rawdet_hf.utils.commands import command
from rawdet_hf.utils.files import check_writable, staged
from rawdet_hf.utils.messages import show


@command(ExportOptions)
def export(options: ExportOptions) -> dict[str, Path]:
    """Writes a detector as an ONNX graph from sensor counts to boxes, and its curve as a table from count to code.

    Args:
        model: A folder, a Hub id or a loaded model.
        out: F.onnx, which also writes F.curve.csv; or F.csv for the table alone.

    Returns:
        The files that were written, as `graph` and `table`.

    Example:
        >>> rawdet_hf.export("runs/yolox", out="yolox.onnx", black_level=64, white_level=4095)
    """
    model, processor = load_detector(options.model)
    processor = reconfigure(model, processor, **options.values_of(QuantizerOptions))
    graph = options.out if options.out.suffix.lower() == ".onnx" else None
    table = options.out if graph is None else None if processor.srgb else graph.with_suffix(".curve.csv")
    check_writable(table)
    levels = options.black_level, options.white_level
    with ExitStack() as files:
        if table:
            write_curve_table(model.quantizer, files.enter_context(staged(table)), *levels)
        if graph:
            export_onnx(model, processor, files.enter_context(staged(graph)), options.size)
            show(f"The graph is in {graph}")
    if table:
        show(f"The curve is in {table}, for --black-level {levels[0]} --white-level {levels[1]}")
    return {kind: file for kind, file in (("graph", graph), ("table", table)) if file}
