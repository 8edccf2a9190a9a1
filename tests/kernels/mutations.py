"""Feeds our own parsers and kernels seeded mutations of sound input. test_sanitizers.py runs it.

python -m tests.kernels.mutations LIBRARY ROUNDS
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.dataset import rows, thrift
from melmill.dataset.header import Header
from melmill.dataset.padding import Padding
from melmill.dataset.schema import ORIGIN, ROW_MEASURES
from melmill.dataset.shard import RECORD_NAMES, ShardWriter
from melmill_kernels.cpu import codecs, library, measure, polyphase
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.spec import Segment
from tests.kernels.options import FFT_SIZES, kaldi_definition, mel_definition
from tests.kernels.test_codecs import libflac, signals
from tests.kernels.test_parity import FINISHED
from tests.material import babble


def mutated(data, rng, near=0):
    """Half of the changes fall just after `near`, where a header is."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = int(near + rng.integers(24) if rng.random() < 0.5 else rng.integers(len(data) + 1))
        size = int(rng.choice([1, 1, 1, 2, 8, 200]))
        filling = [rng.bytes(size), bytes(size), b"\xff" * size, b"", rng.bytes(2 * size)][rng.integers(5)]
        data[at : at + size] = filling
    return bytes(data[: rng.integers(len(data) + 1)] if rng.random() < 0.1 else data)


def flac(rng, rounds):
    files = [
        (pcm[:9000], libflac(pcm[:9000], compression_level=level)) for pcm in signals() for level in (0, 1)
    ]
    for _ in range(rounds):
        pcm, data = files[rng.integers(len(files))]
        header = rng.choice([4, 18, data.index(b"\xff\xf8", 42), data.rindex(b"\xff\xf8")])
        if decoded := codecs.flac(mutated(data, rng, header), 10**6):
            # A wrong length may end it at a frame. A 16-bit checksum passes one change in 65,536.
            assert len(decoded.samples) <= len(pcm)


def delta(rng, rounds):
    for _ in range(rounds):
        dtype, bits = (np.int16, 16) if rng.random() < 0.5 else (np.int32, 27)
        limit = 2 ** int(rng.integers(bits))
        values = rng.integers(-limit, limit, rng.integers(1, 600)).astype(dtype)
        data = codecs.delta(values)
        assert (codecs.undelta(data, len(values), dtype) == values).all()
        codecs.undelta(mutated(data, rng), int(rng.choice([len(values), rng.integers(1, 600)])), dtype)


def shard(rng, rounds):
    """A row is read as it was written, or not at all. A footer is parsed, or refused."""
    header = Header({}, "compact", 1.0, 13, 16000, 0.01, "", Padding())
    values = rng.integers(-900, 900, (40, 13)).astype(np.int16)
    row = {"id": "a", "fingerprint": "0" * 32, "first_frame": 0, "origin": bytes(ORIGIN.itemsize)}
    with tempfile.TemporaryDirectory() as folder:
        with ShardWriter(StoragePath(folder) / "shards", "000001", header, {}) as writer:
            writer.add(
                row | dict.fromkeys([*ROW_MEASURES, "audio_hash", *RECORD_NAMES], 0),
                values,
                np.zeros((2, 13)),
            )
            written = writer.finish()
        address = rows.address_of(written.name, written.entries[0])
        content = (path := Path(folder, "shards", written.name)).read_bytes()
        footer = content[-8 - int.from_bytes(content[-8:-4], "little") : -8]
        for _ in range(rounds):
            path.write_bytes(mutated(content, rng, address.offset))
            with suppress(Damaged):
                assert (rows.read_stored(StoragePath(folder), header.layout, address) == values).all()
            with suppress(ValueError):
                thrift.ThriftReader(mutated(footer, rng)).struct()


def kernel(rng, rounds, native):
    """Signals that are shorter than a frame or a tile, and frames that lie over either end."""
    for number in range(rounds):
        definition = kaldi_definition(number) if number % 2 else mel_definition(int(rng.choice(FFT_SIZES)))
        spec = (FINISHED[number // 3 % len(FINISHED)] if number % 3 == 0 else definition).spec
        segments = []
        for length in 1, 2, *rng.integers(1, spec.length + 20 * spec.shift, 3):
            samples = babble(length, number)
            samples = (samples * 32768).astype(np.int16) if rng.random() < 0.5 else samples
            anywhere = Segment(
                samples, int(rng.integers(-2 * spec.length, length + 9)), 2 * int(rng.integers(10))
            )
            segments += [spec.whole(samples), anywhere]
            measure.levels(samples, spec.sampling_rate)
        values = CpuKernel(spec, native)(segments, float(rng.choice([0, 1 / 32])))
        assert len(measure.moments(values, [segment.kept // spec.stack for segment in segments]).sums) == len(
            segments
        )


def resampler(rng, rounds):
    from scipy.signal import resample_poly

    for before, after in (2, 1), (1, 2), (9, 10), (441, 320):
        copy = polyphase.measure(lambda x, a=after, b=before: resample_poly(x, a, b), before, after)
        for length in rng.integers(0, 3000, rounds) >> rng.integers(0, 10, rounds):
            assert len(copy(babble(length))) == -(-length * after // before)


if __name__ == "__main__":
    native = library.load(Path(sys.argv[1]))
    codecs.best = measure.best = polyphase.best = lambda: native
    count = int(sys.argv[2])
    generator = np.random.default_rng(count)
    flac(generator, 10 * count)
    delta(generator, 10 * count)
    shard(generator, count)
    kernel(generator, count // 5, native)
    resampler(generator, count // 5)
    print("done")
