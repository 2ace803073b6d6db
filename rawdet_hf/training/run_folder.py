"""A run's folder: its settings, its checkpoint while it lasts, and its model when it ends."""

import csv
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
from rawdet_hf.utils.files import check_same_settings, staged
from rawdet_hf.utils.kinds import Loaded

CHECKPOINT_FORMAT = 1


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A loaded model may have changed since it got its name, so a run knows it by its weights."""
    loaded = {name: value for name, value in settings.items() if isinstance(value, Loaded)}
    return {**settings, **{n: Loaded(f"{v}, checksum {weights_checksum(v.model)}", v.model) for n, v in loaded.items()}}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_file = path / "settings.yaml"
        self.checkpoint_file = path / "checkpoint.pt"
        self.metrics_file = path / "metrics.json"

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.exists() and not self.checkpoint_file.exists()

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but this same run."""
        if not self.path.exists():
            return
        names = {entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")}
        stored = read_recipe_file(self.settings_file) if self.settings_file.exists() else {}
        if names and "training_data" not in stored:  # any project may have a settings.yaml
            raise RawDetError(f"{self.path} is not empty and holds no run; choose another --out")
        if names <= {self.settings_file.name, "logs"}:
            return  # it stopped before it had anything to keep
        check_same_settings(self.path, "run", _lasting(stored), _lasting(yaml.safe_load(recipe_text(settings))))

    def start(self, settings: Mapping[str, Any]) -> None:
        with staged(self.settings_file) as partial:
            partial.write_text(recipe_text(settings), encoding="utf-8")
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
        with staged(self.path / "history.csv") as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({name: None for row in history for name in row}))
            writer.writeheader()
            writer.writerows(history)

    def finish(self) -> None:
        self.checkpoint_file.unlink(missing_ok=True)


def _lasting(settings: dict[str, Any]) -> dict[str, Any]:
    """Without those that only trade time for memory, and so may follow the device."""
    return {
        name: _lasting(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if name not in ("accumulation", "recompute_activations")
    }
