"""Writing to a repository on the Hub: private by default, resumable, and with errors that say what to do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from tqdm import tqdm

from rawdet_hf.hub.connection import answer_of
from rawdet_hf.utils.errors import RawDetError, say

FILES_PER_COMMIT = 50  # larger commits risk the Hub's time limit
FREE_PRIVATE_BYTES = 100 * 10**9
Files = Mapping[str, Path | bytes]  # by their names in the repository


class Repository:
    def __init__(
        self,
        repo_id: str,
        kind: Literal["model", "dataset"] = "model",
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
    ) -> None:
        """Creates it if need be, and makes sure that it can be written. One that exists keeps its visibility."""
        self.id, self.kind, self.revision, self.create_pr = repo_id, kind, revision, create_pr
        if token is False or not (isinstance(token, str) or get_token()):
            raise RawDetError(f"cannot push to {repo_id}: there is no token; run `hf auth login`, or set HF_TOKEN")
        self._api = HfApi(token=token)
        with self._explained():
            created = self._api.create_repo(repo_id, repo_type=kind, private=private is not False, exist_ok=True)
            self.id, self.url = created.repo_id, str(created)
            if revision and not create_pr and not revision.startswith("refs/pr/"):
                self._api.create_branch(self.id, branch=revision, repo_type=kind, exist_ok=True)
            # `create_repo` accepts someone else's repository. Announcing a small file does not, and sends nothing.
            probe = CommitOperationAdd("README.md", b"\n")
            self._api.preupload_lfs_files(self.id, [probe], repo_type=kind, revision=revision, create_pr=create_pr)
            info: Any = self._api.repo_info(self.id, repo_type=kind, revision=revision, files_metadata=True)
        self.is_private = info.private
        self.files = {file.rfilename: file for file in info.siblings or []}
        if private and self.is_private is False:
            raise RawDetError(f"{self.id} exists and is public; make it private in its settings, or push elsewhere")

    def __str__(self) -> str:
        return f"{self.url} ({'private' if self.is_private else 'public'})"

    def read(self, name: str) -> bytes | None:
        if name not in self.files:
            return None
        with self._explained():
            path = self._api.hf_hub_download(self.id, name, repo_type=self.kind, revision=self.revision)
        return Path(path).read_bytes()

    def upload(self, files: Files, message: str, description: str | None = None, stale: Sequence[str] = ()) -> Any:
        """One commit. Files that match a `stale` pattern and are not among `files` are deleted in it."""
        self._state_size(files)
        return self._commit(files, self._left_over(files, stale), message, description)

    def upload_in_parts(
        self, folder: Path, parts: list[str], entry_points: Files, meanwhile: Files, message: str, stale: list[str]
    ) -> Any:
        """`parts` are files of `folder`. `entry_points`, which lead readers to them, go last.

        Until then they are withdrawn, so that nobody reads old and new mixed, and `meanwhile` stands in for them.
        """
        files = {**{name: folder / name for name in parts}, **entry_points}
        if len(parts) <= FILES_PER_COMMIT:
            return self.upload(files, message, stale=stale)
        self._state_size(files)
        if (withdrawn := [name for name in entry_points if name in self.files and name not in meanwhile]) or meanwhile:
            self._commit(meanwhile, withdrawn, f"{message} (files to follow)")
        with self._explained():  # it resumes, and sends nothing that has arrived
            self._api.upload_folder(repo_id=self.id, repo_type=self.kind, folder_path=folder, allow_patterns=parts)
        return self._commit(entry_points, self._left_over(files, stale), message)

    def _state_size(self, files: Files) -> None:
        size = sum(len(content) if isinstance(content, bytes) else content.stat().st_size for content in files.values())
        say(f"Pushing {tqdm.format_sizeof(size, 'B')} in {len(files):,} file{'s' * (len(files) != 1)} to {self}")
        if self.is_private and size > FREE_PRIVATE_BYTES:
            say("A free account holds 100 GB privately; --configs sends a part of a dataset")

    def _left_over(self, files: Files, stale: Sequence[str]) -> list[str]:
        return [name for name in self.files if name not in files and any(fnmatchcase(name, glob) for glob in stale)]

    def _commit(self, files: Files, deleted: Sequence[str], message: str, description: str | None = None) -> CommitInfo:
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        with self._explained():
            return self._api.create_commit(
                self.id,
                [*map(CommitOperationDelete, deleted), *additions],
                commit_message=message,
                commit_description=description,
                repo_type=self.kind,
                revision=self.revision,
                create_pr=self.create_pr,
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (errors.HTTPError, errors.HFValidationError, ConnectionError, RuntimeError) as error:
            # A failed transfer arrives wrapped in a RuntimeError.
            cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
            raise RawDetError(f"cannot push to {self.id}: {self._explain(cause)}") from error

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, errors.HFValidationError):
            return "that is not a repository's name; write one like you/my-model, in letters, digits, -, _ and ."
        if isinstance(error, errors.OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set; unset it"
        resume = "run the push again, which keeps what has arrived"
        if not isinstance(error, errors.HfHubHTTPError):
            return f"no answer from {self._api.endpoint} ({error}); check the connection and {resume}"
        status, answer = error.response.status_code, answer_of(error)
        if status == 401:
            return f"the Hub does not accept the token ({answer}); run `hf auth login` with a valid one"
        if status in (403, 404):
            return f"no permission to write there ({answer}); check the owner's name, and use a token with write access"
        return f"the Hub answered {answer}; put that right or wait, then {resume}"
