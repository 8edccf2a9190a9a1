"""The tones as a corpus of each input format. Each function writes one, and returns the inputs of a run."""

import io
import json
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pysubs2
import soundfile
from lhotse import CutSet

from tests.combinations.tones import RATE, SECONDS, WORD_SECONDS, samples_of, sentences_of
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import as_lhotse, make_cut, save

MARGIN = 0.05  # A sentence has this much room on either side.
SENTENCE_SECONDS = 1.2


class Sentence(NamedTuple):
    id: str
    file: object  # This is the whole recording.
    words: list

    @property
    def start(self):
        return round(self.words[0].start - MARGIN, 2)

    @property
    def end(self):
        return round(self.start + SENTENCE_SECONDS, 2)

    @property
    def labels(self):
        return {"text": " ".join(word.text for word in self.words), "speaker": self.words[0].speaker}

    @property
    def clip(self):
        samples = soundfile.read(self.file, start=round(self.start * RATE), stop=round(self.end * RATE))[0]
        soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
        return file.getvalue()


def sentences(folder, recordings, is_conversation=False):
    """`recordings` has the number of each recording, by its name."""
    (folder / "long").mkdir(parents=True, exist_ok=True)
    for name, number in recordings.items():
        if not (file := folder / f"long/{name}.wav").exists():
            soundfile.write(file, samples_of(number, is_conversation), RATE)
        yield from (Sentence(f"{name}_{words[0].sentence}", file, words) for words in sentences_of(number))


def conversations(folder, recordings):
    cuts = {}
    for one in sentences(folder, recordings, is_conversation=True):
        name = one.file.stem
        cut = cuts.setdefault(
            name, make_cut(name, one.file, SECONDS, channels=2, channel=[0, 1]) | {"supervisions": []}
        )
        span = {"start": one.start, "duration": SENTENCE_SECONDS, "channel": one.words[0].channel}
        alignment = {"word": [[word.text, word.start, WORD_SECONDS] for word in one.words]}
        cut["supervisions"].append(
            {"id": one.id, "recording_id": name, **span, **one.labels, "alignment": alignment}
        )
    return list(cuts.values())


def cut_manifest(folder, recordings):
    """The cuts start within their recordings."""
    cuts = (
        as_lhotse(cut).truncate(offset=0.2, preserve_id=True) for cut in conversations(folder, recordings)
    )
    return save(folder / "cuts.jsonl", [cut.to_dict() for cut in cuts])


def two_manifests(folder, recordings):
    cuts = conversations(folder, recordings)
    return [
        save(folder / "recordings.jsonl", [cut["recording"] for cut in cuts]),
        save(folder / "supervisions.jsonl", [one for cut in cuts for one in cut["supervisions"]]),
    ]


def shar(folder, recordings):
    cuts = CutSet.from_cuts(map(as_lhotse, conversations(folder, recordings)))
    (folder / "shar").mkdir(exist_ok=True)
    cuts.to_shar(folder / "shar", {"recording": "wav"})
    return folder / "shar"


def kaldi(folder, recordings):
    found = list(sentences(folder, recordings))
    lists = {
        "wav.scp": {one.file.stem: one.file for one in found},
        "segments": {one.id: f"{one.file.stem} {one.start} {one.end}" for one in found},
        "text": {one.id: one.labels["text"] for one in found},
        "utt2spk": {one.id: one.labels["speaker"] for one in found},
    }
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{key} {value}\n" for key, value in lines.items()))
    return folder


def nemo(folder, recordings):
    lines = [
        {"audio_filepath": str(one.file), "offset": one.start, "duration": SENTENCE_SECONDS, **one.labels}
        for one in sentences(folder, recordings)
    ]
    (folder / "lists").mkdir(exist_ok=True)
    return save(folder / "lists/train.jsonl", lines)


def table(folder, recordings):
    rows = [(one.file, one.start, one.end, *one.labels.values()) for one in sentences(folder, recordings)]
    lines = [("path", "start", "end", "text", "speaker"), *rows]
    (folder / "rows.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return folder / "rows.csv"


def clips(folder, recordings):
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for one in sentences(folder, recordings):
        (folder / f"clips/{one.id}.wav").write_bytes(one.clip)
        (folder / f"clips/{one.id}.json").write_text(json.dumps(one.labels))
    return folder / "clips"


def raw_audio(folder, recordings):
    return list(dict.fromkeys(one.file for one in sentences(folder, recordings, is_conversation=True)))


def subtitles(folder, recordings):
    files = {}
    for one in sentences(folder, recordings):
        file = files.setdefault(one.file.with_suffix(".srt"), pysubs2.SSAFile())
        file.append(pysubs2.SSAEvent(round(1000 * one.start), round(1000 * one.end), one.labels["text"]))
    [file.save(path) for path, file in files.items()]
    return list(files)


def webdataset(folder, recordings):
    members = {}
    for one in sentences(folder, recordings):
        members |= {f"{one.id}.wav": one.clip, f"{one.id}.json": json.dumps(one.labels).encode()}
    write_tar(folder / "shard.tar", members)
    return folder / "shard.tar"


def parquet(folder, recordings):
    rows = [
        {"id": one.id, "audio": {"bytes": one.clip, "path": None}, **one.labels}
        for one in sentences(folder, recordings)
    ]
    schema = dict.fromkeys(rows[0], pa.string()) | {
        "audio": pa.struct({"bytes": pa.binary(), "path": pa.string()})
    }
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(schema)), folder / "rows.parquet")
    return folder / "rows.parquet"


class Corpus(NamedTuple):
    write: object
    has_text: bool = True
    has_speakers: bool = True
    has_cues: bool = False  # Its cuts have several texts, each with its times.
    has_word_times: bool = False
    has_whole_recordings: bool = True  # Otherwise each sentence is a recording of its own.


CORPORA = {
    "cut manifests": Corpus(cut_manifest, has_cues=True, has_word_times=True),
    "recordings and supervisions": Corpus(two_manifests, has_cues=True, has_word_times=True),
    "Shar folders": Corpus(shar, has_cues=True, has_word_times=True),
    "Kaldi folders": Corpus(kaldi),
    "NeMo manifests": Corpus(nemo),
    "tables": Corpus(table),
    "audio files": Corpus(raw_audio, has_text=False, has_speakers=False),
    "timed files": Corpus(subtitles, has_speakers=False, has_cues=True),
    "folders of audio": Corpus(clips, has_whole_recordings=False),
    "WebDataset shards": Corpus(webdataset, has_whole_recordings=False),
    "Parquet files": Corpus(parquet, has_whole_recordings=False),
}
