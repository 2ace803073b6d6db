"""Generated street scenes, exposed on five simulated sensors and laid out like the RAWDet-7 download."""

import colorsys
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from imagecodecs import png_encode
from PIL import Image, ImageDraw

from rawdet_hf.data.storage.info import SCENES_NOTE
from rawdet_hf.sensor.dng import write_dng
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import staged

HEIGHT, WIDTH = 256, 384
_HORIZON = (60, 110)
_PLACING_TRIES = 30
_STROKE = 5
Corners = tuple[int, int, int, int]
Colour = tuple[int, ...]
# A shape, its paint, and its x, y points in hundredths of the object's box, which the parts fill exactly.
Part = tuple[str, str, Sequence[int]]


class Figure(NamedTuple):
    widths: tuple[int, int]  # least and most, in pixels
    aspect: float  # height ÷ width
    parts: Sequence[Part]


def _row(shape: str, paint: str, lefts: Sequence[int], width: int, top: int, bottom: int) -> list[Part]:
    return [(shape, paint, (left, top, left + width, bottom)) for left in lefts]


FIGURES = {
    "car": Figure((96, 136), 0.5, [
        ("polygon", "body", (0, 48, 16, 40, 30, 0, 66, 0, 80, 40, 100, 50, 100, 82, 0, 82)),
        ("polygon", "dark", (25, 40, 34, 10, 62, 10, 72, 40)),
        *_row("ellipse", "dark", (11, 67), 22, 58, 100),
        *_row("ellipse", "light", (18, 74), 8, 71, 87),
    ]),
    "truck": Figure((110, 160), 0.62, [
        ("rectangle", "light", (0, 0, 66, 72)),
        ("polygon", "body", (70, 28, 90, 28, 100, 54, 100, 84, 70, 84)),
        ("polygon", "dark", (76, 35, 88, 35, 95, 54, 76, 54)),
        ("rectangle", "dark", (0, 72, 70, 82)),
        *_row("ellipse", "dark", (5, 24, 75), 18, 72, 100),
    ]),
    "tram": Figure((124, 176), 0.52, [
        ("line", "dark", (50, 32, 36, 16, 50, 2, 64, 16, 50, 32)),
        ("polygon", "body", (8, 32, 92, 32, 100, 62, 100, 92, 0, 92, 0, 62)),
        *_row("rectangle", "light", (11, 28, 45, 62, 79), 10, 42, 80),
        ("rectangle", "dark", (0, 91, 100, 100)),
    ]),
    "person": Figure((40, 58), 2.3, [
        ("polygon", "dark", (26, 56, 74, 56, 88, 100, 60, 100, 50, 72, 40, 100, 12, 100)),
        ("polygon", "body", (22, 21, 78, 21, 100, 54, 84, 56, 75, 42, 75, 60, 25, 60, 25, 42, 16, 56, 0, 54)),
        ("ellipse", "light", (26, 0, 74, 21)),
    ]),
    "bicycle": Figure((76, 112), 0.66, [
        *_row("ring", "light", (0, 58), 42, 36, 100),
        ("line", "body", (21, 68, 36, 22, 70, 22, 48, 68, 21, 68)),
        ("line", "body", (79, 68, 66, 3, 80, 3)),
        ("rectangle", "dark", (26, 8, 46, 20)),
    ]),
    "motorcycle": Figure((68, 100), 1.0, [
        *_row("ellipse", "dark", (0, 64), 36, 64, 100),
        ("polygon", "body", (4, 50, 50, 54, 72, 38, 92, 56, 64, 84, 34, 84)),
        ("polygon", "dark", (38, 20, 58, 22, 76, 40, 50, 40, 52, 62, 28, 52)),
        ("ellipse", "light", (38, 0, 62, 24)),
    ]),
    "bus": Figure((124, 176), 0.44, [
        ("rectangle", "body", (0, 0, 100, 86)),
        *_row("rectangle", "dark", (4, 23, 42, 61, 80), 15, 14, 46),
        *_row("ellipse", "dark", (12, 72), 15, 68, 100),
    ]),
}  # fmt: skip


