"""Upload a run, a model or a prepared dataset to the Hub. If it is interrupted, run it again."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: Path = option(MISSING, "what train, pretrain, import or prepare wrote", positional=True, metavar="FOLDER")
    repo_id: str = option(MISSING, "such as you/rawdet7", positional=True, metavar="REPO_ID")
    configs: tuple[str, ...] = option((), "send only these configs of a dataset (default: all)", metavar="NAME")
    private: bool | None = option(None, "a new repository is private unless --no-private; an old one stays as it is")
    base_model: str | None = option(None, "the Hub id of a frozen model's detector, if that was a folder", metavar="ID")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    from rawdet_hf.tools.push.run import push

    repository = push(
        options.folder, options.repo_id, configs=options.configs, private=options.private, base_model=options.base_model
    )
    print(f"Pushed {options.folder} to {repository}")
