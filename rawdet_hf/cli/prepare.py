"""Turn a download, or your own labelled RAW files, into a dataset folder."""

from typing import Any

from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.utils.options import from_values

Options = PrepareOptions


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    from rawdet_hf.data.build.prepare import prepare

    prepare(options)
