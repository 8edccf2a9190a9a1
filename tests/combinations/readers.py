"""Every way to read a dataset or an export. Each yields its cuts as `Clip`s."""

import io
import json
import tarfile
from typing import NamedTuple

import kaldiio
import numpy as np
import pyarrow.parquet as pq
import soundfile
from lhotse import CutSet

import melmill
from melmill.common.transcripts import transcript

BY_CHANNEL = {"source_channel", "words_heard"}


class Clip(NamedTuple):
    """What a reader cannot tell is None."""

    id: str
    samples: np.ndarray  # Channels that stay together are `[samples, channels]`.
    rate: int
    text: str | None
    speaker: str | None = None
    features: np.ndarray | None = None
    words: list | None = None  # Each has its text, and its start and end in the cut, and its channel or None.
    fields: dict = {}

    def each_channel(self):
        """Returns a clip for each channel. One text is about all of them, so they have none."""
        return (
            [self.on_channel(at) for at in range(self.samples.shape[1])] if self.samples.ndim > 1 else [self]
        )

    def on_channel(self, at):
        return self._replace(
            samples=self.samples[:, at],
            text=None,
            features=None if self.features is None else self.features[at],
            words=[word for word in self.words or () if word[3] in (at, None)],
            fields=self.fields | {name: self.fields[name][at] for name in BY_CHANNEL & self.fields.keys()},
        )


def of_lhotse(cuts):
    for cut in cuts:
        words = [
            (
                item.symbol,
                item.start - cut.start,
                item.end - cut.start,
                supervision.channel if isinstance(supervision.channel, int) else None,
            )
            for supervision in cut.supervisions
            for item in (supervision.alignment or {}).get("word", ())
            if 0 <= item.start + item.duration / 2 - cut.start < cut.duration
        ]
        speakers = {supervision.speaker for supervision in cut.supervisions}
        said = {
            "start": cut.start,
            "duration": cut.duration,
            "supervisions": [one.to_dict() for one in cut.supervisions],
        }
        yield Clip(
            cut.id,
            cut.load_audio().T.squeeze(),
            cut.recording.sampling_rate,
            transcript(said),
            speakers.pop() if len(speakers) == 1 else None,
            cut.load_features() if cut.has_features else None,
            words,
            cut.custom or {},
        )


def by_cuts(folder):
    return of_lhotse(melmill.open(folder, split="all").cuts())


def loader_fields(dataset):
    has_speakers = any(one.speaker for cut in dataset.cuts() for one in cut.supervisions)
    rate = dataset.field("audio").sampling_rate if "audio" in dataset.fields else dataset.sampling_rate
    return ["audio", *["speaker"] * has_speakers], rate


def by_items(folder):
    dataset = melmill.open(folder, split="all")
    fields, rate = loader_fields(dataset)
    for item in dataset.to_torch(fields=fields):
        features = item.get("features")
        assert features is None or np.array_equal(features, dataset[item["id"]])
        yield Clip(item["id"], item["audio"][..., 0].T, rate, item["text"], item.get("speaker"), features)


def by_batches(folder):
    dataset = melmill.open(folder, split="all")
    fields, rate = loader_fields(dataset)
    for batch in dataset.to_torch(fields=fields, batch_seconds=10):
        for at, cut_id in enumerate(batch["id"]):
            own = {
                name: batch[name][at, ..., : batch[f"{name}_lengths"][at], :].numpy()
                for name in batch.keys() & {"audio", "features"}
            }
            speaker = batch["speaker"][at] if "speaker" in batch else None
            yield Clip(cut_id, own["audio"][..., 0].T, rate, batch["text"][at], speaker, own.get("features"))


def crops(folder):
    """Yields each crop as a clip without a text, and its start."""
    dataset = melmill.open(folder, split="all")
    for item in dataset.to_torch(fields=["audio"], crop_seconds=0.5):
        samples = item["audio"][..., : item["audio_lengths"], 0].T
        features = item["features"][..., : item["features_lengths"], :] if "features" in item else None
        yield (
            Clip(item["id"], samples, loader_fields(dataset)[1], None, features=features),
            item["crop_start"],
        )


def of_record(record, audio, features):
    samples, rate = soundfile.read(io.BytesIO(audio) if isinstance(audio, bytes) else audio)
    words = [
        (word["word"], word["start"], word["end"], word.get("channel")) for word in record.get("words") or ()
    ]
    features = None if features is None else np.asarray(features)
    return Clip(record["id"], samples, rate, record["text"], record.get("speaker"), features, words, record)


def huggingface(folder):
    for row in pq.read_table(folder / "data").to_pylist():
        yield of_record(row, row["audio"]["bytes"], row.get("features"))


def webdataset(folder):
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as archive:
            members = {member.name: archive.extractfile(member).read() for member in archive}
        for key in (name.removesuffix(".json") for name in members if name.endswith(".json")):
            features = members.get(f"{key}.features.npy")
            yield of_record(
                json.loads(members[f"{key}.json"]),
                members[f"{key}.flac"],
                features and np.load(io.BytesIO(features)),
            )


def listed(name, audio_key):
    def read(folder):
        for record in map(json.loads, (folder / name).read_text().splitlines()):
            features = record.get("features_filepath")
            yield of_record(record, folder / record[audio_key], features and np.load(folder / features))

    return read


def kaldi(folder):
    def lines(name):
        return dict(line.partition(" ")[::2] for line in (folder / name).read_text().splitlines())

    texts, speakers = lines("text"), lines("utt2spk")
    features = kaldiio.load_scp(str(folder / "feats.scp")) if (folder / "feats.scp").exists() else {}
    for key, path in lines("wav.scp").items():
        speaker = None if speakers[key] == key else speakers[key]
        yield Clip(key, *soundfile.read(path), texts[key], speaker, features[key] if features else None)


READERS = {"cuts": by_cuts, "items": by_items, "batches": by_batches}
# Each export has its reader, and the flags that give it audio.
EXPORTS = {
    "huggingface": (huggingface, []),
    "webdataset": (webdataset, []),
    "nemo": (listed("manifest.json", "audio_filepath"), []),
    "audiofolder": (listed("metadata.jsonl", "file_name"), []),
    "shar": (lambda folder: of_lhotse(CutSet.from_shar(in_dir=folder)), ["--audio", "flac"]),
    "lilcom": (lambda folder: of_lhotse(CutSet.from_file(folder / "cuts.jsonl.gz")), []),
    "kaldi": (kaldi, ["--audio", "wav"]),
}
