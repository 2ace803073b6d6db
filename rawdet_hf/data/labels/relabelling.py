"""Another COCO file in place of a dataset's own labels."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rawdet_hf.data.labels.alignment import fit_labels, has_border
from rawdet_hf.data.labels.coco import LabelFile, as_path, merge_names, name_key, read_coco
from rawdet_hf.data.labels.types import Labels, renumber
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.utils.errors import RawDetError, logger, unknown_name


def relabel(
    own: Sequence[Labels], info: DatasetInfo, path: Path, class_map: Mapping[str, str]
) -> tuple[dict[int, Labels], DatasetInfo]:
    """New labels by position in `own`, for the frames that the file names.

    Classes keep the dataset's numbers, and new ones follow them. A class that is mapped to "" is dropped.
    """
    content = read_coco(path)
    class_names, numbers = _map_classes(content, info.class_names, class_map)
    positions = defaultdict(list)
    for number, labels in enumerate(own):
        positions[as_path(labels.file_name).stem.casefold()].append(number)

    ignores_border, notes = get_protocol(info.protocol, info.name).ignores_border, content.notes
    replaced: dict[int, Labels] = {}
    for labels in content.labels:
        position = find_frame(labels, positions[as_path(labels.file_name).stem.casefold()], own, path)
        if position is None:
            notes["images left out: not in this split"] += 1
            continue
        frame = own[position]
        if position in replaced:
            raise RawDetError(f"{path}: {frame.file_name} is listed twice; remove one record")
        if ignores_border and has_border(frame.size, labels.size):
            labels = replace(labels, size=frame.size)
        try:
            labels = fit_labels(renumber(labels, numbers), frame.size, notes)
        except RawDetError as error:
            raise RawDetError(f"{path}: {labels.file_name}: {error}") from None
        replaced[position] = replace(
            frame, boxes=labels.boxes, classes=labels.classes, areas=labels.areas, is_crowd=labels.is_crowd
        )
    if not replaced:
        raise RawDetError(f"{path}: names none of this split's frames, such as {own[0].file_name}; check the split")
    notes["frames left out: not in the file"] += len(own) - len(replaced)
    if +notes:
        logger.warning("%s: %s", path, "; ".join(f"{count:,} {note}" for note, count in (+notes).items()))
    digest = hashlib.sha256(f"{info.build_hash}{numbers}".encode() + path.read_bytes()).hexdigest()[:16]
    return dict(sorted(replaced.items())), replace(info, class_names=class_names, build_hash=digest)


def _map_classes(
    content: LabelFile, own_names: tuple[str, ...], class_map: Mapping[str, str]
) -> tuple[tuple[str, ...], list[int | None]]:
    renamed = {name_key(name): name for name in content.class_names}
    for old, new in class_map.items():
        if name_key(old) not in renamed:
            raise unknown_name("class", old, content.class_names)
        renamed[name_key(old)] = new
    names = list(renamed.values())
    used = {number for labels in content.labels for number in labels.classes.tolist()}
    class_names = merge_names([*own_names, *(name for number, name in enumerate(names) if name and number in used)])
    numbers = {name_key(name): number for number, name in enumerate(class_names)}
    return class_names, [numbers.get(name_key(name)) for name in names]


def find_frame(labels: Labels, namesakes: list[int], own: Sequence[Labels], path: Path) -> int | None:
    """Which of the positions in `own` that share the stem of `labels` is its frame; `path` names it in errors."""
    if len(namesakes) <= 1:
        return namesakes[0] if namesakes else None
    shared = [len(_places(labels) & _places(own[position])) for position in namesakes]
    if shared.count(max(shared)) > 1:
        raise RawDetError(f"{path}: several frames are named like {labels.file_name}; put its folder before the name")
    return namesakes[shared.index(max(shared))]


def _places(labels: Labels) -> set[str]:
    return {name_key(name) for name in (*as_path(labels.file_name).parent.parts, labels.sensor) if name}
