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
def hub(host="127.0.0.1", during=lambda: None, files=FILES):
    """`during` is called while the weights are on their way, and `seen` keeps what it returns."""
    state = SimpleNamespace(downloads=Counter(), seen=[], sizes={}, sent=Counter())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            if self.path.startswith(f"/api/models/{MODEL}"):
                sizes = {name: len(data) for name, data in files.items()} | state.sizes
                listed = [{"rfilename": name, "size": size} for name, size in sizes.items()]
                self.send(
                    200, json.dumps({"id": MODEL, "sha": COMMIT, "siblings": listed}).encode()
                )
            elif not self.path.startswith(f"/{MODEL}/"):
                code = "GatedRepo" if "gated" in self.path else "RepoNotFound"
                self.send(404, b"{}", **{"X-Error-Code": code})
            elif name not in files:
                self.send(404, b"{}", **{"X-Error-Code": "EntryNotFound"})
            elif part := self.headers["Range"]:
                state.sent[name] += len(start := files[name][: int(part.partition("-")[2]) + 1])
                self.send(206, start)
            elif self.command == "GET":
                state.downloads[name] += 1
                state.seen += [during()] if name == WEIGHTS else []
                state.sent[name] += len(files[name])
                self.send(200, files[name])
            else:
                self.send(200, files[name], ETag=hashlib.sha256(files[name]).hexdigest())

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
