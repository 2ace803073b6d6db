"""`rawdet simulate`: labelled sRGB pictures → a RAW dataset."""

from pathlib import Path
from typing import Any

from rawdet_hf.data.build.prepare import prepare
from rawdet_hf.data.folder import OutputFolder
from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.data.simulation_options import SimulateOptions
from rawdet_hf.data.sources.listing import Listing
from rawdet_hf.data.sources.simulated import SimulatedCoco, SimulatedVoc, describe
from rawdet_hf.data.storage.info import SIMULATED
from rawdet_hf.utils.errors import RawDetError

SHARED_OPTIONS = ("source", "out", "configs", "gamma", "short_side", "limit", "skip_unreadable", "workers")


def simulate(options: SimulateOptions) -> Path:
    """Writes the dataset, or what it lacks, and returns its folder."""
    previous = OutputFolder(Path(options.out)).previous
    stored = (previous and previous.simulation) or {}
    for name, value in describe(options).items():
        if stored.get(name, value) != value:
            raise RawDetError(
                f"{options.out} was simulated with {name} = {stored[name]}; repeat that, or choose another --out"
            )
    listing = Listing(Path(options.source))
    is_voc = listing.with_suffix(".xml") and not listing.with_suffix(".json")
    source = SimulatedVoc if is_voc else SimulatedCoco
    shared: dict[str, Any] = {"dataset": SIMULATED, **{name: getattr(options, name) for name in SHARED_OPTIONS}}
    return prepare(PrepareOptions(**shared), lambda preparing: source(preparing, options))
