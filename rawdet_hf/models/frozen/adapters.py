"""One way to call stock detectors: pictures in, and for each query a box and a logit for each of our classes."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rawdet_hf.models.frozen.class_names import matching_labels, plain_name
from rawdet_hf.utils.errors import RawDetError, logger

NEVER = -30.0  # the logit of a class that a query cannot have


class Queries(NamedTuple):
    logits: Tensor  # B×Q×C, each the logit of that class's probability
    boxes: Tensor  # B×Q×4, cxcywh as fractions of the unpadded frame
    eligible: Tensor | None = None  # B×Q×C: the pairs that may be reported, where not all may


def logit(probability: Tensor) -> Tensor:
    return torch.logit(probability, eps=1e-7)


def stretch(images: Tensor, image_sizes: Tensor, size: tuple[int, int]) -> Tensor:
    """Each frame without its padding, resized to `size`."""
    crops = (
        image[None, :, :height, :width] for image, (height, width) in zip(images, image_sizes.tolist(), strict=True)
    )
    return torch.cat([F.interpolate(crop, size, mode="bilinear", antialias=True) for crop in crops])


class ClosedSetAdapter(nn.Module):
    """DETR and its descendants, whose labels are matched to our classes by name."""

    def __init__(self, detector: Any, class_names: Sequence[str], fixed_size: tuple[int, int] | None) -> None:
        super().__init__()
        self.detector = detector
        self.fixed_size = fixed_size
        self.takes_mask = "pixel_mask" in inspect.signature(detector.forward).parameters
        matches = matching_labels(class_names, detector.config.id2label)
        unmatched = [name for name, labels in zip(class_names, matches, strict=True) if not labels]
        if len(unmatched) == len(class_names):
            raise RawDetError(
                f"{detector.name_or_path} knows none of the classes {', '.join(class_names)}; "
                "use an open-vocabulary detector such as MM-Grounding-DINO"
            )
        if unmatched:
            logger.warning("%s has no label for %s, so it finds none", detector.name_or_path, ", ".join(unmatched))
        members = torch.zeros(detector.config.num_labels, len(class_names))
        for index, labels in enumerate(matches):
            members[labels, index] = 1
        self.members = nn.Buffer(members, persistent=False)  # its labels × our classes
        self.known = nn.Buffer(members.any(0), persistent=False)

    def forward(self, images: Tensor, image_sizes: Tensor, inside: Tensor) -> Queries:
        if self.fixed_size:
            outputs = [self.detector(pixel_values=stretch(images, image_sizes, self.fixed_size))]
        elif self.takes_mask:
            outputs = [self.detector(pixel_values=images, pixel_mask=inside.long())]
        else:
            sizes = zip(images, image_sizes.tolist(), strict=True)
            outputs = [self.detector(pixel_values=image[None, :, :height, :width]) for image, (height, width) in sizes]
        logits = torch.cat([output.logits for output in outputs]).float()
        boxes = torch.cat([output.pred_boxes for output in outputs]).float()
        with torch.autocast(images.device.type, enabled=False):
            if logits.shape[-1] > len(self.members):  # a softmax whose last entry is "no object"
                probabilities = logits.softmax(-1)[..., :-1]
                eligible = self.members[probabilities.argmax(-1)].bool()  # such a query stands for its best label only
                return Queries(logit(probabilities @ self.members), boxes, eligible)
            return Queries(logit(logits.sigmoid() @ self.members), boxes, self.known.expand(*boxes.shape[:2], -1))


class OwlAdapter(nn.Module):
    """OWL-ViT and OWLv2, which take one text for each class and a square picture."""

    def __init__(self, detector: Any, class_names: Sequence[str], tokenizer: Any) -> None:
        super().__init__()
        self.detector = detector
        texts = [f"a photo of a {plain_name(name)}" for name in class_names]
        length = detector.config.text_config.max_position_embeddings
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=length, split_special_tokens=True)
        self.tokens = nn.Buffer(torch.tensor([tokens["input_ids"], tokens["attention_mask"]]), persistent=False)
        self.known = nn.Buffer(torch.ones(len(class_names), dtype=torch.bool), persistent=False)

    def forward(self, images: Tensor, image_sizes: Tensor, inside: Tensor) -> Queries:
        canvases = image_sizes
        if self.detector.config.model_type == "owlv2":  # it was trained on padded squares, OWL-ViT on stretched ones
            canvases = image_sizes.amax(1, keepdim=True).expand(-1, 2)
            longest = max(images.shape[-2:])
            images = F.pad(images, (0, longest - images.shape[-1], 0, longest - images.shape[-2]))
        side = self.detector.config.vision_config.image_size
        input_ids, attention_mask = self.tokens.repeat(1, len(images), 1)
        pixel_values = stretch(images, canvases, (side, side))
        output = self.detector(input_ids=input_ids, attention_mask=attention_mask, pixel_values=pixel_values)
        scale = (canvases / image_sizes).flip(1).repeat(1, 2)[:, None]
        return Queries(output.logits.float(), output.pred_boxes.float() * scale)
