"""Audio that another program writes: a manifest's shell command, or sph2pipe."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO

from melmill.audio.content import BLOCK_BYTES, Content, Heartbeat, LocalFile, path_of, spill
from melmill.common.errors import Reject
from melmill.common.sources import absolute_path
from melmill.common.storage import StoragePath

NOT_FOUND = 127  # The shell exits with this status if a program is not installed.


def run_command(
    command: str, root: StoragePath, heartbeat: Heartbeat, patience: float | None = None
) -> Content:
    """Gives up after `patience` seconds without output. In a worker, its supervisor does that."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=root.url if os.path.isdir(root.url) else "/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=patience is not None,
        )
        with process, spill(output_of(process, patience), heartbeat) as copy:
            status = process.wait()
            if status == NOT_FOUND:
                raise Reject("no_decoder", f"the command needs another program: {last_line(errors)}")
            if status:
                raise OSError(f"the command ended with status {status}: {last_line(errors)}")
            output = LocalFile(path_of(copy))
    output.path = f"/dev/fd/{output.descriptor}"
    return output


def output_of(process: subprocess.Popen, patience: float | None) -> Iterator[bytes]:
    assert process.stdout
    pipe = select.poll()
    pipe.register(process.stdout, select.POLLIN)
    while pipe.poll(patience and 1000 * patience):
        if not (block := os.read(process.stdout.fileno(), BLOCK_BYTES)):
            return
        yield block
    os.killpg(process.pid, signal.SIGKILL)
    raise Reject("timeout", f"the command wrote nothing for {patience:g} s")


def last_line(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 1000))
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


def files_in_command(command: str, root: StoragePath) -> list[str]:
    """Returns the words of a command that name files. A change to one of those changes the fingerprint."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return [path for word in words if os.path.isfile(path := absolute_path(word, root))]
    except ValueError:
        return []
