"""Released fingerprints. If one of these changes, every user's next run computes such cuts again."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse import CutSet, Recording

from tests.material import babble
from tests.pipeline.support import FIXED_FOLDER, FIXTURES, as_lhotse, make_cut, piped, run, save, shards

pytestmark = pytest.mark.usefixtures("inline")
PINNED = json.loads((FIXTURES / "fingerprints.json").read_text())
DEFINITIONS = {
    **{
        f"{name}, {encoding}": {"features": name, "encoding": encoding}
        for name in ("fbank", "mfcc", "whisper", "mel")
        for encoding in ("compact", "float16", "float32")
    },
    "dithered": {"set": {"frame_opts.dither": 0.001, "mel_opts.num_bins": 40, "mel_opts.debug_mel": True}},
    "linear": {"set": {"use_log_fbank": False}, "encoding": "float32"},
    "padded": {"features": "whisper", "set": {"pad_to_30s": True, "num_bins": 128}},
    "own filters": {"features": "mel", "set": {"fft_size": 4, "filters": [[1, 0.5, 0]]}},
    "steps": {"trim_to_supervisions": True, "perturb_speed": [0.9]},
}


def recorded(name, rate=16000, channels=1, **span):
    samples = np.stack([babble(rate, seed) for seed in range(channels)], 1)
    soundfile.write(f"{name}.wav", samples, rate)
    os.utime(f"{name}.wav", (1, 1))
    return make_cut(name, FIXED_FOLDER / f"{name}.wav", 1.0, rate=rate, channels=channels, **span)


def every_kind_of_cut():
    plain = as_lhotse(recorded("plain"))
    noise = as_lhotse(recorded("noise", start=0.25, duration=0.5))
    room = Recording.from_dict(recorded("room")["recording"])
    made = {
        "speed": plain.perturb_speed(1.1),
        "volume": plain.perturb_volume(0.5),
        "reverb": plain.reverb_rir(room),
        "mixed": plain.mix(noise, offset_other_by=0.1, snr=10),
        "padded": plain.pad(1.5),
    }
    return [
        plain.to_dict(),
        noise.to_dict(),
        recorded("resampled", rate=22050),
        recorded("second-channel", channels=2, channel=1),
        recorded("mixed-down", channels=2, channel=[0, 1]),
        piped(recorded("command"), f"cat {FIXED_FOLDER}/command.wav"),
        *(cut.with_id(name).to_dict() for name, cut in made.items()),
    ]


def fingerprints(inputs, **options):
    shutil.rmtree("out", ignore_errors=True)
    assert run(inputs, "out", channels="mix", allow_commands=True, **options).rejected == 0
    rows = pq.read_table(shards(Path("out")), columns=["id", "fingerprint", "origin"]).to_pylist()
    return {row["id"]: f"{row['fingerprint']} {row['origin'].hex()}" for row in rows}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_each_kind_of_cut(name):
    cuts = every_kind_of_cut()
    if name == "steps":
        cuts = cuts[:3]
    assert fingerprints(save(Path("cuts.jsonl"), cuts), **DEFINITIONS[name]) == PINNED[name]


def test_folders_and_shar():
    cut = as_lhotse(recorded("plain"))
    for name in "shar", "kaldi", "audio":
        os.mkdir(name)
    CutSet([cut]).to_shar("shar", {"recording": "wav"})
    os.utime("shar/recording.000000.tar", (1, 1))
    shutil.copy2("plain.wav", "audio/loose.wav")
    Path("kaldi/wav.scp").write_text(f"utterance {FIXED_FOLDER}/plain.wav\n")
    assert fingerprints([FIXED_FOLDER / name for name in ("shar", "kaldi", "audio")]) == PINNED["folders"]
