"""MMDetection's tensors → a detector of ours: which one, its sizes, and each tensor's name and layout."""

import re
from typing import Any

import torch

from rawdet_hf.models.backbones.weights import Renames, Weights, check_fit, rename
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.detectors.dense import LEVELS
from rawdet_hf.ops.roi_align import BINS
from rawdet_hf.utils.errors import RawDetError

_PYRAMID: Renames = [
    (r"^neck\.lateral_convs\.(\d)\.conv", r"neck.laterals.\1"),
    (r"^neck\.fpn_convs\.(\d)\.conv", r"neck.outputs.\1"),
]
_DENSE: Renames = [
    *_PYRAMID,
    (r"^bbox_head\.integral\.project$", None),  # 0, 1, 2, …
    (r"^bbox_head\.", "head."),
    (r"\.cls_convs\.", ".class_tower."),
    (r"\.reg_convs\.", ".box_tower."),
    (r"\.gn\.", ".norm."),
    (r"\.(retina|gfl|atss)_cls\.", ".classes."),
    (r"\.(retina|gfl|atss)_reg\.", ".boxes."),
    (r"\.atss_centerness\.", ".quality."),
]
_TWO_STAGE: Renames = [
    *_PYRAMID,
    (r"^rpn_head\.rpn_conv", "proposer.conv"),
    (r"^rpn_head\.rpn_cls", "proposer.objectness"),
    (r"^rpn_head\.rpn_reg", "proposer.boxes"),
    (r"^roi_head\.bbox_head\.(?=\d)", "heads."),
    (r"^roi_head\.bbox_head\.", "heads.0."),
    (r"shared_convs\.(\d)\.conv", r"convs.\1"),
    (r"shared_convs\.(\d)\.bn", r"norms.\1"),
    (r"shared_fcs", "fcs"),
    (r"fc_cls", "classes"),
    (r"fc_reg", "boxes"),
]
_SPARSE: Renames = [
    *_PYRAMID,
    (r"^rpn_head\.init_proposal_bboxes\.weight", "proposal_boxes"),
    (r"^rpn_head\.init_proposal_features\.weight", "proposal_features"),
    (r"^roi_head\.bbox_head\.", "stages."),
    (r"attention\.attn", "attention"),
    (r"instance_interactive_conv_norm", "interaction_norm"),
    (r"instance_interactive_conv\.", ""),
    (r"dynamic_layer", "generator"),
    (r"norm_in", "inner_norm"),
    (r"norm_out", "outer_norm"),
    (r"fc_layer", "summary.0"),
    (r"fc_norm", "summary.1"),
    (r"ffn\.layers\.0\.0", "feedforward.0"),
    (r"ffn\.layers\.1", "feedforward.2"),
    (r"ffn_norm", "feedforward_norm"),
    (r"cls_fcs", "class_tower"),
    (r"reg_fcs", "box_tower"),
    (r"fc_cls", "classes"),
    (r"fc_reg", "boxes"),
]
_DETR: Renames = [
    (r"^neck\.extra_convs\.0", "neck.convs.3"),
    (r"^neck\.convs\.(\d)\.conv", r"neck.convs.\1"),
    (r"^neck\.convs\.(\d)\.gn", r"neck.norms.\1"),
    (r"^level_embed$", "level_embedding"),
    (r"^query_embedding\.weight", "queries"),
    (r"^reference_points_fc", "reference_points"),
    (r"^bbox_head\.cls_branches\.0", "classes"),
    (r"^bbox_head\.reg_branches\.0\.4", "boxes"),
    (r"^bbox_head\.reg_branches\.0", "box_tower"),
    (r"ffn\.layers\.0\.0", "mlp.fc1"),
    (r"ffn\.layers\.1", "mlp.fc2"),
    (r"cross_attn", "encoder_attn"),
    (r"self_attn\.attn\.out_proj", "self_attn.o_proj"),
    (r"^(decoder\.layers\.\d+)\.norms\.1", r"\1.encoder_attn_layer_norm"),
    (r"^(..coder\.layers\.\d+)\.norms\.0", r"\1.self_attn_layer_norm"),
    (r"^(..coder\.layers\.\d+)\.norms\.[12]", r"\1.final_layer_norm"),
]
# For each detector: a tensor that no detector after it has, its renames, and its name in MMDetection's configs.
_LAYOUTS = {
    "retinanet": ("bbox_head.retina_cls.weight", _DENSE, "RetinaNet"),
    "paa": ("bbox_head.atss_cls.weight", _DENSE, "PAA"),
    "gfl": ("bbox_head.gfl_cls.weight", _DENSE, "GFL"),
    "sparse-rcnn": ("rpn_head.init_proposal_bboxes.weight", _SPARSE, "SparseRCNN"),
    "cascade-rcnn": ("roi_head.bbox_head.0.fc_cls.weight", _TWO_STAGE, "CascadeRCNN"),
    "faster-rcnn": ("roi_head.bbox_head.fc_cls.weight", _TWO_STAGE, "FasterRCNN"),
    "deformable-detr": ("level_embed", _DETR, "DeformableDETR"),
}
MMDET_TYPES = {detector: kind for detector, (_, _, kind) in _LAYOUTS.items()}
# The first of these that a tensor's name holds tells the backbone.
_BACKBONE_SIGNS = {
    "layer1.0.conv3": "r50",
    "layer1.0.conv2": "r18",
    "patch_embed.": "swin-t",
    "stages.0.": "convnext-t",
}


