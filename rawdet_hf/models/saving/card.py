"""A model's card, made from the model itself."""

import textwrap
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from rawdet_hf.hub.cards import CARD_FILE, PUBLISHED, card_text, is_edited, published_among, sealed
from rawdet_hf.hub.config import Provenance, is_local, model_name
from rawdet_hf.models.saving.provenance import current_provenance, saved_settings
from rawdet_hf.sensor.readouts import settled
from rawdet_hf.utils.files import write_file

NOT_FROM_A_CAMERA = {"simulated": "simulated RAW", "pictures": "simulated RAW", "scenes": "generated scenes"}


def write_model_card(model: Any, folder: Path) -> None:
    if not ((folder / CARD_FILE).is_file() and is_edited((folder / CARD_FILE).read_bytes())):
        write_file(folder / CARD_FILE, sealed(str(model_card(model))))


def model_card(model: Any) -> ModelCard:
    config, provenance = model.config.to_dict(), current_provenance(model)
    is_detector, sources = hasattr(model, "detect"), published_among(provenance.datasets)
    name, task = model_name(config), "object-detection" if is_detector else "image-feature-extraction"
    base = config.get("base_model") or provenance.base_model
    base = None if base is None or is_local(base) else base
    scores = {name: value for name, value in sorted(provenance.results.items()) if isinstance(value, float)}
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag=task,
        license=sources[0].licence if sources else "unknown",
        base_model=base,
        base_model_relation=base and ("adapter" if "base_model" in config else "finetune"),
        datasets=[provenance.data.hub_id] if provenance.data and provenance.data.hub_id else None,
        tags=["raw", "rawdet-hf"],
        model_name=name,
        eval_results=_eval_results(task, scores, provenance) or None,
    )
    text = card_text(
        "model_card.md.jinja",
        name=name,
        config=config,
        is_detector=is_detector,
        base=base,
        quantizer=saved_settings(model.config),
        readout=settled(provenance.processor).get("readout"),
        gammas=model.quantizer.gammas(),
        provenance=provenance,
        scores=scores,
        sources=sources,
        papers=PUBLISHED.values(),
        layout=PUBLISHED.get(provenance.data.name) if provenance.data else None,
        # Indented and not fenced, a block has no end that a setting's text could imitate.
        settings=textwrap.indent(yaml.safe_dump(provenance.settings, default_flow_style=None), "    "),
    )
    return ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}")


def _eval_results(task: str, scores: dict[str, float], provenance: Provenance) -> list[EvalResult]:
    """A folder in a dataset's layout may hold a part of it, or other frames, so the name claims only the layout."""
    data, results = provenance.data, provenance.results
    name = f"{PUBLISHED[data.name].name} layout" if data and data.name in PUBLISHED else "own data"
    name = NOT_FROM_A_CAMERA.get(data.name, name) if data else name
    return [
        EvalResult(
            task_type=task,
            dataset_type=(data and data.hub_id) or "local",
            dataset_name=f"{name}, {results['images']:,} frames" if "images" in results else name,
            dataset_split=results.get("settings", {}).get("split"),
            metric_type=metric,
            metric_value=round(value, 4),
        )
        for metric, value in scores.items()
    ]
