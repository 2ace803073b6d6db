import pytest
import torch
from support.detectors import make_batch, small_detector

from rawdet_hf.training.detection.build import new_model
from rawdet_hf.training.recipes import load_recipe


def fine_tuned(name, folder, classes):
    model = small_detector(name, backbone="test_resnet", quantizer={"curve": "gamma", "bits": 6, "gain": 2.0})
    with torch.no_grad():
        for layer_name, weight in model.named_parameters():
            if "classes." in layer_name:
                weight.normal_(std=0.3)
    model.save_pretrained(folder)
    recipe = load_recipe("demo", {"model": str(folder), "detector": name, "curve": "gamma", "bits": 6})
    recipe.config.clear()
    return model.eval(), new_model(recipe, classes, "calibrated", []).eval()


@pytest.mark.parametrize("name", ["retinanet", "gfl", "faster-rcnn", "sparse-rcnn", "deformable-detr"])
def test_the_same_classes_in_another_order_give_the_same_boxes(name, tmp_path):
    trained, tuned = fine_tuned(name, tmp_path, ["Class_2", "class 0", "class 1"])
    inputs = make_batch([(64, 96, 1)]) | {"labels": None}
    with torch.no_grad():
        before, after = trained(**inputs), tuned(**inputs)
    assert before.class_labels[0, 0] >= 0 and after.class_labels[0, 0] == (before.class_labels[0, 0] + 1) % 3
    torch.testing.assert_close(after.boxes[0, 0], before.boxes[0, 0])


def test_a_shorter_list_keeps_its_classes_for_every_anchor(tmp_path):
    trained, tuned = fine_tuned("retinanet", tmp_path, ["new", "class 2"])
    assert torch.equal(tuned.head.classes.weight[1::2], trained.head.classes.weight[2::3])
    assert (tuned.head.classes.bias[::2] < -4).all()
