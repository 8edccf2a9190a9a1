import os
import shutil
import sys

import pytest

from tests import emulated_gpu, s3
from tests.material import ROOT
from tests.pipeline import support


@pytest.fixture
def inline(monkeypatch):
    """Runs do their units in this process, which saves the seconds that workers take to start."""
    support.without_processes(monkeypatch.setattr)


@pytest.fixture
def corpus(tmp_path):
    return support.Corpus(tmp_path)


@pytest.fixture(scope="module")
def cluster():
    """One embedded cluster for a module's tests. Runs join it, as they would a caller's."""
    from melmill.engine.ray.embedded import embedded

    with embedded():
        yield


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Gives this machine an emulated GPU, for the local executor. `card(...)` sets its faults."""
    for name, value in emulated_gpu.environment(tmp_path / "card.json").items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(emulated_gpu.FOLDER)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("melmill.engine.machine.count_device_files", lambda: 1)
    return emulated_gpu.configure


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. Gives its status, its stdout and its stderr."""
    from melmill.cli import main

    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built as `pip install git+...` builds it: from a copy that has only what git would keep."""
    source = tmp_path_factory.mktemp("source")
    listed = support.call(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT, check=True
    )
    for name in filter(lambda name: name and os.path.lexists(ROOT / name), listed.stdout.split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    support.call(sys.executable, "-m", "build", "--no-isolation", source, check=True)
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not s3.has_server():
        pytest.skip("needs seaweedfs")
    with s3.s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def remote(server, corpus, monkeypatch):
    for key, value in server.items():
        monkeypatch.setenv(key, value)
    return s3.Remote(server, corpus)