def find_detector(weights: Weights) -> str | None:
    return next((detector for detector, (sign, *_) in _LAYOUTS.items() if sign in weights), None)


def find_backbone(weights: Weights) -> str:
    for sign, backbone in _BACKBONE_SIGNS.items():
        if any(sign in name for name in weights):
            return backbone
    raise RawDetError("it holds no ResNet, ConvNeXt or Swin; pass a checkpoint of the AODRaw or RAWDet-7 code")


def measure(detector: str, weights: Weights) -> dict[str, Any]:
    """The config fields that the tensors' shapes give, `num_labels` among them."""
    own = rename(weights, _LAYOUTS[detector][1])

    def rows(name: str) -> int:
        if name not in own or own[name].ndim == 0:
            raise RawDetError(f"it lacks the tensor for {name}; use a complete checkpoint")
        return len(own[name])

    def count(pattern: str) -> int:
        return len({found[1] for name in own if (found := re.match(pattern + r"\.(\d+)\.", name))})

    fields: dict[str, Any] = {"backbone": find_backbone(weights)}
    fields["neck_channels"] = rows("neck.convs.0.weight" if detector == "deformable-detr" else "neck.outputs.0.weight")
    if detector == "deformable-detr":
        fields.update(num_labels=rows("classes.weight"), num_queries=rows("queries"))
        fields.update(encoder_layers=count("encoder.layers"), decoder_layers=count("decoder.layers"))
        fields.update(feedforward_channels=rows("encoder.layers.0.mlp.fc1.weight"))
    elif detector == "sparse-rcnn":
        fields.update(num_labels=rows("stages.0.classes.weight"), num_queries=rows("proposal_boxes"))
        fields.update(num_stages=count("stages"), dynamic_channels=rows("stages.0.inner_norm.weight"))
        fields.update(feedforward_channels=rows("stages.0.feedforward.0.weight"))
    elif detector in ("faster-rcnn", "cascade-rcnn"):
        fields.update(num_labels=rows("heads.0.classes.weight") - 1, fc_channels=rows("heads.0.fcs.0.weight"))
        if detector == "cascade-rcnn":
            fields.update(box_head="4conv1fc" if count("heads.0.convs") else "2fc")
    else:
        anchors = 1 if detector == "gfl" else max(rows("head.boxes.weight") // 4, 1)
        fields.update(num_labels=rows("head.classes.weight") // anchors, head_convs=count("head.class_tower"))
    return fields


def build_detector(detector: str, weights: Weights, **fields: Any) -> Any:
    """Our detector with MMDetection's weights, of which none may be missing or left over. Its γ is left as built."""
    kind = DETECTORS[detector]
    sizes = measure(detector, weights)
    if "id2label" in fields:
        del sizes["num_labels"]
    model: Any = kind(kind.config_class(**sizes | fields))
    backbone = {name.removeprefix("backbone."): v for name, v in weights.items() if name.startswith("backbone.")}
    own = {f"backbone.{name}": value for name, value in model.backbone.adapt(backbone).items()}
    rest = {name: value for name, value in weights.items() if not name.startswith("backbone.")}
    own |= _rearrange(rename(rest, _LAYOUTS[detector][1]), weights)
    expected = model.state_dict()
    own = {k: v for k, v in expected.items() if k.startswith("quantizer.") or k.endswith("num_batches_tracked")} | own
    failure = f"it is not a plain {MMDET_TYPES[detector]} on {sizes['backbone']}"
    check_fit(own, expected, failure, "only the architectures in docs/models.md can be imported")
    model.load_state_dict(own)
    return model.eval()


def _rearrange(own: Weights, original: Weights) -> Weights:
    """The tensors that differ in more than their name."""
    scales = [f"head.scales.{level}.scale" for level in range(LEVELS)]
    if all(name in own and own[name].ndim == 0 for name in scales):
        own["head.scales"] = torch.stack([own.pop(name) for name in scales])
    for name, value in list(own.items()):
        if re.fullmatch(r"heads\.\d\.fcs\.0\.weight", name) and value.shape[-1] % BINS**2 == 0:
            own[name] = value.unflatten(-1, (-1, BINS**2)).mT.flatten(-2)  # channel-major → position-major
        elif found := re.fullmatch(r"(decoder\.layers\.\d+\.self_attn)\.attn\.in_proj_(weight|bias)", name):
            parts = zip("qkv", own.pop(name).chunk(3), strict=False)
            own |= {f"{found[1]}.{letter}_proj.{found[2]}": part for letter, part in parts}
        elif name.startswith(("bbox_head.cls_branches.", "bbox_head.reg_branches.")):
            # Deformable DETR stores its one head once for each layer. Heads that differ are left over.
            first = original.get(re.sub(r"branches\.\d+", "branches.0", name))
            if first is not None and torch.equal(value, first):
                del own[name]
    return own
