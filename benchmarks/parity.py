"""Compares every detector with MMDetection's: the same seeded weights, frames and draws on both sides, in float32.

    python -m benchmarks.parity [--only gfl] [--record tests/models/parity.json]

MMDetection comes from mmdetection.py, which installs it on first use.
`--record` stores MMDetection's answers, against which the tests check our detectors without it.
"""

import argparse
import json
import logging
import math
import re
import runpy
import sys
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks import mmdetection
from benchmarks.parity_yolox import as_reported, build_yolox, lively
from rawdet_hf.ops.structures import Targets
from rawdet_hf.tools.mmdet.weights import MMDET_TYPES, build_detector

TOLERANCE = 1e-3
CLASSES = 7
PAIRS = [(name, "r50") for name in MMDET_TYPES]
PAIRS += [(name, backbone) for name in ("cascade-rcnn", "gfl") for backbone in ("convnext-t", "swin-t")]
PAIRS += [("yolox", "tiny")]


class Scene(NamedTuple):
    frames: list[tuple[int, int, int]]  # height, width and number of boxes
    padded: tuple[int, int]
    regions: int | None = None  # proposals and samples, where fewer than the defaults are used


SCENES = {
    "odd": Scene([(131, 173, 6)], (131, 173)),
    "mixed": Scene([(96, 128, 5), (90, 61, 0), (59, 101, 3)], (96, 128), regions=16),
    "crowded": Scene([(250, 318, 327)], (256, 320), regions=128),
}
RECORDED_SCENE = "mixed"


def uniform(seed, shape, low=-1.0, high=1.0):
    generator = torch.Generator().manual_seed(zlib.crc32(seed.encode()))
    return torch.empty(shape).uniform_(low, high, generator=generator)


def seeded_weights(shapes):
    """Weights under MMDetection's names, under which no layer is zero or one, and scores and boxes vary."""
    weights = {}
    for name, shape in shapes.items():
        seed = re.sub(r"branches\.\d", "branches", name)  # Deformable DETR's layers share one head
        if "init_proposal_bboxes" in name:
            weights[name] = uniform(seed, shape, 0.2, 0.8)
        elif len(shape) > 1 and not re.search("embed(ding.weight)?$|features|table", name):
            # Kept small where boxes would all fill the frame, or float32 sigmoids would tie near 1.
            gain = 0.3 if re.search(r"(rpn|fc|retina)_reg|(rpn|retina)_cls", name) else 2.0
            bound = gain / math.sqrt(math.prod(shape[1:]))
            weights[name] = uniform(seed, shape, -bound, bound)
        elif len(shape) > 1:
            weights[name] = uniform(seed, shape)
        elif re.search("(weight|var|gamma|scale)$", name):
            weights[name] = uniform(seed, shape, 0.6, 1.0)
        else:
            rare = re.search(r"(retina|gfl|atss)_cls|cls_branches", name)
            weights[name] = uniform(seed, shape, -0.1, 0.1) - (2.0 if rare else 0.0)
    return weights


def weights_for(detector, shapes):
    return lively(seeded_weights(shapes)) if detector == "yolox" else seeded_weights(shapes)


def our_detector(detector, weights):
    return build_yolox(weights) if detector == "yolox" else build_detector(detector, weights)


def make_inputs(scene):
    """Normalised images, and each frame's boxes and classes."""
    images = torch.zeros(len(scene.frames), 3, *scene.padded)
    objects = []
    for image, (height, width, count) in zip(images, scene.frames, strict=True):
        image[:, :height, :width] = uniform(f"image{height}", (3, height, width), -2, 2)
        frame = torch.tensor([width, height])
        sides = uniform(f"sides{height}", (count, 2), 0.25, 0.9) ** (3 if count > 100 else 1) * frame
        corners = uniform(f"corners{height}", (count, 2), 0, 1) * (frame - sides)
        objects.append((torch.cat([corners, corners + sides], 1), torch.arange(count) % CLASSES))
    return images.requires_grad_(), objects


