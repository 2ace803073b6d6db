"""Precision and recall of `rawdet annotate` against human labels, for several thresholds and overlap rules.

python benchmarks/labelling.py PICTURES LABELS.json --model facebook/detr-resnet-50
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from rawdet_hf.data.labels.coco import read_coco
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.options import PredictorOptions
from rawdet_hf.inference.predictor import load_predictor
from rawdet_hf.tools.annotate.label_changes import compare_files
from rawdet_hf.tools.annotate.labelling import LabelledFrame, coco_document, label_frames, thin_out
from rawdet_hf.utils.files import write_json

RULES = ((0.8, 0.8), (0.8, 0.2), (0.8, 1.0), (0.5, 0.8), (0.95, 0.8))  # --threshold, --max-overlap
PAPER_CLASSES = ("car", "truck", "train", "person", "bicycle", "motorcycle", "bus")  # COCO files trams under train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", required=True)
    arguments = parser.parse_args()

    human = read_coco(arguments.labels)
    predictor = load_predictor(PredictorOptions(curve="srgb"), arguments.model, human.class_names)
    pictures = dict.fromkeys(arguments.pictures / labels.file_name for labels in human.labels)
    lowest = min(threshold for threshold, _ in RULES)
    frames = [LabelledFrame(r.path.name, r.frame.size, r.found) for r in label_frames(predictor, pictures, lowest, 1)]

    print("threshold  overlap  classes  human  ours  precision  recall")
    for threshold, overlap in RULES:
        kept = []
        for frame in frames:
            sure = Prediction(*(values[frame.found.scores >= threshold] for values in frame.found))
            kept.append(frame._replace(found=thin_out(sure, overlap)))
        with TemporaryDirectory() as folder:
            write_json(Path(folder, "ours.json"), coco_document(kept, predictor.class_names))
            per_class = compare_files(arguments.labels, Path(folder, "ours.json"))["per_class"]
        for title, names in (("paper's", per_class.keys() & PAPER_CLASSES), ("all", per_class)):
            old, new, agreed = (sum(per_class[name][key] for name in names) for key in ("old", "new", "agreed"))
            print(f"{threshold:9} {overlap:8} {title:>8} {old:6} {new:5} {agreed / new:10.3f} {agreed / old:7.3f}")


if __name__ == "__main__":
    main()
