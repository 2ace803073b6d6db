"""Pushing a model's folder, with only those scores that are still its own."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForImageClassification
from transformers.utils import CONFIG_NAME

from rawdet_hf.hub.cards import CARD_FILE, is_edited
from rawdet_hf.hub.config import Provenance
from rawdet_hf.hub.repository import Repository
from rawdet_hf.hub.staleness import has_other_processor
from rawdet_hf.models.base import load_every_weight
from rawdet_hf.models.loading import naming_damage, read_config
from rawdet_hf.models.saving.mixins import RESULT_FILES, as_bytes, public_files, upload_model
from rawdet_hf.models.saving.provenance import current_provenance, is_outdated
from rawdet_hf.utils.errors import RawDetError, say
from rawdet_hf.utils.files import read_json


def push_model_folder(folder: Path, repo_id: str, private: bool | None, base_model: str | None = None) -> Repository:
    files = public_files(folder, base_model)
    if CONFIG_NAME not in files or not any(name.endswith(".safetensors") for name in files):
        raise RawDetError(f"{folder} holds no model and no prepared dataset; if its run was stopped, run that again")
    if not str(read_json(folder / CONFIG_NAME, dict).get("model_type")).startswith("rawdet"):
        raise RawDetError(f"{folder} is not a model of rawdet-hf; upload it with `hf upload`")
    repository = Repository(repo_id, private=private)
    upload_model(repository, _without_stale_scores(files, folder, base_model), "Upload model")
    return repository


def _without_stale_scores(
    files: dict[str, Path | bytes], folder: Path, base_model: str | None
) -> dict[str, Path | bytes]:
    """For a run whose config was edited, or whose model was saved over, after it was scored."""
    config, metrics = read_config(folder), files.get("metrics.json", b"{}")
    with naming_damage(folder):
        weights = {name: value for file in folder.glob("model*.safetensors") for name, value in load_file(file).items()}
    provenance = Provenance.of(vars(config))
    is_resized = has_other_processor(folder, provenance)
    if is_resized or is_outdated(weights, config):  # or its file leaves out tied weights, which only loading tells
        is_classifier = any(name.endswith("ForImageClassification") for name in config.architectures or ())
        model = load_every_weight(AutoModelForImageClassification if is_classifier else AutoModel, folder)
        if current_provenance(model).checksum and not is_resized:
            return files
        model.config.provenance = {"datasets": provenance.datasets}
        say(f"{folder} has changed since it was scored, so its scores stay out")
        with TemporaryDirectory() as renewed:
            model.save_pretrained(renewed)
            fresh = public_files(Path(renewed), base_model)
            names = [CONFIG_NAME] + [CARD_FILE] * (not is_edited(as_bytes(files.get(CARD_FILE, b""))))
            files = files | {name: as_bytes(fresh[name]) for name in names}
    elif provenance.checksum or "recipe" not in json.loads(as_bytes(metrics)).get("settings", {}):
        return files
    return {name: content for name, content in files.items() if name not in RESULT_FILES}
