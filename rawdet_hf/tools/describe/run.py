"""The whole track: frames → marked pictures → captions → scores."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from rawdet_hf.data.storage.descriptions import read_descriptions
from rawdet_hf.tools.describe.asking import CHECKED_CAPTIONS, REFERENCE, TRIAL_FRAMES, Describer, Judge
from rawdet_hf.tools.describe.calls import Backend, open_caller
from rawdet_hf.tools.describe.frames import Pictures, choose_frames
from rawdet_hf.tools.describe.metrics import DescribedObject, bleu, regex_overlap
from rawdet_hf.tools.describe.options import SAME, DescribeOptions
from rawdet_hf.tools.describe.prompts import QUESTIONS
from rawdet_hf.tools.describe.replies import Caption
from rawdet_hf.tools.describe.results import CALLS_FILE, check_folder, preview_path, write_preview, write_results
from rawdet_hf.tools.describe.variants import FULL, HALF, choose_variants
from rawdet_hf.utils.errors import IncompleteError, RawDetError, say
from rawdet_hf.utils.kinds import Loaded
from rawdet_hf.utils.options import command
from rawdet_hf.utils.threads import default_workers, prefetched


@command(DescribeOptions)
def describe(options: DescribeOptions) -> dict[str, Any]:
    """Has a language model describe each marked object under each curve and depth, and scores that against sRGB's.

    Args:
        model: The describer: a folder, a Hub id or a loaded model, or its name at `endpoint`.
        data: A dataset with the `raw` and `srgb` configs.
        out: The folder for replies, scores, plot and page. The same call resumes it.

    Returns:
        The scores of each variant. Empty after a `dry_run`.

    Raises:
        IncompleteError: If some calls failed. It holds the `results` of the others.

    Example:
        >>> rawdet_hf.describe(model="HuggingFaceTB/SmolVLM-256M-Instruct", data="rawdet7", out="captions", limit=20)
    """
    check_folder(options.out)
    pictures = _pictures(options)
    describing, judging = _backends(options)
    with open_caller(options.out / CALLS_FILE) as caller:
        digests, scales = mark_pictures(pictures, options.out)
        describer = Describer(describing, caller, pictures, digests, options.temperature, options.ask or "list")
        judge = Judge(judging, caller, options.judge_temperature) if judging else None
        if options.ask is None and options.endpoint is None:
            if options.dry_run:
                announce(replace(describer, asking="single"), None)
            else:
                describer = choose_asking(describer)
        announce(describer, judge)
        if options.dry_run:
            return {}
        objects = collect_captions(describer)
        score_captions(objects, judge)
        scores = write_results(options, objects, describer, judge, scales)
    if caller.failures:
        count, last = len(caller.failures), [*caller.failures.values()][-1].text
        raise IncompleteError(f"{count:,} calls failed, the last with: {last}; run this again to make them", scores)
    return scores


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
    say(f"{objects:,} objects in {len(frames):,} frames, {way}: {len(calls):,} calls to the describer, {new:,} new")
    if judge:
        most = objects * len(variants) * len(QUESTIONS) + 2 * min(objects, CHECKED_CAPTIONS)
        say(f"Then at most {most:,} calls to the judge, with text only")


def choose_asking(describer: Describer) -> Describer:
    say(f"Trying on {TRIAL_FRAMES} frames whether {describer.backend.name} can follow a list of marks")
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
        say(f"No reference is usable (the first: {references[0][0].text}); see --ask and --max-tokens")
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
        say(f"{len(new):,} new calls to the judge")
        judge.caller.make(judge.backend, new.values(), "Judging")
    for entry in objects:
        for variant in filter(entry.is_comparable, entry.captions):
            pair = entry.reference.text, entry.captions[variant].text
            ratings = judge.ratings(*pair) if judge else {}
            entry.scores[variant] = {"bleu": bleu(*pair), "regex": regex_overlap(*pair), **ratings}


def _shown(describer: Describer) -> list[str]:
    return [REFERENCE] * (describer.pictures.frames[0].given is None) + list(describer.pictures.variants)


def _pictures(options: DescribeOptions) -> Pictures:
    whole = replace(options, limit=None)
    srgb, raw = whole.open("test", srgb=True), None
    if srgb.info.tiling:
        raise RawDetError(f"{options.data} is cut into tiles, and `describe` needs whole frames; use another --form")
    variants = choose_variants(options.variants, options.gamma, srgb.info)
    if set(variants) - {FULL, HALF}:
        raw = whole.open("test")
        in_both = {labels.image_id for labels in raw.labels}
        srgb = srgb.subset(place for place, labels in enumerate(srgb.labels) if labels.image_id in in_both)
    references = None if options.references is None else read_descriptions(options.references, options.data)
    frames = choose_frames(srgb, options.limit or len(srgb), options.seed, options.max_marks, references)
    return Pictures(frames, variants, srgb, raw)


def _backends(options: DescribeOptions) -> tuple[Backend, Backend | None]:
    describer = _backend(options, options.model, options.endpoint, options.key_variable, needs_sight=True)
    if options.judge is None:
        return describer, None
    model = options.model if options.judge == SAME else options.judge
    endpoint = options.endpoint if options.judge_endpoint == SAME else options.judge_endpoint
    is_same = model == options.model and getattr(model, "model", None) is getattr(options.model, "model", None)
    if is_same and (endpoint, options.judge_key_variable) == (options.endpoint, None):
        return describer, describer
    # One service's key never goes to another.
    shared_key = options.key_variable if options.endpoint in (endpoint, None) else None
    return describer, _backend(options, model, endpoint, options.judge_key_variable or shared_key, needs_sight=False)


def _backend(options: Any, model: str, endpoint: str | None, key_variable: str | None, needs_sight: bool) -> Backend:
    if endpoint is None:
        from rawdet_hf.tools.describe.local import LocalBackend

        return LocalBackend(model, needs_sight, options)
    if isinstance(model, Loaded):
        raise RawDetError(
            f"{model} runs on this machine; leave out --endpoint, or add --judge-endpoint=none for a judge"
        )
    from rawdet_hf.tools.describe.endpoint import EndpointBackend

    return EndpointBackend(model, endpoint, key_variable, options)
