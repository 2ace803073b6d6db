"""The options that choose a dataset's frames and labels."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rawdet_hf.utils.options import option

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
