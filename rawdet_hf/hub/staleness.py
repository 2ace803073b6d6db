"""Whether the scores in a run's folder are still those of the model that it holds."""

from pathlib import Path
from typing import Any

from rawdet_hf.hub.config import Provenance, files_checksum, peek_config, peek_processor, without_paths


def recorded_results(metrics: dict[str, Any]) -> dict[str, Any]:
    return without_paths({name: value for name, value in metrics.items() if name != "precision_recall"})


def has_other_processor(folder: Path, provenance: Provenance) -> bool:
    now, then = peek_processor(str(folder)), provenance.processor or provenance.results.get("settings", {})
    return any(now[name] != then[name] for name in now.keys() & then.keys())


def are_scores_stale(folder: Path, metrics: dict[str, Any]) -> bool:
    """Whether a run's files have changed since it wrote `metrics`. It reads no weight as a tensor, and so is quick."""
    config = peek_config(str(folder))
    provenance = Provenance.of(config)
    weights = provenance.results.get("settings", {}).get("weights_checksum")
    return (
        provenance.results != recorded_results(metrics)
        or any(config.get(name, value) != value for name, value in provenance.fields.items())
        or has_other_processor(folder, provenance)
        or weights not in (None, files_checksum(str(folder)))
    )
