"""Kaldi's data folder, with an archive of matrices for each output."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from melmill.audio.published import open_sources
from melmill.common.cuts import Cut, common_supervision
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.frames import read_frames
from melmill.dataset.keys import AUDIO, location_of
from melmill.maintain.exports.base import ExportFormat, ExportJob, Shard, Surveyor, Written
from melmill.maintain.exports.sounds import PCM_WAV, sound_of

# One of these stands between the speaker and the id. Each sorts before more characters than the one before.
SEPARATORS = "-+!"
# Kaldi's scripts refuse a text with a control character, or with one of the symbols of its own graphs.
NOT_IN_A_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f]|</?s>|(?<=#)(?=0\b)")


class Utterance(NamedTuple):
    id: str
    speaker: str

    @staticmethod
    def of(cut: Cut) -> "Utterance":
        """Where a cut has not exactly one speaker, Kaldi's rule is that it stands for its own speaker."""
        cut_id = str(cut["id"])
        if cut_id.split() != [cut_id]:
            raise Refused(f"cut {cut_id!r}: Kaldi's keys cannot hold spaces")
        speaker = common_supervision(cut).get("speaker")
        return Utterance(cut_id, "_".join(printable("" if speaker is None else speaker).split()) or cut_id)

    def key(self, separator: str | None) -> str:
        return f"{self.speaker}{separator}{self.id}" if separator and self.speaker != self.id else self.id


def utterances_of(job: ExportJob, cuts: list[Cut]) -> list[Utterance]:
    return list(map(Utterance.of, cuts))


def choose_separator(shards: Iterable[list[Utterance]]) -> str | None:
    """Kaldi wants the keys to sort as their speakers do. Returns None if the ids do that by themselves."""
    utterances = list(chain.from_iterable(shards))
    for separator in None, *SEPARATORS:
        lines = sorted((one.key(separator), one.speaker) for one in utterances)
        if all(
            key != next_key and speaker <= next_speaker
            for (key, speaker), (next_key, next_speaker) in pairwise(lines)
        ):
            return separator
    raise Refused(
        "no keys can be made that sort as their speakers do: take the `!` out of the speakers' names"
    )


def write(job: ExportJob, shard: Shard) -> Written:
    utterances = utterances_of(job, shard.cuts)
    keys = [one.key(job.survey) for one in utterances]
    columns: dict[str, list[Any]] = {
        "utt2spk": [one.speaker for one in utterances],
        "text": [" ".join(NOT_IN_A_TEXT.sub(" ", transcript(cut)).split()) for cut in shard.cuts],
    }
    if job.audio:
        columns["wav.scp"] = write_wav_files(job, shard)
    for field in (field for field in job.outputs if field != AUDIO):
        is_first = "feats.scp" not in columns
        stem = "feats" if is_first else f"feats-{field}"
        name = f"{stem}-{shard.number:06d}.ark"
        columns[f"{stem}.scp"], frames = write_archive(job, shard, keys, field, name)
        if is_first:
            columns["utt2num_frames"] = frames
    lists = {
        name: os.fsencode("".join(f"{key} {value}\n" for key, value in zip(keys, values)))
        for name, values in columns.items()
    }
    return Written(lists)


def write_wav_files(job: ExportJob, shard: Shard) -> list[str]:
    folder = f"wav-{shard.number:06d}"
    (shard.folder / folder).mkdir(exist_ok=True)
    names = [f"{folder}/{number:05d}.wav" for number in range(len(shard.cuts))]
    with open_sources(job.audio_root) as sources:
        for name, cut in zip(names, shard.cuts):
            (shard.folder / name).write_bytes(sound_of(cut, sources, PCM_WAV).encoded(PCM_WAV))
    return [str(job.target / name) for name in names]


def write_archive(
    job: ExportJob, shard: Shard, keys: list[str], field: str | None, name: str
) -> tuple[list[str], list[int]]:
    """Writes one output as Kaldi's matrices of floats. Returns the place and the number of frames of each."""
    places = []
    frames = []
    with open(shard.folder / name, "wb") as archive:
        for cut, utterance in zip(shard.cuts, keys):
            path, key = location_of(cut, field)
            values = read_frames(StoragePath(path), key.layout, key.addresses).astype("<f4")
            archive.write(f"{utterance} ".encode())
            places.append(f"{job.target / name}:{archive.tell()}")
            frames.append(len(values))
            archive.write(
                b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, key.layout.dim) + values.tobytes()
            )
    return places, frames


def sort_lists(folder: Path) -> None:
    """Sorts the lists, as Kaldi's scripts need, and adds spk2utt."""
    for path in [*folder.glob("*.scp"), *folder.glob("utt2*"), *folder.glob("text")]:
        path.write_bytes(b"".join(sorted(path.read_bytes().splitlines(True))))
    utterances = defaultdict(list)
    for utterance, speaker in map(bytes.split, (folder / "utt2spk").read_bytes().splitlines()):
        utterances[speaker].append(utterance)
    lines = (b" ".join([speaker, *utterances[speaker]]) + b"\n" for speaker in sorted(utterances))
    (folder / "spk2utt").write_bytes(b"".join(lines))


FORMAT = ExportFormat(
    write,
    Surveyor(utterances_of, choose_separator),
    codecs=("wav",),
    has_audio_by_default=False,
    names_its_folder=True,
    finish_split=sort_lists,
)
