"""A run's folder: its settings, its checkpoint while it lasts, and its model when it ends."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from rawdet_hf.models.saving.provenance import weights_checksum
from rawdet_hf.training.recipes import read_recipe_file, recipe_text
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_same_settings, staged, write_csv, write_file
from rawdet_hf.utils.kinds import Loaded

CHECKPOINT_FORMAT = 1


class RunFolder:
    def __init__(self, options: Any, recipe: type, training_data: str) -> None:
        """Refuses a folder that holds anything but this same run. `recipe` is the options that define it."""
        self.path, self.settings = options.out, options.values_of(recipe) | {"training_data": training_data}
        for name, value in self.settings.items():
            if isinstance(value, Loaded):  # it may have changed since it got its name
                self.settings[name] = Loaded(f"{value}, checksum {weights_checksum(value.model)}", value.model)
        self.options = options
        self.settings_file = self.path / "settings.yaml"
        self.checkpoint_file = self.path / "checkpoint.pt"
        self.metrics_file = self.path / "metrics.json"
        names = {entry.name for entry in self.path.glob("[!.]*")}
        stored = read_recipe_file(self.settings_file) if self.settings_file.exists() else {}
        if names and "training_data" not in stored:  # any project may have a settings.yaml
            raise RawDetError(f"{self.path} is not empty and holds no run; choose another --out")
        if names - {self.settings_file.name, "logs"}:  # or it stopped before it had anything to keep
            check_same_settings(
                self.path, "run", _lasting(stored), _lasting(yaml.safe_load(recipe_text(self.settings)))
            )

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.exists() and not self.checkpoint_file.exists()

    def start(self) -> None:
        write_file(self.settings_file, recipe_text(self.settings))
        for leftover in self.path.glob(f".partial-*-{self.checkpoint_file.name}"):  # from a kill while saving
            leftover.unlink()

    def read_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint_file.exists():
            return None
        try:
            state = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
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
        with TemporaryDirectory(prefix=".partial-", dir=self.path) as partial:
            model.save_pretrained(partial)
            processor.save_pretrained(partial)
            for file in sorted(Path(partial).iterdir(), key=lambda file: file.name == "config.json"):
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
