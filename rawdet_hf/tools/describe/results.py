"""What a run of the track leaves behind: scores, captions, a plot and a page."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from rawdet_hf.data.storage.card import write_dataset_card
from rawdet_hf.data.storage.descriptions import CONFIG, MODEL_LABELLED, Description, save_descriptions
from rawdet_hf.data.storage.store import open_store
from rawdet_hf.reports.pages import write_page
from rawdet_hf.reports.tables import aligned
from rawdet_hf.tools.describe.asking import Describer, Judge
from rawdet_hf.tools.describe.frames import MarkedFrame
from rawdet_hf.tools.describe.marks import Marks, draw_marks
from rawdet_hf.tools.describe.metrics import FRACTIONS, METRICS, DescribedObject, summarize
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.utils.errors import RawDetError, say, show, worded
from rawdet_hf.utils.files import write_json, write_picture

RECORDED = ("seed", "max_marks", "temperature", "judge_temperature", "max_tokens")
CALLS_FILE = "calls.sqlite"
RESULT_FILES = ("scores.json", "scores.png", "settings.json", "captions.json", "references.json", "index.html")
MIN_JUDGE_GAP = 4  # points of Similarity between identical and unrelated captions
PREVIEW_SIDE = 800
Objects = Sequence[DescribedObject]
Scores = Mapping[str, Mapping[str, Any]]  # by variant


def check_folder(folder: Path) -> None:
    taken = [name for name in (*RESULT_FILES, "pictures") if (folder / name).exists()]
    if taken and not (folder / CALLS_FILE).exists():
        raise RawDetError(f"{folder / taken[0]} exists and `rawdet describe` did not write it; choose another --out")


def write_results(
    options: DescribeOptions, objects: Objects, describer: Describer, judge: Judge | None, scales: Any
) -> Any:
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
    _write_page(folder / "index.html", scores, objects, list(zip(file_names, previews, strict=True)), settings)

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


def _references(objects: Objects, frames: Sequence[MarkedFrame], model: str) -> list[Description]:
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


def preview_path(index: int, variant: str, digest: str, marks: Marks) -> str:
    """It follows the pixels and the marks, so that a run that does not finish leaves the last page's pictures."""
    return f"pictures/{index + 1:04d}-{variant}-{zlib.crc32(digest.encode() + marks.squares.tobytes()):08x}.jpg"


def write_preview(target: Path, picture: Image.Image, marks: Marks) -> None:
    if target.exists():
        return
    if max(picture.size) > PREVIEW_SIDE:
        picture = ImageOps.contain(picture, (PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BOX)
    write_picture(target, draw_marks(picture, marks), quality=88)


def score_rows(scores: Scores) -> list[list[str]]:
    """A header and a row for each variant. A mean over fewer objects than BLEU's says over how many."""

    def cell(summary: Mapping[str, Any], metric: str) -> str:
        mean, error, count = (summary[metric + ending] for ending in ("", "_se", "_n"))
        digits = 3 if metric in FRACTIONS else 1
        if mean is None:
            return "–"
        spread = "" if error is None else f" ± {error:.{digits}f}"
        return f"{mean:.{digits}f}{spread}" + f" ({count})" * (count < summary["bleu_n"])

    counts = ("described", "unseen", "missing")
    rows = [
        [name, *(str(summary[count]) for count in counts), *(cell(summary, metric) for metric in METRICS)]
        for name, summary in scores.items()
    ]
    return [["Variant", *map(str.capitalize, counts), *METRICS.values()], *rows]


def plot_scores(scores: Scores, target: Path) -> None:
    """As the paper's Figure 6: a group of bars for each metric, with BLEU and Regex × 10."""
    metrics = [name for name in METRICS if name in FRACTIONS or any(s[name] is not None for s in scores.values())]
    factors = np.array([10 if name in FRACTIONS else 1 for name in metrics])
    figure = Figure(figsize=(3 + len(metrics) * max(1.3, 0.22 * len(scores)), 3.8), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(scores)
    for place, (variant, colour) in enumerate(zip(scores, _colours(list(scores)), strict=True)):
        means, errors = (np.array([scores[variant][name + end] for name in metrics], float) for end in ("", "_se"))
        centres = np.arange(len(metrics)) + (place - (len(scores) - 1) / 2) * width
        label = "srgb (ceiling)" if variant == "srgb" else variant
        axes.bar(centres, means * factors, width, yerr=errors * factors, color=colour, ecolor="black", label=label)
    axes.set_xticks(range(len(metrics)), [METRICS[name] + " × 10" * (name in FRACTIONS) for name in metrics])
    axes.set(ylim=(0, 10.5), ylabel="mean ± standard error", axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    write_picture(target, figure, dpi=130)


def _colours(variants: Sequence[str]) -> list[Any]:
    """One hue for each curve, darker with each of its variants."""
    from matplotlib import colormaps

    hues = {"srgb": "Greys", "linear": "Oranges", "log": "Blues", "log-gamma": "Greens", "gamma": "Purples"}
    curves = [variant.rpartition("-")[0] or variant for variant in variants]
    shades = [
        0.35 + 0.5 * (curves[:place].count(curve) + 0.5) / curves.count(curve) for place, curve in enumerate(curves)
    ]
    return [colormaps[hues.get(curve, "RdPu")](shade) for curve, shade in zip(curves, shades, strict=True)]


def _write_page(target: Path, scores: Scores, objects: Objects, frames: Sequence[Any], run: Mapping[str, Any]) -> None:
    """`frames` holds each frame's name, and its previews by variant. Previews that it does not show are deleted."""
    sections = [(*frames[index], list(entries)) for index, entries in groupby(objects, lambda entry: entry.frame)]
    values = {"run": run, "rows": score_rows(scores), "variants": list(scores), "frames": sections, "metrics": METRICS}
    write_page(target, "descriptions.html.jinja", title="Object descriptions", **values)
    shown = {target.parent / path for _, previews in frames for path in previews.values()}
    for path in set(target.parent.glob(f"pictures/[0-9]*-*-{'[0-9a-f]' * 8}.jpg")) - shown:
        path.unlink()
