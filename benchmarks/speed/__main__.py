"""Times rawdet-hf beside its peers, and prints a Markdown table for each part.

    python -m benchmarks.speed cpu
    python -m benchmarks.speed gpu

The machine should be idle. Weights are random and data is generated. Only MMDetection is downloaded, once; see
benchmarks/mmdetection.py. A GPU's defaults are the rows that have a target, and are sized for eight minutes on an H100.
"""

import argparse
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import mmdetection
from benchmarks.speed.commands import COMMANDS, time_commands
from benchmarks.speed.timing import COMPARISON, Contenders, Job, Setting, print_head, print_row
from rawdet_hf.models.runtime import choose_precision
from rawdet_hf.training.recipes import load_recipe

RECIPES = {  # with their batch on a GPU
    "rawdet7/faster-rcnn-r50": 16,
    "rawdet7/retinanet-r50": 16,
    "rawdet7/paa-r50": 16,
    "aodraw/gfl-convnext-t": 8,
    "aodraw/cascade-rcnn-convnext-t": 8,
    "aodraw/cascade-rcnn-swin-t": 8,
}
CLASSES = {"rawdet7": 7, "aodraw": 62}
SIZES = {"cpu": (480, 736), "cuda": (800, 1216)}
SMALL = 128, 192
CPU_BATCH = 2
JOBS = ("predict", "train", "small", "crowded", "scales")
PARTS = ("steps", "frozen", "quantizer", "commands")
SENSORS = {"24 MP, 14 bits": (4000, 6000, 14), "5 MP, 24 bits": (1856, 2880, 24)}
DEFAULTS = {
    "cpu": {"jobs": JOBS, "commands": COMMANDS, "rounds": 3},
    "gpu": {"jobs": ("predict", "train"), "commands": ("train",), "rounds": 5},  # docs/performance.md has the budget
}


def make_jobs(names, recipe, device, batch, rounds):
    """By rising memory, since a CPU process knows only its peak so far."""
    size, sides = SIZES[device], recipe.short_sides
    scales = [(side, -(-side * 3 // 64) * 32) for side in (sides[-1], sides[len(sides) // 2], sides[0])]  # 3:2, padded
    jobs = [
        ("small", Job("predict, 128×192", False, [SMALL], 1, 5, 5 * rounds)),
        ("predict", Job("predict", False, [size], 1, 5, 3 * rounds)),
        ("train", Job("train", True, [size], batch, 5, rounds)),
        ("crowded", Job("train, 300 boxes", True, [size], batch, 300, rounds)),
        ("scales", Job("train, recipe's sizes", True, scales, 1 if device == "cpu" else batch, 5, rounds)),
    ]
    return [job for name, job in jobs if name in names]


def peer_settings(device):
    if device == "cpu":
        return [Setting(device, "fp32")]
    return [Setting(device, "fp16", channels_last=True), Setting(device, "fp16")]


def time_steps(options, contenders, work):
    """Gives each recipe's timings, the peer's best and ours at our defaults, by job."""
    print_head("Recipe", "Job", *COMPARISON)
    results, device = {}, contenders.device
    for name in options.recipes:
        recipe = load_recipe(name)
        jobs = make_jobs(options.jobs, recipe, device, CPU_BATCH if device == "cpu" else RECIPES[name], options.rounds)
        shared = CLASSES[name.split("/")[0]], work / "weights.pt", jobs
        peers = [contenders("peer", "peer", options.peer, asdict(recipe), s, *shared) for s in peer_settings(device)]
        best = [min(timings) for timings in zip(*peers, strict=True)]
        for compiled in (False, True) if options.compile else (False,):
            ours = contenders("ours", "ours", name, Setting(device, options.precision, compiled=compiled), *shared)
            for job, theirs, own in zip(jobs, best, ours, strict=True):
                print_row(name, job.name + ", compiled" * compiled, *own.beside(theirs))
                results.setdefault(name, {}).setdefault(job.name, (theirs, own))
    return results


def time_frozen(options, contenders, default_precision):
    device = contenders.device
    job = Job("γ step", True, [SIZES[device]], 1 if device == "cpu" else 4, 5, options.rounds)
    print_head("MM-Grounding-DINO, γ step", *COMPARISON)
    stock = min(
        contenders("peer", "frozen", "stock", Setting(device, each), job) for each in {"fp32", default_precision}
    )
    for kind in ("default", "recompute_activations"):
        print_row(kind, *contenders("ours", "frozen", kind, Setting(device, options.precision), job).beside(stock))


def time_quantizer(options, contenders):
    print_head("Quantizer, with the copy and γ's gradient", *COMPARISON)
    setting = Setting(contenders.device, "fp32")
    job = Job("quantizer", True, [SIZES[setting.device]], 1, 5, 3 * options.rounds)
    for name, sensor in SENSORS.items():
        theirs, own = (contenders(side, "quantizer", side, sensor, setting, job) for side in ("peer", "ours"))
        print_row(name, *own.beside(theirs))


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("hardware", choices=DEFAULTS)
    parser.add_argument("peer", nargs="?", default=mmdetection.__file__, help="a module in place of mmdetection.py")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, help="default: all on a CPU, predict and train on a GPU")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, help="default: all on a CPU, train on a GPU")
    parser.add_argument("--rounds", type=int, help="timed training steps (default: 3 on a CPU, 5 on a GPU)")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto", help="ours")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="add compiled rows: minutes for each")
    parser.add_argument("--file", type=Path, help="a 3:2 camera file for the commands (default: a generated DNG)")
    parser.set_defaults(**DEFAULTS[parser.parse_args().hardware])
    return parser.parse_args()


def main():
    options, start = parse_options(), time.perf_counter()
    device = "cpu" if options.hardware == "cpu" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU on this machine; run `python -m benchmarks.speed cpu`")
    os.environ.update(HF_HUB_OFFLINE="1", PYTHONWARNINGS="ignore", TRANSFORMERS_VERBOSITY="error")
    if "steps" in options.parts and options.peer == mmdetection.__file__:
        mmdetection.install()
    default_precision = choose_precision("auto", torch.device(device))
    options.precision = choose_precision(options.precision, torch.device(device))
    print(f"{'CPU' if device == 'cpu' else torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    with TemporaryDirectory() as folder:
        with Contenders(device) as contenders:
            steps = time_steps(options, contenders, Path(folder)) if "steps" in options.parts else {}
            if "frozen" in options.parts:
                time_frozen(options, contenders, default_precision)
            if "quantizer" in options.parts:
                time_quantizer(options, contenders)
        if "commands" in options.parts:
            name = "rawdet7/retinanet-r50"
            sizes = SIZES[device][0], CPU_BATCH if device == "cpu" else RECIPES[name]
            time_commands(options.commands, name, device, *sizes, options.file, steps.get(name, {}), Path(folder))
    print(f"\nTook {(time.perf_counter() - start) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
