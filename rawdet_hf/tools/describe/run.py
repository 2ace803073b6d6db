"""The whole track: frames → marked pictures → captions → scores."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm.auto import tqdm

from rawdet_hf.tools.describe.asking import CHECKED_CAPTIONS, REFERENCE, TRIAL_FRAMES, Describer, Judge
from rawdet_hf.tools.describe.frames import Pictures
from rawdet_hf.tools.describe.metrics import DescribedObject, bleu, regex_overlap
from rawdet_hf.tools.describe.prompts import QUESTIONS
from rawdet_hf.tools.describe.replies import Caption
from rawdet_hf.tools.describe.report import preview_path, write_preview
from rawdet_hf.tools.describe.variants import FULL
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import default_workers, prefetched


def mark_pictures(pictures: Pictures, folder: Path) -> tuple[list[dict[str, str]], dict[str, float]]:
    """Makes each picture once before any call. Gives their digests, and each variant's mean size against sRGB's."""

    def look(index: int) -> tuple[dict[str, str], dict[str, int]]:
        digests, widths = {}, {}
        marks, in_variant = pictures.frames[index].marks, pictures.of_frame(index)
        for name in pictures.variants:
            picture = in_variant(name)
            digests[name], widths[name] = hashlib.sha256(picture.tobytes()).hexdigest(), picture.width
            write_preview(folder / preview_path(index, name, digests[name], marks), picture, marks)
        return digests, widths

    count = len(pictures.frames)
    looks = list(tqdm(prefetched(look, range(count), default_workers()), "Marking", count, unit="frame", disable=None))
    scales = {name: sum(widths[name] / widths[FULL] for _, widths in looks) / count for name in pictures.variants}
    return [digests for digests, _ in looks], scales


def announce(describer: Describer, judge: Judge | None) -> None:
    frames, variants = describer.pictures.frames, describer.pictures.variants
    calls = list(describer.calls(_shown(describer)))
    objects, new = sum(len(frame.names) for frame in frames), len(describer.caller.new(describer.backend, calls))
    way = "as a list" if describer.asking == "list" else "one at a time"
    _say(f"{objects:,} objects in {len(frames):,} frames, {way}: {len(calls):,} calls to the describer, {new:,} new")
    if judge:
        most = objects * len(variants) * len(QUESTIONS) + 2 * min(objects, CHECKED_CAPTIONS)
        _say(f"Then at most {most:,} calls to the judge, with text only")


def choose_asking(describer: Describer) -> Describer:
    _say(f"Trying on {TRIAL_FRAMES} frames whether {describer.backend.name} can follow a list of marks")
    return describer if describer.follows_lists() else replace(describer, asking="single")


def collect_captions(describer: Describer) -> list[DescribedObject]:
    frames, variants = describer.pictures.frames, list(describer.pictures.variants)
    if REFERENCE in _shown(describer):
        describer.caller.make(describer.backend, describer.calls([REFERENCE]), "References")
    references = [
        [Caption("described", " ".join(str(row.caption).split())) for row in frame.given]
        if frame.given
        else describer.captions(index, REFERENCE)
        for index, frame in enumerate(frames)
    ]
    if describer.caller.failures and all(caption.text == "failed" for captions in references for caption in captions):
        raise RawDetError(f"every call failed, the last with: {[*describer.caller.failures.values()][-1].text}")
    if not any(caption.status == "described" for captions in references for caption in captions):
        _say(f"No reference is usable (the first: {references[0][0].text}); see --ask and --max-tokens")
    describer.caller.make(describer.backend, describer.calls(variants), "Describing")
    objects = []
    for index, frame in enumerate(frames):
        captions = {variant: describer.captions(index, variant) for variant in variants}
        for place, name in enumerate(frame.names):
            own = {variant: captions[variant][place] for variant in variants}
            objects.append(DescribedObject(index, place + 1, name, references[index][place], own))
    return objects


def score_captions(objects: Sequence[DescribedObject], judge: Judge | None) -> None:
    """Fills in each object's `scores`."""
    if judge:
        new = judge.caller.new(judge.backend, judge.calls(objects))
        _say(f"{len(new):,} new calls to the judge")
        judge.caller.make(judge.backend, new.values(), "Judging")
    for entry in objects:
        for variant in filter(entry.is_comparable, entry.captions):
            pair = entry.reference.text, entry.captions[variant].text
            ratings = judge.ratings(*pair) if judge else {}
            entry.scores[variant] = {"bleu": bleu(*pair), "regex": regex_overlap(*pair), **ratings}


def _shown(describer: Describer) -> list[str]:
    return [REFERENCE] * (describer.pictures.frames[0].given is None) + list(describer.pictures.variants)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
