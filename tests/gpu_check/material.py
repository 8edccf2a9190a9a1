"""The speech and the models that the check runs on."""

from functools import cached_property
from itertools import count

import numpy as np
import soundfile
from huggingface_hub import try_to_load_from_cache

from tests import tiny_models
from tests.material import shared
from tests.pipeline.support import RATE, make_cut, save

MODELS = {"mimi": "kyutai/mimi", "wav2vec2": "facebook/wav2vec2-base-960h"}
FEATURES = ("fbank", "whisper", *MODELS)
UTTERANCE = "speech/librispeech-2412-153948-0000.flac"
RECORDINGS = (
    "librispeech-1088-134315-0000.wav",
    "librispeech-2412-153948-0001.flac",
    "LJ002-0020.wav",
    "LJ002-0035.wav",
    "ami-ES2011a-headset.wav",
    "common_voice_en_651325.mp3",
)


class Material:
    def __init__(self, folder, is_rehearsal):
        self.folder = folder
        self.is_rehearsal = is_rehearsal
        self.numbers = count()

    def sized(self, on_a_card, in_rehearsal):
        return in_rehearsal if self.is_rehearsal else on_a_card

    def new_path(self, suffix=""):
        return self.folder / f"{next(self.numbers)}{suffix}"

    def manifest(self, cuts):
        return save(self.new_path(".jsonl"), cuts)

    def model(self, name):
        """Returns the real model if the Hugging Face cache has it, or else one with random weights."""
        if not self.is_rehearsal and isinstance(
            try_to_load_from_cache(MODELS[name], "model.safetensors"), str
        ):
            return MODELS[name]
        if not (self.folder / name).exists():
            tiny_models.save(name, self.folder / name, is_full_size=not self.is_rehearsal)
        return str(self.folder / name)

    def features(self, name):
        return f"model:{self.model(name)}" if name in MODELS else name

    def weights(self, name):
        return {"weights": "real" if self.model(name) == MODELS[name] else "random"} if name in MODELS else {}

    @cached_property
    def speech(self):
        """Cuts of several lengths from each recording."""
        cuts = []
        for name in RECORDINGS[: self.sized(None, 3)]:
            info = soundfile.info(path := shared(f"speech/{name}"))
            for seconds in self.sized((1.1, 1.4, 4, 5.5, 14), (1.1, 1.4)):
                if seconds < info.duration:
                    cuts.append(
                        make_cut(f"{name}-{seconds}", path, info.duration, 0, seconds, info.samplerate)
                    )
        return cuts

    def signal(self, seconds):
        """Returns that much speech at 16 kHz, repeated as needed."""
        return np.resize(soundfile.read(shared(UTTERANCE), dtype="float32")[0], round(seconds * RATE))

    def long_cut(self, seconds):
        soundfile.write(path := self.new_path(".flac"), self.signal(seconds), RATE)
        return make_cut("long", path, seconds)

    def utterances(self, hours):
        """Returns a manifest in which each cut has a file of its own, so that each is decoded."""
        (folder := self.new_path()).mkdir()
        whole = soundfile.info(shared(UTTERANCE)).duration
        lengths = np.random.default_rng(0).uniform(2, whole, round(hours * 3600 / (1 + whole / 2)))
        cuts = []
        for number, seconds in enumerate(lengths.round(2).tolist()):
            (path := folder / f"{number}.flac").symlink_to(shared(UTTERANCE).resolve())
            cuts.append(make_cut(str(number), path, whole, duration=seconds))
        return self.manifest(cuts)
