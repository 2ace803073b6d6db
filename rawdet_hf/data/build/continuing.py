"""The options of a call on a folder that holds a dataset: those that it leaves out are the folder's."""

from dataclasses import replace
from typing import Any

import msgspec

from rawdet_hf.data.build.builder import RawDatasetBuilder
from rawdet_hf.data.build.merging import PAPERS, new_layout, source_key, would_lose
from rawdet_hf.data.build.quantized import StoredQuantizer
from rawdet_hf.data.options import CONTENT_OPTIONS, DEFAULT_CONFIGS, PrepareOptions
from rawdet_hf.data.sources.rawdet7 import SUBSET_NAMED, SUBSETS, THRESHOLD
from rawdet_hf.data.storage.held import Held
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.utils.errors import unknown_name
from rawdet_hf.utils.options import flag


def continued(
    options: PrepareOptions, simulation: dict[str, Any] | None, previous: DatasetInfo | None, held: Held
) -> tuple[PrepareOptions, dict[str, StoredQuantizer]]:
    """The options in full, and the quantizers that stay as they are."""
    typed, frames = options.typed_configs, [frame for frames in held.frames.values() for frame in frames]
    if unknown := {name.casefold() for name in options.subsets} - {*SUBSET_NAMED, "all"}:
        raise unknown_name("subset", min(unknown), [subset.short_name for subset in SUBSETS])
    if previous and options.overwrite and not _is_same_source(options, previous):  # only the kinds of config carry over
        kinds = [name for name in previous.configs if "gamma" not in name and previous.name == options.dataset]
        typed, previous = list(dict.fromkeys([*kinds, *typed])), None
    if previous is None:
        return _lifted(replace(options, configs=tuple(typed) or DEFAULT_CONFIGS)), {}
    if previous.name != options.dataset:
        raise would_lose(
            options.folder, f"the folder holds a {previous.name} dataset, and this would replace {{}}", frames
        )

    if not options.overwrite:
        before = _effective(previous) | (previous.simulation or {})
        given = {name: value for name in CONTENT_OPTIONS if (value := getattr(options, name)) is not None}
        for name, value in msgspec.json.decode(msgspec.json.encode(given | (simulation or {}))).items():
            if name not in ("limit", "subsets") and before.get(name) not in (None, value):
                was = before[name] if name != "sensors" else ", ".join(sensor["name"] for sensor in before[name])
                what = f"the folder was made with {flag(name)} {was}, and another would replace {{}}"
                raise would_lose(options.folder, what, frames)
        if options.subsets:
            have = [SUBSET_NAMED[sensor.casefold()].short_name for sensor in previous.sensors]
            options = replace(options, subsets=tuple(dict.fromkeys([*have, *options.subsets])))
    left_out = [name for name in CONTENT_OPTIONS if getattr(options, name) in (None, ())]
    inherited: dict[str, Any] = {name: previous.options.get(name) for name in left_out}
    if options.readout == "full" or (inherited.get("readout") == "full" and options.short_side not in (None, "full")):
        inherited |= dict.fromkeys(inherited.keys() & {"readout", "short_side"})  # the one that was typed holds
    options = replace(options, **inherited)
    new_range = options.log_range is not None
    redefined = [
        name for name in typed if ("gamma" in name and options.gamma is not None) or ("log" in name and new_range)
    ]
    redefined += [name for name in previous.quantizers if "auto" in name and options.overwrite]  # as it is today
    if not new_range:  # that of the named configs, or else of the others
        logs = {name: stored["settings"]["log_range"] for name, stored in previous.quantizers.items() if "log" in name}
        options = replace(options, log_range=next((logs[name] for name in (*typed, *logs) if name in logs), None))
    elif not typed:
        redefined += [name for name in previous.quantizers if "gamma" not in name and "log" in name]
    kept = {name: stored for name, stored in previous.quantizers.items() if name not in redefined}
    return _lifted(replace(options, configs=tuple(dict.fromkeys([*previous.configs, *typed])))), kept


def lasting_configs(builder: RawDatasetBuilder, previous: DatasetInfo) -> set[str]:
    """Those whose stored rows are what today's settings would give."""
    if builder.source.class_names != previous.class_names or new_layout(builder.source.options, previous):
        return set()
    return {name for name in previous.configs if builder.stored.get(name) == previous.quantizers.get(name)}


def _is_same_source(options: PrepareOptions, previous: DatasetInfo) -> bool:
    is_in_place = previous.source_key in (None, source_key(options))
    return previous.name == options.dataset and (previous.name in PAPERS or is_in_place)


def _effective(info: DatasetInfo) -> dict[str, Any]:
    short_side = "full" if info.name == "aodraw" or info.readout == "full" else 800
    defaults = {"protocol": "calibrated", "short_side": short_side, "threshold": THRESHOLD, "form": "downsampled"}
    defaults |= {"readout": info.readout, "photosites": 1}
    return defaults | {name: value for name, value in info.options.items() if value is not None}


def _lifted(options: PrepareOptions) -> PrepareOptions:
    subsets = () if "all" in map(str.casefold, options.subsets) else options.subsets
    return replace(options, subsets=subsets, limit=options.most_frames)
