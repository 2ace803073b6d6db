"""Pushing some or all configs of a prepared dataset, with a card and a rawdet.json for all that is then there."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from rawdet_hf.data.build.prepare import upgrade
from rawdet_hf.data.build.quantized import CURVES, MAX_BITS, UNQUANTIZED, config_name
from rawdet_hf.data.storage import descriptions
from rawdet_hf.data.storage.card import renewed_card
from rawdet_hf.data.storage.held import check_shards, shard_numbers
from rawdet_hf.data.storage.info import INFO_FILE, DatasetInfo, index_path, parse_info, shard_path, with_configs
from rawdet_hf.data.storage.store import open_store
from rawdet_hf.hub.cards import CARD_FILE, addressed_to
from rawdet_hf.hub.repository import Repository
from rawdet_hf.utils.errors import RawDetError, say
from rawdet_hf.utils.files import walk
from rawdet_hf.utils.locks import claimed

_NUMBER = "[0-9]" * 5
_CONFIGS = (*UNQUANTIZED, *(f"{curve}-{bits}bit" for curve in CURVES for bits in range(1, MAX_BITS + 1)))
Sources = Mapping[str, DatasetInfo]  # for each config, the dataset that it was prepared in


def push_dataset(folder: Path, repo_id: str, configs: Sequence[str], private: bool | None) -> Repository:
    info = open_store(folder).read_info()
    chosen = _chosen(folder, info, configs)
    with claimed(folder) if os.access(folder, os.W_OK) else nullcontext(), TemporaryDirectory() as copy:
        names = [name for config in info.configs if config in chosen for name in _shard_names(folder, info, config)]
        shards = check_shards(folder, names)
        if damaged := next((name for name in names if name not in shards or not shards[name].is_whole), None):
            raise RawDetError(f"{folder}: {damaged} is missing or damaged; run `rawdet prepare` again")
        if any(
            name.startswith("srgb/") and shard.labels and not shard.receipt.origins for name, shard in shards.items()
        ):
            say(f"Taking the metadata out of the pictures, in a copy under {Path(copy).parent}")
            folder = _upgraded_copy(folder, info, Path(copy, "dataset"))
        return _push(folder, repo_id, chosen, bool(configs), private)


def _upgraded_copy(folder: Path, info: DatasetInfo, copy: Path) -> Path:
    """Of links, but for the files that change. The user's folder stays as it is."""
    for file in walk(folder):
        if file.suffix == ".parquet":
            (link := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
    for name in (INFO_FILE, CARD_FILE):
        shutil.copyfile(folder / name, copy / name)
    upgrade(copy, info)
    return copy


def _push(folder: Path, repo_id: str, chosen: Sequence[str], is_part: bool, private: bool | None) -> Repository:
    store = open_store(folder)
    info, card = store.read_info(), bytes(store.read(CARD_FILE))
    sent = {config: info for config in info.configs if config in chosen}
    shards = [name for config in sent for name in _shard_names(folder, info, config)]
    entry_points = {name: bytes(store.read(name)) for config in sent for name in _index_names(info, config)}

    repository = Repository(repo_id, "dataset", private=private)
    theirs = _pushed_info(repository)
    held = _held(repository, folder, info, theirs) if theirs else {}
    listed = [] if theirs is None or _is_same_build(theirs, info) else theirs.configs
    kept = {config: source for config, source in held.items() if config not in sent and is_part}
    if not sent and not kept:
        raise RawDetError(f"{repository.id} lacks the frames that the descriptions are of; add srgb to --configs")
    if is_part and (others := [config for config in listed if config not in sent | kept]):
        raise RawDetError(
            f"{repository.id} holds {', '.join(others)} of another build than {folder}; push to another repository, "
            "prepare the configs in the folder that it came from, or leave out --configs to replace all that it holds"
        )
    folders = set() if is_part else {name.partition("/")[0] for name in repository.files}
    if gone := [config for config in _CONFIGS if config in folders and config not in sent | kept]:
        say(f"This deletes {', '.join(gone)} there, which this dataset does not have")

    def described(sources: Sources, captions: bytes | None) -> dict[str, bytes]:
        whole, added = with_configs(info, sources), [descriptions.card_config(captions)] if captions else []
        return {
            CARD_FILE: addressed_to(renewed_card(card, whole, added), repository.id),
            INFO_FILE: msgspec.json.format(msgspec.json.encode(whole), indent=1),
        }

    captions = repository.read(descriptions.SHARD)  # they name files and boxes, so they outlast a build
    intact = kept | {config: info for config in sent if config in held and _is_unchanged(config, held[config], info)}
    meanwhile = described(intact, captions) if intact else {}
    meanwhile |= {name: entry_points[name] for config in sent.keys() & intact for name in _index_names(info, config)}
    if descriptions.CONFIG in chosen:
        captions = entry_points[descriptions.SHARD] = bytes(store.read(descriptions.SHARD))
    entry_points |= described(sent | kept, captions)
    stale = [glob for config in (*sent, *gone) for glob in (f"{config}/*-{_NUMBER}.parquet", index_path(config, "*"))]
    repository.upload_in_parts(folder, shards, entry_points, meanwhile, f"Upload {info.name}", stale)
    return repository


def _chosen(folder: Path, info: DatasetInfo, typed: Sequence[str]) -> Sequence[str]:
    present = [*info.configs, *(entry["config_name"] for entry in descriptions.card_configs(folder))]
    names = [name for names in typed for name in names.split(",") if name]
    chosen = [name if name == descriptions.CONFIG else config_name(name) for name in names]
    if absent := [name for name in chosen if name not in present]:
        raise RawDetError(f"{folder} has no {absent[0]} config; give --configs some of {', '.join(present)}")
    return chosen or present


def _pushed_info(repository: Repository) -> DatasetInfo | None:
    content = repository.read(INFO_FILE)
    try:
        return None if content is None else parse_info(content, repository.id)
    except RawDetError:
        return None  # nothing vouches for its shards


def _is_same_build(theirs: DatasetInfo, ours: DatasetInfo) -> bool:
    """One config with equal rows proves it, but for srgb, which is the same whatever the size or the protocol."""
    return not _counts_hashes(theirs).isdisjoint(_counts_hashes(ours))


def _held(repository: Repository, folder: Path, info: DatasetInfo, theirs: DatasetInfo) -> Sources:
    """The configs that the repository has in full, and of the same build as `info`."""
    return {
        config: theirs
        for config in theirs.configs
        if _is_same_build(theirs, info) or _is_unchanged(config, theirs, info)
        if repository.files.keys() >= {*_shard_names(folder, info, config), *_index_names(info, config)}
    }


def _counts_hashes(info: DatasetInfo) -> set[str]:
    return {info.build_hash, *info.config_hashes.values()} - {info.config_hashes.get("srgb", "")}


def _is_unchanged(config: str, theirs: DatasetInfo, ours: DatasetInfo) -> bool:
    return theirs.config_hashes[config] == ours.config_hashes.get(config)


def _index_names(info: DatasetInfo, config: str) -> list[str]:
    return [index_path(config, split) for split in info.splits if config in UNQUANTIZED]


def _shard_names(folder: Path, info: DatasetInfo, config: str) -> list[str]:
    return [shard_path(config, split, number) for split in info.splits for number in shard_numbers(folder, info, split)]
