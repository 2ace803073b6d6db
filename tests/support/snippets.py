"""Runs the commands and the Python of a Markdown file as a reader would, with training cut to a few steps."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from support import downloads, pictures, stock
from support.training import TINY

ROOT = Path(__file__).parents[2]
SHORT = ["--steps", "2", "--short-side", "64", "--batch-size", "2", "--precision", "fp32"]
SMALL_DETECTOR = [*TINY, "score_threshold=0", "--backbone-weights", "random"]
SMALL_HEADS = ["fc_channels=16", "roi_samples=8", "test_proposals=8"]
SCRIPT_COMMANDS = {"train_detector": "train", "train_gamma": "train frozen", "pretrain_backbone": "pretrain"}


def code_blocks(text):
    """The language and the code of each block but those that install, which tests/test_install.py covers."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in blocks if "pip install" not in code]


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [shortened(words) for words in lines if words]


def shortened(words):
    """Later flags win, so a command is only added to."""
    script = next((Path(word).stem for word in words if word.endswith(".py")), None)
    command = SCRIPT_COMMANDS.get(script, script) or words[1]
    if command == "train_with_trainer":
        return [*words, "--max_steps", "2", "--per_device_train_batch_size", "2", "--use_cpu"]
    if command == "train frozen" or (command == "train" and any(word.endswith("frozen") for word in words)):
        return [*words, *SHORT]
    if command == "train":
        heads = ["--config", "neck_channels=16", "score_threshold=0", *SMALL_HEADS]
        return [*words, *SMALL_DETECTOR, *SHORT, *(heads if any("rcnn" in word for word in words) else [])]
    if command == "pretrain":
        return [*words, *SHORT, "--short-side", "32", "--backbone", "r18", "--eval-crops", "2"]
    if command == "sweep":
        return [*words, "--steps", "1", "--short-side", "64", "--limit", "2", "--bits", "4", "--curve", "log", "gamma"]
    return [*words, "--steps", "2", "--scenes", "6"] if command == "demo" else words


def furnish(folder, download, hub):
    """What the docs take for granted: the downloads, a RAW file, and small stand-ins for the Hub's models and data."""
    from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL

    folder.mkdir()
    (folder / "RawDet-7").symlink_to(download)
    shutil.copy(min(download.glob("combined_raw/val/*/*.NEF")), folder / "night.NEF")
    for name in ("examples", "dataset_scripts"):
        shutil.copytree(ROOT / name, folder / name)
    downloads.write_camera_file(folder / "AODRaw/images/00000000.ARW", (240, 300))
    downloads.write_picture(folder / "AODRaw/images/00000000.JPG", (240, 300))
    labels = downloads.coco({"00000000.ARW": ((240, 300), [("car", [30, 30, 150, 120])], {"tag": ["rain"]})})
    for split in ("train", "test"):
        downloads.write_json(folder / f"AODRaw/annotations/{split}_annotations.json", labels)
    made = folder.with_name("stand-ins")
    hub.add("model", "facebook/detr-resnet-50", stock.save_detr(made / "detr"))
    hub.add("model", DEFAULT_BASE_MODEL, stock.save_grounding_dino(made / "dino"))
    hub.add("model", "timm/resnet18.tv_in1k", pictures.save_teacher(made / "teacher", classes=3))
    hub.add("dataset", "ILSVRC/imagenet-1k", pictures.save_parquet(made / "data", pictures.write_classes(made / "all")))
    return folder


def run_markdown(text):
    """In this process, which saves importing torch for each line. Gives the number of blocks."""
    blocks, names = code_blocks(text), {}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, "snippet", "exec"), names)
        else:
            assert language == "bash", f"cannot run a {language or 'plain'} block"
            for words in commands(code):
                run_words(words)
    return len(blocks)


def run_words(words):

    from rawdet_hf.cli.main import main

    print("$", shlex.join(words))
    if words[0] == "rawdet":
        main(words[1:])
    else:
        assert words[0] == "python" or words[:2] == ["accelerate", "launch"], f"cannot run {words[0]}"
        start = next(index for index, word in enumerate(words) if word.endswith(".py"))
        with patch.object(sys, "argv", words[start:]):
            runpy.run_path(words[start], run_name="__main__")
