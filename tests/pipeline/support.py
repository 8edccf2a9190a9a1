"""Small corpora, and the ways in which tests run melmill and look at its datasets."""

import gzip
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile

import melmill
from melmill.engine.helper.pulse import Pulse
from tests.exact import kaldi_fbank
from tests.material import assert_close, babble

RATE = 16000
FIXTURES = Path(__file__).parent
MELMILL = [sys.executable, "-m", "melmill"]
# Fingerprints hold paths. This one names the current folder, and is the same on every machine.
FIXED_FOLDER = Path("/proc/self/cwd")


def make_cut(cut_id, path, seconds, start=0.0, duration=None, rate=RATE, channels=1, channel=0):
    duration = seconds - start if duration is None else duration
    source = {"type": "file", "channels": list(range(channels)), "source": str(path)}
    length = {"sampling_rate": rate, "num_samples": round(seconds * rate), "duration": seconds}
    recording = {"id": Path(path).stem, "sources": [source], **length}
    span = {"id": cut_id, "start": 0, "duration": duration, "channel": channel}
    supervisions = [{**span, "recording_id": recording["id"], "text": f"WORDS OF {cut_id}", "speaker": "s1"}]
    kind = "MultiCut" if isinstance(channel, list) else "MonoCut"
    return {**span, "start": start, "supervisions": supervisions, "recording": recording, "type": kind}


def source_of(cut):
    return cut["recording"]["sources"][0]


def piped(cut, command):
    source_of(cut).update(type="command", source=command)
    return cut


class Corpus:
    def __init__(self, folder):
        self.folder, self.out, self.manifest = folder, folder / "out", folder / "cuts.jsonl"
        self.audio = folder / "audio"
        self.audio.mkdir(parents=True, exist_ok=True)
        self.cuts, self.seed = [], 0

    def write(self, name, seconds=1.0, rate=RATE, channels=1, samples=None, **options):
        self.seed += 1
        if samples is None:
            samples = np.stack([babble(round(seconds * rate), 8 * self.seed + c) for c in range(channels)], 1)
        soundfile.write(path := self.audio / name, samples, rate, **options)
        os.utime(path, (self.seed, self.seed))  # a file system's clock may not tick between two writes
        return path

    def add(self, cut_id, seconds=1.0, suffix="flac", rate=RATE, channels=1, samples=None, **span):
        seconds = seconds if samples is None else len(samples) / rate
        path = self.write(f"{cut_id}.{suffix}", seconds, rate, channels, samples)
        self.cuts.append(make_cut(cut_id, path, seconds, rate=rate, channels=channels, **span))
        return self.cuts[-1]

    def fill(self, count, seconds=1.0):
        for _ in range(count):
            self.add(f"cut{len(self.cuts)}", seconds + len(self.cuts) % 7 / 16)
        return self

    def save(self):
        return save(self.manifest, self.cuts)

    def run(self, **options):
        return run(self.save(), options.pop("output", self.out), **options)

    def check(self, step=1 / 32):
        """The dataset holds these cuts, in order, with the features that Lhotse gives."""
        dataset = melmill.open(self.out)
        assert list(dataset) == [cut["id"] for cut in self.cuts]
        for cut in self.cuts:
            assert_like_lhotse(dataset[cut["id"]], as_lhotse(cut), step)


def add_bad_cut(corpus, cut_id="bad"):
    """Adds a cut on which the emulated GPU shows its fault."""
    from tests.emulated_gpu.card import BAD_MARK

    samples = np.concatenate([BAD_MARK, babble(RATE, corpus.seed) * 32767]).astype(np.int16)
    return corpus.add(cut_id, samples=samples)


def save(path, items):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
        file.writelines(json.dumps(item) + "\n" for item in items)
    return path


def run(inputs, output, **options):
    summary = melmill.run(inputs, output, **{"quiet": True, **options})
    assert summary.cuts == summary.computed + summary.reused + summary.rejected
    return summary


def as_lhotse(cut):
    from lhotse.cut.set import deserialize_cut

    return deserialize_cut(json.loads(json.dumps(cut)))


def lhotse_fbank(cut):
    from lhotse import Fbank

    return (cut if cut.sampling_rate == RATE else cut.resample(RATE)).compute_features(Fbank())


def assert_like_lhotse(actual, cut, step=0.0):
    """In an almost empty bin, where Lhotse is itself far from float64, be at most twice as far as it is."""
    expected = lhotse_fbank(cut)
    if actual.shape == expected.shape and (far := np.abs(actual - expected) > 5e-3 + step / 2).any():
        exact = kaldi_fbank(cut.resample(RATE).load_audio()[0])
        assert np.abs(actual - exact).max() <= 2 * np.abs(expected - exact).max() + step / 2
        assert (expected.max(axis=1, keepdims=True) - expected)[far].min() > 10
        expected = np.where(far, actual, expected)
    assert_close(actual, expected, "fbank", step)


def published(out):
    with gzip.open(out / "cuts.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def rejects(out):
    return {row["id"]: row["reason"] for row in pq.read_table(out / "rejects.parquet").to_pylist()}


def shards(out):
    return sorted((out / "shards").glob("*.parquet"))


def shard_ids(out):
    return sorted(i for shard in shards(out) for i in pq.read_table(shard, columns=["id"])["id"].to_pylist())


def kept_ids(out):
    kept = (out / "kept").glob("*.parquet")
    return sorted(i for shard in kept for i in pq.read_table(shard, columns=["id"])["id"].to_pylist())


def replace_in_place(path, write):
    """Has `write` replace a file, which keeps its size and modification time, as under `rsync -t`."""
    before = os.stat(path)
    write()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size


def contents(out):
    return [(cut_id, features.tobytes()) for cut_id, features in melmill.open(out).items()]


def snapshot(folder):
    return {
        path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*")
    }


def flip(path, at):
    """Alters one byte, and leaves the size and time as they were."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[at] ^= 0x10
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


class InlineHelper:
    """Stands in for a helper process, so that what a test patches also holds for the workers."""

    def __init__(self, make_worker, *_):
        self.worker = make_worker(Pulse())

    def send_assignment(self):
        pass

    def request(self, *arguments, timeout=None):
        return self.worker(*arguments)

    def close(self):
        pass


def in_one_thread(make_worker, items, count):
    with closing(make_worker()) as worker:
        for item in items:
            yield from worker(item)


def without_processes(setattr):
    setattr("melmill.compute.worker.supervisor.start_helper", InlineHelper)
    setattr("melmill.engine.local.start_helper", InlineHelper)
    setattr("melmill.engine.choice.Executors.keep_helpers", lambda *_, **__: None)
    setattr("melmill.engine.local.in_threads", in_one_thread)
    setattr("melmill.engine.local.count_cpus", lambda: 2)
    setattr("melmill.engine.choice.is_cluster_in_sight", lambda address: False)
    setattr("melmill.engine.machine.count_device_files", lambda: 0)


def call(*arguments, **options):
    return subprocess.run([*map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def gated(corpus, count, held_from):
    """Adds cuts of which the later ones decode only once the file returned exists."""
    gate = corpus.folder / "gate"
    for number in range(count):
        cut = corpus.add(f"gated{number}", suffix="wav")
        if number >= held_from:
            piped(cut, f"until [ -e {gate}/open ]; do sleep 0.1; done; cat {source_of(cut)['source']}")
    gate.mkdir()
    return gate / "open"
