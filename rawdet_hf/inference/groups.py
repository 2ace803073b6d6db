"""Which of a model's γs a user's frame gets."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from rawdet_hf.hub.sensors import sensor_named, sensor_of_camera, sensors_of
from rawdet_hf.inference.options import GroupOptions
from rawdet_hf.sensor.formats.identity import camera_of
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError


class Grouping:
    def __init__(self, model: Any, options: GroupOptions) -> None:
        self.gammas, self.sensors, self.time = model.quantizer.gammas(), sensors_of(model.config), options.time
        self.mode = model.quantizer.settings.gamma_mode if self.gammas else "single"
        for mode in ("sensor", "time"):
            if getattr(options, mode) and self.mode != mode:
                raise RawDetError(f"this model has no γ for each {mode}; leave out --{mode}")
        self.sensor = options.sensor and sensor_named(options.sensor, self.sensors)

    def __call__(self, frame: RawFrame, source: object) -> RawFrame:
        """`source` is what the frame was read from."""
        sensor = self.sensor or frame.sensor
        if not sensor and self.mode == "sensor" and isinstance(source, str | PathLike):
            sensor = sensor_of_camera(camera_of(Path(source)), self.sensors)
        return replace(frame, sensor=sensor, time_of_day=self.time or frame.time_of_day)

    def used(self, frame: RawFrame) -> tuple[str | None, float] | None:
        """The γ and its group, which is None for the mean. Nothing where there is no choice."""
        if self.mode == "single":
            return None
        wanted = str(frame.sensor if self.mode == "sensor" else frame.time_of_day).casefold()
        own = next((name for name in self.gammas if name.casefold() == wanted), None)
        return own, self.gammas[own] if own else geometric_mean(self.gammas.values())

    def in_words(self, group: str | None, gamma: float) -> str:
        if group:
            return f"Using the γ of {group}, {gamma:.3g}"
        remedy = f"--{self.mode} chooses from {', '.join(self.gammas)}"
        return f"Using the mean γ, {gamma:.3g}, where the {self.mode} is unknown; {remedy}"
