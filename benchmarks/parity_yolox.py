"""MMDetection's YOLOX-Tiny as ours, for parity.py. AODRaw released no such weights, so `rawdet import` takes none."""

import re

import torch

from rawdet_hf.models.backbones.weights import rename
from rawdet_hf.models.detectors.yolo.yolox import YOLOX, YOLOXConfig

RENAMES = [
    (r"^backbone\.stem\.conv", "backbone.body.0"),
    (r"^backbone\.stage", "backbone.body."),
    (r"4\.1\.conv1\.", "4.1.narrow."),
    (r"4\.1\.conv2\.", "4.1.merge."),
    (r"\.conv1\.", ".first."),
    (r"\.conv2\.", ".second."),
    (r"main_conv", "main"),
    (r"short_conv", "bypass"),
    (r"final_conv", "merge"),
    (r"\.bn\.", ".norm."),
    (r"reduce_layers", "narrowing"),
    (r"downsamples", "downsampling"),
    (r"(top_down|bottom_up)_blocks", r"\1"),
    (r"^neck\.out_convs\.(\d)", r"heads.\1.entry"),
    (r"^bbox_head\.multi_level_cls_convs\.(\d)", r"heads.\1.class_tower"),
    (r"^bbox_head\.multi_level_reg_convs\.(\d)", r"heads.\1.box_tower"),
    (r"^bbox_head\.multi_level_conv_cls\.(\d)", r"heads.\1.classes"),
    (r"^bbox_head\.multi_level_conv_reg\.(\d)", r"heads.\1.boxes"),
    (r"^bbox_head\.multi_level_conv_obj\.(\d)", r"heads.\1.objectness"),
]
GAIN = 1.3  # with less, the seeded signal dies out on its way through seventy layers, and all scores tie


def lively(weights):
    return {name: value * GAIN if name.endswith(".conv.weight") else value for name, value in weights.items()}


def build_yolox(weights):
    own = rename(weights, RENAMES)
    for name in [name for name in own if re.search(r"\.boxes\.", name)]:
        own[name] = torch.cat([own[name], own.pop(name.replace("boxes", "objectness"))])
    # Its stem reads the picture's four phases, column by column, as twelve channels.
    stem = own["backbone.body.0.conv.weight"].unflatten(1, (2, 2, 3))  # out, dx, dy, colour, row, column
    own["backbone.body.0.conv.weight"] = stem.permute(0, 3, 4, 2, 5, 1).reshape(-1, 3, 6, 6)
    model = YOLOX(YOLOXConfig(num_labels=len(own["heads.0.classes.bias"])))
    counters = {name: value for name, value in model.state_dict().items() if name.endswith("num_batches_tracked")}
    model.load_state_dict(counters | own)
    return model.eval()


def as_reported(rows, height, width):
    """Its YOLOX alone neither cuts boxes to the frame nor stops at 100."""
    rows = torch.tensor(rows)
    rows[:, :4] = rows[:, :4].clamp(min=0).minimum(torch.tensor([width, height] * 2))
    return rows[(rows[:, 2:4] > rows[:, :2]).all(1)][:100].tolist()
