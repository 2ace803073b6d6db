"""The sensors that a model was trained on, as its config records them."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from rawdet_hf.utils.errors import RawDetError, unknown_name

# RAWDet-7's, by the short names that its authors use, and by their cameras' EXIF models.
_OTHER_NAMES = {
    "PASCAL_RAW": ("praw", "NIKON D3200"), "RAW_NOD_NIKON": ("nikon", "NIKON D750"),
    "RAW_NOD_SONY": ("sony", "DSC-RX100M7"),
}  # fmt: skip


class Sensor(msgspec.Struct, omit_defaults=True):
    black_level: float | None = None  # None where its frames or its colours differ in it
    white_level: float | None = None
    cameras: list[str] = []  # EXIF models


def recorded_sensors(levels: Mapping[str, Iterable[tuple[float, ...]]], cameras: Mapping[str, str]) -> dict[str, Any]:
    """From the black levels and the white level of each sensor's frames, and the sensor of each camera."""
    sensors = {}
    for name, rows in sorted(levels.items()):
        blacks, whites = {black for row in rows for black in row[:-1]}, {row[-1] for row in rows}
        own = sorted(camera for camera, sensor in cameras.items() if sensor == name)
        sensors[name] = Sensor(only(blacks), only(whites), own)
    return msgspec.to_builtins(sensors)


def sensors_of(config: Any) -> dict[str, Sensor]:
    """Also those that only have a γ, as in an imported model."""
    recorded = msgspec.convert(config.sensors or {}, dict[str, Sensor])
    return {name: Sensor() for name in (config.quantizer or {}).get("sensors", ())} | recorded


def sensor_named(name: str, sensors: Mapping[str, Sensor]) -> str:
    """By its own name, its short one or its camera's."""
    names = _names(sensors)
    if not names:
        raise RawDetError("this model records no sensors by name; leave out --sensor")
    if name.casefold() not in names:
        raise unknown_name("sensor", name, [known for known in sensors if known])
    return names[name.casefold()]


def sensor_of_camera(camera: str | None, sensors: Mapping[str, Sensor]) -> str | None:
    return _names(sensors).get(camera.casefold()) if camera else None


def only(values: set[Any]) -> Any:
    return next(iter(values)) if len(values) == 1 else None


def _names(sensors: Mapping[str, Sensor]) -> dict[str, str]:
    others = {
        other: name for name, sensor in sensors.items() for other in (*_OTHER_NAMES.get(name, ()), *sensor.cameras)
    }
    return {other.casefold(): name for other, name in (others | {name: name for name in sensors if name}).items()}
