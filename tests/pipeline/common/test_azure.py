"""A dataset on Azure's emulator, which has no hierarchical namespace, and so cannot rename."""

import base64
import gzip
import hmac
import os
import secrets
import shutil
import socket
import subprocess
from urllib.parse import quote, urlencode

import pytest
from pyarrow import fs

from melmill.common import storage
from melmill.common.storage import StoragePath
from tests.pipeline.support import contents, free_port, wait_until

pytestmark = pytest.mark.slow


def signed_query(key):
    """Returns a shared access signature for the whole account."""
    terms = {"sp": "rwdlacup", "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01", "sip": "", "spr": ""}
    terms["sv"] = "2019-12-12"
    signature = hmac.digest(key, "\n".join(["me", *terms.values(), ""]).encode(), "sha256")
    return {name: value for name, value in terms.items() if value} | {
        "sig": base64.b64encode(signature).decode()
    }


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def container(tmp_path):
    """Yields the host and a signed query."""
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite")
    key, port = secrets.token_bytes(32), free_port()
    host, encoded = f"127.0.0.1:{port}", base64.b64encode(key).decode()
    command = ["azurite-blob", "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"]
    command += ["--silent", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"me:{encoded}"}
    with subprocess.Popen(command, env=environment, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port))
            where = {f"{kind}_storage_authority": host for kind in ("blob", "dfs")}
            where |= {f"{kind}_storage_scheme": "http" for kind in ("blob", "dfs")}
            fs.AzureFileSystem("me", account_key=encoded, **where).create_dir("box")
            yield host, signed_query(key)
        finally:
            server.kill()


def test_a_run_and_a_rerun_publish_without_renaming(corpus, inline, container, monkeypatch):
    monkeypatch.setenv(storage.CHOSEN_ENDPOINTS, "[]")
    host, query = container
    url = f"abfs://me@{host}/box/out?enable_tls=false&{urlencode(query)}"
    for cuts in corpus.fill(4).cuts, corpus.cuts[1:]:
        corpus.cuts = cuts
        corpus.run(), corpus.run(output=url)
        assert contents(url) == contents(corpus.out)
    files = [name for name, info in StoragePath(url).children(recursive=True).items() if info.is_file]
    assert not [name for name in files if name.endswith(".tmp")]
    written = b"".join((StoragePath(url) / name).read() for name in files)
    written += gzip.decompress((StoragePath(url) / "cuts.jsonl.gz").read())
    assert quote(query["sig"], safe="").encode() not in written
