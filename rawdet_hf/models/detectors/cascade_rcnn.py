"""Cascade R-CNN (Cai and Vasconcelos 2018): three box heads, trained at rising IoU thresholds."""

from typing import Literal

from torch import Tensor
from torch.nn import functional

from rawdet_hf.models.detectors.two_stage import Stage, TwoStageConfig, TwoStageDetector
from rawdet_hf.ops.boxes import DeltaScales, decode, encode, generalized_iou
from rawdet_hf.utils.errors import unknown_name

STAGES = (Stage(0.5, (0.1, 0.2), 1.0), Stage(0.6, (0.05, 0.1), 0.5), Stage(0.7, (0.033, 0.067), 0.25))
GIOU_WEIGHT = 10.0
_HEADS = {"2fc": (0, 2, False), "4conv1fc": (4, 1, True)}  # convolutions, FC layers, and a box for each class


class CascadeRCNNConfig(TwoStageConfig):
    model_type = "rawdet_cascade_rcnn"

    box_head: Literal["2fc", "4conv1fc"] = "2fc"  # the first trains with smooth L1, the second with GIoU
    ignore_border_anchors: bool = True
    proposal_l1_beta: float = 1 / 9
    train_proposals: int = 2000


class CascadeRCNN(TwoStageDetector):
    config_class = CascadeRCNNConfig

    def __init__(self, config: CascadeRCNNConfig) -> None:
        if config.box_head not in _HEADS:
            raise unknown_name("box head", config.box_head, _HEADS)
        super().__init__(config, STAGES, *_HEADS[config.box_head])

    def box_losses(self, regions: Tensor, deltas: Tensor, wanted: Tensor, scales: DeltaScales) -> Tensor:
        if self.config.box_head == "4conv1fc":
            return GIOU_WEIGHT * (1 - generalized_iou(decode(regions, deltas, scales), wanted))
        return functional.smooth_l1_loss(deltas, encode(regions, wanted, scales), reduction="none").sum(-1)
