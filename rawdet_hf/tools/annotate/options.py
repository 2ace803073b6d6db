"""What `annotate` can be told."""

from dataclasses import KW_ONLY, dataclass

from rawdet_hf.hub.config import check_model
from rawdet_hf.inference.options import MAX_DETECTIONS_HELP
from rawdet_hf.sensor.formats.layout import LayoutOptions
from rawdet_hf.sensor.resizing import ShortSide
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Count, Files, OptionalFile, OptionalModel, Several, Share
from rawdet_hf.utils.options import DeviceOptions, option
from rawdet_hf.utils.replacing import check_json_target


@dataclass
class AnnotateOptions(LayoutOptions, DeviceOptions):
    """Label new RAW files with a detector, or compare two sets of labels."""

    inputs: Files = option((), "RAW files with or without their JPEGs", positional=True, metavar="FILE|DIR")
    _: KW_ONLY
    model: OptionalModel = option(
        None, "a stock transformers detector (default: MM-Grounding-DINO Swin-T)", metavar="M"
    )
    classes: Several[str] = option((), "what to label (default: the model's classes, or the paper's)")
    out: OptionalFile = option(None, "the COCO file to write (default: train.json among the frames)")
    overwrite: bool = option(False, "replace that file if it exists")
    threshold: Share = option(0.8, "the lowest score of a box that is kept")
    max_overlap: Share = option(0.8, "the share of a box that a surer one of its class may cover")
    short_side: ShortSide | None = option(None, "pictures are resized to this (default: 800)")
    batch_size: Count | None = option(None, "default: 1 on a CPU, otherwise 8")
    max_detections: Count | None = option(None, MAX_DETECTIONS_HELP)
    compare: Files = option((), "OLD.json against the new labels, or OLD.json NEW.json alone")
    json: OptionalFile = option(None, "write the comparison, with every change, to this file")

    def check(self) -> None:
        super().check()
        if len(self.compare) not in ((0, 1) if self.inputs else (2,)):
            raise RawDetError("name the frames to label, with at most one file after --compare; or only two such files")
        if self.json and not self.compare:
            raise RawDetError("--json takes the result of --compare; name the file for the labels with --out")
        check_json_target(self.json, "annotate")
        if self.json and self.json.resolve() in [path.resolve() for path in (*self.compare, self.out) if path]:
            raise RawDetError(f"{self.json} is one of the label files; choose another --json")
        if absent := next((path for path in self.inputs if not path.exists()), None):
            raise RawDetError(f"{absent}: no such file or folder; check the path")
        check_model(self.model)
