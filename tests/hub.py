"""A server on loopback that speaks the part of the Hugging Face Hub's protocol that reading needs."""

import hashlib
import http.server
import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if fault := hub.fault(path):
            limits = {"RateLimit": '"resolvers";r=0;t=3'}
            return self.answer(429, headers=limits) if fault == "limit" else self.connection.close()
        if found := re.fullmatch(r"/api/\w+/me/set/tree/main/?(.*)", path):
            return self.answer(200, json.dumps([*self.listing(found[1])]).encode())
        if path.startswith("/api/"):
            return self.answer(200, json.dumps({"id": "me/set", "sha": "0" * 40}).encode())
        if not (file := hub.folder / path.partition("/resolve/")[2].partition("/")[2]).is_file():
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        if self.command == "HEAD":
            about = {"ETag": hashlib.sha1(content).hexdigest(), "X-Repo-Commit": "0" * 40}
            return self.answer(200, headers=about | {"Content-Length": len(content)})
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(content)}")))
        body = content[first : last + 1]
        hub.sent += len(body)
        self.answer(206, body, {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(content)}"})

    do_HEAD = do_GET

    def listing(self, folder):
        is_recursive = "recursive=true" in self.path.lower()
        for path in sorted((self.server.folder / folder).glob("**/*" if is_recursive else "*")):
            content = path.read_bytes() if path.is_file() else b""
            name, oid = str(path.relative_to(self.server.folder)), hashlib.sha1(content).hexdigest()
            yield {
                "type": "file" if path.is_file() else "directory",
                "path": name,
                "size": len(content),
                "oid": oid,
            }

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def hub_server(folder):
    """Serves a folder as the dataset or model me/set. `fault(path)` may return "limit" or "drop"."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.folder, hub.requests, hub.sent, hub.token, hub.fault = folder, [], 0, None, lambda _: None
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
