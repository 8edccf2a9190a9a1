"""Kaldi's data folder, with an archive of matrices for each output."""

import os
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.frames import read_frames
from melmill.dataset.keys import AUDIO, location_of
from melmill.maintain.exporting.base import ExportFormat, ExportJob, Shard, Written
from melmill.maintain.exporting.unlinking import Unlinker


def speaker_of(cut: Cut) -> str:
    """Returns a cut's speaker for Kaldi.

    Where there is not exactly one, Kaldi's rule is that the utterance stands for its speaker.
    """
    speakers = {
        str(one["speaker"]) for one in cut.get("supervisions") or () if one.get("speaker") is not None
    }
    name = "_".join(printable(speakers.pop()).split()) if len(speakers) == 1 else ""
    return name or str(cut["id"])


def write(job: ExportJob, shard: Shard) -> Written:
    cuts = shard.cuts
    for cut_id in (str(cut["id"]) for cut in cuts):
        if cut_id.split() != [cut_id]:
            raise Refused(f"cut {cut_id!r}: Kaldi's keys cannot hold spaces")
    columns: dict[str, list[Any]] = {
        "utt2spk": list(map(speaker_of, cuts)),
        "text": [" ".join(printable(transcript(cut)).split()) for cut in cuts],
    }
    for field in job.outputs:
        if field == AUDIO:
            unlink = Unlinker(job, shard)
            columns["wav.scp"] = [unlink.audio_file(cut["recording"]["sources"][0]) for cut in cuts]
            continue
        is_first = "feats.scp" not in columns
        stem = "feats" if is_first else f"feats-{field}"
        columns[f"{stem}.scp"], frames = write_archive(job, shard, field, f"{stem}-{shard.number:06d}.ark")
        if is_first:
            columns["utt2num_frames"] = frames
    lists = {
        name: os.fsencode("".join(f"{cut['id']} {value}\n" for cut, value in zip(cuts, values)))
        for name, values in columns.items()
    }
    return Written(lists)


def write_archive(job: ExportJob, shard: Shard, field: str | None, name: str) -> tuple[list[str], list[int]]:
    """Writes one output as Kaldi's matrices of floats. Returns the place and the number of frames of each."""
    places = []
    frames = []
    with open(shard.folder / name, "wb") as archive:
        for cut in shard.cuts:
            path, key = location_of(cut, field)
            values = read_frames(StoragePath(path), key.layout, key.addresses).astype("<f4")
            archive.write(f"{cut['id']} ".encode())
            places.append(f"{job.target / name}:{archive.tell()}")
            frames.append(len(values))
            archive.write(
                b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, key.layout.dim) + values.tobytes()
            )
    return places, frames


def finish(job: ExportJob, folder: Path) -> None:
    """Sorts the lists, as Kaldi's scripts need, and adds spk2utt."""
    for path in [*folder.glob("*.scp"), *folder.glob("utt2*"), *folder.glob("text")]:
        path.write_bytes(b"".join(sorted(path.read_bytes().splitlines(True))))
    utterances = defaultdict(list)
    for utterance, speaker in map(bytes.split, (folder / "utt2spk").read_bytes().splitlines()):
        utterances[speaker].append(utterance)
    lines = (b" ".join([speaker, *utterances[speaker]]) + b"\n" for speaker in sorted(utterances))
    (folder / "spk2utt").write_bytes(b"".join(lines))


FORMAT = ExportFormat(write, ("none",), needs_survey=False, names_its_folder=True, finish=finish)
