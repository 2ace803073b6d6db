"""Assigners that match objects to the anchors whose predictions already fit them best."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.ops.assignment import BACKGROUND, objects_per_step
from rawdet_hf.ops.boxes import centres, iou, take
from rawdet_hf.ops.losses import own_logits
from rawdet_hf.ops.structures import Targets

CENTRE_RADIUS = 2.5  # of SimOTA's centre region, in strides
SOFT_CENTRE_RADIUS = 3.0
OFF_CENTRE_COST = 1e5
LOWEST_IOU = 1e-7


class Grid(NamedTuple):
    """One anchor point to a position of each level."""

    points: Tensor  # N×2: the x and y of each cell's centre
    strides: Tensor  # N×1


class _Bids(NamedTuple):
    costs: Tensor  # B×G×N, infinite where an object may not take an anchor
    quotas: Tensor | int  # B×G×1: how many anchors each object claims
    contest: Tensor  # B×G×N: an anchor with several claims goes to the object for which this is lowest


@torch.no_grad()
def assign_by_transport(grid: Grid, boxes: Tensor, scores: Tensor, targets: Targets, most: int = 10) -> Tensor:
    """SimOTA (Ge et al. 2021), from B×N×4 predicted boxes and B×N×C probabilities. Returns B×N matches."""
    candidates = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
    for objects in _in_steps(targets, boxes):
        candidates |= ((_inside(grid, objects) | _near_centre(grid, objects)) & objects.valid[..., None]).any(1)
    all_absent = -(-scores).log1p().clamp(min=-100).sum(-1)[:, None]

    def bid(objects: Targets) -> _Bids:
        overlaps, own = _overlaps(boxes, objects) * candidates[:, None], _own_class(scores, objects)
        costs = all_absent + (-own).log1p().clamp(min=-100) - own.log().clamp(min=-100)
        costs = costs - 3 * (overlaps + LOWEST_IOU).log()
        costs = costs + OFF_CENTRE_COST * ~(_inside(grid, objects) & _near_centre(grid, objects))
        costs = costs.masked_fill(~candidates[:, None], torch.inf)
        return _Bids(costs, _quotas(overlaps, most), costs)

    return _settle(bid, targets, boxes, most)


@torch.no_grad()
def assign_softly(grid: Grid, boxes: Tensor, logits: Tensor, targets: Targets, most: int = 13) -> Tensor:
    """RTMDet's variant of SimOTA (Lyu et al. 2022), with IoU as the class target and a soft centre prior."""
    candidates = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
    for objects in _in_steps(targets, boxes):
        candidates |= (_inside(grid, objects) & objects.valid[..., None]).any(1)

    def bid(objects: Targets) -> _Bids:
        overlaps, own = _overlaps(boxes, objects) * candidates[:, None], _own_class(logits, objects)
        costs = (functional.softplus(own) - own * overlaps) * (overlaps - own.sigmoid()).square()
        costs = costs - 3 * (overlaps + LOWEST_IOU).log() + 10 ** (_distances(grid, objects) - SOFT_CENTRE_RADIUS)
        costs = costs.masked_fill(~candidates[:, None], torch.inf)
        return _Bids(costs, _quotas(overlaps, most), costs)

    return _settle(bid, targets, boxes, most)


