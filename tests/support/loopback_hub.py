"""A Hub on 127.0.0.1 that answers what huggingface_hub's client asks, and keeps its repositories in memory."""

import base64
import hashlib
import json
import os
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlparse
from uuid import uuid4

TOKEN, READ_TOKEN, USER = "hf_loopback_write", "hf_loopback_read", "you"
LARGE_SUFFIXES = (".safetensors", ".parquet", ".png")
API = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/(revision|tree|preupload|commit|paths-info)/([^/]+)/?(.*))?")
FILE = re.compile(r"/(?:(dataset)s/)?([^/]+/[^/]+?)(?:/(resolve)/([^/]+)/(.+)|\.git/info/lfs/objects/(batch))")


class Refusal(Exception):
    def __init__(self, status, message, code=None):
        self.answer = (
            status,
            {"error": message},
            {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}),
        )


@dataclass
class Repo:
    private: bool = False
    commits: list = field(default_factory=lambda: [{}])  # the files after each
    salt: str = field(default_factory=lambda: uuid4().hex)  # clients take equal hashes for equal files

    @property
    def files(self):
        return self.commits[-1]

    def at(self, revision):
        """A commit's hash and its files."""
        for number, files in reversed(list(enumerate(self.commits))):
            sha = hashlib.sha1(f"{self.salt} {number}".encode()).hexdigest()
            if revision in (None, "main", sha):
                return sha, files
        raise Refusal(404, "Invalid rev id", "RevisionNotFound")