def run_ours(model, scene, gradient=False):
    images, objects = make_inputs(scene)
    sizes = torch.tensor([frame[:2] for frame in scene.frames])
    boxes, classes = zip(*objects, strict=True)
    targets = Targets(pad_sequence(boxes, batch_first=True), pad_sequence(classes, batch_first=True, padding_value=-1))
    defaults = model.config_class()
    for field, factor in (("roi_samples", 1), ("train_proposals", 2), ("test_proposals", 1)):
        if hasattr(defaults, field):
            setattr(model.config, field, scene.regions * factor if scene.regions else getattr(defaults, field))
    with torch.no_grad():
        found = model.eval().detect(images, sizes, None, predict=True)[1]
    rows = torch.cat([found.boxes, found.scores[..., None], found.classes[..., None]], -1)

    def first_indices(matches):
        return torch.arange(matches.shape[1], 0, -1.0).expand_as(matches)

    if hasattr(model, "proposer"):
        model.heads.train()  # for their batch norms
    with mock.patch("rawdet_hf.ops.sampling.random_keys", first_indices), torch.set_grad_enabled(gradient):
        losses = model.detect(images, sizes, targets, predict=False)[0]
    return {
        "detections": [frame[frame[:, 5] >= 0].tolist() for frame in rows],
        "losses": {name: value.item() for name, value in losses.items()},
        "gradient": torch.autograd.grad(sum(losses.values()), images)[0] if gradient else None,
    }


