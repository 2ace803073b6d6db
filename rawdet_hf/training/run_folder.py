"""A run's folder: its settings, its checkpoint while it lasts, and its model when it ends."""

import csv
import json
import pickle
from collections.abc import Mapping, Sequence
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
import yaml

from rawdet_hf.hub.config import files_checksum
from rawdet_hf.hub.staleness import are_scores_stale
from rawdet_hf.models.saving.provenance import weights_checksum
from rawdet_hf.training.recipes import RECORDS, read_recipe_file, recipe_text
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_same_settings, naming_full_disk, read_json, staged, write_csv, write_file
from rawdet_hf.utils.kinds import Loaded
from rawdet_hf.utils.locks import scratch

CHECKPOINT_FORMAT = 1
STARTING_POINTS = ("model", "backbone_weights", "teacher")  # the settings that may name weights


class RunFolder:
    def __init__(self, options: Any, recipe: type, training_data: str, pixels: Sequence[str] = ()) -> None:
        """Refuses a folder that holds anything but this same run. `recipe` is the options that define it.

        `pixels` are checksums of the training data, any one of which vouches for it.
        """
        self.path, self.options, self.settings = options.out, options, options.values_of(recipe)
        for name, value in self.settings.items():
            if isinstance(value, Loaded):  # it may have changed since it got its name
                self.settings[name] = Loaded(f"{value}, checksum {weights_checksum(value.model)}", value.model)
        starts = [files_checksum(self.settings.get(name)) for name in STARTING_POINTS]
        records = training_data, list(pixels), " ".join(filter(None, starts))
        self.settings |= dict(zip(RECORDS, records, strict=True))
        self.bits_per_frame: int | None = None  # of the training frames, once the model is known
        self.settings_file = self.path / "settings.yaml"
        self.checkpoint_file = self.path / "checkpoint.pt"
        self.metrics_file = self.path / "metrics.json"
        names = {entry.name for entry in self.path.glob("[!.]*")}
        stored = read_recipe_file(self.settings_file) if self.settings_file.exists() else {}
        if names and "training_data" not in stored:  # any project may have a settings.yaml
            raise RawDetError(f"{self.path} is not empty and holds no run; choose another --out")
        if names - {self.settings_file.name, "logs"}:  # or it stopped before it had anything to keep
            self._check_is_same(stored)
        self.is_trained = "config.json" in names and self.checkpoint_file.name not in names
        if "model.safetensors" in names and not names & {"config.json", self.checkpoint_file.name}:
            raise RawDetError(f"{self.path} holds trained weights without their config.json; choose another --out")
        if self.is_trained:
            self.settings["accumulation"] = stored.get("accumulation")

    def _check_is_same(self, stored: dict[str, Any]) -> None:
        wanted = yaml.safe_load(recipe_text(self.settings))
        pixels, weights = wanted.pop("training_pixels"), wanted.pop("starting_weights")
        remedy = f"give {self.settings_file} as the recipe, on the same data,"
        check_same_settings(self.path, "run", _lasting(stored), _lasting(wanted), remedy)
        remedy = "go back to those to resume it, or choose another --out"
        if stored.get("training_pixels") and not {*stored["training_pixels"]} & {*pixels}:
            raise RawDetError(
                f"{self.path} holds a run on other pixels or labels than {self.options.data} has now; {remedy}"
            )
        if weights and stored.get("starting_weights", weights) != weights:
            start = next(self.settings[name] for name in STARTING_POINTS if files_checksum(self.settings.get(name)))
            raise RawDetError(f"{self.path} holds a run that began from other weights than {start} has now; {remedy}")

    def scores_of(self, **checksums: str) -> dict[str, Any] | None:
        """Those that the run has written, if their settings hold these checksums."""
        try:
            metrics = read_json(self.metrics_file, dict)
        except RawDetError:
            return None
        if are_scores_stale(self.path, metrics):
            return None
        return metrics if checksums.items() <= metrics.get("settings", {}).items() else None

    def read_history(self) -> list[dict[str, float]]:
        try:
            with (self.path / "history.csv").open(encoding="utf-8-sig") as file:
                return [{name: json.loads(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
        except (OSError, ValueError, TypeError):
            return []

    def start(self) -> None:
        write_file(self.settings_file, recipe_text(self.settings))

    def read_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint_file.exists():
            return None
        try:
            with ZipFile(self.checkpoint_file) as archive:  # PyTorch writes each part's checksum, and never reads it
                if archive.testzip():
                    raise BadZipFile
            state = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, BadZipFile, ValueError):
            raise RawDetError(f"{self.checkpoint_file} is damaged; delete it to start the run again") from None
        if state["format"] > CHECKPOINT_FORMAT:
            raise RawDetError(f"{self.checkpoint_file} is from a later release; upgrade rawdet-hf")
        return state

    def write_checkpoint(self, state: Mapping[str, Any]) -> None:
        with staged(self.checkpoint_file) as partial, partial.open("wb") as file:
            torch.save({"format": CHECKPOINT_FORMAT, **state}, file)

    def write_model(self, model: Any, processor: Any, subfolder: str = "") -> None:
        """Each file appears whole, and config.json, which makes the folder a model, last."""
        target = self.path / subfolder
        target.mkdir(exist_ok=True)
        with naming_full_disk(target), scratch(self.path) as partial:
            model.save_pretrained(partial)
            processor.save_pretrained(partial)
            for file in sorted(partial.iterdir(), key=lambda file: file.name == "config.json"):
                file.replace(target / file.name)

    def write_history(self, history: Sequence[Mapping[str, float]]) -> None:
        columns = list({name: None for row in history for name in row})
        write_csv(self.path / "history.csv", [columns, *(map(row.get, columns) for row in history)])


def _lasting(settings: dict[str, Any]) -> dict[str, Any]:
    """Without those that only trade time for memory, and so may follow the device."""
    return {
        name: _lasting(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if name not in ("accumulation", "recompute_activations")
    }
