"""Every detector must be able to learn four frames by heart. Run with `pytest -m slow -s` to see the steps."""

import json
import time
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.detectors import SMALL, build

from rawdet_hf.models.runtime import autocast, choose_precision
from rawdet_hf.utils.options import choose_device

SIZE, WHITE, MAX_STEPS = (160, 192), 4095, 600
_REGIONS = {"roi_samples": 64, "train_proposals": 200, "test_proposals": 100}
FIELDS = {
    "faster-rcnn": _REGIONS,
    "cascade-rcnn": _REGIONS,
    "cascade-rcnn:4conv1fc": {**_REGIONS, "roi_samples": 32, "box_head": "4conv1fc"},
    "sparse-rcnn": {"num_queries": 30},
    "deformable-detr": {"num_queries": 30},
    **{name: {"backbone": "own"} for name in ("yolox", "yolov6", "yolov8", "yolo-ms")},
    **{f"retinanet:{isp}": {"isp": isp, "neck_channels": 64} for isp in ("raod", "raw-adapter")},
}


@pytest.fixture(scope="module")
def frames(outside_data):
    """Photos whose objects are all large, as linear 12-bit counts."""
    photos = json.loads((outside_data / "photos/train.json").read_text())
    classes = {category["id"]: label for label, category in enumerate(photos["categories"])}
    planes, labels = [], torch.full((4, 3, 5), -1.0)
    for image in photos["images"]:
        objects = [entry for entry in photos["annotations"] if entry["image_id"] == image["id"]]
        large = all(entry["area"] > image["width"] * image["height"] / 12 for entry in objects)
        if len(planes) < 4 and 2 <= len(objects) <= 3 and large:
            scale = torch.tensor([SIZE[1] / image["width"], SIZE[0] / image["height"]]).repeat(2)
            for row, entry in zip(labels[len(planes)], objects, strict=False):
                x, y, width, height = entry["bbox"]
                row[:4], row[4] = torch.tensor([x, y, x + width, y + height]) * scale, classes[entry["category_id"]]
            picture = Image.open(outside_data / "photos/images" / image["file_name"]).convert("RGB").resize(SIZE[::-1])
            planes.append((np.asarray(picture)[..., [0, 1, 1, 2]] / 255) ** 2.2 * WHITE)
    inputs = {
        "pixel_values": torch.tensor(np.stack(planes)).permute(0, 3, 1, 2).int(),
        "black_level": torch.zeros(4, 4),
        "white_level": torch.full((4,), float(WHITE)),
        "image_sizes": torch.tensor([SIZE] * 4),
    }
    return inputs, labels, len(classes)


def ap50(outputs, labels):
    def records(rows):
        return [
            {"image_id": frame, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for frame, frame_rows in enumerate(rows.tolist())
            for x1, y1, x2, y2, label, score in frame_rows
            if label >= 0
        ]

    found = records(torch.cat([outputs.boxes, torch.stack([outputs.class_labels, outputs.scores], -1)], -1))
    if not found:
        return 0.0
    truth = COCO()
    objects = records(torch.nn.functional.pad(labels, (0, 1)))
    truth.dataset = {
        "images": [{"id": frame} for frame in range(4)],
        "categories": [{"id": label} for label in {entry["category_id"] for entry in objects}],
        "annotations": [{**entry, "id": number, "area": 1, "iscrowd": 0} for number, entry in enumerate(objects, 1)],
    }
    truth.createIndex()
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    return scoring.eval["precision"][0, :, :, 0, -1].mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_four_frames_are_learned(name, frames):
    inputs, labels, classes = frames
    device = choose_device(None)
    inputs = {key: value.to(device) for key, value in inputs.items()}
    model = build(name, classes, quantizer={"curve": "log-gamma", "bits": 4, "gamma": 2.0}, **FIELDS.get(name, {}))
    from_scratch = model.config.backbone == "own"
    if not from_scratch:
        model.backbone.load_pretrained()
    model.to(device)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-3 if from_scratch else 1e-4, fused=True)
    precision = choose_precision("auto", device).replace("fp16", "fp32")  # fp16 would need a loss scale
    start, score = time.process_time(), 0.0
    for step in range(1, MAX_STEPS + 1):
        with autocast(device, precision):
            loss = model.train()(**inputs, labels=labels.to(device)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            with torch.no_grad(), autocast(device, precision), redirect_stdout(None):
                score = ap50(model.eval()(**inputs), labels)
            if score >= 0.9:
                break
    print(f"\n{name}: AP50 {score:.2f} after {step} steps and {time.process_time() - start:.0f} s of CPU time")
    assert score >= 0.9