@torch.no_grad()
def assign_aligned(
    grid: Grid, boxes: Tensor, logits: Tensor, targets: Targets, count: int, alpha: float, beta: float = 6.0
) -> tuple[Tensor, Tensor]:
    """Task alignment (Feng et al. 2021): each object takes the anchors inside it with the highest score^α · IoU^β.

    Returns B×N matches and B×N class targets: that product, scaled so that an object's highest is its highest IoU.
    """

    def log_alignment(own: Tensor, overlaps: Tensor) -> Tensor:  # the product itself underflows early in training
        return alpha * functional.logsigmoid(own) + beta * (overlaps + LOWEST_IOU).log()

    def bid(objects: Targets) -> _Bids:
        overlaps, outside = _overlaps(boxes, objects), ~_inside(grid, objects)
        costs = -log_alignment(_own_class(logits, objects), overlaps)
        return _Bids(costs.masked_fill(outside, torch.inf), count, (-overlaps).masked_fill(outside, torch.inf))

    matches = _settle(bid, targets, boxes, count)
    positive, owners = matches >= 0, matches.clamp(min=0)
    overlaps = iou(boxes, take(targets.boxes, matches))
    own = own_logits(logits, take(targets.classes, matches))
    alignment = log_alignment(own, overlaps)

    def highest_of_object(values: Tensor) -> Tensor:
        lowest = torch.full_like(targets.boxes[..., 0], -torch.inf)
        return lowest.scatter_reduce(1, owners, values.masked_fill(~positive, -torch.inf), "amax").gather(1, owners)

    quality = (alignment - highest_of_object(alignment)).exp() * highest_of_object(overlaps)
    return matches, quality.masked_fill(~positive, 0)


def _settle(bid: Callable[[Targets], _Bids], targets: Targets, boxes: Tensor, most: int) -> Tensor:
    """Each object claims its cheapest anchors. Objects bid a few at a time, so memory does not grow with them."""
    claims = torch.zeros_like(boxes[..., 0], dtype=torch.long)
    claimants, favourites = claims.clone(), claims.clone()
    lowest = torch.full_like(boxes[..., 0], torch.inf)
    first = 0
    for objects in _in_steps(targets, boxes):
        costs, quotas, contest = bid(objects)
        costs, places = costs.topk(min(most, costs.shape[2]), largest=False)
        ranks = torch.arange(costs.shape[2], device=costs.device)
        claimed = ((ranks < quotas) & costs.isfinite() & objects.valid[..., None]).long()
        numbers = torch.arange(first, first + costs.shape[1], device=costs.device)[:, None]
        claims = claims.scatter_add(1, places.flatten(1), claimed.flatten(1))
        claimants = claimants.scatter_add(1, places.flatten(1), (claimed * numbers).flatten(1))  # read where unique
        best, index = contest.masked_fill(~objects.valid[..., None], torch.inf).min(1)
        favourites, lowest = torch.where(best < lowest, index + first, favourites), lowest.minimum(best)
        first += costs.shape[1]
    return torch.where(claims > 1, favourites, claimants).masked_fill(claims == 0, BACKGROUND)


def _in_steps(targets: Targets, boxes: Tensor) -> Iterator[Targets]:
    step = objects_per_step(boxes[..., 0])
    for start in range(0, targets.boxes.shape[1], step):
        yield Targets(targets.boxes[:, start : start + step], targets.classes[:, start : start + step])


def _quotas(overlaps: Tensor, most: int) -> Tensor:
    return overlaps.topk(min(most, overlaps.shape[2])).values.sum(2, keepdim=True).floor().clamp(min=1)


def _overlaps(boxes: Tensor, objects: Targets) -> Tensor:
    return iou(objects.boxes[:, :, None], boxes[:, None])


def _own_class(values: Tensor, objects: Targets) -> Tensor:
    """B×N×C → B×G×N."""
    return values.mT.gather(1, objects.classes.clamp(min=0)[..., None].expand(-1, -1, values.shape[1]))


def _inside(grid: Grid, objects: Targets) -> Tensor:
    (x, y), (left, top, right, bottom) = grid.points.unbind(1), objects.boxes[..., None].unbind(2)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


def _offsets(grid: Grid, objects: Targets) -> tuple[Tensor, Tensor]:
    """B×G×N each, in strides from the object's centre."""
    (x, y), (centre_x, centre_y) = grid.points.unbind(1), centres(objects.boxes)[..., None].unbind(2)
    return (x - centre_x) / grid.strides[:, 0], (y - centre_y) / grid.strides[:, 0]


def _near_centre(grid: Grid, objects: Targets) -> Tensor:
    across, down = _offsets(grid, objects)
    return across.abs().maximum(down.abs()) < CENTRE_RADIUS


def _distances(grid: Grid, objects: Targets) -> Tensor:
    return torch.hypot(*_offsets(grid, objects))
