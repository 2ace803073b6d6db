"""Frames per second of the real-time detectors and their front ends, and YOLOX-Tiny against MMDetection's.

    OMP_NUM_THREADS=1 python benchmarks/realtime.py [--peer] [--side 1280] [--rounds 5]

Ours run from counts to boxes at batch 1, at the default precision. The peer (mmdetection.py) starts from a normalised
picture. Weights are random, and the threshold is set so that about 300 boxes reach suppression, as in a busy frame.
All cases take turns. On a CPU the time is the process's, so use one thread.
"""

import argparse
import logging
import runpy
import statistics
import time
import warnings
from pathlib import Path

import torch

from rawdet_hf import folded_weights, keep_freed_memory
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.utils.options import choose_device

CLASSES, CANDIDATES = 62, 300
GAMMA = {"curve": "gamma", "bits": None, "gamma": 1 / 2.2}
FRONT_ENDS = {
    "gamma": {"quantizer": GAMMA},
    "auto": {"quantizer": {"curve": "auto", "bits": 8}},
    "raod": {"quantizer": GAMMA, "isp": "raod"},
    "raw-adapter": {"quantizer": GAMMA, "isp": "raw-adapter"},
}


def threshold_for(scores):
    return scores.flatten().float().topk(CANDIDATES).values[-1].item()


def settle_norms(model, run):
    """Running statistics of one small picture, without which a random network's activations die out."""
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    model.train()
    run()
    model.eval()


def ours(detector, front_end, side, device, precision):
    kind = DETECTORS[detector]
    model = kind(kind.config_class(num_labels=CLASSES, **FRONT_ENDS[front_end])).to(device)

    def inputs(side):
        levels = torch.full((1, 4), 512.0), torch.tensor([16383.0]), torch.tensor([[side, side]])
        return [part.to(device) for part in (torch.randint(512, 16384, (1, 4, side, side)).to(torch.uint16), *levels)]

    def run():
        with autocast(device, precision):
            return model(*frame)

    settle_norms(model, lambda: model(*inputs(256)))
    frame, candidates = inputs(side), model.candidates

    def calibrating(*outputs):
        found = candidates(*outputs)
        model.config.score_threshold = threshold_for(found.scores)
        return found

    model.candidates = calibrating
    run()
    del model.candidates
    return run


def peers(peer, side, device, precision):
    model = peer["build"]("yolox-tiny", num_classes=CLASSES).to(device)
    settle_norms(model, lambda: model(torch.randn(1, 3, 256, 256, device=device)))
    layout = torch.contiguous_format if precision == "fp32" else torch.channels_last
    images = torch.randn(1, 3, side, side, device=device).to(memory_format=layout)
    model.to(memory_format=layout)
    records = peer["samples"]([(torch.zeros(0, 4), torch.zeros(0))], (side, side))
    with autocast(device, precision):
        classes, _, objects = model(images)
    scores = [(c.sigmoid().amax(1, True) * o.sigmoid()).flatten() for c, o in zip(classes, objects, strict=True)]
    model.bbox_head.test_cfg.score_thr = threshold_for(torch.cat(scores))

    def run():
        with autocast(device, precision):
            return model.predict(images, records, rescale=False)

    return run


def seconds(run, device):
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    start = clock()
    run()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return clock() - start


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", nargs="?", const=str(Path(__file__).with_name("mmdetection.py")))
    parser.add_argument("--side", type=int, default=1280)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--detectors", nargs="+", default=["yolox", "yolov6", "yolov8", "yolo-ms"])
    parser.add_argument("--front-ends", nargs="+", default=list(FRONT_ENDS), choices=FRONT_ENDS)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    keep_freed_memory()
    device = choose_device(None)
    precision = choose_precision("auto", device)
    cases = {
        f"{detector}, {front_end}": ours(detector, front_end, options.side, device, precision)
        for detector in options.detectors
        for front_end in options.front_ends
    }
    if options.peer:
        peer = runpy.run_path(options.peer)
        cases |= {f"peer, {each}": peers(peer, options.side, device, each) for each in ("fp32", precision)}
    with folded_weights():
        rounds = [{name: seconds(run, device) for name, run in cases.items()} for _ in range(options.rounds)]
    for name in cases:
        median = statistics.median(times[name] for times in rounds)
        line = f"{name:24}{1000 * median:8.1f} ms{1 / median:8.2f} frames/s"
        if name.startswith("peer") and "yolox, gamma" in cases:
            line += f"   ours is {statistics.median(t[name] / t['yolox, gamma'] for t in rounds):.2f}× as fast"
        print(line)


if __name__ == "__main__":
    main()
