"""The loss of detectors that predict a set: each object is matched to one query."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from rawdet_hf.ops.assignment import BACKGROUND, matched_classes
from rawdet_hf.ops.boxes import extents, generalized_iou, take, to_centre_form
from rawdet_hf.ops.losses import divided, focal_gain, focal_loss, mean_over_ranks
from rawdet_hf.ops.structures import Targets

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0


def set_loss(
    logits: Tensor,
    boxes: Tensor,
    targets: Targets,
    image_sizes: Tensor,
    *,
    corner_l1: bool = False,
    training: bool = False,
) -> dict[str, Tensor]:
    """From B×Q×C sigmoid logits and B×Q×4 boxes, each term summed and divided by the number of objects.

    With S×B×Q×… inputs every stage is matched for itself, in one transfer, and has terms such as `stage1_class`.
    The L1 term is on cxcywh, or on xyxy with `corner_l1`. With `training`, all processes share one divisor.
    """
    prefixes = [f"stage{stage + 1}_" for stage in range(len(logits))] if logits.ndim == 4 else [""]
    stages = len(prefixes)
    # From here on, stages are further frames.
    logits, boxes = logits.reshape(-1, *logits.shape[-2:]), boxes.reshape(-1, *boxes.shape[-2:])
    targets = Targets(targets.boxes.repeat(stages, 1, 1), targets.classes.repeat(stages, 1))
    scale = extents(image_sizes).repeat(stages, 1, 1)
    found, wanted = boxes / scale, targets.boxes / scale
    if not corner_l1:
        found, wanted = to_centre_form(found), to_centre_form(wanted)
    with torch.no_grad():
        costs = (  # SB×Q×G
            CLASS_WEIGHT * take(focal_gain(logits).mT, targets.classes).mT
            + L1_WEIGHT * (found[:, :, None] - wanted[:, None]).abs().sum(-1)
            - GIOU_WEIGHT * generalized_iou(boxes[:, :, None], targets.boxes[:, None])
        )
    matches = _match(costs, targets.valid)
    matched = matches >= 0
    terms = {
        "class": CLASS_WEIGHT * focal_loss(logits, matched_classes(matches, targets)),
        "l1": L1_WEIGHT * (found - take(wanted, matches)).abs().sum(-1) * matched,
        "giou": GIOU_WEIGHT * (1 - generalized_iou(boxes, take(targets.boxes, matches))) * matched,
    }
    sums = {name: values.reshape(stages, -1).sum(1).unbind() for name, values in terms.items()}
    named = {prefix + name: sums[name][stage] for stage, prefix in enumerate(prefixes) for name in sums}
    return divided(named, mean_over_ranks(matched.sum() / stages, training))


@torch.library.custom_op("rawdet::match", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _match(costs: Tensor, valid: Tensor) -> Tensor:
    """B×Q: each query's object under the cheapest one-to-one matching, or BACKGROUND."""
    # NaN marks padding, so that one transfer does. A diverged model is caught by its loss, not here.
    tables = costs.nan_to_num(0, 0, 0).masked_fill(~valid[:, None], torch.nan).cpu().numpy()
    matches = np.full(costs.shape[:2], BACKGROUND)
    for table, frame_matches in zip(tables, matches, strict=True):
        objects = np.flatnonzero(~np.isnan(table[0]))
        queries, columns = linear_sum_assignment(table[:, objects])
        frame_matches[queries] = objects[columns]
    return torch.from_numpy(matches).to(costs.device)


@_match.register_fake
def _(costs: Tensor, valid: Tensor) -> Tensor:
    return costs.new_empty(costs.shape[:2], dtype=torch.long)
