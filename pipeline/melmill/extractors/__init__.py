"""The extractors. To add one, write its file, and list its class here."""

from melmill.extractors import processors
from melmill.extractors.base import Extractor
from melmill.extractors.energy import Energy
from melmill.extractors.kaldi import Fbank, Mfcc, Spectrogram
from melmill.extractors.mel import Mel
from melmill.extractors.melspectrogram import Melspectrogram
from melmill.extractors.models import Model
from melmill.extractors.nemo import Nemo
from melmill.extractors.pitch import Pitch
from melmill.extractors.python import Python
from melmill.extractors.vocoders import Bigvgan, F5Tts, Hifigan, Vits, Vocos
from melmill.extractors.waveform import Waveform
from melmill.extractors.whisper import Whisper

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
