"""What a run of the track leaves behind."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from rawdet_hf.data.storage.card import write_dataset_card
from rawdet_hf.data.storage.descriptions import CONFIG, MODEL_LABELLED, Description, save_descriptions
from rawdet_hf.data.storage.store import open_store
from rawdet_hf.reports.tables import aligned
from rawdet_hf.tools.describe.asking import Describer, Judge
from rawdet_hf.tools.describe.frames import MarkedFrame
from rawdet_hf.tools.describe.metrics import DescribedObject, summarize
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.tools.describe.report import plot_scores, preview_path, score_rows, write_captions_page
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import write_json
from rawdet_hf.utils.messages import say, show, worded

RECORDED = ("seed", "max_marks", "temperature", "judge_temperature", "max_tokens")
CALLS_FILE = "calls.sqlite"
RESULT_FILES = ("scores.json", "scores.png", "settings.json", "captions.json", "references.json", "index.html")
MIN_JUDGE_GAP = 4  # points of Similarity between identical and unrelated captions


def check_folder(folder: Path) -> None:
    taken = [name for name in (*RESULT_FILES, "pictures") if (folder / name).exists()]
    if taken and not (folder / CALLS_FILE).exists():
        raise RawDetError(f"{folder / taken[0]} exists and `rawdet describe` did not write it; choose another --out")


def write_results(
    options: DescribeOptions,
    objects: Sequence[DescribedObject],
    describer: Describer,
    judge: Judge | None,
    scales: dict[str, float],
) -> dict[str, Any]:
    """Gives the scores of each variant."""
    folder = options.out
    pictures = describer.pictures
    scores = {variant: summarize(objects, variant) for variant in pictures.variants}
    references = _references(objects, pictures.frames, describer.backend.name)
    file_names = [frame.labels.file_name for frame in pictures.frames]
    settings: dict[str, Any] = {
        "describer": describer.backend.name,
        "judge": judge and judge.backend.name,
        "ask": describer.asking,
        "dataset": pictures.srgb.info.name,
        "protocol": pictures.srgb.info.protocol,
        "frames": len(file_names),
        "references": sorted({f"{row.source} ({row.labelling})" for row in references}),
        **{name: getattr(options, name) for name in RECORDED},
        "scales": scales,
        "quantizers": {name: stored for name, stored in pictures.variants.items() if stored},
        "judge_check": judge and judge.check(objects),
        "new_calls": describer.caller.made,
        "failed_calls": len(describer.caller.failures),
    }
    settings["cautions"] = _cautions(settings, len(objects), len(references))
    for target in filter(None, (folder / "scores.json", options.json)):
        write_json(target, scores)
    write_json(folder / "settings.json", settings)
    write_json(folder / "captions.json", [_record(entry, file_names[entry.frame]) for entry in objects])
    if references and not pictures.frames[0].given:  # a user's own may be this very file
        write_json(folder / "references.json", msgspec.to_builtins(references))
    plot_scores(scores, folder / "scores.png")
    previews = [
        {variant: preview_path(index, variant, digest, frame.marks) for variant, digest in digests.items()}
        for index, (frame, digests) in enumerate(zip(pictures.frames, describer.digests, strict=True))
    ]
    write_captions_page(folder / "index.html", scores, objects, list(zip(file_names, previews, strict=True)), settings)

    heads, *rows = score_rows(scores)
    show(aligned(heads, rows))
    saved = _save(options.data, references) if references else []
    say("\n".join([*settings["cautions"], *saved, f"Pictures and captions: {folder / 'index.html'}"]))
    return scores


def _save(dataset: str, references: Sequence[Description]) -> list[str]:
    folder = Path(dataset).expanduser()
    if not folder.is_dir():
        return [f"{dataset} is on the Hub, so its {CONFIG} config is left as it is"]
    try:
        save_descriptions(folder, references)
        write_dataset_card(folder, open_store(folder).read_info())
    except OSError as error:
        return [f"The references were not added to {dataset}: {error.strerror or error}"]
    return [f"The references are saved as the {CONFIG} config of {dataset}"]


def _cautions(settings: dict[str, Any], objects: int, references: int) -> list[str]:
    cautions, scales = [], settings["scales"]
    if references < objects:
        cautions.append(f"{objects - references:,} of {objects:,} objects have no usable reference, and so no scores.")
    check = settings["judge_check"] or {"identical": None}
    if None not in check.values() and check["identical"] - check["unrelated"] < MIN_JUDGE_GAP:
        cautions.append(
            f"Do not rely on this judge: it gave identical captions a Similarity of {check['identical']:.1f} and "
            f"unrelated ones {check['unrelated']:.1f}. Name a stronger one with --judge."
        )
    raw_scale = next((scales[name] for name in settings["quantizers"]), 0.5)
    if raw_scale < 0.45 and "srgb-matched" not in scales:
        cautions.append(
            f"The RAW frames are stored at {raw_scale:.2f} of sRGB's size, not half, so they also lose by size. "
            "Add the variant srgb-matched, or prepare with --short-side=full."
        )
    return [*map(worded, cautions)]


def _record(entry: DescribedObject, file_name: str) -> dict[str, Any]:
    variants = {name: caption._asdict() | entry.scores.get(name, {}) for name, caption in entry.captions.items()}
    place = {"file_name": file_name, "number": entry.number, "category": entry.name}
    return {**place, "reference": entry.reference._asdict(), "variants": variants}


def _references(objects: Sequence[DescribedObject], frames: Sequence[MarkedFrame], model: str) -> list[Description]:
    rows = []
    for entry in objects:
        frame = frames[entry.frame]
        left, top, right, bottom = frame.labels.boxes[entry.number - 1].tolist()
        bbox: Any = tuple(round(value, 2) for value in (left, top, right - left, bottom - top))
        given = frame.given[entry.number - 1] if frame.given else None
        origin = (given.source, given.labelling) if given else (model, MODEL_LABELLED)
        if entry.reference.status == "described":
            labels = frame.labels
            rows.append(Description(labels.file_name, bbox, entry.reference.text, labels.image_id, entry.name, *origin))
    return rows
