"""Getting captions from the describer and ratings from the judge."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rawdet_hf.tools.describe.calls import Backend, Call, Caller
from rawdet_hf.tools.describe.frames import Pictures
from rawdet_hf.tools.describe.marks import crop_object, draw_marks
from rawdet_hf.tools.describe.metrics import DescribedObject
from rawdet_hf.tools.describe.prompts import QUESTIONS, list_prompt, single_prompt
from rawdet_hf.tools.describe.replies import Caption, parse_list, parse_rating, parse_single
from rawdet_hf.tools.describe.variants import FULL

Asking = Literal["list", "single"]
REFERENCE = "reference"
CAPTION_TOKENS, RATING_TOKENS = 64, 12
TRIAL_FRAMES, CHECKED_CAPTIONS = 2, 20


@dataclass
class Describer:
    backend: Backend
    caller: Caller
    pictures: Pictures
    digests: Sequence[dict[str, str]]  # of each frame's unmarked pixels, by variant
    temperature: float | None
    asking: Asking = "list"

    def calls(self, variants: Sequence[str], frames: Iterable[int] | None = None) -> Iterator[Call]:
        for index in range(len(self.digests)) if frames is None else frames:
            for variant in variants:
                yield from self._calls(index, variant)

    def captions(self, index: int, variant: str) -> list[Caption]:
        replies = [self.caller.reply(self.backend, call) for call in self._calls(index, variant)]
        names = self.pictures.frames[index].names
        return parse_list(replies[0], names) if self.asking == "list" else list(map(parse_single, replies, names))

    def follows_lists(self) -> bool:
        """Tried once for the whole run: a crop shows more than a mark, so the two ways must not be mixed."""
        frames = self.pictures.frames
        trial = sorted(range(len(frames)), key=lambda index: len(frames[index].names) < 2)[:TRIAL_FRAMES]
        self.caller.make(self.backend, self.calls([REFERENCE], trial), "Trying the list")
        answered = [caption.status == "described" for index in trial for caption in self.captions(index, REFERENCE)]
        return sum(answered) > len(answered) / 2

    def _calls(self, index: int, variant: str) -> list[Call]:
        frame, shown = self.pictures.frames[index], FULL if variant == REFERENCE else variant

        def fingerprint(*places: np.ndarray) -> str:
            # The reference and the ceiling show one picture, and must still be two calls.
            geometry = hashlib.sha256(repr([place.round().astype(int).tolist() for place in places]).encode())
            return f"{self.digests[index][shown]} {geometry.hexdigest()} {variant == REFERENCE}"

        def crop_call(number: int) -> Call:
            return Call(
                single_prompt(frame.names[number]), CAPTION_TOKENS, self.temperature,
                fingerprint(frame.marks.boxes[number]),
                lambda: crop_object(self.pictures.get(index, shown), frame.marks, number), is_crop=True,
            )  # fmt: skip

        if self.asking == "single":
            return [crop_call(number) for number in range(len(frame.names))]
        return [
            Call(
                list_prompt(frame.names), CAPTION_TOKENS * len(frame.names), self.temperature,
                fingerprint(frame.marks.boxes, frame.marks.squares),
                lambda: draw_marks(self.pictures.get(index, shown), frame.marks),
            )
        ]  # fmt: skip


@dataclass
class Judge:
    backend: Backend
    caller: Caller
    temperature: float | None

    def calls(self, objects: Sequence[DescribedObject]) -> Iterator[Call]:
        for pairs in _check_pairs(objects).values():
            yield from (self._call("similarity", *pair) for pair in pairs)
        for metric in QUESTIONS:  # prompts of one kind have much the same length, so they batch well
            for entry in objects:
                for variant in filter(entry.is_comparable, entry.captions):
                    yield self._call(metric, entry.reference.text, entry.captions[variant].text)

    def ratings(self, reference: str, caption: str) -> dict[str, int]:
        """Only those that the judge really gave."""
        ratings = {metric: self._rating(metric, reference, caption) for metric in QUESTIONS}
        return {metric: rating for metric, rating in ratings.items() if rating is not None}

    def check(self, objects: Sequence[DescribedObject]) -> dict[str, float | None]:
        """Its mean Similarity where the answer is known: for a caption and itself, and for different objects."""
        means = {}
        for kind, pairs in _check_pairs(objects).items():
            ratings = [rating for pair in pairs if (rating := self._rating("similarity", *pair)) is not None]
            means[kind] = float(np.mean(ratings)) if ratings else None
        return means

    def _call(self, metric: str, reference: str, caption: str) -> Call:
        return Call(QUESTIONS[metric].prompt(reference, caption), RATING_TOKENS, self.temperature)

    def _rating(self, metric: str, reference: str, caption: str) -> int | None:
        reply = self.caller.reply(self.backend, self._call(metric, reference, caption))
        return parse_rating(reply, QUESTIONS[metric].lowest, QUESTIONS[metric].highest)


def _check_pairs(objects: Sequence[DescribedObject]) -> dict[str, list[tuple[str, str]]]:
    described = [entry for entry in objects if entry.reference.status == "described"][:CHECKED_CAPTIONS]
    unrelated = []
    for index, entry in enumerate(described):
        others = (o for o in described[index:] + described[:index] if o.name != entry.name and o.frame != entry.frame)
        if other := next(others, None):
            unrelated.append((entry.reference.text, other.reference.text))
    return {"identical": [(entry.reference.text,) * 2 for entry in described], "unrelated": unrelated}
