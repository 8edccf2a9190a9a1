"""The families of models that `model:` runs. To add one, write its file, and list its class here."""

from melmill.extractors.models.families.base import Family
from melmill.extractors.models.families.dac import Dac
from melmill.extractors.models.families.encodec import Encodec
from melmill.extractors.models.families.mimi import Mimi
from melmill.extractors.models.families.w2v_bert import W2vBert
from melmill.extractors.models.families.wav2vec2 import Wav2Vec2
from melmill.extractors.models.families.wavtokenizer import WavTokenizer
from melmill.extractors.models.families.whisper import WhisperEncoder
from melmill.extractors.models.families.xcodec import Xcodec

TABLE: list[Family] = [
    Mimi(),
    Encodec(),
    Dac(),
    Xcodec(),
    WavTokenizer(),
    Wav2Vec2(),
    W2vBert(),
    WhisperEncoder(),
]
FAMILIES = {model_type: family for family in TABLE for model_type in family.model_types}
