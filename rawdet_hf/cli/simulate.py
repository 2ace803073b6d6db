"""Turn labelled sRGB pictures into a RAW dataset, for a chosen sensor and range of exposures."""

from typing import Any

from rawdet_hf.data.options import SimulateOptions
from rawdet_hf.utils.options import from_values

Options = SimulateOptions


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    from rawdet_hf.data.build.prepare import simulate

    simulate(options)
