"""Our default against LibRaw's development: the AP of one frozen detector on the same labelled camera files.

python benchmarks/libraw.py FRAMES --bits 2 4

FRAMES is a folder that `rawdet prepare coco` takes, with a test or val split.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rawpy
from PIL import Image

import rawdet_hf
from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.evaluation.scoring import score
from rawdet_hf.inference.options import PredictorOptions
from rawdet_hf.inference.predictor import load_predictor
from rawdet_hf.sensor.formats.arrays import srgb_frame
from rawdet_hf.sensor.resizing import fitted_size


def developed_precision(frames: FrameDataset, options: argparse.Namespace, half_size: bool) -> float:
    """rawpy's defaults with the camera's white balance, resized as transformers' processors do."""
    running = PredictorOptions(curve="srgb", short_side=options.short_side, precision=options.precision)
    predictor, found = load_predictor(running, options.model, frames.info.class_names), []
    files = {path.name: path for path in options.source.rglob("*")}
    for labels in frames.labels:
        with rawpy.imread(str(files[Path(labels.file_name).name])) as raw:
            picture = Image.fromarray(raw.postprocess(use_camera_wb=True, half_size=half_size))
        size = fitted_size(labels.size, options.short_side, predictor.processor.max_long_side)
        frame = srgb_frame(np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR)))
        found += predictor([replace(frame, size=labels.size)])
    return score(frames.labels, found, frames.info.class_names)["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--short-side", type=int, default=480)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--bits", type=int, nargs="*", default=[2, 4])
    parser.add_argument("--ways", nargs="*", choices=["full", "half"], default=["full", "half"], help="LibRaw's")
    options = parser.parse_args()
    rawdet_hf.keep_freed_memory()
    with TemporaryDirectory() as folder:
        data = rawdet_hf.prepare("coco", options.source, out=folder, configs=["raw"])
        for way in options.ways:
            precision = developed_precision(rawdet_hf.open_dataset(data, "test"), options, way == "half")
            print(f"LibRaw, {way} size: AP {precision:.3f}", flush=True)
        for bits in options.bits:
            running = {"short_side": options.short_side, "precision": options.precision}
            scores = rawdet_hf.evaluate(options.model, data=data, bits=bits, **running)
            print(f"auto, {bits} bits: AP {scores['AP']:.3f}", flush=True)


if __name__ == "__main__":
    main()
