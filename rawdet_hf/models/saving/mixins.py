"""Saving a model so that it opens anywhere, and pushing it with nothing private in it."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import ModelCard, model_info
from safetensors.torch import save_file
from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING
from transformers.utils import CONFIG_NAME, IMAGE_PROCESSOR_NAME, SAFE_WEIGHTS_NAME, cached_file

from rawdet_hf.hub.cards import CARD_FILE, addressed_to, is_edited, sealed, unsealed
from rawdet_hf.hub.config import Provenance, is_local, without_paths
from rawdet_hf.hub.repository import Repository
from rawdet_hf.models.saving.card import write_model_card
from rawdet_hf.models.saving.provenance import current_provenance
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import naming_full_disk, read_json

# `trust_remote_code=True` imports these files. They hold no model code, so later releases can still open the folder.
MODEL_SHIM = '''"""Lets transformers find this model in the installed package rawdet-hf."""

import rawdet_hf
from transformers import CONFIG_MAPPING, MODEL_MAPPING

Config = CONFIG_MAPPING["{model_type}"]
Model = MODEL_MAPPING[Config]
'''
CLASSIFIER_SHIM = "Classifier = rawdet_hf.RawBackboneForImageClassification\n"
PROCESSOR_SHIM = '''"""Lets transformers find this processor in the installed package rawdet-hf."""

from rawdet_hf import RawDetImageProcessor
'''
MODEL_MODULE, PROCESSOR_MODULE = "modeling_rawdet", "image_processing_rawdet"
# Nothing else leaves a folder: not the checkpoint, the logs, the settings' paths, or any picture of the user's frames.
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
RESULT_FILES = ("metrics.json", "history.csv", "curves.png", "robustness.png")
MODEL_FILES = (CONFIG_NAME, IMAGE_PROCESSOR_NAME, f"{MODEL_MODULE}.py", f"{PROCESSOR_MODULE}.py", CARD_FILE)
_PUSH_ARGUMENTS = ("commit_message", "commit_description", "private", "token", "revision", "create_pr", "base_model")


class Publishable:
    """Goes before the transformers base class of a config, a model, a processor or a pipeline."""

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """transformers calls this on what a shim gave it, and would then copy our source into every saved folder."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        folder = Path(save_directory)
        if folder.is_file():
            raise RawDetError(f"{folder} is a file; name a folder to save into")
        if not kwargs.pop("push_to_hub", False):
            with naming_full_disk(folder):
                return self._save(folder, *args, **kwargs)
        repo_id = kwargs.pop("repo_id", folder.resolve().name)
        push_arguments = {name: kwargs.pop(name) for name in _PUSH_ARGUMENTS if name in kwargs}
        saved = self._save(folder, *args, **kwargs)
        self.push_to_hub(repo_id, **push_arguments)
        return saved

    def push_to_hub(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str | None = "50GB",
        tags: Sequence[str] | None = None,
        base_model: str | None = None,
    ) -> Any:
        """As in transformers, but a new repository is private unless `private=False`.

        `base_model` is the Hub id of a frozen model's detector, where that was loaded from a folder.
        """
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            files = public_files(Path(folder), base_model, tags or ())
            repository = Repository(repo_id, private=private, token=token, revision=revision, create_pr=create_pr)
            source = getattr(self, "name_or_path", "")
            if source and IMAGE_PROCESSOR_NAME not in {**files, **repository.files}:
                files |= _processor_files(source, token)  # a model is of no use without one
            message = commit_message or f"Upload {type(self).__name__}"
            return upload_model(repository, files, message, commit_description)

    def _save(self, folder: Path, *args: Any, **kwargs: Any) -> Any:
        return super().save_pretrained(str(folder), *args, **kwargs)  # type: ignore[misc]


