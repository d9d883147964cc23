"""A model hub with one model, which counts the downloads of its files."""

import hashlib
import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

MODEL, COMMIT = "scripted/model", "c0ffee".ljust(40, "0")
WEIGHTS = "model.safetensors"
FILES = {
    "config.json": b"{}",
    WEIGHTS: bytes(range(256)) * 4096,
    "pytorch_model.bin": b"the same again",
    "original/consolidated.pth": b"and again",
}


@contextmanager
def hub(host="127.0.0.1", during=lambda: None):
    """`during` is called while the weights are on their way, and `seen` keeps what it returns."""
    state = SimpleNamespace(downloads=Counter(), seen=[], sizes={})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            if self.path.startswith(f"/api/models/{MODEL}"):
                sizes = {name: len(data) for name, data in FILES.items()} | state.sizes
                files = [{"rfilename": name, "size": size} for name, size in sizes.items()]
                self.send(200, json.dumps({"id": MODEL, "sha": COMMIT, "siblings": files}).encode())
            elif not self.path.startswith(f"/{MODEL}/"):
                code = "GatedRepo" if "gated" in self.path else "RepoNotFound"
                self.send(404, b"{}", **{"X-Error-Code": code})
            elif self.command == "GET":
                state.downloads[name] += 1
                state.seen += [during()] if name == WEIGHTS else []
                self.send(200, FILES[name])
            else:
                self.send(200, FILES[name], ETag=hashlib.sha256(FILES[name]).hexdigest())

        do_HEAD = do_GET

        def send(self, status, body, **headers):
            self.send_response(status)
            for header in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        state.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
