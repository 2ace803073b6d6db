"""What a prepared dataset says about itself, in its `rawdet.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from rawdet_hf.sensor.readouts import Readout, default_readout
from rawdet_hf.utils.errors import RawDetError

FORMAT_VERSION = 2
INFO_FILE = "rawdet.json"
ROW_VERSION = 2
LATER_COLUMNS = ("readout", "fraction_bits", "white_balance", "colour_matrix")  # of `raw`
SIMULATED = "simulated"
SCENES_NOTE = "generated-scenes.txt"  # marks a folder that has RAWDet-7's layout and none of its frames
SRGB_NOTE = "srgb: "  # begins the notes that concern that config alone
COCO_AREA_RANGES = (32.0**2, 96.0**2)


@dataclass(frozen=True)
class DatasetInfo:
    format_version: int
    name: str  # rawdet7, aodraw, coco, voc or simulated
    protocol: str
    class_names: tuple[str, ...]
    sensors: tuple[str, ...]
    area_ranges: tuple[float, float]  # where small boxes end and where large ones begin, in pixels of `Labels.size`
    is_demosaiced: bool  # every frame was demosaiced before it was stored
    tiling: tuple[int, int] | None  # side and overlap of the tiles that whole frames are cut into as they are read
    is_sliced: bool  # a sample is a tile, whether cut on reading or stored as one
    configs: tuple[str, ...]
    splits: dict[str, int]  # stored frames
    quantizers: dict[str, dict[str, Any]]  # what wrote each quantized config
    options: dict[str, Any]  # those of `prepare` that chose the frames and labels
    notes: dict[str, int]  # what was dropped or changed, and how often
    skipped: tuple[str, ...]  # frames that could not be read
    build_hash: str  # follows the frames and labels, and stays when a config is added
    config_hashes: dict[str, str] = field(default_factory=dict)  # each follows the rows of its config
    labelling_models: tuple[str, ...] = ()  # those known to have drawn boxes, which are then model-labelled
    simulation: dict[str, Any] | None = None  # the sensors and exposures of `rawdet simulate`
    is_generated: bool = False  # the frames are those of `write_scenes`
    shards: dict[str, int] = field(default_factory=dict)  # of each split. Format 1 lacks this and the next two.
    cameras: dict[str, str] = field(default_factory=dict)  # the sensor of each camera that is only under one name
    source_key: int | None = None  # a checksum of the path that it was prepared from
    readout: Readout = "skip"  # how larger frames were reduced, and what a model takes that has none of its own
    bits_per_frame: dict[str, int] = field(default_factory=dict)  # that left the sensor, on average, by config
    row_version: int = 1  # 2 has LATER_COLUMNS. A folder keeps its own, since `datasets` wants one set of columns.

    @property
    def origin(self) -> str:
        """Whose frames these are, and so whose terms apply."""
        return "scenes" if self.is_generated else self.name

    @property
    def command(self) -> str:
        """What wrote the dataset."""
        return "rawdet simulate" if self.name == SIMULATED else f"rawdet prepare {self.name}"


class _Version(msgspec.Struct):
    format_version: int


def parse_info(content: bytes, origin: str) -> DatasetInfo:
    try:
        version = msgspec.json.decode(content, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise RawDetError(
                f"{origin} has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade rawdet-hf"
            )
        info = msgspec.json.decode(content, type=DatasetInfo)
    except msgspec.DecodeError as error:
        raise RawDetError(f"{origin}: {INFO_FILE} is damaged ({error}); prepare into a new folder") from None
    if "readout" in info.options:
        return info
    readout = _readout_of_format_1(info.name, info.options)
    is_default = readout == dataset_readout(info.name, info.protocol)
    return replace(info, readout=readout, options=info.options | {"readout": None if is_default else readout})


def dataset_readout(name: str, protocol: str) -> Readout:
    """The default: the papers' own for their data."""
    return "skip" if name == "rawdet7" else "blend" if name == "aodraw" else default_readout(protocol)


def _readout_of_format_1(name: str, options: Mapping[str, Any]) -> Readout:
    """It sampled whatever it reduced, but for AODRaw's down-sampled form."""
    is_reduced = options.get("short_side") not in (("full", None) if name == "aodraw" else ("full",))
    is_blended = name == "aodraw" and options.get("form") in (None, "downsampled")
    return "skip" if is_reduced and not is_blended else dataset_readout(name, options.get("protocol") or "calibrated")


def with_configs(info: DatasetInfo, sources: Mapping[str, DatasetInfo]) -> DatasetInfo:
    """`info` for a copy that holds just these configs, each as the dataset that it came from describes it."""
    notes = {note: count for note, count in info.notes.items() if not note.startswith(SRGB_NOTE)}
    if "srgb" in sources:
        notes |= {note: count for note, count in sources["srgb"].notes.items() if note.startswith(SRGB_NOTE)}
    return replace(
        info,
        configs=tuple(sources),
        quantizers={name: source.quantizers[name] for name, source in sources.items() if name in source.quantizers},
        row_version=sources.get("raw", info).row_version,
        config_hashes={name: source.config_hashes[name] for name, source in sources.items()},
        bits_per_frame={name: bits for name, source in sources.items() if (bits := source.bits_per_frame.get(name))},
        notes=dict(sorted(notes.items())),
    )


def shard_path(config: str, split: str, number: int) -> str:
    return f"{config}/{split}-{number:05d}.parquet"


def index_path(config: str, split: str) -> str:
    return f"index/{config}-{split}.parquet"
