"""A Hugging Face Hub on loopback, which can go silent or cut a download."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

API = re.compile(r"/api/(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)(?P<tree>/tree)?.*")
FILE = re.compile(r"/(?P<dataset>datasets/)?(?P<name>[^/]+/[^/]+)/resolve/[^/]+/(?P<file>.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories = {}
        self.asked = []  # every request's path
        self.downloaded = []  # the names of the files that were sent whole
        self.is_silent = False
        self.cut_file = None
        self.ended = threading.Event()

    def add(self, name, folder, kind="model"):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.repositories[kind, name] = {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def sha1(content):
    return hashlib.sha1(content).hexdigest()


def commit(files):
    return sha1(b"".join(files.values()))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        if hub.is_silent:
            hub.ended.wait()
        elif (api := API.fullmatch(path)) and (files := hub.repositories.get((api["kind"], api["name"]))):
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": sha1(data)} for name, data in files.items()
            ]
            info = {"id": api["name"], "sha": commit(files), "siblings": [{"rfilename": name} for name in files]}
            self.reply(200, json.dumps(tree if api["tree"] else info).encode())
        elif asked := FILE.fullmatch(path):
            self.send_file(hub.repositories["dataset" if asked["dataset"] else "model", asked["name"]], asked["file"])
        else:
            self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_file(self, files, name):
        if name not in files:
            self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
            return
        is_cut = name == self.server.cut_file
        if self.command == "GET" and not is_cut:
            self.server.downloaded.append(name)
        self.reply(200, files[name], {"X-Repo-Commit": commit(files), "ETag": f'"{sha1(files[name])}"'}, is_cut)

    def reply(self, status, body, headers=(), is_cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET" and not is_cut:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub(tmp_path, monkeypatch):
    """This process, and those that it starts, use it and an empty cache."""
    with MockHub() as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        cache = str(tmp_path / "hub cache")
        environment = {"HF_ENDPOINT": url, "HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        for name, value in (environment | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.ended.set()
            hub.shutdown()
