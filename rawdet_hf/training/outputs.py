"""What follows any training: the card, the report, and the push."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.hub.config import model_name, peek_config
from rawdet_hf.hub.provenance import Data, Provenance, is_local, without_paths
from rawdet_hf.hub.repository import Repository
from rawdet_hf.models.saving.card import write_model_card
from rawdet_hf.models.saving.mixins import check_base_is_public, push_model_folder
from rawdet_hf.models.saving.provenance import attach_provenance
from rawdet_hf.reports.run import History, plot_history, write_report
from rawdet_hf.training.run_folder import RunFolder
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import staged, write_json
from rawdet_hf.utils.kinds import Loaded
from rawdet_hf.utils.messages import show

_STARTING_POINTS = ("model", "backbone_weights", "teacher")  # the settings that may name weights


def describe_run(
    run: RunFolder,
    model: Any,
    options: Any,
    settings: Mapping[str, Any],
    history: History,
    metrics: Mapping[str, Any],
    frames: FrameDataset | None = None,
    test: FrameDataset | None = None,
    predictions: Sequence[Prediction] | None = None,
) -> None:
    """Writes README.md, curves.png and report.html beside the model that `run.write_model` saved."""
    starts = [settings[name] for name in _STARTING_POINTS if settings.get(name)]
    inherited = [name for start in starts for name in _datasets_behind(start)]
    data = _data(frames, options)
    provenance = Provenance(
        datasets=sorted({*inherited, data.name}),
        command="train" if hasattr(model, "detect") else "pretrain",
        base_model=_base_model(model, settings, starts),
        data=data,
        settings=without_paths({name: value for name, value in settings.items() if name != "training_data"}),
    )
    if (run.path / "best" / "config.json").is_file():  # it was scored on held-out frames, not on these
        _write_card(type(model).from_pretrained(run.path / "best"), provenance, run.path / "best")
    provenance.results = without_paths({name: value for name, value in metrics.items() if name != "precision_recall"})
    _write_card(model, provenance, run.path)
    plot_history(history, run.path / "curves.png")
    title = f"{run.path.resolve().name}: {model_name(model.config.to_dict())}"
    write_report(run.path / "report.html", title, without_paths(dict(settings)), history, metrics, test, predictions)


def end_run(run: RunFolder, metrics: Mapping[str, Any], accelerator: Accelerator) -> None:
    """Every process calls it, and returns once the folder is complete."""
    if accelerator.is_main_process:
        write_json(run.metrics_file, metrics)
        run.finish()
    accelerator.wait_for_everyone()
    for tracker in accelerator.trackers:
        tracker.finish()


@contextmanager
def pushing(options: Any) -> Iterator[None]:
    """--push-to-hub, after the block. What would stop the push is found before it."""
    if not options.push_to_hub or int(os.environ.get("RANK", 0)) > 0:
        yield
        return
    if getattr(options, "detector", None) == "frozen" and options.model:
        config = peek_config(options.model)
        name = options.model.model.name_or_path if isinstance(options.model, Loaded) else options.model
        check_base_is_public(config if str(config.get("model_type")).startswith("rawdet") else {"base_model": name})
    Repository(options.push_to_hub, private=options.private)
    yield
    try:
        show(f"Pushed to {push_model_folder(options.out, options.push_to_hub, options.private)}")
    except RawDetError as error:
        raise RawDetError(f"{error}. The model is safe: `rawdet push {options.out} REPO_ID` uploads it") from None


def _write_card(model: Any, provenance: Provenance, folder: Path) -> None:
    attach_provenance(model, provenance)
    with staged(folder / "config.json") as partial:
        model.config.to_json_file(partial)
    write_model_card(model, folder)


def _data(frames: FrameDataset | None, options: Any) -> Data:
    hub_id = options.data if _is_hub_id(str(options.data)) else None
    if frames is None:  # pre-training
        return Data("pictures", hub_id=hub_id)
    used = sorted({labels.sensor for labels in frames.labels if labels.sensor})
    return Data(
        name=frames.info.origin,
        frames=len(frames),
        hub_id=hub_id,
        sensors=used if options.sensors and len(used) < len(frames.info.sensors) else [],
        labels=options.labels.name if options.labels else None,
        labelling_models=without_paths(frames.info.labelling_models),
    )


def _base_model(model: Any, settings: Mapping[str, Any], starts: Sequence[str]) -> str | None:
    """The Hub id of the weights that training started from, if they have one."""
    if not starts or settings.get("start") == "random":
        return None
    is_default = starts[0] == "imagenet" and hasattr(model, "backbone")
    start = model.backbone.default_weights if is_default else starts[0]
    return start if start and _is_hub_id(start) else None


def _datasets_behind(start: str) -> list[str]:
    """Weights pass their terms on to what is trained from them."""
    has_config = isinstance(start, Loaded) or Path(start).is_dir() or _is_hub_id(start)
    return Provenance.of(peek_config(start)).datasets if has_config else []


def _is_hub_id(name: str) -> bool:
    return name.count("/") == 1 and not is_local(name)
