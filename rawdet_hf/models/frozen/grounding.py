"""Grounding-DINO and MM-Grounding-DINO, prompted with the class names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rawdet_hf.models.frozen.adapters import NEVER, Queries, logit
from rawdet_hf.models.frozen.class_names import plain_name
from rawdet_hf.utils.errors import RawDetError


class Prompt(nn.Module):
    """ "car . traffic light ." for a run of consecutive classes."""

    def __init__(self, first_class: int, names: Sequence[list[int]], tokenizer: Any) -> None:
        super().__init__()
        self.first_class = first_class
        ids, owners = [tokenizer.cls_token_id], [-1]
        for index, tokens in enumerate(names):
            ids += [*tokens, tokenizer.convert_tokens_to_ids(".")]
            owners += [index] * len(tokens) + [-1]
        members = (torch.tensor([*owners, -1])[:, None] == torch.arange(len(names))).float()
        self.input_ids = nn.Buffer(torch.tensor([[*ids, tokenizer.sep_token_id]]), persistent=False)
        self.token_weights = nn.Buffer(members / members.sum(0), persistent=False)  # tokens × classes
        self.register_buffer("encoded", None, persistent=False)


def make_prompts(class_names: Sequence[str], tokenizer: Any, max_tokens: int) -> list[Prompt]:
    """As few prompts as hold all names. Names are tokenised one by one, so none is ever merged, split or cut."""
    runs: list[list[list[int]]] = [[]]
    for name in class_names:
        # The detector ends a phrase at "." and "?".
        words = plain_name(name).replace(".", " ").replace("?", " ")
        tokens = tokenizer(words, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        if not 0 < len(tokens) <= max_tokens - 3:
            raise RawDetError(f"the class name {name!r} makes {len(tokens)} tokens; use 1 to {max_tokens - 3}")
        if 2 + sum(len(entry) + 1 for entry in [*runs[-1], tokens]) > max_tokens:
            runs.append([])
        runs[-1].append(tokens)
    return [Prompt(sum(map(len, runs[:index])), run, tokenizer) for index, run in enumerate(runs)]


class GroundingAdapter(nn.Module):
    """A class scores the mean probability of its tokens. Each further prompt adds a pass and its queries."""

    def __init__(self, detector: Any, class_names: Sequence[str], tokenizer: Any) -> None:
        super().__init__()
        self.detector = detector
        self.prompts: Any = nn.ModuleList(make_prompts(class_names, tokenizer, detector.config.max_text_len))
        self.known = nn.Buffer(torch.ones(len(class_names), dtype=torch.bool), persistent=False)

    def forward(self, images: Tensor, image_sizes: Tensor, inside: Tensor) -> Queries:
        logits, boxes = [], []
        for prompt in self.prompts:
            self.detector.model.text_backbone.current = [prompt]  # for `EncodeOnce`
            input_ids = prompt.input_ids.expand(len(images), -1)
            output = self.detector(pixel_values=images, pixel_mask=inside.long(), input_ids=input_ids)
            with torch.autocast(images.device.type, enabled=False):
                scores = output.logits[..., : input_ids.shape[1]].float().sigmoid() @ prompt.token_weights
            others = (prompt.first_class, len(self.known) - prompt.first_class - scores.shape[-1])
            logits.append(F.pad(logit(scores), others, value=NEVER))
            boxes.append(output.pred_boxes.float())
        all_logits = torch.cat(logits, 1)
        return Queries(all_logits, torch.cat(boxes, 1), all_logits > NEVER)
