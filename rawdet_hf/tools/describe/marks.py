"""Set-of-marks overlays: a black square with a coloured number for each object."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from rawdet_hf.data.labels.types import Size, box_areas, intersections, scale_boxes
from rawdet_hf.reports.drawing import font_of_size

MARKS_ACROSS = 40  # so that a number stays legible when a model shrinks the picture to 1000 pixels
MIN_MARK_PIXELS = 16
MAX_HIDDEN_SHARE = 0.08  # of its own object; a smaller object has its mark beside it
COLOURS = ("#ffe838", "#4ff0ff", "#ff8ae8", "#7dff6b", "#ffab45", "#b9c2ff")
_INSIDE = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 2), -1).reshape(-1, 2)
_AROUND = np.array([(0, -1), (1, 0), (-1, 0), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1)])
_GAPS = np.array([0.4, 1.5, 2.6, 3.7, 4.8])  # between an object and a mark beside it, in sides of a mark


class Marks(NamedTuple):
    """In pixels of `size`, so that they fall at the same places in pictures of any resolution."""

    size: Size
    boxes: np.ndarray  # N×4 xyxy: the objects
    squares: np.ndarray  # N×4 xyxy: their marks


def place_marks(boxes: np.ndarray, size: Size) -> Marks:
    """Each mark takes the place that hides least of any object and no other mark. Small objects choose first."""
    side, limits = min(max(size) / MARKS_ACROSS, min(size)), np.array(size[::-1])
    areas = box_areas(boxes).clip(min=1e-6)
    squares = np.zeros((len(boxes), 4))
    for index in areas.argsort(kind="stable"):
        centre, half = (boxes[index, :2] + boxes[index, 2:]) / 2, (boxes[index, 2:] - boxes[index, :2]) / 2
        offsets = (_AROUND * (half + side / 2 + side * _GAPS[:, None, None])).reshape(-1, 2)
        costs = np.repeat(1 + _GAPS / 4, len(_AROUND))
        if side**2 <= MAX_HIDDEN_SHARE * areas[index] and half.min() >= side / 2:
            offsets = np.vstack([_INSIDE * (half - side / 2) * 0.5, offsets])
            costs = np.hstack([np.hypot(*_INSIDE.T) / 2, costs])
        centres = (centre + offsets).clip(side / 2, limits - side / 2)
        candidates = np.hstack([centres - side / 2, centres + side / 2])
        shared = intersections(candidates, boxes)  # candidates × objects
        hidden = shared / areas
        on_others = np.delete(shared, index, 1).max(1, initial=0) / side**2  # it could be taken for theirs
        costs = costs + 40 * (hidden - MAX_HIDDEN_SHARE).clip(min=0).sum(1) + 2 * hidden.sum(1) + 0.7 * on_others
        costs += 100 * (intersections(candidates, squares) > 0).sum(1)
        squares[index] = candidates[costs.argmin()]
    return Marks(size, boxes, squares)


def draw_marks(picture: Image.Image, marks: Marks) -> Image.Image:
    """Numbers count from 1. A picture too small for legible ones has its pixels repeated."""
    factor = math.ceil(MIN_MARK_PIXELS * MARKS_ACROSS / max(picture.size))
    picture = picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)
    boxes, squares = (scale_boxes(each, marks.size, picture.size[::-1]) for each in (marks.boxes, marks.squares))
    canvas = ImageDraw.Draw(picture)
    side = max(picture.size) / MARKS_ACROSS
    centres = (squares[:, :2] + squares[:, 2:]) / 2
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(squares))]
    for centre, box, colour in zip(centres, boxes, colours, strict=True):
        pointer = [*centre, *centre.clip(box[:2], box[2:])]  # of no length where the mark is on its object
        canvas.line(pointer, fill="black", width=max(3, round(side / 5)))
        canvas.line(pointer, fill=colour, width=max(1, round(side / 12)))
    for number, (square, centre, colour) in enumerate(zip(squares, centres, colours, strict=True), 1):
        canvas.rectangle(square.tolist(), fill="black")
        font = font_of_size(round(side * min(0.85, 1.4 / len(str(number)))))
        canvas.text(centre.tolist(), str(number), colour, font, anchor="mm", stroke_width=side / 50)
    return picture


def crop_object(picture: Image.Image, marks: Marks, index: int) -> Image.Image:
    """One object with a little of its surroundings, on a black square, so that no model stretches it."""
    box = scale_boxes(marks.boxes[index], marks.size, picture.size[::-1])
    margin = max(1, 0.1 * (box[2:] - box[:2]).max())
    crop = picture.crop(tuple((box + margin * np.array([-1, -1, 1, 1])).round().astype(int).tolist()))
    side = max(crop.size)
    square = Image.new("RGB", (side, side))
    square.paste(crop, ((side - crop.width) // 2, (side - crop.height) // 2))
    return square if side >= 224 else square.resize((224, 224), Image.Resampling.BICUBIC)
