"""MMDetection 3.3.0, the framework behind both papers, made to run on a current PyTorch.

It is the speed peer and the numerical oracle of our detectors, never a dependency. mmcv's compiled operators have no
build for current PyTorch, so NMS, RoIAlign and the focal loss go to torchvision's. All else is MMDetection's own code.

Its packages install themselves on first use, under $RAWDET_PEER_CACHE or ~/.cache/rawdet-hf. For a machine with no
network, run `python -m benchmarks.mmdetection` under the same system and Python version, and copy that folder there.
"""

import importlib.machinery
import os
import subprocess
import sys
import types
from pathlib import Path
from tempfile import TemporaryDirectory

# All that it imports beyond our own requirements. pip resolves nothing, or it would bring a second NumPy and PyTorch,
# so those whose own requirements change are pinned.
PACKAGES = """
mmdet==3.3.0 mmengine==0.10.7 mmpretrain==1.2.0 mmcv-lite==2.2.0 importlib_metadata==8.7.0 scikit-learn==1.9.1
joblib==1.6.0 addict cloudpickle einops markdown mat4py model-index narwhals opencv-python-headless ordered-set
platformdirs pycocotools shapely six termcolor terminaltables threadpoolctl yapf zipp
"""
CONFIGS = {
    "faster-rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "paa": "paa/paa_r50_fpn_1x_coco.py",
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "cascade-rcnn": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "sparse-rcnn": "sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py",
    "deformable-detr": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "yolox-tiny": "yolox/yolox_tiny_8xb8-300e_coco.py",
}
BACKBONES = {
    "convnext-t": {
        "type": "mmpretrain.ConvNeXt",
        "arch": "tiny",
        "out_indices": [0, 1, 2, 3],
        "drop_path_rate": 0.4,
        "layer_scale_init_value": 1.0,
        "gap_before_final_norm": False,
    },
    "swin-t": {
        "type": "SwinTransformer",
        "embed_dims": 96,
        "depths": [2, 2, 6, 2],
        "num_heads": [3, 6, 12, 24],
        "window_size": 7,
        "drop_path_rate": 0.2,
        "out_indices": (0, 1, 2, 3),
    },
}


class _Operators(types.ModuleType):
    """Stands in for mmcv._ext; an operator that is not routed fails when it is called."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args, **kwargs):
            raise NotImplementedError(f"mmcv operator {name} is not routed")

        return missing


def install():
    """Gives the packages' folder, which exists only once it is complete."""
    cache = Path(os.environ.get("RAWDET_PEER_CACHE") or Path.home() / ".cache" / "rawdet-hf").resolve()
    folder = cache / f"mmdetection-{sys.implementation.cache_tag}"
    if not folder.is_dir():
        print(f"Installing MMDetection into {folder}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as work:
            pip = sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--only-binary", ":all:"
            if subprocess.run([*pip, "--target", f"{work}/packages", *PACKAGES.split()]).returncode:
                sys.exit(f"pip could not install MMDetection; without a network, copy {folder} from a machine with one")
            Path(work, "packages").rename(folder)
    return folder


def activate():
    """Makes `import mmdet` work in this process."""
    if "mmcv._ext" in sys.modules:
        return
    import torch
    import torchvision.ops as tv

    sys.path.append(str(install()))
    operators = sys.modules["mmcv._ext"] = _Operators("mmcv._ext")
    operators.nms = lambda boxes, scores, iou_threshold, offset: tv.nms(boxes.float(), scores.float(), iou_threshold)
    operators.__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
    import mmcv

    mmcv.__version__ = "2.1.0"  # mmdet 3.3.0 refuses 2.2.0 by number alone
    # mmpretrain's language models need an old transformers; its ConvNeXt does not.
    import mmpretrain.utils.dependency as dependency

    dependency.WITH_MULTIMODAL = False
    import mmcv.ops
    import mmdet.models.losses.focal_loss as focal
    import mmpretrain.models  # noqa: F401
    from mmdet.utils import register_all_modules

    def roi_align(self, features, rois):
        return tv.roi_align(
            features,
            rois.to(features.dtype),
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
        )

    def focal_loss(logits, labels, gamma, alpha, weight, reduction):
        classes = torch.arange(logits.shape[1], device=logits.device)
        return tv.sigmoid_focal_loss(logits, (labels[:, None] == classes).to(logits.dtype), alpha, gamma)

    mmcv.ops.RoIAlign.forward = roi_align
    focal._sigmoid_focal_loss = focal_loss
    sys.modules["mmcv.ops.multi_scale_deform_attn"].IS_CUDA_AVAILABLE = False
    register_all_modules()


def _set_classes(node, num_classes):
    if isinstance(node, dict):
        if "num_classes" in node:
            node["num_classes"] = num_classes
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            _set_classes(child, num_classes)


def build(detector, backbone="r50", num_classes=7):
    """A randomly initialised detector. Cascade R-CNN on ConvNeXt or Swin gets AODRaw's heads."""
    activate()
    import mmdet
    from mmdet.registry import MODELS
    from mmengine import Config

    model = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / CONFIGS[detector]).model
    model.backbone.pop("init_cfg", None)
    if backbone != "r50":
        model.backbone = BACKBONES[backbone]
        model.neck.in_channels = [96, 192, 384, 768]
        if detector == "cascade-rcnn":
            for head in model.roi_head.bbox_head:
                head.update(
                    type="ConvFCBBoxHead",
                    num_shared_convs=4,
                    num_shared_fcs=1,
                    conv_out_channels=256,
                    reg_class_agnostic=False,
                    reg_decoded_bbox=True,
                    norm_cfg={"type": "BN"},
                )
                head.loss_bbox = {"type": "GIoULoss", "loss_weight": 10.0}
    _set_classes(model, num_classes)
    built = MODELS.build(model)
    built.init_weights()
    return built


def samples(targets, size):
    """MMDetection's per-image records from [(xyxy boxes, labels), ...] and an (H, W)."""
    activate()
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    size = tuple(size)
    meta = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
    meta["scale_factor"] = 1.0, 1.0
    records = []
    for boxes, labels in targets:
        record = DetDataSample(metainfo=meta)
        record.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        records.append(record)
    return records


if __name__ == "__main__":
    print(install())
