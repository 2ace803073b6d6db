"""What follows any training: the card, the report, and the push."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.hub.config import (
    Data,
    Provenance,
    files_checksum,
    is_local,
    model_name,
    peek_config,
    peek_processor,
    without_paths,
)
from rawdet_hf.hub.repository import Repository
from rawdet_hf.hub.staleness import recorded_results
from rawdet_hf.models.saving.card import write_model_card
from rawdet_hf.models.saving.folders import push_model_folder
from rawdet_hf.models.saving.mixins import check_base_is_public
from rawdet_hf.models.saving.provenance import attach_provenance
from rawdet_hf.reports.run import History, history_figure, write_report
from rawdet_hf.training.recipes import RECORDS
from rawdet_hf.training.run_folder import STARTING_POINTS, RunFolder
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.files import write_file, write_json, write_picture
from rawdet_hf.utils.kinds import Loaded


def finish_run(
    run: RunFolder, model: Any, history: History, metrics: Any, accelerator: Accelerator, *shown: Any
) -> None:
    """Every process calls it, and returns once the folder is complete. `shown` are the frames of `_write_pages`."""
    accelerator.wait_for_everyone()  # until the model is written
    if metrics:
        metrics.setdefault("settings", {}).update(recipe=Path(run.options.recipe).name, steps=len(history) or None)
        accelerator.log({f"test/{k}": v for k, v in metrics.items() if isinstance(v, float)}, step=len(history))
        metrics["settings"]["weights_checksum"] = files_checksum(str(run.path))
    if accelerator.is_main_process:
        _write_pages(run, model, history, metrics, *shown)
        write_json(run.metrics_file, metrics)
        run.checkpoint_file.unlink(missing_ok=True)
    accelerator.wait_for_everyone()
    for tracker in accelerator.trackers:
        tracker.finish()


def _write_pages(
    run: RunFolder, model: Any, history: History, metrics: Any, frames: Any = None, scored: Any = None
) -> None:
    """README.md, curves.png and report.html, beside the model that `run.write_model` saved."""
    settings = run.settings
    starts = [settings[name] for name in STARTING_POINTS if settings.get(name)]
    inherited = [name for start in starts for name in _datasets_behind(start)]
    data = _data(frames, run.options)
    provenance = Provenance(
        datasets=sorted({*inherited, data.name}),
        command="train" if hasattr(model, "detect") else "pretrain",
        base_model=_base_model(model, settings, starts),
        data=data,
        bits_per_frame=run.bits_per_frame,
        processor=peek_processor(str(run.path)),
        settings=without_paths({name: value for name, value in settings.items() if name not in RECORDS}),
    )
    if (run.path / "best" / "config.json").is_file():  # it was scored on held-out frames, not on these
        _write_card(type(model).from_pretrained(run.path / "best"), provenance, run.path / "best")
    provenance.results = recorded_results(metrics)
    _write_card(model, provenance, run.path)
    if history:
        write_picture(run.path / "curves.png", history_figure(history), dpi=110)
    title = f"{run.path.resolve().name}: {model_name(model.config.to_dict())}"
    write_report(run.path / "report.html", title, without_paths(dict(settings)), history, metrics, scored)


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
    write_file(folder / "config.json", model.config.to_json_string())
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
        build=frames.info.build_hash,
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
