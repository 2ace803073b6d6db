"""What `prepare` and `simulate` can be told, and the options that choose a dataset's frames and labels."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rawdet_hf.frontends.settings import LogRange
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import option

Kind = Literal["rawdet7", "aodraw", "coco", "voc"]
Form = Literal["downsampled", "sliced", "original"]
DEFAULT_CONFIGS = ("raw", "log-4bit")
# The options that decide which frames and labels a dataset holds. The dataset records them.
CONTENT_OPTIONS = (
    "protocol", "short_side", "subsets", "threshold", "form", "limit", "shape", "cfa", "black_level", "white_level",
)  # fmt: skip
_ONLY_FOR = {"subsets": ("rawdet7",), "threshold": ("rawdet7",), "form": ("aodraw",), "shape": ("coco", "voc")}

_ONLY_FOR |= {"cfa": ("coco", "voc"), "black_level": ("coco", "voc", "aodraw"), "white_level": ("coco", "voc")}


@dataclass(frozen=True)
class PrepareOptions:
    dataset: Kind = option(MISSING, "which download this is, or the label format of your own data", positional=True)
    source: Path = option(MISSING, "the folder of frames and labels", positional=True, metavar="SOURCE")
    out: Path | None = option(None, "the dataset folder to write (default: ./rawdet7, ./aodraw, …)", metavar="DIR")
    configs: tuple[str, ...] = option(
        (), "raw, srgb, or CURVE-Nbit up to 8 bits (default: raw log-4bit); a folder keeps those it has", metavar="NAME"
    )
    protocol: Literal["calibrated", "published"] | None = option(
        None, "read the files rightly (calibrated, the default) or as the authors' code does"
    )
    short_side: int | Literal["full"] | None = option(
        None, "sample the planes down to this size (default: 800; AODRaw: its form's own size)", metavar="N|full"
    )
    gamma: str | float | None = option(None, "γ of the gamma configs, or the run that learned it", metavar="NUMBER|RUN")
    log_range: LogRange = option("sensor", "stretch the log over the sensor's range or over each frame's")
    subsets: tuple[str, ...] = option((), "RAWDet-7: praw, nikon, sony, zurich, raod (default: all found)", metavar="S")
    threshold: float | None = option(None, "RAWDet-7: the lowest score of a box that is kept (default: 0.8)")
    form: Form | None = option(None, "AODRaw: the paper's setting (default: downsampled)")
    limit: int | None = option(None, "frames of each split, spread evenly over it", metavar="N")
    shape: tuple[int, int] | None = option(None, "height and width of headerless files", metavar="N")
    cfa: str | None = option(None, "filter order of files that do not record it, such as RGGB")
    black_level: float | None = option(None, "black level of files that do not record it")
    white_level: float | None = option(None, "white level of files that do not record it")
    skip_unreadable: bool = option(False, "finish without the frames that cannot be read")
    workers: int | None = option(None, "frames decoded at once (default: one for each core)", metavar="N")

    def __post_init__(self) -> None:
        for name in ("short_side", "limit", "workers"):
            if isinstance(value := getattr(self, name), int) and value < 1:
                raise RawDetError(f"--{name.replace('_', '-')} cannot be {value}; choose 1 or more")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise RawDetError(f"--threshold cannot be {self.threshold}; choose a score from 0 to 1")
        for name, kinds in _ONLY_FOR.items():
            if getattr(self, name) not in (None, ()) and self.dataset not in kinds:
                raise RawDetError(f"--{name.replace('_', '-')} applies to {', '.join(kinds)} only; leave it out")

    @property
    def folder(self) -> Path:
        return Path(self.out or self.dataset)


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(Exposures):
    source: Path = option(MISSING, "a folder of pictures with COCO or VOC labels", positional=True, metavar="SOURCE")
    out: Path = option(Path("simulated"), "the dataset folder to write", metavar="DIR")
    sensors: tuple[str, ...] = option(
        ("16bit",),
        "praw, nikon, sony, zurich, raod, Nbit, a file from your camera, or a name of your own with --white-level; "
        "frames take them in turn",
        metavar="S",
    )
    cfa: str | None = option(None, "filter order (default: the sensor's own)")
    black_level: float | None = option(None, "default: the sensor's own")
    white_level: float | None = option(None, "default: the sensor's own")
    seed: int = option(0, "seeds the colours, the exposures and the noise", metavar="N")
    configs: tuple[str, ...] = option((), "raw, srgb, or CURVE-Nbit (default: raw log-4bit)", metavar="NAME")
    gamma: str | float | None = option(None, "γ of the gamma configs, or the run that learned it", metavar="NUMBER|RUN")
    short_side: int | Literal["full"] | None = option(
        None, "sample the planes down to this size (default: 800)", metavar="N|full"
    )
    limit: int | None = option(None, "frames of each split, spread evenly over it", metavar="N")
    skip_unreadable: bool = option(False, "finish without the pictures that cannot be read")
    workers: int | None = option(None, "frames made at once (default: one for each core)", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed < 0:
            raise RawDetError(f"--seed cannot be {self.seed}; choose 0 or more")


if TYPE_CHECKING:
    from rawdet_hf.data.dataset import FrameDataset


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    data: str = option(MISSING, "a folder that `rawdet prepare` wrote, or its Hub id", metavar="DIR")
    sensors: tuple[str, ...] = option((), "use only these sensors' frames", metavar="NAME")
    limit: int | None = option(None, "use only this many frames of a split", metavar="N")
    labels: Path | None = option(None, "a COCO file whose labels replace the dataset's", metavar="FILE")
    class_map: dict[str, str] = option({}, "renames the classes of --labels", metavar="THEIRS=OURS")

    def open(self, split: str, srgb: bool = False, whole_frames: bool = False) -> "FrameDataset":
        from rawdet_hf.data.dataset import open_dataset

        return open_dataset(
            self.data,
            split,
            config="srgb" if srgb else "raw",
            sensors=self.sensors,
            limit=self.limit,
            labels=self.labels,
            class_map=self.class_map or None,
            whole_frames=whole_frames,
        )
