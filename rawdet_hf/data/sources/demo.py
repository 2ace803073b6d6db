"""Generated street scenes, exposed on five simulated sensors and laid out like the RAWDet-7 download."""

import json
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from imagecodecs import png_encode
from PIL import Image

from rawdet_hf.data.scenes_street import FIGURES, HEIGHT, WIDTH, draw_street
from rawdet_hf.data.storage.info import SCENES_NOTE
from rawdet_hf.sensor.dng import write_dng
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import staged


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