def run_peer(peer, model, scene):
    from mmdet.models.task_modules.samplers import RandomSampler

    images, objects = make_inputs(scene)
    records = []
    for frame_objects, (height, width, _) in zip(objects, scene.frames, strict=True):
        (record,) = peer["samples"]([frame_objects], (height, width))
        alone = (-(-height // 32) * 32, -(-width // 32) * 32)
        record.set_metainfo({"pad_shape": alone, "batch_input_shape": scene.padded})
        records.append(record)
    if scene.regions and hasattr(getattr(model, "rpn_head", None), "rpn_conv"):
        model.train_cfg.rpn_proposal.max_per_img, model.rpn_head.test_cfg.max_per_img = 2 * scene.regions, scene.regions
        samplers = model.roi_head.bbox_sampler
        for sampler in samplers if isinstance(samplers, list) else [samplers]:
            sampler.num = scene.regions
    with torch.no_grad():
        found = [record.pred_instances for record in model.eval().predict(images, records, rescale=False)]
    rows = [torch.cat([f.bboxes, f.scores[:, None], f.labels[:, None]], 1).tolist() for f in found]
    if type(model).__name__ == "YOLOX":
        rows = [as_reported(frame_rows, *frame[:2]) for frame_rows, frame in zip(rows, scene.frames, strict=True)]

    getattr(model, "roi_head", torch.nn.Identity()).train()
    model.training = True  # the top module alone, so that dropout stays off
    with mock.patch.object(RandomSampler, "random_choice", lambda _, gallery, count: gallery[:count]):
        terms = model.loss(images, records)
    terms = {name: sum(v) if isinstance(v, list) else v for name, v in terms.items() if "loss" in name}
    losses = {_our_name(name, type(model).__name__): value.item() for name, value in terms.items()}
    return {"detections": rows, "losses": losses, "gradient": torch.autograd.grad(sum(terms.values()), images)[0]}


def _our_name(name, detector):
    stage, _, term = name.rpartition(".")
    terms = {"cls": "class", "bbox": "box", "iou": "quality", "dfl": "distribution", "obj": "objectness"}
    terms |= {"rpn_cls": "proposal_class", "rpn_bbox": "proposal_box"}
    if detector in ("SparseRCNN", "DeformableDETR"):
        terms |= {"bbox": "l1", "iou": "giou"}
        stage = stage or "d5"
    return (f"stage{int(stage[1:]) + 1}_" if stage else "") + terms[term.removeprefix("loss_")]


def differences(ours, theirs):
    """The largest difference of a box side (pixels), a score, and a loss term (relative)."""
    if ours["losses"].keys() != theirs["losses"].keys():
        raise AssertionError(f"loss terms {sorted(ours['losses'])} against {sorted(theirs['losses'])}")
    gaps = []
    for own, other in zip(ours["detections"], theirs["detections"], strict=True):
        if len(own) != len(other) or not own:
            raise AssertionError(f"{len(own)} detections against {len(other)}")
        # MMDetection's PAA gives NaN for a box of no area, where ours lists the next best box.
        other = [row for row in other if not math.isnan(row[0])]
        # Each of theirs is paired with the nearest of ours: near-equal scores may be listed in either order.
        pairs = (torch.tensor(other)[:, None] - torch.tensor(own)).abs()
        gaps.append(pairs[range(len(other)), (pairs[..., :5].sum(-1) + 1e6 * pairs[..., 5]).argmin(1)])
    gaps = torch.cat(gaps)
    return {
        "boxes": math.inf if gaps[:, 5].any() else gaps[:, :4].max().item(),
        "scores": gaps[:, 4].max().item(),
        "losses": max(abs(ours["losses"][name] - v) / max(abs(v), 1e-6) for name, v in theirs["losses"].items()),
    }


def _record(path, shapes, answers):
    """Tensors' shapes are stored once for each part, a line to a part, and answers a line to a model."""
    lines = [
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in (shapes | answers).items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", nargs="?", default=mmdetection.__file__, help="a module in place of mmdetection.py")
    parser.add_argument("--only", default="", help="compare only the pairs whose name holds this")
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    peer = runpy.run_path(options.peer)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", UserWarning)
    parts, answers, failed = {}, {}, False
    print(f"{'model':26}{'scene':9}{'boxes, px':>10}{'scores':>10}{'losses':>10}{'gradient':>10}")
    for detector, backbone in PAIRS:
        if options.only not in (name := f"{detector}-{backbone}"):
            continue
        theirs = peer["build"](*((name, "r50") if detector == "yolox" else (detector, backbone)), CLASSES)
        state = theirs.state_dict()
        shapes = {k: list(v.shape) for k, v in state.items() if v.is_floating_point() and "integral" not in k}
        state = {key: value.clone() for key, value in state.items()} | weights_for(detector, shapes)
        parts[f"shapes/{backbone}"] = {k: v for k, v in shapes.items() if k.startswith("backbone.")}
        parts[f"shapes/{name}"] = {k: v for k, v in shapes.items() if not k.startswith("backbone.")}
        for scene_name, scene in SCENES.items():
            if detector == "yolox":  # MMDetection's takes multiples of 32 only
                scene = scene._replace(padded=tuple(-(-side // 32) * 32 for side in scene.padded))
            theirs.load_state_dict(state)  # afresh, since a step moves batch norms' statistics
            expected = run_peer(peer, theirs, scene)
            found = run_ours(our_detector(detector, state), scene, gradient=True)
            gaps = differences(found, expected)
            failed |= not all(gap <= TOLERANCE for gap in gaps.values())
            # For information: one ReLU that rounds to the other side of zero moves it.
            gaps["gradient"] = ((found["gradient"] - expected["gradient"]).norm() / expected["gradient"].norm()).item()
            print(f"{name:26}{scene_name:9}" + "".join(f"{gap:10.0e}" for gap in gaps.values()), flush=True)
            if scene_name == RECORDED_SCENE:
                rows = [[[round(v, 5) for v in row] for row in frame] for frame in expected["detections"]]
                answers[name] = {"losses": expected["losses"], "detections": rows}
    if options.record:
        _record(options.record, parts, answers)
    sys.exit(f"a difference is above {TOLERANCE}" if failed else 0)


if __name__ == "__main__":
    main()