class LoopbackHub(ThreadingHTTPServer):
    request_queue_size = 64  # many downloads begin at once

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs = {}, {}  # by (kind, id), and by SHA-256
        self.received, self.sent = [], []  # each request's body; the name and length of each download
        self.asked = []  # the method and the name of each request for a file
        self.trouble = lambda method, path: None  # may give a status to answer with, "drop", or "cut" for half a body
        self.uploads_left = None  # large files that are accepted before uploads fail

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, kind, repo_id, folder, private=False):
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        self.repos[kind, repo_id] = Repo(private, [files])

    def environment(self, home):
        """For a process that talks to this Hub and to nothing else."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        return kept | {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "DISABLE_SAFETENSORS_CONVERSION": "1",
            "PYTHONPATH": str(Path(__file__).with_name("loopback_site")),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def connect(self, patch, home):
        """Points this process at this Hub. The libraries read their variables on import, so those are not enough."""
        import datasets
        from huggingface_hub import HfFileSystem, constants, hf_api
        from transformers import dynamic_module_utils
        from transformers.utils import hub as transformers_hub

        look_up = socket.getaddrinfo

        def loopback_only(host, *others, **options):
            assert host in ("127.0.0.1", "localhost"), f"a test asked for {host}"
            return look_up(host, *others, **options)

        patch.setattr(socket, "getaddrinfo", loopback_only)
        for name, value in self.environment(home).items() - os.environ.items():
            patch.setenv(name, value)
        settings = {
            "ENDPOINT": self.endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        patch.setattr(hf_api.api, "endpoint", self.endpoint)
        patch.setattr(transformers_hub, "_hf_api", None, raising=False)
        patch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(home / "modules"))
        patch.setattr(datasets.config, "HF_ENDPOINT", self.endpoint)
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", home / "datasets")
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        patch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
        HfFileSystem.clear_instance_cache()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlparse(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(self.body)
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if (found := FILE.fullmatch(unquote(url.path))) and found[5]:
            self.server.asked.append((self.command, found[5]))
        trouble = self.server.trouble(self.command, url.path)
        if trouble == "drop":
            return
        try:
            if isinstance(trouble, int):
                raise Refusal(trouble, "Try again later")
            status, content, headers = self.route(unquote(url.path), parse_qs(url.query))
        except Refusal as refusal:
            status, content, headers = refusal.answer
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):  # the client may have given up
                self.wfile.write(content[: len(content) // 2] if trouble == "cut" else content)

    do_HEAD = do_POST = do_PUT = do_GET

    def route(self, path, query):
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            return self.create(json.loads(self.body))
        if path.startswith("/storage/"):
            return self.store(path.removeprefix("/storage/"))
        if found := API.fullmatch(path):
            kind, repo_id, action, revision, name = found.groups()
        elif found := FILE.fullmatch(path):
            kind, repo_id, action, revision, name = (
                found[1] or "model",
                found[2],
                found[3] or found[6],
                *found.group(4, 5),
            )
        else:
            raise Refusal(404, "Not found")
        repo = self.server.repos.get((kind, repo_id))
        if repo is None or (repo.private and self.token not in (TOKEN, READ_TOKEN)):
            raise Refusal(404, "Repository not found", "RepoNotFound")
        sha, files = repo.at(revision)
        if action in ("preupload", "batch", "commit"):
            self.check_writer(repo_id)
            return 200, getattr(self, action)(repo, repo_id), {}
        if action == "resolve":
            return self.resolve(sha, files, name)
        if action == "tree":
            return 200, tree(files, name, query.get("recursive", ["false"])[0].lower() == "true"), {}
        if action == "paths-info":
            wanted = parse_qs(self.body.decode())["paths"]
            return 200, [entry for entry in tree(files, "", True) if entry["path"] in wanted], {}
        siblings = [
            {"rfilename": entry["path"], "size": entry["size"], "blobId": entry["oid"], "lfs": entry.get("lfs")}
            for entry in tree(files, "", True)
            if entry["type"] == "file"
        ]
        return 200, {"id": repo_id, "sha": sha, "private": repo.private, "siblings": siblings}, {}

    def check_writer(self, repo_id):
        if self.token not in (TOKEN, READ_TOKEN):
            raise Refusal(401, "Invalid credentials in Authorization header")
        if self.token != TOKEN or not repo_id.startswith(f"{USER}/"):
            raise Refusal(403, "You don't have the rights to write here")

    def create(self, request):
        kind, repo_id = request.get("type") or "model", f"{request.get('organization') or USER}/{request['name']}"
        self.check_writer(repo_id)
        is_new = (kind, repo_id) not in self.server.repos
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repos.setdefault((kind, repo_id), Repo(private))
        return (
            200 if is_new else 409,
            {"url": f"{self.server.endpoint}/{'datasets/' * (kind == 'dataset')}{repo_id}"},
            {},
        )

    def preupload(self, repo, _):
        modes = []
        for name in (file["path"] for file in json.loads(self.body)["files"]):
            mode = {"path": name, "uploadMode": "lfs" if name.endswith(LARGE_SUFFIXES) else "regular"}
            modes.append(
                mode | {"shouldIgnore": False, "oid": etag(name, repo.files[name]) if name in repo.files else None}
            )
        return {"files": modes}

    def batch(self, *_):
        objects = json.loads(self.body)["objects"]
        for entry in objects:
            if entry["oid"] not in self.server.blobs:
                entry["actions"] = {"upload": {"href": f"{self.server.endpoint}/storage/{entry['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def store(self, oid):
        if self.server.uploads_left is not None:
            self.server.uploads_left -= 1
            if self.server.uploads_left < 0:
                raise Refusal(413, "Storage is full")
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, "Wrong checksum")
        self.server.blobs[oid] = self.body
        return 200, {}, {}

    def commit(self, repo, repo_id):
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        repo.commits.append(files)
        sha, _ = repo.at("main")
        return {"commitOid": sha, "commitUrl": f"{self.server.endpoint}/{repo_id}/commit/{sha}"}

    def resolve(self, sha, files, name):
        if name not in files:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        status, content, headers = 200, files[name], {"ETag": f'"{etag(name, files[name])}"', "X-Repo-Commit": sha}
        if "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            status, content = 206, content[int(first) : int(last) + 1 if last else None]
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(content) - 1}/{len(files[name])}"
        if self.command == "GET":
            self.server.sent.append((name, len(content)))
        return status, content, headers


def etag(name, content):
    """A large file goes by its SHA-256, and any other by git's hash of it."""
    if name.endswith(LARGE_SUFFIXES):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def tree(files, folder, recursive):
    prefix, entries = f"{folder}/" if folder else "", {}
    for name in (name for name in sorted(files) if name.startswith(prefix)):
        child, nested, _ = name.removeprefix(prefix).partition("/")
        if nested:
            entries[prefix + child] = {"type": "directory", "size": 0, "oid": "0" * 40}
        if recursive or not nested:
            oid, size = etag(name, files[name]), len(files[name])
            entries[name] = {"type": "file", "size": size, "oid": oid}
            if name.endswith(LARGE_SUFFIXES):
                entries[name]["lfs"] = {"oid": oid, "sha256": oid, "size": size, "pointerSize": 130}
    if folder and not entries:
        raise Refusal(404, "Entry not found", "EntryNotFound")
    return [{"path": name, **entry} for name, entry in entries.items()]
