"""How well a variant's captions agree with the reference captions."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from rawdet_hf.tools.describe.replies import Caption

METRICS = {
    "bleu": "BLEU", "regex": "Regex", "similarity": "Similarity", "detail_level": "Detail Level",
    "detail_match": "Detail Match",
}  # fmt: skip
FRACTIONS = ("bleu", "regex")


@dataclass
class DescribedObject:
    frame: int  # its frame's place in the sample
    number: int  # on its mark
    name: str
    reference: Caption
    captions: dict[str, Caption] = field(default_factory=dict)  # by variant
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by variant and metric; only those obtained

    def is_comparable(self, variant: str) -> bool:
        """Not seeing the object is an answer: leaving it out would flatter the variants that hide the most."""
        return self.reference.status == "described" and self.captions[variant].status != "missing"


def bleu(reference: str, caption: str) -> float:
    """sacreBLEU's sentence score, in lower case, as a fraction."""
    return min(1.0, _bleu_metric().sentence_score(caption, [reference]).score / 100)


def regex_overlap(reference: str, caption: str) -> float:
    r"""The distinct words (`\w+`, in lower case) that both have, over those that either has."""
    first, second = (set(re.findall(r"\w+", text.casefold())) for text in (reference, caption))
    return len(first & second) / max(1, len(first | second))


def summarize(objects: Sequence[DescribedObject], variant: str) -> dict[str, Any]:
    """Counts, and for each metric its mean, standard error (`_se`) and number of scores (`_n`)."""
    statuses = Counter(entry.captions[variant].status for entry in objects)
    summary: dict[str, Any] = {"objects": len(objects)}
    summary |= {status: statuses[status] for status in ("described", "unseen", "missing")}
    for metric in METRICS:
        scored = [entry for entry in objects if metric in entry.scores.get(variant, {})]
        mean, error = mean_and_error([entry.scores[variant][metric] for entry in scored], [e.frame for e in scored])
        summary |= {metric: mean, f"{metric}_se": error, f"{metric}_n": len(scored)}
    return summary


def mean_and_error(values: Sequence[float], frames: Sequence[int]) -> tuple[float | None, float | None]:
    """The error is clustered by frame, as a frame's objects share its light and often one reply."""
    if not values:
        return None, None
    mean, clusters = float(np.mean(values)), len(set(frames))
    if clusters < 2:
        return mean, None
    residuals = np.bincount(frames, np.subtract(values, mean))
    return mean, math.sqrt(clusters / (clusters - 1) * (residuals**2).sum()) / len(values)


@cache
def _bleu_metric() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(lowercase=True, effective_order=True)
