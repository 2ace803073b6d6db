"""Label files in the PASCAL VOC format."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from rawdet_hf.data.labels.coco import Box, LabelFile, check_in_pixels, make_labels, merge_names, name_key, stated_size
from rawdet_hf.data.labels.types import Notes
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_bytes


def read_voc(paths: Sequence[Path]) -> LabelFile:
    """One `Labels` for each file, in order. Classes are sorted by name, and `difficult` objects count as crowds."""
    documents = [_read_document(path) for path in paths]
    names = merge_names(name for _, _, objects in documents for name, _, _ in objects)
    class_names = tuple(sorted(names, key=name_key))
    numbers, notes = {name_key(name): number for number, name in enumerate(class_names)}, Notes()
    labels = []
    for image_id, (path, (file_name, size, objects)) in enumerate(zip(paths, documents, strict=True), 1):
        boxes = [Box(corners, numbers[name_key(name)], is_crowd=difficult) for name, corners, difficult in objects]
        check_in_pixels(boxes, str(path))
        labels.append(make_labels(image_id, file_name, size, boxes, notes))
    return LabelFile(class_names, labels, notes)


def _read_document(path: Path) -> tuple[str, tuple[int, int], list[tuple[str, list[float], bool]]]:
    content = read_bytes(path)
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise RawDetError(f"{path}: not valid XML ({error}); repair it, or export it again") from None
    if root.tag != "annotation":
        raise RawDetError(f"{path}: holds <{root.tag}>, not VOC's <annotation>; move it out of the folder")

    def text(element: ElementTree.Element, name: str, default: str = "") -> str:
        if not (value := element.findtext(name, "").strip() or default):
            raise RawDetError(f"{path}: an object has no <{name}>; add it, or remove the object")
        return value

    def number(element: ElementTree.Element, name: str, default: str = "") -> float:
        value = text(element, name, default)
        try:
            return float(value)
        except ValueError:
            raise RawDetError(f"{path}: <{name}> is {value!r}; write a number, such as 12.5") from None

    objects = [
        (
            text(element, "name"),
            [number(element, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")],
            text(element, "difficult", "0").lower() in ("1", "true"),
        )
        for element in root.findall("object")
    ]
    size = stated_size(number(root, "size/height", "0"), number(root, "size/width", "0"))
    return text(root, "filename", path.name), size, objects
