"""Turn a checkpoint of the papers' MMDetection code into a model folder."""

from typing import Any

from rawdet_hf.tools.mmdet.options import ImportOptions
from rawdet_hf.utils.options import from_values

Options = ImportOptions


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    from rawdet_hf.tools.mmdet.run import import_checkpoint

    print(import_checkpoint(options))
