"""A run, a model or a prepared dataset → a repository on the Hub."""

from collections.abc import Sequence
from pathlib import Path

from rawdet_hf.data.storage.info import INFO_FILE
from rawdet_hf.data.storage.store import UNFINISHED
from rawdet_hf.hub.repository import Repository
from rawdet_hf.tools.push.dataset import push_dataset
from rawdet_hf.utils.errors import RawDetError


def push(
    folder: str | Path,
    repo_id: str,
    *,
    configs: str | Sequence[str] = (),
    private: bool | None = None,
    base_model: str | None = None,
) -> Repository:
    """Uploads what others need to load `folder`, and nothing else. A new repository is private unless `private=False`.

    Args:
        configs: Sends only these of a dataset. The repository keeps its other configs, if they hold the same frames.
        base_model: The Hub id of a frozen model's detector, where that was loaded from a folder.
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise RawDetError(f"{folder} is not a folder; name a run, a model or a prepared dataset")
    if (folder / INFO_FILE).is_file() or (folder / UNFINISHED).is_dir():
        if base_model:
            raise RawDetError(f"{folder} is a dataset, which has no base model; leave out --base-model")
        return push_dataset(folder, repo_id, [configs] if isinstance(configs, str) else configs, private)
    if configs:
        raise RawDetError(f"{folder} is not a prepared dataset, so it has no configs; leave out --configs")
    from rawdet_hf.models.saving.mixins import push_model_folder  # a dataset need not wait for transformers

    return push_model_folder(folder, repo_id, private, base_model)
