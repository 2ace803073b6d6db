"""What differs between two sets of labels for the same frames."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rawdet_hf.data.labels.alignment import fit_labels
from rawdet_hf.data.labels.coco import read_coco, with_shared_classes
from rawdet_hf.data.labels.relabelling import find_frames
from rawdet_hf.data.labels.types import EVERY_CLASS, UNKNOWN_SIZE, Labels, Notes, box_areas, intersections, select
from rawdet_hf.evaluation.matching import MIN_IOU, pair_boxes
from rawdet_hf.utils.errors import RawDetError

KINDS = ("agreed", "added", "missing", "relabelled")
Change = tuple[str, int | None, int | None, np.ndarray]  # its kind, the old class, the new class, and the box


def compare_files(old_path: Path, new_path: Path) -> dict[str, Any]:
    """Counts, precision and recall of the new COCO file against the old, over the frames that both name."""
    names, (old, new) = with_shared_classes([read_coco(old_path), read_coco(new_path)])
    pairs = {
        place: _at_size_of(old[place], labels, new_path) for place, labels in _pair_frames(old, new, new_path).items()
    }
    if not pairs:
        raise RawDetError(f"{old_path} and {new_path} name no frame in common; compare labels of the same frames")

    totals: Counter[str] = Counter()
    per_class: dict[int, Counter[str]] = defaultdict(Counter)
    changes = []
    for position, labels in pairs.items():
        for kind, before, after, box in _changes(old[position], labels):
            totals[kind] += 1
            change = {"file_name": labels.file_name, "change": kind, "box": box.astype(float).round(2).tolist()}
            for side, number in (("old", before), ("new", after)):
                if number is not None:
                    totals[side] += 1
                    per_class[number].update([side, kind] if side == "old" or before is None else [side])
                    change[side] = names[number]
            changes += [change] * (kind != "agreed")
    return {
        "frames": len(pairs),
        "frames_only_in_old": len(old) - len(pairs),
        "frames_only_in_new": len(new) - len(pairs),
        **_summary(totals),
        "per_class": {names[number]: _summary(per_class[number]) for number in sorted(per_class)},
        "changes": changes,
    }


def _pair_frames(old: Sequence[Labels], new: Sequence[Labels], path: Path) -> dict[int, Labels]:
    """New frames by their position in `old`."""
    pairs: dict[int, Labels] = {}
    for labels, found in zip(new, find_frames(new, {"": old}, "", path), strict=True):
        if found in pairs:
            raise RawDetError(f"{path}: two frames match {old[found].file_name}; name its folder in both files")
        if found is not None:
            pairs[found] = labels
    return pairs


def _at_size_of(old: Labels, new: Labels, path: Path) -> Labels:
    try:
        return new if old.size == UNKNOWN_SIZE else fit_labels(new, old.size, Notes())
    except RawDetError as error:
        raise RawDetError(f"{path}: {new.file_name}: {error}") from None


def _changes(old: Labels, new: Labels) -> Iterator[Change]:
    """A new box that lies in an old crowd of its class is neither right nor wrong, as in COCO's scores."""
    crowds, old, new = select(old, old.is_crowd), select(old, ~old.is_crowd), select(new, ~new.is_crowd)
    of_its_class = (new.classes[:, None] == crowds.classes) | (crowds.classes == EVERY_CLASS)
    inside = intersections(new.boxes, crowds.boxes) >= MIN_IOU * box_areas(new.boxes)[:, None]
    in_crowd = (inside & of_its_class).any(1)
    old_free, new_free = np.ones(len(old.boxes), bool), np.ones(len(new.boxes), bool)
    for kind, allowed in (("agreed", old.classes[:, None] == new.classes), ("relabelled", ~in_crowd)):
        for before, after in pair_boxes(old.boxes, new.boxes, allowed & old_free[:, None] & new_free):
            old_free[before] = new_free[after] = False
            yield kind, int(old.classes[before]), int(new.classes[after]), new.boxes[after]
    for index in np.flatnonzero(new_free & ~in_crowd):
        yield "added", None, int(new.classes[index]), new.boxes[index]
    for index in np.flatnonzero(old_free):
        yield "missing", int(old.classes[index]), None, old.boxes[index]


def _summary(counts: Counter[str]) -> dict[str, Any]:
    precision, recall = (counts["agreed"] / counts[side] if counts[side] else None for side in ("new", "old"))
    return {**{name: counts[name] for name in ("old", "new", *KINDS)}, "precision": precision, "recall": recall}
