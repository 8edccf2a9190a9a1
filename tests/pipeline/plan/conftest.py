import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes files into the current folder, and has Python forget their modules."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files):
        for name, text in files.items():
            Path(name).write_text(text)
        for name in "mine", "helper":
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    write({})
    return write
