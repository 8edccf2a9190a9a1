"""Miniatures of published corpora, written by their owners' libraries where those have a writer."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import webdataset

from tests.exact import kaldi_fbank
from tests.material import assert_close, babble


def pcm(number, seconds=0.5, rate=16000):
    return (babble(round(seconds * rate) + 160 * number, number) * 32768).astype("int16")


def encoded(number, kind="FLAC", seconds=0.5, rate=16000):
    soundfile.write(file := io.BytesIO(), pcm(number, seconds, rate), rate, format=kind)
    return file.getvalue()


def assert_is_cut(cut, number):
    """Its features and its audio are those of `pcm(number)`."""
    assert_close(cut.load_features(), kaldi_fbank(pcm(number) / 32768), "fbank", 1 / 32)
    assert (cut.load_audio()[0] == pcm(number) / 32768).all()


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **{"row_group_size": 3} | options)
    return path


def hub_rows(numbers, **columns):
    audio = ({"bytes": encoded(n), "path": f"/home/maker/utt{n}.flac"} for n in numbers)
    return [{"audio": one, "sentence": f"line {n}", **columns} for one, n in zip(audio, numbers)]


def write_shard(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file, webdataset.TarWriter(file) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def emilia_samples(numbers, **audio):
    return [
        {
            "__key__": f"EN_B0_W{n}",
            "mp3" if audio else "flac": encoded(n, **audio),
            "json": {
                "id": f"EN_B0_W{n}",
                "text": f" line {n}",
                "speaker": "S1",
                "language": "en",
                "dnsmos": 2.5 + n / 4,
            },
        }
        for n in numbers
    ]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