def draw_street(names: Sequence[str], rng: np.random.Generator) -> tuple[Image.Image, list[tuple[str, Corners]]]:
    """An sRGB picture, and the name and xyxy box of each object that found room in it; two always do."""
    picture = Image.new("RGB", (WIDTH, HEIGHT))
    canvas = ImageDraw.Draw(picture)
    _draw_background(canvas, rng)
    objects: list[tuple[str, Corners]] = []
    while len(objects) < min(2, len(names)):
        objects = []
        for name in names:
            if box := _free_box(FIGURES[name], [box for _, box in objects], rng):
                objects.append((name, box))
    for name, box in objects:
        _draw_figure(canvas, FIGURES[name], box, rng)
    return picture, objects


def _colour(rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    parts = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
    return tuple(round(255 * part) for part in parts)


def _draw_background(canvas: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    """Middle tones, so that bright and dark parts stand out even where a code spans more than a stop."""
    horizon = int(rng.integers(*_HORIZON))
    haze = int(rng.integers(110, 150))
    canvas.rectangle((0, 0, WIDTH, horizon), (haze - 15, haze, haze + 30))
    left = -int(rng.integers(30))
    while left < WIDTH:
        width, top = int(rng.integers(35, 90)), int(rng.integers(horizon - 25))
        wall = _colour(rng, (0.05, 0.3), (0.33, 0.5))
        canvas.rectangle((left, top, left + width, horizon), wall)
        for x in range(left + 7, left + width - 10, 16):
            for y in range(top + 7, horizon - 12, 18):
                canvas.rectangle((x, y, x + 6, y + 8), tuple(part - 18 for part in wall))
        left += width + int(rng.integers(25))
    canvas.rectangle((0, horizon, WIDTH, HEIGHT), _colour(rng, (0, 0.12), (0.33, 0.44)))
    canvas.rectangle((0, horizon, WIDTH, horizon + 14), _colour(rng, (0, 0.15), (0.44, 0.52)))
    lane = int(rng.integers(horizon + 50, HEIGHT - 30))
    for x in range(-int(rng.integers(60)), WIDTH, 64):
        canvas.rectangle((x, lane, x + 30, lane + 3), (145, 145, 135))


def _free_box(figure: Figure, taken: Sequence[Corners], rng: np.random.Generator) -> Corners | None:
    for _ in range(_PLACING_TRIES):
        width = int(rng.integers(*figure.widths))
        height = round(width * figure.aspect * rng.uniform(0.92, 1.08))
        left, bottom = int(rng.integers(WIDTH - width)), int(rng.integers(max(height, _HORIZON[1]), HEIGHT))
        top, right = bottom - height, left + width
        if all(left > other[2] or right < other[0] or top > other[3] or bottom < other[1] for other in taken):
            return left, top, right, bottom
    return None


def _draw_figure(canvas: ImageDraw.ImageDraw, figure: Figure, box: Corners, rng: np.random.Generator) -> None:
    paints = {
        "body": _colour(rng, (0.6, 0.9), (0.85, 1)),
        "light": _colour(rng, (0, 0.15), (0.9, 1)),
        "dark": _colour(rng, (0, 0.3), (0.06, 0.12)),
    }
    left, top, right, bottom = box
    faces_left = rng.random() < 0.5
    for shape, paint, outline in figure.parts:
        points = [
            (left + (100 - x if faces_left else x) * (right - left - 1) / 100, top + y * (bottom - top - 1) / 100)
            for x, y in zip(outline[::2], outline[1::2], strict=True)
        ]
        if shape == "polygon":
            canvas.polygon(points, paints[paint])
        elif shape == "line":
            canvas.line(points, paints[paint], _STROKE)
        else:
            (x1, y1), (x2, y2) = points
            bounds = (min(x1, x2), y1, max(x1, x2), y2)
            if shape == "ring":
                canvas.ellipse(bounds, outline=paints[paint], width=_STROKE + 1)
            else:
                getattr(canvas, shape)(bounds, paints[paint])


class Camera(NamedTuple):
    folder: str
    stem: str
    raw_suffix: str
    picture_suffix: str
    bits: int
    black_level: int
    is_night: bool
    headroom: tuple[float, float]  # stops between the scene's white and the sensor's, least and most


CAMERAS = (
    Camera("PASCAL_RAW", "2014_{:06d}", ".nef", ".jpg", 12, 0, False, (0.2, 1.2)),
    Camera("RAW_NOD_NIKON", "DSC_{:04d}", ".NEF", ".JPG", 14, 600, True, (2, 3.5)),
    Camera("RAW_NOD_SONY", "DSC{:05d}", ".ARW", ".JPG", 14, 800, True, (2, 3.5)),
    Camera("ZURICH", "{}", ".png", ".jpg", 10, 0, False, (0, 0.8)),
    Camera("RAOD", "day-{:05d}", ".raw", ".png", 24, 0, False, (3, 5)),
    Camera("RAOD", "night-{:05d}", ".raw", ".png", 24, 0, True, (6, 8)),
)
_LINEAR_LIGHT = (np.arange(256, dtype=np.float32) / 255) ** 2.6  # a little more contrast than sRGB's curve
_RED_BLUE_RESPONSE = {False: (0.55, 0.65), True: (0.75, 0.45)}  # to daylight, and to street lamps at night
_ELECTRONS_AT_WHITE = {False: 8000, True: 1200}
_READ_NOISE = 1.5  # electrons


def write_scenes(folder: str | PathLike[str], *, train: int, test: int, seed: int = 0) -> None:
    """Writes 256×384 mosaics, their sRGB pictures and their labels into a new or empty folder."""
    folder = Path(folder).resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RawDetError(f"{folder} is not empty; give a new folder for the scenes")
    with staged(folder) as partial:
        partial.mkdir()
        (partial / SCENES_NOTE).write_text("Drawn by rawdet-hf. No frame here is RAWDet-7's.\n", encoding="utf-8")
        for stream, (split, numbers) in enumerate({"train": range(train), "val": range(train, train + test)}.items()):
            for index, number in enumerate(numbers):
                _write_scene(partial, split, index, number + 1, np.random.default_rng([seed, stream, index]))


def _write_scene(root: Path, split: str, index: int, number: int, rng: np.random.Generator) -> None:
    camera, classes = CAMERAS[index % len(CAMERAS)], list(FIGURES)
    # The first object, which always finds room, takes each class in turn: seven scenes hold all seven.
    names = [classes[choice] for choice in (index % len(classes), *rng.integers(len(classes), size=rng.integers(1, 5)))]
    picture, objects = draw_street(names, rng)

    def path(top: str, suffix: str) -> Path:
        (root / top / split / camera.folder).mkdir(parents=True, exist_ok=True)
        return root / top / split / camera.folder / (camera.stem.format(number) + suffix)

    _write_mosaic(path("combined_raw", camera.raw_suffix), _expose(picture, camera, rng), camera)
    if camera.is_night:
        picture = picture.point([round(level * dimming) for dimming in (0.75, 0.68, 0.6) for level in range(256)])
    picture_path = path("combined_sRGB", camera.picture_suffix)
    picture.save(picture_path, quality=92, compress_level=1)
    annotations = [{"class_name": name, "bbox": box, "score": [1.0]} for name, box in objects]
    record = {"image_path": picture_path.name, "img_width": WIDTH, "img_height": HEIGHT, "annotations": annotations}
    path("annotations_normal_json", ".json").write_text(json.dumps(record), encoding="utf-8")


def _expose(picture: Image.Image, camera: Camera, rng: np.random.Generator) -> np.ndarray:
    """An RGGB mosaic of counts, with shot and read noise."""
    pixels = np.asarray(picture)
    red, blue = np.multiply(_RED_BLUE_RESPONSE[camera.is_night], rng.uniform(0.9, 1.1, 2))
    full = _ELECTRONS_AT_WHITE[camera.is_night]
    electrons = np.empty(pixels.shape[:2], np.float32)
    for row, column in np.ndindex(2, 2):
        response = _LINEAR_LIGHT * np.float32(full * (red, 1, blue)[row + column])
        electrons[row::2, column::2] = response.take(pixels[row::2, column::2, row + column])
    electrons += rng.standard_normal(electrons.shape, np.float32) * np.sqrt(electrons + _READ_NOISE**2)
    white = 2**camera.bits - 1
    gain = (white - camera.black_level) * 2 ** -rng.uniform(*camera.headroom) / full
    return (electrons * gain + camera.black_level).round().clip(0, white).astype("<u4")


def _write_mosaic(path: Path, mosaic: np.ndarray, camera: Camera) -> None:
    if camera.raw_suffix == ".raw":
        path.write_bytes(mosaic[..., None].view(np.uint8)[..., :3].tobytes())
    elif camera.raw_suffix == ".png":
        path.write_bytes(png_encode(mosaic.astype(np.uint16), level=1))
    else:
        write_dng(path, mosaic, black_level=camera.black_level, white_level=2**camera.bits - 1)
