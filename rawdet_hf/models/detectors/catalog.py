"""Trainable detectors by name."""

from rawdet_hf.models.base import RawDetector
from rawdet_hf.models.detectors.cascade_rcnn import CascadeRCNN
from rawdet_hf.models.detectors.deformable_detr import DeformableDETR
from rawdet_hf.models.detectors.faster_rcnn import FasterRCNN
from rawdet_hf.models.detectors.gfl import GFL
from rawdet_hf.models.detectors.paa import PAA
from rawdet_hf.models.detectors.retinanet import RetinaNet
from rawdet_hf.models.detectors.sparse_rcnn import SparseRCNN
from rawdet_hf.models.detectors.yolo.yolo_ms import YOLOMS
from rawdet_hf.models.detectors.yolo.yolov6 import YOLOv6
from rawdet_hf.models.detectors.yolo.yolov8 import YOLOv8
from rawdet_hf.models.detectors.yolo.yolox import YOLOX

DETECTORS: dict[str, type[RawDetector]] = {
    "retinanet": RetinaNet,
    "faster-rcnn": FasterRCNN,
    "cascade-rcnn": CascadeRCNN,
    "paa": PAA,
    "gfl": GFL,
    "sparse-rcnn": SparseRCNN,
    "deformable-detr": DeformableDETR,
    "yolox": YOLOX,
    "yolov6": YOLOv6,
    "yolov8": YOLOv8,
    "yolo-ms": YOLOMS,
}
