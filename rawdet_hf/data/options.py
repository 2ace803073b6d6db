"""What `prepare` and `simulate` can be told, and the options that choose a dataset's frames and labels."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from rawdet_hf.frontends.settings import LogRange
from rawdet_hf.sensor.exposures import PHOTOSITES_HELP, Exposures, Photosites
from rawdet_hf.sensor.formats.layout import LayoutOptions, SensorOptions
from rawdet_hf.sensor.readouts import READOUT_HELP, Readout
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Count, File, Model, Name, OptionalFile, PathLike, Several, Share, Takes, Whole
from rawdet_hf.utils.options import Options, flag, option

if TYPE_CHECKING:
    from rawdet_hf.data.dataset import FrameDataset

Kind = Literal["rawdet7", "aodraw", "coco", "voc"]
Form = Literal["downsampled", "sliced", "original"]
Gamma = Takes[float | PathLike | Model | None, str | float | None]
DEFAULT_CONFIGS = ("raw", "log-4bit")
# The options that decide which frames and labels a dataset holds. The dataset records them.
CONTENT_OPTIONS = (
    "protocol", "short_side", "subsets", "threshold", "form", "limit", "shape", "cfa", "black_level", "white_level",
    "readout",
)  # fmt: skip
_ONLY_FOR = {"subsets": ("rawdet7",), "threshold": ("rawdet7",), "form": ("aodraw",), "shape": ("coco", "voc")}
_ONLY_FOR |= {"cfa": ("coco", "voc"), "black_level": ("coco", "voc", "aodraw"), "white_level": ("coco", "voc")}


@dataclass(kw_only=True)
class BuildOptions(Options):
    configs: Several[str] = option(
        (), "raw, srgb, or CURVE-Nbit up to 8 bits (default: raw log-4bit); a folder keeps those it has"
    )
    short_side: Count | Literal["full"] | None = option(
        None, "read larger frames out at this size (default: 800; AODRaw: its form's own size)", metavar="N|full"
    )
    readout: Readout | None = option(None, f"{READOUT_HELP} (default: bin; the papers' data: skip and blend)")
    gamma: Gamma = option(None, "γ of the gamma configs, or the run that learned it", metavar="NUMBER|RUN")
    limit: Count | Literal["all"] | None = option(None, "frames of each split, spread evenly over it", metavar="N|all")
    overwrite: bool = option(False, "drop or replace prepared frames, so that the folder holds just what SOURCE does")
    skip_unreadable: bool = option(False, "finish without the frames that cannot be read")
    workers: Count | None = option(None, "frames made at once (default: one for each core)")

    @property
    def most_frames(self) -> int | None:
        return None if self.limit == "all" else self.limit

    @property
    def typed_configs(self) -> list[str]:
        from rawdet_hf.data.build.quantized import config_name

        return [config_name(name) for names in self.configs for name in names.split(",") if name]

    def check(self) -> None:
        super().check()
        if self.readout == "full" and self.short_side not in (None, "full"):
            raise RawDetError(f"--readout=full keeps every photosite; leave out --short-side={self.short_side}")
        if not any("gamma" in name for name in self.typed_configs) and self.gamma is not None:
            raise RawDetError("--gamma applies to the gamma configs; name one, as in --configs=gamma-4bit")


@dataclass
class PrepareOptions(BuildOptions, LayoutOptions):
    """Turn a download, or your own labelled RAW files, into a dataset folder."""

    dataset: Takes["Kind | PrepareOptions", Kind] = option(
        MISSING, "which download this is, or the label format of your own data", positional=True
    )
    source: File = option(MISSING, "the folder of frames and labels", positional=True, metavar="SOURCE")
    out: OptionalFile = option(None, "the dataset folder to write (default: ./rawdet7, ./aodraw, …)", metavar="DIR")
    _: KW_ONLY
    protocol: Literal["calibrated", "published"] | None = option(
        None, "read the files rightly (calibrated, the default) or as the authors' code does"
    )
    log_range: LogRange | None = option(None, "stretch the log over the sensor's range (the default) or each frame's")
    subsets: Several[str] = option((), "RAWDet-7: praw, nikon, sony, zurich, raod, or all that are found (the default)")
    threshold: Share | None = option(None, "RAWDet-7: the lowest score of a box that is kept (default: 0.8)")
    form: Form | None = option(None, "AODRaw: the paper's setting (default: downsampled)")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kinds in _ONLY_FOR.items():
            if getattr(self, name) not in (None, ()) and self.dataset not in kinds:
                raise RawDetError(f"{flag(name)} applies to {', '.join(kinds)} only; leave it out")

    @property
    def folder(self) -> Path:
        return Path(self.out or self.dataset)


@dataclass
class SimulateOptions(BuildOptions, SensorOptions, Exposures):
    """Turn labelled sRGB pictures into a RAW dataset, for a chosen sensor and range of exposures."""

    source: File = option(MISSING, "a folder of pictures with COCO or VOC labels", positional=True, metavar="SOURCE")
    _: KW_ONLY
    out: File = option(Path("simulated"), "the dataset folder to write", metavar="DIR")
    sensors: Takes[PathLike | Iterable[PathLike], tuple[str, ...]] = option(
        ("16bit",),
        "praw, nikon, sony, zurich, raod, Nbit, a file from your camera, or a name of your own with --white-level; "
        "frames take them in turn",
    )
    photosites: Photosites = option(1, PHOTOSITES_HELP)
    seed: Whole = option(0, "seeds the colours, the exposures and the noise")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        options = super().from_values(values)
        vars(options)["given"] = set(values)
        return options

    @cached_property
    def given(self) -> set[str]:
        """The options that were not left out."""
        return {field.name for field in fields(self) if getattr(self, field.name) not in (field.default, None)}


@dataclass(kw_only=True)
class DataOptions(Options):
    data: Name = option(MISSING, "a folder that `rawdet prepare` wrote, or its Hub id", metavar="DIR")
    sensors: Several[str] = option((), "use only these sensors' frames")
    limit: Count | None = option(None, "use only this many frames of a split")
    labels: OptionalFile = option(None, "a COCO file whose labels replace the dataset's")
    class_map: dict[str, str] = option({}, "renames the classes of --labels", metavar="THEIRS=OURS")

    def open(self, split: str, srgb: bool = False, whole_frames: bool = False) -> "FrameDataset":
        from rawdet_hf.data.dataset import open_dataset

        chosen = self.values_of(DataOptions)
        return open_dataset(
            chosen.pop("data"), split, config="srgb" if srgb else "raw", whole_frames=whole_frames, **chosen
        )

    def check_data(self, split: str) -> None:
        from rawdet_hf.data.dataset import check_choice

        check_choice(self.data, split, self.sensors, self.labels, self.class_map)
