"""`load_audio()` of 5 s from an hour of audio in a tar file, against the same from a plain file."""

import statistics
import tarfile
import time

import numpy as np
import soundfile
from lhotse import Recording

import melmill
from tests.long_recording import RATE, long_recording


def members(bench):
    (folder := bench.fresh("audio")).mkdir(parents=True)
    for kind in "flac", "wav":
        soundfile.write(path := folder / f"hour.{kind}", np.resize(long_recording(), 3600 * RATE), RATE)
        with tarfile.open(folder / f"{kind}.tar", "w") as archive:
            archive.add(path, path.name)
        bench.melmill(folder / f"{kind}.tar")
        recordings = {
            "tar": next(iter(melmill.open(bench.out("melmill")).cuts())).recording,
            "plain": Recording.from_file(path),
        }
        times = {name: [] for name in recordings}
        for offset in range(0, 3590, 17):
            loaded = []
            for name, recording in recordings.items():
                began = time.perf_counter()
                loaded.append(recording.load_audio(offset=offset, duration=5))
                times[name].append(time.perf_counter() - began)
            assert np.array_equal(*loaded)
        ms = {name: round(1000 * statistics.median(own), 2) for name, own in times.items()}
        bench.note(f"{kind}: ms for 5 s", ms)
        bench.note(f"{kind}: the time from a tar file, against a plain file", ms["tar"] / ms["plain"])
