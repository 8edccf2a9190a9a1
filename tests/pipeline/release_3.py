"""The corpora and options from which melmill 0.3 made the datasets in format-3. Never write those anew."""

import os
import shutil
from pathlib import Path

import numpy as np
import soundfile

from tests.material import babble, shared
from tests.pipeline.support import FIXED_FOLDER, make_cut, save

MODULE = """
import numpy as np

FILLERS = {"um"}

def fillers(samples, cut):
    return {"fillers": len(FILLERS & set(cut.supervisions[0].text.split()))}

class Level:
    frame_shift = 0.01
    def extract(self, samples, sampling_rate):
        return np.abs(samples[0]).reshape(-1, 160).mean(axis=1)[:, None]
"""
SMALL = {"set": {"mel_opts.num_bins": 10}, "audio_root": FIXED_FOLDER}
OPTIONS = {
    "fields": SMALL
    | {
        "fields": {"audio": "waveform", "energy": "energy", "loudness": "python:mine:Level"},
        "channels": "mean",
        "score": ["audio", "python:mine:fillers"],
        "filter": "fillers < 1",
    },
    "judged": SMALL
    | {"channels": "mean", "filter_audio": "level > -50", "drop_duplicates": True, "shuffle": 1},
    "models": SMALL
    | {
        "segment": True,
        "score": "dnsmos",
        "transcribe": "openai/whisper-tiny",
        "align": "facebook/wav2vec2-base-960h",
    },
    "texts": SMALL | {"transcribe": "openai/whisper-tiny", "align": "facebook/wav2vec2-base-960h"},
}


def write(name, samples, rate=16000):
    soundfile.write(f"{name}.wav", samples, rate, "PCM_16")
    os.utime(f"{name}.wav", (1, 1))
    return FIXED_FOLDER / f"{name}.wav"


def with_text(cut, text, **fields):
    cut["supervisions"][0] |= {"text": text, **fields}
    return cut


def noises():
    """The word of the cut `stereo` lies 0.1 s after that cut's start."""
    Path("mine.py").write_text(MODULE)
    both = write("stereo", np.stack([babble(16000, 5), babble(16000, 6)], 1))
    stereo = make_cut("stereo", both, 1.0, start=0.5, channels=2, channel=[0, 1])
    return [
        make_cut("a", write("a", babble(4800, 0)), 0.3),
        make_cut("twin", write("twin", babble(4800, 0)), 0.3),
        with_text(make_cut("hesitant", write("hesitant", babble(4800, 1)), 0.3), "um yes"),
        make_cut("phone", write("phone", babble(2400, 2), 8000), 0.3, rate=8000),
        make_cut("quiet", write("quiet", babble(2400, 3) / 500, 8000), 0.3, rate=8000),
        with_text(stereo, "hi", alignment={"word": [["hi", 0.6, 0.2, 1.0]]}),
    ]


def spoken(name, file):
    shutil.copyfile(shared(f"speech/{file}"), f"{name}.wav")
    os.utime(f"{name}.wav", (1, 1))
    info = soundfile.info(f"{name}.wav")
    return make_cut(name, FIXED_FOLDER / f"{name}.wav", info.duration, rate=info.samplerate)


def talk():
    return [spoken("talk", "librispeech-1088-134315-0000.wav") | {"supervisions": []}]


def sentences():
    return [
        with_text(spoken("spelled", "LJ002-0020.wav"), "In eighteen thirteen."),
        with_text(spoken("digits", "LJ002-0020.wav"), "In 1813."),
        make_cut("silence", write("silence", np.zeros(48000)), 3.0) | {"supervisions": []},
    ]


CORPORA = {"fields": noises, "judged": noises, "models": talk, "texts": sentences}


def lay_out(name):
    """Writes a dataset's corpus into the current folder, and returns its manifest."""
    return save(FIXED_FOLDER / "cuts.jsonl", CORPORA[name]())


def copy_of(name):
    shutil.copytree(Path(__file__).parent / "format-3" / name, "out")
    return FIXED_FOLDER / "out"