class PublishableModel(Publishable):
    def _save(self: Any, folder: Path, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        current_provenance(self)
        self.config.auto_map = {"AutoConfig": f"{MODEL_MODULE}.Config", "AutoModel": f"{MODEL_MODULE}.Model"}
        if type(self.config) in MODEL_FOR_OBJECT_DETECTION_MAPPING:
            self.config.auto_map["AutoModelForObjectDetection"] = f"{MODEL_MODULE}.Model"
        if is_classifier := type(self).__name__.endswith("ForImageClassification"):
            self.config.auto_map["AutoModelForImageClassification"] = f"{MODEL_MODULE}.Classifier"
        super()._save(folder, is_main_process, *args, **kwargs)
        if is_main_process:
            if not self.state_dict():  # a frozen detector behind a fixed curve; transformers then writes no file
                save_file({}, folder / SAFE_WEIGHTS_NAME, {"format": "pt"})
            shim = MODEL_SHIM.format(model_type=type(self.config).model_type) + CLASSIFIER_SHIM * is_classifier
            (folder / f"{MODEL_MODULE}.py").write_text(shim, encoding="utf-8")
            for file in (file for pattern in WEIGHT_FILES for file in folder.glob(pattern)):
                shutil.copymode(folder / CONFIG_NAME, file)  # safetensors makes its files private
            write_model_card(self, folder)


class PublishableProcessor(Publishable):
    def _save(self: Any, folder: Path, *args: Any, **kwargs: Any) -> list[str]:
        self.auto_map = {"AutoImageProcessor": f"{PROCESSOR_MODULE}.RawDetImageProcessor"}
        saved = super()._save(folder, *args, **kwargs)
        (folder / f"{PROCESSOR_MODULE}.py").write_text(PROCESSOR_SHIM, encoding="utf-8")
        return saved


def as_bytes(content: Path | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.read_bytes()


def public_files(folder: Path, base_model: str | None = None, tags: Sequence[str] = ()) -> dict[str, Path | bytes]:
    """What of a model's folder may be uploaded."""
    patterns = (*MODEL_FILES, *WEIGHT_FILES, *RESULT_FILES)
    files: dict[str, Path | bytes] = {path.name: path for pattern in patterns for path in sorted(folder.glob(pattern))}
    if "metrics.json" in files:
        metrics = read_json(folder / "metrics.json", dict)
        metrics.get("settings", {}).pop("model", None)  # `evaluate` records it as typed
        files["metrics.json"] = _json_bytes(without_paths(metrics))
    config = read_json(folder / CONFIG_NAME, dict) if CONFIG_NAME in files else {}
    if config.get("teacher") and is_local(config["teacher"]):
        files[CONFIG_NAME] = _json_bytes(config | {"teacher": without_paths(config["teacher"])})
    if base_model and "base_model" not in config:
        raise RawDetError("only a frozen model has a base model to name; leave out --base-model")
    if base_model:
        files[CONFIG_NAME] = _json_bytes(config | {"base_model": base_model, "base_revision": _revision(base_model)})
    else:
        check_base_is_public(config)
    if CARD_FILE in files:
        files[CARD_FILE] = _amended((folder / CARD_FILE).read_bytes(), base_model, tags)
    return files


def upload_model(
    repository: Repository, files: dict[str, Path | bytes], message: str, description: str | None = None
) -> Any:
    """Takes `public_files`. The files of the weights that were there before go; a card edited on the Hub stays."""
    files, stale = dict(files), []
    if isinstance(card := files.pop(CARD_FILE, None), bytes) and (
        is_edited(card) or not is_edited(repository.read(CARD_FILE) or b"")
    ):
        files[CARD_FILE] = addressed_to(card, repository.id)
    if any(name.endswith(".safetensors") for name in files):
        ours = Provenance.of(json.loads(as_bytes(files[CONFIG_NAME]))).checksum
        theirs = Provenance.of(json.loads(repository.read(CONFIG_NAME) or b"{}")).checksum
        stale = [*WEIGHT_FILES, *(RESULT_FILES if theirs and theirs != ours else ())]
    return repository.upload(files, message, description, stale)


def check_base_is_public(config: dict[str, Any]) -> None:
    if "base_model" in config and not config.get("base_revision") and is_local(config["base_model"]):
        raise RawDetError(
            f"this frozen model's detector is the local folder {config['base_model']}, which nobody else can open; "
            "put that on the Hub, and name it with `rawdet push FOLDER REPO_ID --base-model ID` or base_model="
        )


def _revision(base_model: str) -> str | None:
    check_base_is_public({"base_model": base_model})
    try:
        return model_info(base_model).sha
    except Exception as error:  # the HTTP library, and so its errors, differ between releases of huggingface_hub
        raise RawDetError(
            f"the Hub gave no model {base_model} ({type(error).__name__}); check --base-model and the connection"
        ) from None


def _amended(content: bytes, base_model: str | None, tags: Sequence[str]) -> bytes:
    if not base_model and not tags:
        return content
    card = ModelCard(unsealed(content))
    card.data["tags"] = list(dict.fromkeys([*(card.data.get("tags") or []), *tags]))
    if base_model:
        card.data["base_model"], card.data["base_model_relation"] = base_model, "adapter"
    return str(card).encode() if is_edited(content) else sealed(str(card))


def _processor_files(source: str, token: bool | str | None) -> dict[str, Path | bytes]:
    """Those of the folder or repository that a model was loaded from, if it is still there and has any."""
    try:
        path = cached_file(source, IMAGE_PROCESSOR_NAME, token=token)
    except OSError:
        path = None
    return {IMAGE_PROCESSOR_NAME: Path(path), f"{PROCESSOR_MODULE}.py": PROCESSOR_SHIM.encode()} if path else {}


def _json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
