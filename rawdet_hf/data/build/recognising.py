"""Which of a source's frames the folder holds already, although files are moved, copied and deleted."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from rawdet_hf.data.build.builder import RawDatasetBuilder
from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.data.labels.types import Notes
from rawdet_hf.data.sources.base import Entry
from rawdet_hf.data.storage.codec import checksum
from rawdet_hf.data.storage.held import HeldFrame
from rawdet_hf.data.storage.rows import Row, decode_row
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import cores, prefetched


class Recogniser:
    def __init__(self, builder: RawDatasetBuilder, config: str) -> None:
        """`config` is the one whose pixels are compared."""
        self.builder, self.config, self.is_simulated = builder, config, bool(builder.source.simulation)

    def __call__(self, entries: list[Entry], frames: list[HeldFrame]) -> list[Entry]:
        """The entries of one split, each with its `held` frame if it has one. The surest signs come first."""
        entries, free, name = list(entries), dict.fromkeys(frames), self._name_of

        def pair(of_entry: Callable[[Entry], Hashable], of_frame: Callable[[HeldFrame], Hashable]) -> None:
            by_key = defaultdict(list)
            for frame in reversed(free):
                by_key[of_frame(frame)].append(frame)
            for position, entry in enumerate(entries):
                if not entry.held and (key := of_entry(entry)) and by_key.get(key):
                    entries[position] = self._as_held(entry, frame := by_key[key].pop())
                    del free[frame]

        def by_origin(part: str, is_there: bool, also: Callable[[Entry | HeldFrame], Hashable]) -> None:
            def key(frame: Entry | HeldFrame) -> Hashable:
                return frame.origin and (also(frame), getattr(frame.origin, part))

            pair(lambda entry: bool(entry.raw) == is_there and key(entry), key)

        by_origin("path", True, lambda _: None)
        by_origin("version", True, name)
        by_origin("labels", False, name)
        pair(
            lambda e: e.raw and (name(e), e.labels.file_name), lambda f: not f.origin and (name(f), f.labels.file_name)
        )

        # A namesake from another place must prove itself by its pixels.
        namesakes = {name(frame): frame for frame in free if self.config in frame.places}
        doubtful = [entry for entry in entries if entry.raw and not entry.held and name(entry) in namesakes]
        trials = (self._as_held(entry, namesakes[name(entry)]) for entry in doubtful)
        pixels = dict(zip((entry.raw for entry in doubtful), prefetched(self.decode, trials, cores()), strict=True))
        names = set(map(name, doubtful))
        pair(
            lambda entry: pixels.get(entry.raw) and (name(entry), pixels[entry.raw]),
            lambda frame: name(frame) in names and self.config in frame.places and (name(frame), self.stored(frame)),
        )
        for position, entry in enumerate(entries):
            is_no_frame = entry.raw in pixels and pixels[entry.raw] is None and namesakes[name(entry)] in free
            if is_no_frame and entry.raw and not namesakes[name(entry)].labels.file_name.endswith(entry.raw.suffix):
                entries[position] = replace(entry, raw=None, picture=entry.raw)  # it has outlived its RAW file
        pair(lambda entry: not entry.raw and name(entry), name)
        return entries

    def decode(self, entry: Entry) -> Hashable:
        """What stands for the pixels that its file gives now. None if it cannot be read."""
        try:
            get_sample = partial(self.builder.read_sample, entry, Notes())
            return pixels_of(self.builder.make_row(self.config, entry, get_sample, Notes()))
        except (RawDetError, OSError):
            return None

    def stored(self, frame: HeldFrame) -> Hashable:
        return pixels_of(frame.row(self.config))

    def _name_of(self, frame: Entry | HeldFrame) -> Hashable:
        """A simulation chooses its sensors later."""
        return as_path(frame.labels.file_name).stem.casefold(), None if self.is_simulated else frame.labels.sensor

    def _as_held(self, entry: Entry, frame: HeldFrame) -> Entry:
        sensor = (frame if self.is_simulated else entry).labels.sensor
        return replace(entry, labels=replace(entry.labels, file_name=frame.labels.file_name, sensor=sensor), held=frame)


def pixels_of(row: Row) -> Hashable:
    """Decoded, since compressors change."""
    frame = decode_row(row) if "planes" in row else read_picture(row["image"]["bytes"])
    return checksum(frame.planes.tobytes()), frame.planes.shape, tuple(frame.black_level), frame.white_level
