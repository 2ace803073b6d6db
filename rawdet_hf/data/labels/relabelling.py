"""Another COCO file in place of a dataset's own labels."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rawdet_hf.data.labels.alignment import fit_labels, has_border
from rawdet_hf.data.labels.coco import LabelFile, as_path, merge_names, name_key, read_coco
from rawdet_hf.data.labels.matching import Matcher, folders_of
from rawdet_hf.data.labels.splits import SPLITS, folder_splits, split_named
from rawdet_hf.data.labels.types import Labels, renumber
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.utils.errors import RawDetError, logger, unknown_name


def relabel(
    splits: Mapping[str, Sequence[Labels]], split: str, info: DatasetInfo, path: Path, class_map: Mapping[str, str]
) -> tuple[dict[int, Labels], DatasetInfo]:
    """New labels by position in `split`, for the frames that the file names.

    Classes keep the dataset's numbers, and new ones follow them. A class that is mapped to "" is dropped.
    """
    content, own = read_coco(path), splits[split]
    class_names, numbers = _map_classes(content, info.class_names, class_map)
    ignores_border, notes = get_protocol(info.protocol, info.name).ignores_border, content.notes
    replaced: dict[int, Labels] = {}
    for labels, position in zip(content.labels, find_frames(content.labels, splits, split, path), strict=True):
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


def find_frames(
    named: Sequence[Labels], splits: Mapping[str, Sequence[Labels]], split: str, path: Path
) -> Iterator[int | None]:
    """For each of the file's images, its position in `split`. None if it is no frame's, or another split's."""

    def place_of(frame: tuple[str, int]) -> tuple[str, set[str]]:
        labels = splits[frame[0]][frame[1]]
        return as_path(labels.file_name).stem.casefold(), {*folders_of(labels.file_name), *_sensor_of(labels)}

    mentioned = {folder for labels in named for folder in folders_of(labels.file_name)}
    frames = [(name, position) for name in splits for position in range(len(splits[name]))]
    matcher, of_folder = Matcher(frames, place_of, mentioned), folder_splits(mentioned)

    of_file = split_named(path.stem) or folder_splits([path.parent.name]).get(path.parent.name)

    def own_name(wanted: str) -> str:
        """`val` is called `test` where there is no other."""
        return wanted if wanted in splits or wanted == "train" else "test" if "test" in splits else "validation"

    def rank(labels: Labels, wanted: str, frame: tuple[str, int]) -> tuple[bool, ...]:
        is_as_deep = len(folders_of(splits[frame[0]][frame[1]].file_name)) == len(folders_of(labels.file_name))
        return bool(_sensor_of(labels) & place_of(frame)[1]), frame[0] == wanted, frame[0] == split, is_as_deep

    for labels in named:
        in_folder = next(filter(None, map(of_folder.get, reversed(folders_of(labels.file_name)))), None)
        wanted = own_name(of_file or in_folder or split)
        best = matcher.best(labels.file_name, _sensor_of(labels), partial(rank, labels, wanted))
        if not best or best[0][0] != split:
            yield None
        elif len(best) > 1:
            raise RawDetError(
                f"{path}: several frames are named like {labels.file_name}; put its folder before the name"
            )
        else:
            # A frame with no namesake is stored without its folders, and then its split must vouch for it.
            is_elsewhere = in_folder and split in SPLITS and split not in (wanted, own_name(in_folder))
            yield None if is_elsewhere and not folders_of(splits[split][best[0][1]].file_name) else best[0][1]


def _sensor_of(labels: Labels) -> set[str]:
    return {name_key(labels.sensor)} if labels.sensor else set()
