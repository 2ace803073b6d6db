"""The frozen wrapper on published weights."""

import numpy as np
import pytest
import torch
import transformers as hf
from torchvision.ops import box_iou

from rawdet_hf import FrozenDetector, QuantizerSettings, RawDetImageProcessor, RawFrame, read_raw
from rawdet_hf.frontends.batch import RawBatch

pytestmark = pytest.mark.slow
OWL, DETR = "google/owlvit-base-patch32", "facebook/detr-resnet-50"
GUITARIST = [1385, 705, 2510, 3464]  # read off the picture by a model, from his hair to its lower edge


@pytest.fixture(scope="module")
def concert(outside_data):
    return outside_data / "raw/sony_a7r3_18mp.ARW"


@torch.no_grad()
def test_owlvit_gives_the_boxes_of_stock_transformers(concert):
    side, names = 768, ["person", "guitar"]  # its own size, so that neither side resamples
    developed = FrozenDetector.wrap(OWL, names)
    inputs = RawDetImageProcessor(side)(read_raw(concert))
    batch = RawBatch(*(inputs[name] for name in ("pixel_values", "black_level", "white_level", "image_sizes")))
    picture = (developed.quantizer(batch)[0, :, :side, :side] * 255).round().numpy().astype(np.uint8)

    processor, original = hf.AutoProcessor.from_pretrained(OWL), hf.OwlViTForObjectDetection.from_pretrained(OWL)
    outputs = original(
        **processor(text=[[f"a photo of a {name}" for name in names]], images=picture, return_tensors="pt")
    )
    (expected,) = processor.post_process_grounded_object_detection(outputs, threshold=0.1, target_sizes=[(side, side)])
    order = expected["scores"].argsort(descending=True)

    model, ours = FrozenDetector.wrap(OWL, names, QuantizerSettings("linear", None)), RawDetImageProcessor(side)
    frame = RawFrame(picture[[0, 1, 1, 2]], np.zeros(4), 255, (2 * side, 2 * side))
    (found,) = ours.post_process_object_detection(model(**ours(frame)), threshold=0.1)
    assert len(order) > 3 and torch.equal(found["labels"], expected["labels"][order])
    torch.testing.assert_close(found["boxes"], expected["boxes"][order].clamp(0, side), atol=1e-3, rtol=0)
    torch.testing.assert_close(found["scores"], expected["scores"][order], atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", [OWL, DETR])
def test_a_stock_detector_finds_the_guitarist(name, dtype, concert):
    find = hf.pipeline("raw-object-detection", name, classes=["person"], dtype=dtype, precision="fp32")
    found = find(concert)
    boxes = torch.tensor([list(entry["box"].values()) for entry in found])
    assert box_iou(boxes, torch.tensor([GUITARIST])).max() > 0.7
