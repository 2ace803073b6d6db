"""The dataset card. Its header is what makes `load_dataset` work on the folder."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData

from rawdet_hf.data.storage.descriptions import card_configs
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.hub import cards
from rawdet_hf.utils.files import write_file


def default_config(configs: tuple[str, ...]) -> str:
    """`log-4bit`, or else the config that is most like it."""
    return min(configs, key=lambda name: (name != "log-4bit", name in ("raw", "srgb"), name != "raw"))


def write_dataset_card(folder: Path, info: DatasetInfo) -> None:
    file = folder / cards.CARD_FILE
    write_file(file, renewed_card(file.read_bytes() if file.is_file() else b"", info, card_configs(folder)))


def renewed_card(before: bytes, info: DatasetInfo, added: Sequence[dict[str, Any]]) -> bytes:
    """Of a card that was edited, only the list of configs is renewed."""
    if not cards.is_edited(before):
        return cards.sealed(str(dataset_card(info, added)))
    card = DatasetCard(before.decode("utf-8-sig").replace("\r\n", "\n"))
    card.data["configs"] = [*_configs(info), *added]
    return str(card).encode()


def dataset_card(info: DatasetInfo, added: Sequence[dict[str, Any]] = ()) -> DatasetCard:
    """`added` are the header's entries for configs that `prepare` did not write."""
    source = cards.PUBLISHED.get(info.origin)
    title = f"RAW frames in {source.name}'s layout" if source else "RAW frames with boxes"
    metadata = DatasetCardData(
        pretty_name=title,
        license=source.licence if source else "unknown",
        annotations_creators=["machine-generated"] if info.origin == "rawdet7" or info.labelling_models else None,
        task_categories=["object-detection"],
        tags=["raw", "rawdet-hf"],
        configs=[*_configs(info), *added],
    )
    text = cards.card_text(
        "dataset_card.md.jinja",
        title=title,
        info=info,
        added=added,
        source=source,
        default=default_config(info.configs),
        gammas={name: _gammas(stored) for name, stored in info.quantizers.items()},
    )
    return DatasetCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}")


def _configs(info: DatasetInfo) -> list[dict[str, Any]]:
    return [
        {
            "config_name": name,
            "default": name == default_config(info.configs),
            "data_files": [{"split": split, "path": f"{name}/{split}-*.parquet"} for split in info.splits],
            # `datasets` keys its cache on this header and not on the files, so the header has to follow them.
            "description": f"build {info.config_hashes[name]}",
        }
        for name in info.configs
    ]


def _gammas(stored: dict[str, Any]) -> str:
    learned = [math.exp(value) for value in stored["log_gamma"] or ()]
    return ", ".join(f"{gamma:.4g}" for gamma in learned or [stored["settings"]["gamma"]] if gamma)
