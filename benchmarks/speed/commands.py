"""Whole commands, from a cold start and from disk. A short and a long run tell the fixed cost from a frame's."""

import json
import math
import os
import subprocess
import sys
import time
from functools import partial
from itertools import count
from tempfile import TemporaryFile

import numpy as np
from PIL import Image

from benchmarks.speed.timing import BLACK, STILL, WHITE, print_head, print_row
from rawdet_hf import read_raw
from rawdet_hf.sensor.dng import write_dng

RAWDET = "-m", "rawdet_hf"
COMMANDS = ("help", "prepare", "train", "evaluate", "detect", "pipeline", "pretrain")
MOSAIC = 3456, 5184
PIPELINE = """
import glob, sys, rawdet_hf, transformers
find = transformers.pipeline("raw-object-detection", sys.argv[1], device=sys.argv[2])
find(glob.glob(sys.argv[3] + "/frame-*"), short_side=int(sys.argv[4]))
"""
TEACHER = """
import sys, timm
timm.models.save_for_hf(timm.create_model("resnet50"), sys.argv[1], safe_serialization=True)
"""


def time_commands(chosen, recipe, device, short_side, batch, file, steps, work):
    """`steps` holds the peer's and our bare timings of the recipe, by job, where they were measured."""
    frames, train_steps = ((2, 42), (2, 12)) if device == "cpu" else ((16, 1040), (4, 154))
    file = file or write_noise(work / "noise.dng")
    sources = {number: link_frames(work / f"source-{number}", file, number) for number in frames}
    stored = frames[bool({"prepare", "evaluate"} & set(chosen))]  # training reads few frames as fast as many
    model, data, on_device = work / f"model-{train_steps[0]}", work / f"data-{stored}", ("--device", device)
    print_head("Command", "Fixed, s", "A frame, ms", "Of the bare rate", "÷ the peer's bare rate", "Peak, GiB")

    def report(name, lengths, words, each=1, bare=None):
        (short, _), (long, peak) = (run(*words(length)) for length in lengths)
        seconds = (long - short) / (lengths[1] - lengths[0])
        ratios = ["", ""]
        if bare in steps and all(math.isfinite(timing.seconds) for timing in steps[bare]):
            peer, ours = steps[bare]
            ratios = [f"{ours.seconds / seconds:.0%}", f"{peer.seconds / seconds:.2f}×"]
        print_row(name, f"{short - lengths[0] * seconds:.1f}", f"{1000 * seconds / each:.1f}", *ratios, f"{peak:.1f}")

    def prepare(number):
        return *RAWDET, "prepare", "coco", sources[number], "--readout=skip", "--out", work / f"data-{number}"

    def train(number):
        weights = "--backbone-weights", "random", "--config", "freeze_batch_norm=true", "--learning-rate", STILL
        sizes = "--steps", number, "--batch-size", batch, "--short-side", short_side, "--min-scale", 1
        paths = "--data", data, "--out", work / f"model-{number}"
        return *RAWDET, "train", recipe, *paths, *weights, *sizes, "--no-score", *on_device

    def evaluate(number):
        return *RAWDET, "evaluate", model, "--data", data, "--split", "train", "--limit", number, *on_device

    def detect(number):
        return *RAWDET, "detect", sources[number], "--model", model, *on_device

    def pipeline(number, start=""):
        return "-c", start + PIPELINE, model, device, sources[number], short_side

    def pretrain(number):
        paths = "--teacher", work / "teacher", "--data", work / "photos", "--out", work / f"backbone-{number}"
        sizes = "--steps", number, "--batch-size", 8 * batch, "--eval-crops", 2
        return *RAWDET, "pretrain", "r50", *paths, *sizes, *on_device

    if "help" in chosen:
        print_row("--help", f"{run(*RAWDET, '--help')[0]:.1f}", "", "", "", "")
    predicting = [command for command in (evaluate, detect, pipeline) if command.__name__ in chosen]
    if "prepare" in chosen:
        report("prepare", frames, prepare)
    elif "train" in chosen or predicting:
        run(*prepare(stored))
    if "train" in chosen:
        report("train", train_steps, train, batch, "train")
    elif predicting:
        run(*train(train_steps[0]))
    for command in predicting:
        report(command.__name__, frames, command, bare="predict")
    if "pipeline" in chosen and device == "cpu":
        keeping = partial(pipeline, start="import rawdet_hf; rawdet_hf.keep_freed_memory()")
        report("pipeline, freed memory kept", frames, keeping, bare="predict")
    if "pretrain" in chosen:
        run("-c", TEACHER, work / "teacher")
        write_photos(work / "photos", 20 * batch)
        report("pretrain r50", train_steps, pretrain, 8 * batch)


def run(*words):
    """Seconds, and the host's peak memory in GiB."""
    with TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, words)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{process.args} failed:\n{output.read()}")
    return seconds, usage.ru_maxrss / 2**20


def write_noise(path):
    mosaic = np.random.default_rng(0).integers(2000, 2200, MOSAIC, np.uint16)
    write_dng(path, mosaic, black_level=BLACK, white_level=WHITE)
    return path


def link_frames(folder, file, number):
    """A COCO folder of links to one file, with five boxes each."""
    folder.mkdir()
    height, width = read_raw(file).size
    images = [
        {"id": i, "file_name": f"frame-{i}{file.suffix}", "height": height, "width": width} for i in range(number)
    ]
    for image in images:
        (folder / image["file_name"]).symlink_to(file.resolve())
    ids, boxes = count(), [[k * width // 10, k * height // 10, width // 3, height // 3] for k in range(5)]
    objects = [
        {"id": next(ids), "image_id": i, "category_id": (i + k) % 7, "bbox": box}
        for i in range(number)
        for k, box in enumerate(boxes)
    ]
    categories = [{"id": index, "name": f"class {index}"} for index in range(7)]
    (folder / "train.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return folder


def write_photos(folder, number):
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(number):
        Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((500, 375)).save(
            folder / f"{index}.jpg"
        )
