"""`export`: the graph first, since only it can fail."""

from pathlib import Path
from typing import Any

from rawdet_hf.hub.sensors import only, sensor_named, sensors_of
from rawdet_hf.inference.options import QuantizerOptions
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.tools.export.curve_table import curve_table
from rawdet_hf.tools.export.graph import export_onnx
from rawdet_hf.tools.export.options import ExportOptions, check_levels
from rawdet_hf.utils.errors import RawDetError, say, show
from rawdet_hf.utils.files import staged, write_csv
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
    graph, levels, written = options.graph, _levels(options, model.config), {}
    if isinstance(levels, str) and not graph and not processor.srgb:
        raise RawDetError(f"cannot write the table: {levels}")
    if graph:
        with staged(graph) as partial:
            export_onnx(model, processor, partial, options.size)
        written["graph"] = graph
        show(f"The graph is in {graph}")
    if graph and (processor.srgb or isinstance(levels, str)):
        if not processor.srgb:
            earlier = f". {options.table} is from an earlier export" * options.table.exists()
            say(f"The curve's table is left out: {levels}{earlier}")
        return written
    black, white = (0, 0) if isinstance(levels, str) else levels
    columns, rows = curve_table(model.quantizer, black, white)
    write_csv(options.table, [columns, *rows.tolist()])
    show(f"The curve is in {options.table}, for --black-level {black} --white-level {white}")
    return written | {"table": options.table}


def _levels(options: ExportOptions, config: Any) -> tuple[int, int] | str:
    """The black and white level, or why they are not known."""
    sensors = sensors_of(config)
    chosen = [sensors[sensor_named(options.sensor, sensors)]] if options.sensor else sensors.values()
    black, white = (
        only({getattr(sensor, name) for sensor in chosen}) if getattr(options, name) is None else getattr(options, name)
        for name in ("black_level", "white_level")
    )
    if black is None or white is None or black % 1 or white % 1:
        others = f", or --sensor, one of {', '.join(sensors)}" * (len(chosen) > 1)
        cause = "was trained on frames of several levels" if config.sensors else "does not record its sensor's levels"
        return f"the model {cause}; give --black-level and --white-level{others}"
    check_levels(black, white)
    return int(black), int(white)
