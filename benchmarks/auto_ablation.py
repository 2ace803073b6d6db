"""What each part of the `auto` curve earns: AP of a frozen detector with that part switched off, and its time.

python benchmarks/auto_ablation.py facebook/detr-resnet-50 rawdet7 --split train --limit 100 --short-side 480
"""

import argparse
import time
from contextlib import nullcontext
from unittest.mock import patch

import torch

from rawdet_hf import keep_freed_memory
from rawdet_hf.data.dataset import FrameDataset, open_dataset
from rawdet_hf.frontends import auto
from rawdet_hf.inference.evaluate import predict_dataset, score_dataset
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.models.loading import load_detector, reconfigure
from rawdet_hf.utils.options import choose_device


def no_dither(_: object, rows: auto.Lines, columns: auto.Lines) -> torch.Tensor:
    return torch.zeros((), device=rows.is_odd.device)


WITHOUT = {
    "nothing": nullcontext(),
    "dither": patch.object(auto.Reconstruction, "dither", no_dither),
    "smoothing": patch.object(auto, "SMOOTHING", 0),
    "contrast": patch.object(auto, "CONTRAST", 0),
    "balance": patch.object(auto, "BALANCE_RANGE", (1, 1)),
    "lamp-guard": patch.object(auto, "LOWEST_MEAN", 1e-3),
}


def share_of_time(predictor: Predictor, frames: FrameDataset) -> float:
    """The quantizer's time over the rest of the model's."""
    spent = {"quantizer": 0.0, "model": 0.0}
    hooks = []
    for name, part in (("quantizer", predictor.model.quantizer), ("model", predictor.model)):
        for register, sign in ((part.register_forward_pre_hook, -1), (part.register_forward_hook, 1)):
            hooks.append(register(lambda *_, n=name, s=sign: spent.update({n: spent[n] + s * time.process_time()})))
    predict_dataset(predictor, frames)
    for hook in hooks:
        hook.remove()
    return spent["quantizer"] / (spent["model"] - spent["quantizer"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--short-side", type=int)
    parser.add_argument("--bits", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    options = parser.parse_args()
    keep_freed_memory()
    frames = open_dataset(options.data, options.split, limit=options.limit)
    model, processor = load_detector(options.model, frames.info.class_names, frames.info.protocol)
    model.to(choose_device(None))
    for bits in options.bits:
        predictor = Predictor(model, reconfigure(model, processor, options.short_side, curve="auto", bits=bits))
        for part in options.without:
            with WITHOUT[part]:
                scores = score_dataset(predictor, frames, predict_dataset(predictor, frames))
            print(f"{bits} bits, without {part:11} AP {scores['AP']:.3f}  AP50 {scores['AP50']:.3f}", flush=True)
    print(f"On a CPU, the quantizer adds {share_of_time(predictor, frames.subset(range(min(10, len(frames))))):.1%}")


if __name__ == "__main__":
    main()
