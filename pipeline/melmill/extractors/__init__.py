"""The extractors. To add one, write its file, and list its class here."""

from melmill.extractors.base import Extractor
from melmill.extractors.energy import Energy
from melmill.extractors.front_ends import processors
from melmill.extractors.front_ends.kaldi import Fbank, Mfcc, Spectrogram
from melmill.extractors.front_ends.mel import Mel
from melmill.extractors.front_ends.melspectrogram import Melspectrogram
from melmill.extractors.front_ends.nemo import Nemo
from melmill.extractors.front_ends.vocoders import Bigvgan, F5Tts, Hifigan, Vits, Vocos
from melmill.extractors.front_ends.whisper import Whisper
from melmill.extractors.models import Model
from melmill.extractors.pitch import Pitch
from melmill.extractors.python import Python
from melmill.extractors.waveform import Waveform

TABLE: list[type[Extractor]] = [
    Fbank,
    Mfcc,
    Spectrogram,
    Whisper,
    Nemo,
    Hifigan,
    Bigvgan,
    Vits,
    Vocos,
    F5Tts,
    Melspectrogram,
    Mel,
    Waveform,
    Pitch,
    Energy,
    *processors.TABLE,
    Model,
    Python,
]
EXTRACTORS = {kind.name: kind for kind in TABLE}
