"""Score one detector under every curve and bit depth, as a table, a plot and a strip of predictions."""

from typing import Any

from rawdet_hf.tools.sweep.options import SweepOptions
from rawdet_hf.utils.options import from_values

Options = SweepOptions


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)

    from rawdet_hf.tools.sweep.report import markdown_table
    from rawdet_hf.tools.sweep.run import sweep

    print(markdown_table(sweep(options)))
    print(f"\nThe tables, the plot and the strip are in {options.out}")
