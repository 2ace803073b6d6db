"""A run, a model or a prepared dataset → a repository on the Hub."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import TYPE_CHECKING

from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.kinds import File, Several
from rawdet_hf.utils.options import Options, command, option

if TYPE_CHECKING:
    from rawdet_hf.hub.repository import Repository


@dataclass
class PushOptions(Options):
    """Upload a run, a model or a prepared dataset to the Hub. If it is interrupted, run it again."""

    folder: File = option(MISSING, "what train, pretrain, import or prepare wrote", positional=True, metavar="FOLDER")
    repo_id: str = option(MISSING, "such as you/rawdet7", positional=True, metavar="REPO_ID")
    _: KW_ONLY
    configs: Several[str] = option((), "send only these configs of a dataset (default: all)")
    private: bool | None = option(None, "a new repository is private unless --private=False; an old one stays as it is")
    base_model: str | None = option(None, "the Hub id of a frozen model's detector, if that was a folder", metavar="ID")


@command(PushOptions)
def push(options: PushOptions) -> "Repository":
    """Uploads what others need to load a folder, and nothing else.

    Args:
        folder: A run, a model or a prepared dataset.
        configs: Sends only these of a dataset. The repository keeps its other configs, if they hold the same frames.

    Returns:
        The repository, with its `id`, `url` and `is_private`.

    Example:
        >>> rawdet_hf.push("runs/retinanet", "you/retinanet")
    """
    from rawdet_hf.data.storage.store import INFO_FILE, UNFINISHED

    folder = options.folder
    if not folder.is_dir():
        raise RawDetError(f"{folder} is not a folder; name a run, a model or a prepared dataset")
    if (folder / INFO_FILE).is_file() or (folder / UNFINISHED).is_dir():
        if options.base_model:
            raise RawDetError(f"{folder} is a dataset, which has no base model; leave out --base-model")
        from rawdet_hf.tools.push.dataset import push_dataset

        repository = push_dataset(folder, options.repo_id, options.configs, options.private)
    else:
        if options.configs:
            raise RawDetError(f"{folder} is not a prepared dataset, so it has no configs; leave out --configs")
        from rawdet_hf.models.saving.folders import push_model_folder  # a dataset need not wait for transformers

        repository = push_model_folder(folder, options.repo_id, options.private, options.base_model)
    show(f"Pushed {folder} to {repository}")
    return repository
