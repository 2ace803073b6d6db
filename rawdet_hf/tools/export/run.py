"""`export`: the graph first, since only it can fail."""

from pathlib import Path

from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.tools.export.curve_table import curve_table
from rawdet_hf.tools.export.graph import export_onnx
from rawdet_hf.tools.export.options import ExportOptions
from rawdet_hf.utils.errors import show
from rawdet_hf.utils.files import check_writable, staged, write_csv
from rawdet_hf.utils.options import command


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
    if graph:
        with staged(graph) as partial:
            export_onnx(model, processor, partial, options.size)
        show(f"The graph is in {graph}")
    if table:
        columns, rows = curve_table(model.quantizer, *levels)
        write_csv(table, [columns, *rows.tolist()])
        show(f"The curve is in {table}, for --black-level {levels[0]} --white-level {levels[1]}")
    return {kind: file for kind, file in (("graph", graph), ("table", table)) if file}
