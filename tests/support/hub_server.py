"""As much of the Hub's HTTP interface as the real clients need, on 127.0.0.1."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support import hub_rules as rules

TOKEN, READ_TOKEN = "hf_a_token_for_tests", "hf_a_token_that_only_reads"


@dataclass
class Repository:
    private: bool = False
    downloads: int = 0
    branches: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr((len(self.commits), sorted(files.items()))).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def files(self, revision="main"):
        return self.commits[self.branches.get(revision, revision)]


class Hub(ThreadingHTTPServer):
    """`repositories` is keyed by "models/owner/name" and the like."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.refuse_uploads = {}, {}, False
        self.refuse_all_with = None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, key, files):
        self.repositories[key] = Repository()
        self.repositories[key].commit(files)

    def add_folder(self, key, folder):
        self.add(key, {file.name: file.read_bytes() for file in Path(folder).iterdir()})


class Refusal(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        name = r"[\w.-]+/[\w.-]+"
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": self.validate,
            rf"/api/\w+/{name}/xet-write-token/.+": self.xet_token,
            rf"/{name}\.git/info/lfs/objects/batch": self.lfs_batch,
            r"/lfs/(\w+)": self.lfs_put,
            rf"/api/(\w+/{name})/(preupload|commit|tree|branch|paths-info)/([^/]+)/?(.*)": self.api,
            rf"/api/(\w+/{name})(?:/revision/(.+))?": self.info,
            rf"/(datasets/|spaces/|)({name})/resolve/([^/]+)/(.+)": self.resolve,
        }
        try:
            if self.server.refuse_all_with:
                raise Refusal(self.server.refuse_all_with, "")
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, url.path):
                    return route(*(part and unquote(part) for part in match.groups()))
            raise Refusal(404, "EntryNotFound")
        except Refusal as refusal:
            status, code, *sha = refusal.args
            self.send(
                {"error": code}, status, {"X-Error-Code": code, "X-Repo-Commit": "".join(sha)}
            )

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def send(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            if value != "":
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def validate(self):
        errors = rules.card_errors(json.loads(self.body)["content"])
        self.send({"errors": [{"message": error} for error in errors]}, 400 if errors else 200)

    def xet_token(self):
        """There is no Xet store here, as behind a firewall that blocks it."""
        raise Refusal(400, "NoXet")

    def authorise(self):
        if self.headers.get("Authorization") == f"Bearer {READ_TOKEN}":
            raise Refusal(403, "Forbidden")
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Unauthorized")

    def find(self, key, revision):
        repository = self.server.repositories.get(key)
        signed_in = self.headers.get("Authorization") in (f"Bearer {TOKEN}", f"Bearer {READ_TOKEN}")
        # A private repository looks like a missing one to a stranger.
        if repository is None or (repository.private and not signed_in):
            raise Refusal(404 if signed_in else 401, "RepoNotFound")
        sha = repository.branches.get(revision, revision)
        if sha not in repository.commits:
            raise Refusal(404, "RevisionNotFound")
        return repository, sha

    def create(self):
        self.authorise()
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if not rules.matches(rules.REPOSITORY_NAME, asked["name"]):
            raise Refusal(400, "BadName")
        exists = f"models/{name}" in self.server.repositories
        if not exists:
            self.server.add(f"models/{name}", {".gitattributes": b"*.parquet filter=lfs"})
            private = asked.get("private") or asked.get("visibility") == "private"
            self.server.repositories[f"models/{name}"].private = private
        self.send({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def lfs_batch(self):
        self.authorise()
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}
        self.send({"transfer": "basic", "objects": objects})

    def lfs_put(self, oid):
        if self.server.refuse_uploads or hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, "UploadFailed")
        self.server.blobs[oid] = self.body
        self.send({})

    def info(self, key, revision):
        repository, sha = self.find(key, revision or "main")
        siblings = [{"rfilename": name} for name in repository.commits[sha]]
        about = {"id": key.partition("/")[2], "sha": sha, "private": repository.private}
        self.send(about | {"siblings": siblings, "tags": [], "downloads": repository.downloads})

    def api(self, key, action, revision, folder):
        repository, sha = self.find(key, "main" if action == "branch" else revision)
        files = dict(repository.commits[sha])
        if action in ("tree", "paths-info"):
            return self.send(self.listing(files, action, folder))
        self.authorise()
        if action == "branch":
            repository.branches.setdefault(revision, sha)
            return self.send({})
        if action == "preupload":
            listed = json.loads(self.body)["files"]
            for entry in listed:
                large = entry["path"].endswith((".parquet", ".safetensors"))
                large = large or rules.needs_lfs(entry["size"], base64.b64decode(entry["sample"]))
                entry |= {"uploadMode": "lfs" if large else "regular", "shouldIgnore": False}
            return self.send({"files": listed})
        header, *changes = map(json.loads, self.body.splitlines())
        if header["key"] != "header" or not header["value"]["summary"]:
            raise Refusal(400, "NoSummary")
        for change in changes:
            self.apply(change["key"], change["value"], files)
        as_pr, url = "create_pr" in self.query, f"{self.server.url}/{key.partition('/')[2]}"
        sha = repository.commit(files, "refs/pr/1" if as_pr else revision)
        pull = f"{url}/discussions/1" if as_pr else None
        self.send({"commitOid": sha, "commitUrl": f"{url}/commit/{sha}", "pullRequestUrl": pull})

    def apply(self, kind, value, files):
        path = value["path"]
        if not rules.path_is_allowed(path):
            raise Refusal(400, "BadPath")
        if kind == "deletedFile":
            if files.pop(path, None) is None:
                raise Refusal(404, "EntryNotFound")
        elif kind == "lfsFile":
            if value["oid"] not in self.server.blobs:
                raise Refusal(400, "NotUploaded")
            files[path] = self.server.blobs[value["oid"]]
        else:
            files[path] = data = base64.b64decode(value["content"])
            if rules.needs_lfs(len(data), data):
                raise Refusal(400, "NeedsLfs")
            if path == "README.md" and rules.card_errors(data.decode()):
                raise Refusal(400, "InvalidMetadata")

    def listing(self, files, action, folder):
        entries = {
            name: {"type": "file", "path": name, "size": len(data), "oid": blob_id(data)}
            for name, data in files.items()
        }
        for parent in {str(p) for name in files for p in PurePosixPath(name).parents} - {"."}:
            entries[parent] = {"type": "directory", "path": parent, "oid": "0" * 40}
        if action == "paths-info":
            return [entries[p] for p in parse_qs(self.body.decode())["paths"] if p in entries]
        if folder and folder not in entries:
            raise Refusal(404, "EntryNotFound")
        deep = self.query.get("recursive", [""])[0].lower() == "true"
        return [
            entry
            for name, entry in entries.items()
            if name.rpartition("/")[0] == folder
            or (deep and name.startswith(folder and f"{folder}/"))
        ]

    def resolve(self, kind, name, revision, path):
        repository, sha = self.find(f"{kind or 'models/'}{name}", revision)
        if path not in repository.commits[sha]:
            raise Refusal(404, "EntryNotFound", sha)
        data = repository.commits[sha][path]
        repository.downloads += rules.counts_as_download(path, repository.commits[sha])
        headers = {"ETag": f'"{blob_id(data)}"', "X-Repo-Commit": sha}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.send(data[int(span[1]) : int(span[2] or len(data)) + 1], 206, headers)
        self.send(data, 200, headers)


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
