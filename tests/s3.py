"""A real S3 server on loopback, and a proxy that delays each request."""

import json
import os
import secrets
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress

from pyarrow import fs

from melmill.common.storage import StoragePath
from tests.pipeline.support import free_port, run, save, wait_until

BUCKET = "corpus"
BUSY = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def has_server():
    return bool(shutil.which("weed"))


@contextmanager
def s3_server(folder):
    """Yields the environment in which a client finds it, and looks nowhere else."""
    key, secret, port = "melmill", secrets.token_hex(16), free_port()
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (config := folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = ports | {
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": config,
        "dir": folder,
        "ip": "127.0.0.1",
    }
    flags |= {"ip.bind": "127.0.0.1", "master.telemetry": "false", "volume.max": 50, "volume.minFreeSpace": 0}
    flags |= {
        "master.volumeSizeLimitMB": 1024,
        "master.electionTimeout": "200ms",
        "master.heartbeatInterval": "50ms",
    }
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}
    environment |= {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            wait_until(lambda: is_ready(environment))
            yield environment
        finally:
            server.kill()


def client(environment):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    keys = {
        "access_key": environment["AWS_ACCESS_KEY_ID"],
        "secret_key": environment["AWS_SECRET_ACCESS_KEY"],
    }
    where = {"endpoint_override": environment["AWS_ENDPOINT_URL"], "region": environment["AWS_REGION"]}
    return fs.S3FileSystem(**keys, **where, allow_bucket_creation=True)


def is_ready(environment):
    with suppress(OSError):
        (store := client(environment)).create_dir(BUCKET)
        with store.open_output_stream(f"{BUCKET}/ready") as file:
            file.write(b"yes")
        return True


def upload(environment, folder, prefix):
    fs.copy_files(
        str(folder), f"{BUCKET}/{prefix}", destination_filesystem=client(environment), use_threads=False
    )


@contextmanager
def proxy(endpoint, delay, fault=lambda head: None):
    """Yields its own endpoint, and a list that fills with the heads of the requests.

    Given such a head, `fault` may return "drop", "stall" or "busy", in place of the server's answer.
    """
    target, requests = ("127.0.0.1", int(endpoint.rpartition(":")[2])), []

    def pump(source, sink, watched):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if watched and data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    requests.append(head := data[:2000].partition(b"\r\n\r\n")[0].decode(errors="replace"))
                    time.sleep(delay)
                    if kind := fault(head):
                        time.sleep(4 * (kind == "stall"))
                        source.sendall(BUSY * (kind == "busy"))
                        source.shutdown(socket.SHUT_RDWR)
                        break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(target) as upstream:
                for side in upstream, self.request:
                    side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                (
                    back := threading.Thread(target=pump, args=(upstream, self.request, False), daemon=True)
                ).start()
                pump(self.request, upstream, True)
                back.join()

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()


class Remote:
    """A copy of a corpus in the bucket."""

    def __init__(self, server, corpus):
        self.server, self.corpus, self.prefix = server, corpus, f"a b+音/{uuid.uuid4().hex}"
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.manifest, self.out = f"{self.url}/audio/cuts.jsonl.gz", f"{self.url}/out"

    def upload(self):
        text = json.dumps(self.corpus.cuts).replace(str(self.corpus.audio), f"{self.url}/audio")
        save(self.corpus.audio / "cuts.jsonl.gz", json.loads(text.replace('"file"', '"url"')))
        upload(self.server, self.corpus.audio, f"{self.prefix}/audio")
        return self

    def run(self, **options):
        return run(self.manifest, self.out, **options)

    def shards(self):
        return [
            StoragePath(self.out) / "shards" / name for name in (StoragePath(self.out) / "shards").children()
        ]
