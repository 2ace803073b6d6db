"""What each part of the `auto` curve earns: AP of a frozen detector with that part switched off, and its time.

OMP_NUM_THREADS=1 python benchmarks/auto_ablation.py facebook/detr-resnet-50 rawdet7 --short-side 480
"""

import argparse
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch

from rawdet_hf import keep_freed_memory
from rawdet_hf.data import collate
from rawdet_hf.data.dataset import FrameDataset, open_dataset
from rawdet_hf.frontends.auto import exposure, reconstruction
from rawdet_hf.frontends.auto.base import Auto
from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.inference.evaluate import predict_dataset, score_dataset
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.utils.options import choose_device

WITHOUT = {
    "nothing": nullcontext(),
    "dither": patch.object(Auto, "dither", lambda _, batch: torch.zeros_like(batch.white_level)[:, None, None, None]),
    "denoising": patch.object(Network, "forward", lambda _, planes, hints: torch.zeros_like(planes[:, :3])),
    "colour": patch.object(collate, "_colour", lambda _: np.vstack([np.zeros(3), np.eye(3)])),
    "contrast": patch.object(reconstruction.Reconstruction, "contrast", 0),
    "shadow-lift": patch.object(reconstruction, "MAX_LIFT", 0.0),
    "lamp-guard": patch.object(exposure, "LOWEST_MEAN", 1e-3),
}


def share_of_time(predictor: Predictor, frames: FrameDataset) -> float:
    """The time of the readout and the quantizer over the rest of the model's."""
    predict_dataset(predictor, frames)  # each new size compiles its convolutions
    spent = {"quantizer": 0.0, "model": 0.0}
    hooks = []
    for name, part in (("quantizer", predictor.model.quantizer), ("model", predictor.model)):
        for register, sign in ((part.register_forward_pre_hook, -1), (part.register_forward_hook, 1)):
            hooks.append(register(lambda *_, n=name, s=sign: spent.update({n: spent[n] + s * time.thread_time()})))
    predict_dataset(predictor, frames)
    for hook in hooks:
        hook.remove()
    stored = [frames[index].frame for index in range(len(frames))]
    start = time.thread_time()
    for frame in stored:
        predictor.fit(frame)
    return (time.thread_time() - start + spent["quantizer"]) / (spent["model"] - spent["quantizer"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--short-side", type=int)
    parser.add_argument("--bits", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--without", nargs="*", choices=WITHOUT, default=list(WITHOUT))
    options = parser.parse_args()
    keep_freed_memory()
    frames = open_dataset(options.data, options.split, limit=options.limit)
    model, processor = load_detector(options.model, frames.info.class_names, frames.info.protocol, frames.info.readout)
    model.to(choose_device(None))
    for bits in options.bits:
        predictor = Predictor(model, reconfigure(model, processor, options.short_side, curve="auto", bits=bits))
        for part in options.without:
            with WITHOUT[part]:
                scores = score_dataset(predictor, frames, predict_dataset(predictor, frames))
            print(f"{bits} bits, without {part:11} AP {scores['AP']:.3f}  AP50 {scores['AP50']:.3f}", flush=True)
    for precision in dict.fromkeys(["fp32", predictor.precision]):
        share = share_of_time(
            Predictor(model, predictor.processor, precision), frames.subset(range(min(20, len(frames))))
        )
        print(f"On a CPU in {precision}, the front end adds {share:.1%}")


if __name__ == "__main__":
    main()
