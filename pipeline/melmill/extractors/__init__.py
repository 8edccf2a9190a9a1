"""The extractors. To add one, write its file, and list its class here."""

from melmill.extractors.base import Extractor
from melmill.extractors.kaldi import Fbank, Mfcc
from melmill.extractors.mel import Mel
from melmill.extractors.whisper import Whisper

TABLE: list[type[Extractor]] = [
    Fbank,
    Mfcc,
    Whisper,
    Mel,
]
EXTRACTORS = {kind.name: kind for kind in TABLE}
