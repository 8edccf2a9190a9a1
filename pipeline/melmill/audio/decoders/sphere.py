"""SPHERE files that are compressed with shorten, as in WSJ, Fisher and CALLHOME.

Shorten has neither checksums nor marks to find its place by, so a file counts only if it has exactly the
samples that its header states.
"""

import os
import re
import shlex
import shutil

import numpy as np

from melmill.audio.content import Content
from melmill.audio.decoders.base import Decoded, Decoder
from melmill.audio.decoders.sndfile import SndfileDecoder, Unknown
from melmill.audio.programs import run_command
from melmill.common.errors import Reject
from melmill.common.storage import StoragePath

HEADER_BYTES = 4096
LHOTSE_TOOLS = "~/.lhotse/tools/sph2pipe-2.5"


def header_field(content: Content, name: bytes) -> bytes:
    header = content.read_at(0, HEADER_BYTES).partition(b"end_head")[0]
    found = re.search(rb"(?m)^%s +-\w+ +(\S+)" % name, header)
    return found[1] if found else b""


def is_shortened(content: Content) -> bool:
    return b"shorten" in header_field(content, b"sample_coding")


def decode_shortened(content: Content) -> Decoded:
    if header_field(content, b"sample_coding").startswith(b"pcm"):
        from melmill.audio.decoders.pyav import PyavDecoder

        decoder: Decoder = PyavDecoder(content, "int16")
    else:
        decoder = with_sph2pipe(content)
    blocks = [decoder.read(1 << 20)]
    while len(blocks[-1]):
        blocks.append(decoder.read(1 << 20))
    samples = np.concatenate(blocks)
    stated = header_field(content, b"sample_count")
    if stated.isdigit() and int(stated) != len(samples):
        raise Reject("undecodable", f"it is damaged: it has {len(samples):,} samples of {int(stated):,}")
    return Decoded(samples, decoder.rate)


def with_sph2pipe(content: Content) -> Decoder:
    """No library decodes shorten's forms of mu-law."""
    program = shutil.which("sph2pipe") or shutil.which("sph2pipe", path=os.path.expanduser(LHOTSE_TOOLS))
    if not program:
        message = "shorten-compressed mu-law needs the program sph2pipe: run `lhotse install-sph2pipe`"
        raise Reject("no_decoder", message)
    # A copy that has no name is open in this process only.
    path = content.path.replace("/dev/fd/", f"/proc/{os.getpid()}/fd/")
    command = shlex.join([program, "-f", "wav", "-p", path])
    try:
        return SndfileDecoder(
            content.enter_context(run_command(command, StoragePath("/"), content.heartbeat))
        )
    except Unknown:
        raise Reject("undecodable", "sph2pipe gives no audio for it") from None
