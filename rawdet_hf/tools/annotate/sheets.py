"""Contact sheets for checking a label file, in a folder beside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps

from rawdet_hf.reports.drawing import contact_sheet, draw_boxes, font_of_size
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.locks import scratch

FRAMES_A_SHEET = 16
_CELL, _STRIP = (640, 480), 24
_ENDING, _PATTERN = "-sheets", "sheet-[0-9][0-9][0-9][0-9]*.jpg"


class Sheets:
    """Holds one sheet's pictures at a time."""

    def __init__(self, folder: Path, waiting: Path) -> None:
        self.folder, self._waiting = folder, waiting
        self._cells: list[Image.Image] = []
        self._count = 0

    def add(self, title: str, frame: RawFrame, boxes: ArrayLike, names: Sequence[str], scores: ArrayLike) -> None:
        picture = ImageOps.pad(draw_boxes(frame, boxes, names, scores, _CELL[0]), _CELL, color="black")
        cell = ImageOps.expand(picture, (0, _STRIP, 0, 0), "black")
        ImageDraw.Draw(cell).text((4, _STRIP / 2), " ".join(title.split())[-70:], "white", font_of_size(15), "lm")
        self._cells.append(cell)
        if len(self._cells) == FRAMES_A_SHEET:
            self.flush()

    def flush(self) -> None:
        if self._cells:
            self._count += 1
            contact_sheet(self._cells).save(self._waiting / f"sheet-{self._count:04d}.jpg", quality=88)
            self._cells.clear()


@contextmanager
def writing_sheets(label_file: Path) -> Iterator[Sheets]:
    """The new sheets replace the old only if the block succeeds."""
    folder = label_file.with_name(label_file.stem + _ENDING)
    with scratch(folder.parent) as waiting:
        sheets = Sheets(folder, waiting)
        yield sheets
        sheets.flush()
        folder.mkdir(exist_ok=True)
        for old in folder.glob(_PATTERN):
            old.unlink()
        for new in waiting.iterdir():
            new.replace(folder / new.name)


def is_sheet(path: Path) -> bool:
    return path.match(f"*{_ENDING}/{_PATTERN}")
