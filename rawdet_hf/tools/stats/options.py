"""What `stats` can be told."""

from dataclasses import KW_ONLY, MISSING, dataclass

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import MARK
from rawdet_hf.utils.kinds import File, OptionalFile, Whole
from rawdet_hf.utils.options import Options, option
from rawdet_hf.utils.replacing import check_json_target, check_target


@dataclass
class StatsOptions(Options):
    """Count and plot what a dataset or a label file holds."""

    source: File = option(
        MISSING,
        "a prepared dataset or its Hub id, a COCO or VOC file, or a folder of such files",
        positional=True,
        metavar="DATASET|LABELS",
    )
    _: KW_ONLY
    json: OptionalFile = option(None, "write the statistics to this file")
    out: OptionalFile = option(None, "write tables, plots and a sheet of frames into this folder", metavar="DIR")
    samples: Whole = option(200, "frames of each split whose brightness is measured")

    def check(self) -> None:
        if self.json and self.json.is_dir():
            raise RawDetError(f"{self.json} is a folder; give --json a file, or the folder to --out")
        if self.out and self.out.is_file():
            raise RawDetError(f"{self.out} is a file; give --out a folder, or the file to --json")
        check_json_target(self.json, "stats")
        if self.out:
            check_json_target(self.out / "statistics.json", "stats")
            if not (self.out / "statistics.json").exists():  # which vouches for the others
                for name in ("statistics.txt", "statistics.png", "frames.jpg"):
                    check_target(self.out / name, "stats", MARK)
