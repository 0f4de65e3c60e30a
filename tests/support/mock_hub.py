"""A loopback mock of the Hugging Face Hub's API for model repositories."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import h5py
import pytest
from huggingface_hub import constants

TOKEN = "hf_mock_token_of_the_tests"


@dataclass
class Repository:
    private: bool = False
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files)).encode() + b"".join(self.files.values()))


@contextmanager
def serve_mock_hub(cache_directory):
    """Point the Hub client at a mock, and yield it. It has `repositories` and `requests`."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.repositories = {}
        server.requests = []
        patch.setenv("HF_ENDPOINT", server.url)
        patch.setenv("HF_TOKEN", TOKEN)
        # huggingface_hub reads the other variables only at import.
        overrides = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache_directory),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in overrides.items():
            patch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class HubRequestHandler(BaseHTTPRequestHandler):
    def handle_read(self):
        name, action, arguments = self._parse_path()
        repository = self.server.repositories.get(name)
        if repository is None or (repository.private and not self._is_authorized()):
            return self._send({}, 404, {"X-Error-Code": "RepoNotFound"})
        commit = repository.commit.hexdigest()
        if action == "resolve":
            content = repository.files.get("/".join(arguments[1:]))
            if content is None:
                return self._send({}, 404, {"X-Error-Code": "EntryNotFound"})
            etag = hashlib.sha1(content).hexdigest()
            return self._send(content, 200, {"X-Repo-Commit": commit, "ETag": etag})
        files = [
            {"type": "file", "path": path, "rfilename": path, "size": len(content)}
            | {"oid": hashlib.sha1(content).hexdigest()}
            for path, content in repository.files.items()
        ]
        info = {"id": name, "sha": commit, "private": repository.private, "siblings": files}
        return self._send(files if action == "tree" else info)

    def handle_write(self):
        name, action, _ = self._parse_path()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self._is_authorized():
            return self._send({"error": "Invalid token"}, 401)
        if name == "repos/create":
            return self._create_repository(json.loads(body))
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self._send({"files": [file | modes for file in json.loads(body)["files"]]})
        if action == "commit":
            return self._apply_commit(name, map(json.loads, body.splitlines()))
        return self._send({})  # the validation of a model card

    do_GET = do_HEAD = handle_read
    do_POST = handle_write

    def _create_repository(self, request):
        name = f"{request['organization']}/{request['name']}"
        status = 409 if name in self.server.repositories else 200
        is_private = request.get("visibility") == "private" or request.get("private", False)
        self.server.repositories.setdefault(name, Repository(is_private))
        self._send({"url": f"{self.server.url}/{name}"}, status)

    def _apply_commit(self, name, operations):
        repository = self.server.repositories[name]
        for operation in operations:
            value = operation["value"]
            if operation["key"] == "file":
                repository.files[value["path"]] = base64.b64decode(value["content"])
            elif operation["key"] == "deletedFile":
                del repository.files[value["path"]]
        commit = repository.commit.hexdigest()
        self._send({"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit})

    def _parse_path(self):
        """Record the request, and return its repository, its action and the rest of its path."""
        path = urlsplit(self.path).path
        self.server.requests.append((self.command, path))
        parts = path.removeprefix("/api").removeprefix("/models").split("/")[1:]
        return "/".join(parts[:2]), "".join(parts[2:3]), parts[3:]

    def _is_authorized(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def _send(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def update_json_entry(model_path, key, **values):
    """Set `values` in the JSON object that a model file stores at `key`."""
    with h5py.File(model_path, "r+") as file:
        stored = json.loads(file.pop(key)[()]) if key in file else {}
        file[key] = json.dumps(stored | values)
