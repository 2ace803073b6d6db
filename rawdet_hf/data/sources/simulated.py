"""Labelled sRGB pictures, exposed on simulated sensors."""

import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from rawdet_hf.data.labels.alignment import fit_labels
from rawdet_hf.data.labels.types import Notes, Sample, Size, rescale
from rawdet_hf.data.options import PrepareOptions, SimulateOptions
from rawdet_hf.data.sources.base import Entry, Part
from rawdet_hf.data.sources.custom import CocoSource, Labelled, OwnSource, VocSource
from rawdet_hf.data.sources.rawdet7 import SUBSET_NAMED
from rawdet_hf.sensor.bayer import BAYER_ORDERS
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.sensor.formats.layout import check_pixels
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, read_picture, read_raw
from rawdet_hf.utils.errors import RawDetError, unknown_name

# Black and white levels. The three cameras' are RawSpeed's; the others fill their bit depth.
LEVELS = {
    "praw": (0, 3880), "nikon": (600, 15520), "sony": (800, 16300), "zurich": (0, 2**10 - 1), "raod": (0, 2**24 - 1),
}  # fmt: skip
MAX_WHITE = 2**24 - 1  # float32 holds every count up to here


@dataclass(frozen=True)
class Sensor:
    name: str
    black_level: float
    white_level: float
    cfa: str = "RGGB"


class SimulatedSource(OwnSource):
    """A sensor keeps one colour matrix. Gains, brightness and noise are drawn for each frame, seeded by its name."""

    frame_suffixes = (PICTURE_SUFFIXES,)

    def __init__(self, options: PrepareOptions, held: Collection[Part], simulation: dict[str, Any]) -> None:
        self.exposures = Exposures(brightness=simulation["brightness"], noise=simulation["noise"])
        self.sensors = {sensor["name"]: Sensor(**sensor) for sensor in simulation["sensors"]}
        self.simulation, self.seed = simulation, simulation["seed"]
        self.photosites = simulation.get("photosites", 1)
        self.area_ranges = self.area_ranges[0] * self.photosites**2, self.area_ranges[1] * self.photosites**2
        super().__init__(options, held)

    def read(self, entry: Entry, notes: Notes) -> Sample:
        import torch  # here, so that other sources and a misspelt sensor need not wait for it

        from rawdet_hf.sensor.unprocessing import draw_capture, enlarged, unprocess

        if entry.raw is None:
            raise RawDetError(f"it is labelled, but {self.listing.root} has no picture of that name; add the file")
        picture, sensor = read_picture(entry.raw), self.sensors[str(entry.labels.sensor)]
        if min(picture.size) < 2:
            raise RawDetError("it is too small to hold one Bayer quad; remove it")
        generator, camera = (
            torch.Generator().manual_seed(self._seed(n)) for n in (entry.labels.file_name, sensor.name)
        )
        matrix = draw_capture(1, self.exposures, generator=camera).colour_matrix
        capture = replace(draw_capture(1, self.exposures, generator=generator), colour_matrix=matrix)
        size = picture.size[0] * self.photosites, picture.size[1] * self.photosites
        check_pixels(*size)
        counts = unprocess(
            enlarged(torch.from_numpy(picture.planes[None, [0, 1, 3]]) / 255, self.photosites),
            capture,
            cfa=sensor.cfa,
            black_level=sensor.black_level,
            white_level=sensor.white_level,
            generator=generator,
        )
        planes = counts[0].numpy().astype(np.uint16 if sensor.white_level < 2**16 else np.uint32)
        black = np.full(4, sensor.black_level, np.float32)
        colour = capture.stated_colour()[0].numpy()
        frame = RawFrame(
            planes, black, sensor.white_level, size, cfa=sensor.cfa, white_balance=colour[0], colour_matrix=colour[1:]
        )
        labels = fit_labels(entry.labels, picture.size, notes)
        return Sample(frame, labels if size == picture.size else rescale(labels, size))

    def plane_size(self, size: Size) -> Size:
        return size[0] * self.photosites // 2, size[1] * self.photosites // 2

    def may_render(self, entry: Entry) -> bool:
        return False

    def _find_picture(self, item: Labelled, raw: Path | None) -> Path | None:
        return raw

    def choose(self, entries: Sequence[Entry], limit: int | None, start: int = 0) -> list[Entry]:
        turns = zip(super().choose(entries, limit), islice(cycle(self.sensors), start, None), strict=False)
        return [replace(entry, labels=replace(entry.labels, sensor=name)) for entry, name in turns]

    def _seed(self, name: str) -> int:
        return int(np.random.SeedSequence([self.seed, zlib.crc32(name.encode(errors="replace"))]).generate_state(1)[0])


class SimulatedCoco(SimulatedSource, CocoSource):
    pass


class SimulatedVoc(SimulatedSource, VocSource):
    pass


def simulation_record(options: SimulateOptions, previous: dict[str, Any] | None) -> dict[str, Any]:
    """All that decides the frames' counts, as the dataset records it. What was left out is as `previous` has it."""
    record = {
        "sensors": [asdict(sensor) for sensor in _sensors(options).values()],
        "brightness": list(options.brightness),
        "noise": list(options.noise),
        "seed": options.seed,
        **({"photosites": options.photosites} if options.photosites > 1 else {}),  # as format 1 records it
    }
    given = options.given | ({"sensors"} if options.given & {"cfa", "black_level", "white_level"} else set())
    return record | {name: value for name, value in (previous or {}).items() if name not in given}


def _sensors(options: SimulateOptions) -> dict[str, Sensor]:
    sensors = (_find_sensor(name, options) for name in options.sensors or SimulateOptions.sensors)
    return {sensor.name: sensor for sensor in sensors}


def _find_sensor(name: str, options: SimulateOptions) -> Sensor:
    if subset := SUBSET_NAMED.get(name.casefold()):
        sensor = Sensor(subset.folder, *LEVELS[subset.short_name])
    elif depth := re.fullmatch(r"(\d\d?)-?bits?", name.lower()):
        sensor = Sensor(f"{depth[1]}bit", 0, 2 ** int(depth[1]) - 1)
    elif Path(name).is_file():
        frame = read_raw(name)
        if frame.is_srgb:
            raise RawDetError(f"{name} is a finished picture, so it records no sensor; give the camera's RAW file")
        sensor = Sensor(frame.sensor or Path(name).stem, float(frame.black_level.mean()), frame.white_level, frame.cfa)
    elif options.white_level is not None:
        sensor = Sensor(name, 0, options.white_level)
    else:
        known = unknown_name("sensor", name, [*LEVELS, "12bit", "14bit", "16bit"])
        raise RawDetError(f"{known} (or name a camera file, or give --white-level)")
    black = sensor.black_level if options.black_level is None else options.black_level
    white = sensor.white_level if options.white_level is None else options.white_level
    cfa = (options.cfa or sensor.cfa).upper()
    if cfa not in BAYER_ORDERS:
        raise unknown_name("filter order", cfa, BAYER_ORDERS)
    if not 0 <= black < white <= MAX_WHITE:
        raise RawDetError(f"{name}: black level {black:g} with white level {white:g}; give 0 ≤ black < white < 2^24")
    return Sensor(sensor.name, float(black), float(white), cfa)
