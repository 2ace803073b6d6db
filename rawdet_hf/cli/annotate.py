"""Label new RAW files with a detector, or compare two sets of labels."""

import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rawdet_hf.cli.shared import LayoutOptions, PredictorOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_json_target, check_writable, write_json
from rawdet_hf.utils.options import DeviceOptions, from_values, option, require_positive

if TYPE_CHECKING:
    from rawdet_hf.inference.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class Options(LayoutOptions, DeviceOptions):
    inputs: tuple[Path, ...] = option((), "RAW files with or without their JPEGs", positional=True, metavar="FILE|DIR")
    model: str | None = option(None, "a stock transformers detector (default: MM-Grounding-DINO Swin-T)", metavar="M")
    classes: tuple[str, ...] = option(
        (), "what to label (default: the model's classes, or the paper's)", metavar="NAME"
    )
    out: Path | None = option(None, "the COCO file to write (default: train.json among the frames)", metavar="F")
    overwrite: bool = option(False, "replace that file if it exists")
    threshold: float = option(0.8, "the lowest score of a box that is kept")
    max_overlap: float = option(0.8, "the share of a box that a surer one of its class may cover", metavar="SHARE")
    short_side: int | None = option(None, "pictures are resized to this (default: 800)", metavar="N")
    batch_size: int | None = option(None, "default: 1 on a CPU, otherwise 8", metavar="N")
    compare: tuple[Path, ...] = option((), "OLD.json against the new labels, or OLD.json NEW.json alone", metavar="F")
    json: Path | None = option(None, "write the comparison, with every change, to this file", metavar="F")

    def __post_init__(self) -> None:
        require_positive(self, "short_side", "batch_size")
        for name in ("threshold", "max_overlap"):
            if not 0 <= getattr(self, name) <= 1:
                raise RawDetError(f"--{name.replace('_', '-')} cannot be {getattr(self, name)}; choose from 0 to 1")
        if len(self.compare) not in ((0, 1) if self.inputs else (2,)):
            raise RawDetError("name the frames to label, with at most one file after --compare; or only two such files")
        if self.json and not self.compare:
            raise RawDetError("--json takes the result of --compare; name the file for the labels with --out")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    check_json_target(options.json)

    from rawdet_hf.data.labels.coco import read_coco
    from rawdet_hf.tools.annotate.label_changes import compare_files

    files, unreadable = list(options.compare), 0
    if options.json and options.json.resolve() in [path.resolve() for path in (*files, options.out) if path]:
        raise RawDetError(f"{options.json} is one of the label files; choose another --json")
    if options.inputs:
        if files:
            read_coco(files[0])  # a bad file is refused before the work
        out, unreadable = _label(options)
        files.append(out)
    if options.compare:
        comparison = compare_files(*files)
        _print_comparison(comparison)
        if options.json:
            write_json(options.json, comparison)
    if unreadable:
        sys.exit(f"rawdet: {unreadable} of the files could not be read; the others are labelled")


def _label(options: Options) -> tuple[Path, int]:
    """The label file, and how many frames could not be read."""
    from tqdm.auto import tqdm

    from rawdet_hf.tools.annotate.labelling import LabelledFrame, coco_document, find_frames, label_frames
    from rawdet_hf.tools.annotate.sheets import writing_sheets

    pictures, root = find_frames(options.inputs)
    out = _label_file(options, root)
    predictor, model_name = _load(options)
    results = label_frames(
        predictor, pictures, options.threshold, options.max_overlap, options.batch_size, **options.layout
    )
    frames, counts = [], Counter[str]()
    with writing_sheets(out) as sheets:
        for result in tqdm(results, "Labelling", len(pictures), unit="frame", disable=None):
            if isinstance(result, RawDetError):
                tqdm.write(f"rawdet: {result}", file=sys.stderr)
                continue
            name = os.fsencode(Path(os.path.relpath(result.path, root)).as_posix()).decode(errors="backslashreplace")
            names = [predictor.class_names[label] for label in result.found.classes]
            frames.append(LabelledFrame(name, result.frame.size, result.found))
            counts.update(names)
            sheets.add(name, result.frame, result.found.boxes, names, result.found.scores)
        if not frames:
            raise RawDetError("no file could be read, so nothing was written")
        settings = {"model": model_name, "threshold": options.threshold, "max_overlap": options.max_overlap}
        write_json(out, coco_document(frames, predictor.class_names, **settings))
    found = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    print(f"{out}: {len(frames):,} frames, model-labelled: {found or 'nothing found; try a lower --threshold'}")
    print(f"Check them in {sheets.folder}")
    return out, len(pictures) - len(frames)


def _label_file(options: Options, root: Path) -> Path:
    out = options.out or root
    if out.suffix.lower() != ".json":
        out = out / "train.json"
    check_writable(out)
    if out.resolve() in [path.resolve() for path in (*options.compare, options.json) if path]:
        raise RawDetError(f"{out} cannot hold both the new labels and another file of this command; change --out")
    if out.exists() and not options.overwrite:
        raise RawDetError(f"{out} exists, and may hold corrections; choose another --out, or add --overwrite")
    return out


def _load(options: Options) -> "tuple[Predictor, str]":
    from rawdet_hf.models.base import RawDetectorConfig
    from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL, FrozenDetectorConfig
    from rawdet_hf.models.loading import read_config

    source = options.model or DEFAULT_BASE_MODEL
    config = read_config(source)
    if isinstance(config, RawDetectorConfig) and not isinstance(config, FrozenDetectorConfig):
        if (config.quantizer or {}).get("curve") != "srgb":
            raise RawDetError(f"{source} was trained on RAW frames, not pictures; use a stock detector, or `detect`")
        if options.classes:
            raise RawDetError(f"{source} was trained on fixed classes; leave out --classes")
    hardware = {name: getattr(options, name) for name in ("device", "precision", "short_side")}
    classes = [name.strip() for entry in options.classes for name in entry.split(",") if name.strip()]
    predictor = PredictorOptions(curve="srgb", **hardware).load(source, list(dict.fromkeys(classes)) or None)
    return predictor, Path(source).resolve().name if Path(source).is_dir() else source


def _print_comparison(comparison: dict[str, Any]) -> None:
    from rawdet_hf.tools.stats.tables import aligned

    def cells(summary: dict[str, Any]) -> list[str]:
        shares = ["–" if summary[name] is None else f"{summary[name]:.3f}" for name in columns[-2:]]
        return [f"{summary[name]:,}" for name in columns[:-2]] + shares

    columns = ["old", "new", "agreed", "added", "missing", "relabelled", "precision", "recall"]
    rows = [[name, *cells(summary)] for name, summary in [("all", comparison), *comparison["per_class"].items()]]
    print(
        f"{comparison['frames']:,} frames compared; left out: {comparison['frames_only_in_old']:,} that only the old "
        f"file names, and {comparison['frames_only_in_new']:,} that only the new one does"
    )
    print(aligned(["class", *columns], rows))
