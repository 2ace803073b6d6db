"""Calls to a model: counted first, made concurrently, and kept so that none is made twice."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL import Image
from tqdm.auto import tqdm

from rawdet_hf.tools.describe.replies import Reply
from rawdet_hf.utils.errors import RawDetError

MAX_FAILURES_IN_A_ROW = 8


class Request(NamedTuple):
    prompt: str
    picture: Image.Image | None
    is_crop: bool
    reply_tokens: int  # what a plain answer needs; an endpoint's model may also think, so it sets its own limit
    temperature: float | None  # None leaves it to the back end
    seed: int


class Backend(Protocol):
    name: str
    identity: str  # all that its replies depend on, apart from the request; never a key
    workers: int
    batch_size: int

    def answer(self, requests: Sequence[Request]) -> list[Reply]: ...


class Call(NamedTuple):
    prompt: str
    reply_tokens: int
    temperature: float | None
    fingerprint: str = ""  # stands for the picture, which is made only if the call is
    make_picture: Callable[[], Image.Image] | None = None
    is_crop: bool = False

    def key(self, backend: Backend) -> str:
        parts = [backend.identity, self.prompt, self.temperature, self.fingerprint]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def request(self, key: str) -> Request:
        picture = self.make_picture() if self.make_picture else None
        return Request(self.prompt, picture, self.is_crop, self.reply_tokens, self.temperature, int(key[:15], 16))


class Caller:
    """Refusals and cut-off replies were paid for, so they are kept too. Failed calls are left for the next run."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._storing = database, threading.Lock()
        self._replies = {
            key: Reply(json.loads(text), end) for key, text, end in database.execute("SELECT * FROM calls")
        }
        self.made = 0
        self.failures: dict[str, Reply] = {}

    def new(self, backend: Backend, calls: Iterable[Call]) -> dict[str, Call]:
        """The distinct calls that have not been made, by key."""
        keyed = ((call.key(backend), call) for call in calls)
        return {key: call for key, call in keyed if key not in self._replies and key not in self.failures}

    def reply(self, backend: Backend, call: Call) -> Reply:
        key = call.key(backend)
        return self._replies.get(key) or self.failures[key]

    def make(self, backend: Backend, calls: Iterable[Call], title: str) -> None:
        new = self.new(backend, calls)
        waiting = ((key, call.request(key)) for key, call in new.items())
        taking, stop = threading.Lock(), threading.Event()
        failed_in_a_row: list[Reply] = []

        def work() -> None:
            try:
                while not stop.is_set():
                    with taking:
                        batch = dict(islice(waiting, backend.batch_size))
                    if not batch:
                        return
                    self._store(dict(zip(batch, backend.answer(list(batch.values())), strict=True)), failed_in_a_row)
                    progress.update(len(batch))
            except BaseException:
                stop.set()
                raise

        progress = tqdm(total=len(new), desc=title, unit="call", disable=None)
        with progress, ThreadPoolExecutor(backend.workers) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(backend.workers)]:
                    worker.result()
            finally:
                stop.set()  # after Ctrl-C, the calls under way are still awaited and kept

    def _store(self, replies: dict[str, Reply], failed_in_a_row: list[Reply]) -> None:
        with self._storing, self._database:
            for key, reply in replies.items():
                if reply.ending == "failed":
                    self.failures[key] = reply
                    failed_in_a_row.append(reply)
                else:
                    self._replies[key] = reply
                    self._database.execute(
                        "INSERT INTO calls VALUES (?, ?, ?)", (key, json.dumps(reply.text), reply.ending)
                    )
                    self.made += 1
                    failed_in_a_row.clear()
            failures = failed_in_a_row.copy()
        if len(failures) >= MAX_FAILURES_IN_A_ROW:
            raise RawDetError(
                f"{MAX_FAILURES_IN_A_ROW} calls in a row failed, the last with: {failures[-1].text}; "
                "the replies so far are kept, so run this again to resume"
            )


@contextmanager
def open_caller(path: Path) -> Iterator[Caller]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as database:
            # The lock lasts until the run ends, so a second run cannot pay for the same calls meanwhile.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, reply TEXT, ending TEXT); COMMIT;"
            )
            yield Caller(database)
    except sqlite3.DatabaseError as error:
        is_busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        remedy = "another `rawdet describe` is using it; wait until it ends" if is_busy else "choose another --out"
        raise RawDetError(f"{path}: {error}; {remedy}") from None
