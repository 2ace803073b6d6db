"""`annotate`: which frames, which label file, and the comparison. Only labelling waits for torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rawdet_hf.data.labels.coco import read_coco
from rawdet_hf.reports.tables import aligned, shown_score
from rawdet_hf.sensor.pairing import pair_pictures, rawness
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, find_files
from rawdet_hf.tools.annotate.label_changes import KINDS, compare_files
from rawdet_hf.tools.annotate.options import AnnotateOptions
from rawdet_hf.tools.annotate.sheets import is_sheet
from rawdet_hf.utils.errors import IncompleteError, RawDetError, logger, show
from rawdet_hf.utils.files import check_writable, write_json
from rawdet_hf.utils.options import command


@command(AnnotateOptions)
def annotate(options: AnnotateOptions) -> dict[str, Any]:
    """Labels RAW files by what a detector finds in their sRGB pictures, or compares two sets of labels.

    Args:
        inputs: RAW files with or without their JPEGs, or folders of them.
        model: A stock transformers detector: a folder, a Hub id or a loaded model.

    Returns:
        With `compare`, the comparison. Otherwise the COCO document that was written, which is model-labelled.

    Raises:
        IncompleteError: After all the others, if some files cannot be read. It holds their `results`.

    Example:
        >>> rawdet_hf.annotate("shoot", model="facebook/detr-resnet-50", classes=["car", "person"])
    """
    files, unreadable = list(options.compare), 0
    if options.inputs:
        if files:
            read_coco(files[0])  # a bad file is refused before the work
        pictures, root = find_frames(options.inputs)
        files.append(_label_file(options, root))
        from rawdet_hf.tools.annotate.labelling import write_labels

        results = write_labels(options, pictures, root, files[-1])
        unreadable = len(pictures) - len(results["images"])
    if options.compare:
        results = compare_files(*files)
        show(_comparison_text(results))
        if options.json:
            write_json(options.json, results)
    if unreadable:
        raise IncompleteError(f"{unreadable} of the files could not be read; the others are labelled", results)
    return results


def find_frames(inputs: Sequence[Path]) -> tuple[dict[Path, Path | None], Path]:
    """`pair_pictures` of the files and folders named, and the folder that holds them all."""
    pictures = pair_pictures([p for p in find_files(inputs, RAW_SUFFIXES | PICTURE_SUFFIXES) if not is_sheet(p)])
    raw = {path: picture for path, picture in pictures.items() if rawness(path) > 0}
    if any(rawness(path) == 2 or picture for path, picture in raw.items()) and len(raw) < len(pictures):
        # `prepare` would stop at each of them.
        logger.warning("pictures left out, as no RAW file has their name: %d", len(pictures) - len(raw))
        pictures = raw
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in inputs]  # noqa: PTH100
    return pictures, Path(os.path.commonpath(folders))


def _label_file(options: AnnotateOptions, root: Path) -> Path:
    out = options.out or root
    if out.suffix.lower() != ".json":
        out = out / "train.json"
    check_writable(out)
    if out.resolve() in [path.resolve() for path in (*options.compare, options.json) if path]:
        raise RawDetError(f"{out} cannot hold both the new labels and another file of this command; change --out")
    if out.exists() and not options.overwrite:
        raise RawDetError(f"{out} exists, and may hold corrections; choose another --out, or add --overwrite=True")
    return out


def _comparison_text(comparison: dict[str, Any]) -> str:
    counts, shares = ["old", "new", *KINDS], ["precision", "recall"]
    rows = [
        [name, *(f"{summary[count]:,}" for count in counts), *(shown_score(summary[share]) for share in shares)]
        for name, summary in [("all", comparison), *comparison["per_class"].items()]
    ]
    return (
        f"{comparison['frames']:,} frames compared; left out: {comparison['frames_only_in_old']:,} that only the old "
        f"file names, and {comparison['frames_only_in_new']:,} that only the new one does\n"
    ) + aligned(["class", *counts, *shares], rows)
