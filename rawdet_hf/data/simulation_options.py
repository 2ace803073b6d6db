"""What `rawdet simulate` can be told."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import option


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
