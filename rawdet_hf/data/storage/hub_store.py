"""A prepared dataset on the Hub. Each file is fetched when it is first read, into huggingface_hub's cache."""

import os
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import uuid4

from huggingface_hub import HfFileSystem, errors, hf_hub_download
from huggingface_hub.file_download import are_symlinks_supported
from huggingface_hub.utils import WeakFileLock

from rawdet_hf.data.storage.info import INFO_FILE
from rawdet_hf.data.storage.store import Store
from rawdet_hf.hub.connection import may_pass, why_not_fetched
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import abandonment

RETRY_WAITS = (1, 2, 4, 8, 15, 30)  # the library's own retries last five seconds, and leave out a server's errors
_FAILURES = (errors.HTTPError, OSError, RuntimeError)
_CHECK = "check the name and `hf auth login`"


@dataclass(frozen=True)
class HubStore(Store):
    """`root` is the cache's snapshot of one commit, so a push during training cannot move the rows."""

    def remedy(self) -> str:
        return f"run `hf cache rm dataset/{self.name}`, and if that does not help, push the dataset again"

    def remedy_for_config(self, config: str, command: str) -> str:
        return f"add it with `rawdet push FOLDER {self.name} --configs {config}`"

    def _located(self, path: str) -> Path:
        link, waits = Path(self.root, path), iter(RETRY_WAITS)
        while not link.exists():
            try:
                self._fetch(path, link)
            except _FAILURES as error:
                if any(isinstance(cause, errors.RepositoryNotFoundError) for cause in (error, error.__cause__)):
                    _file_system.cache_clear()  # it would remember the refusal after a login
                    raise RawDetError(f"{self.name}: the Hub no longer gives this dataset; {_CHECK}") from None
                if isinstance(error, FileNotFoundError):
                    raise
                if not may_pass(error) or (wait := next(waits, None)) is None or abandonment().wait(wait):
                    cause = why_not_fetched(error) or f"{' '.join(str(error).split())}; put that right and try again"
                    raise RawDetError(f"{self.name}: cannot fetch {path}: {cause}") from None
        return link

    def _fetch(self, path: str, link: Path) -> None:
        """One request. `hf_hub_download` would make two, as it asks for each file's hash on its own."""
        snapshot = Path(self.root)
        hub, remote = _file_system(snapshot), f"datasets/{self.name}@{snapshot.name}/{path}"
        file, repository = hub.info(remote), snapshot.parents[1]
        blob = repository / "blobs" / (file["lfs"].sha256 if file["lfs"] else file["blob_id"])
        lock = repository.parent / ".locks" / repository.name / f"{blob.name}.lock"
        for folder in (link.parent, blob.parent, lock.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(lock):  # the library's own, which other threads, ranks and programs wait on
            if link.exists():
                return
            if not blob.exists():  # it does where an earlier commit held the same file
                _download(hub, remote, blob)
            link.unlink(missing_ok=True)  # if its blob was deleted
            if are_symlinks_supported(repository):
                link.symlink_to(os.path.relpath(blob, link.parent))
            else:
                blob.replace(link)


def open_on_hub(name: str) -> HubStore:
    """Without a connection, it is the commit that was opened last."""
    try:
        return HubStore(name, str(Path(hf_hub_download(name, INFO_FILE, repo_type="dataset")).parent))
    except errors.RemoteEntryNotFoundError:
        raise RawDetError(
            f"{name}: not a prepared dataset, as it has no {INFO_FILE}; if its push was stopped, run that again"
        ) from None
    except (*_FAILURES, errors.HFValidationError) as error:
        if cause := why_not_fetched(error):
            raise RawDetError(f"{name}: no such folder, and it cannot be fetched from the Hub: {cause}") from None
        raise RawDetError(
            f"{name}: no such folder, and the Hub gave no such dataset ({type(error).__name__}); {_CHECK}"
        ) from None


@cache
def _file_system(snapshot: Path) -> HfFileSystem:
    """One for all threads, each of which would otherwise list the commit's files again."""
    return HfFileSystem(skip_instance_cache=True)


def _download(hub: HfFileSystem, remote: str, blob: Path) -> None:
    if abandonment().is_set():
        raise CancelledError
    partial = blob.with_name(f"{blob.name}.{uuid4().hex[:8]}.incomplete")  # some clusters' disks ignore locks
    try:
        hub.get_file(remote, str(partial))
        partial.replace(blob)
    finally:
        partial.unlink(missing_ok=True)
