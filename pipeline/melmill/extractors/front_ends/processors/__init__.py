"""`processor:NAME`: the feature extractors of transformers, each under its class's name, with its options."""

from typing import Any

from melmill.common.errors import Refused
from melmill.extractors.front_ends.processors import (
    gemma,
    kaldi_style,
    nemo_style,
    speech_synthesis,
    whisper_style,
)
from melmill.extractors.front_ends.processors.base import Processor

TABLE: list[type[Processor]] = [
    whisper_style.Whisper,
    whisper_style.Qwen3Asr,
    whisper_style.VoxtralRealtime,
    whisper_style.GraniteSpeech,
    nemo_style.Parakeet,
    nemo_style.NemotronAsrStreaming,
    kaldi_style.SeamlessM4t,
    kaldi_style.Speech2Text,
    kaldi_style.Ast,
    kaldi_style.Phi4Multimodal,
    kaldi_style.Lasr,
    gemma.Gemma3n,
    gemma.Gemma4,
    speech_synthesis.SpeechT5,
    speech_synthesis.UnivNet,
    speech_synthesis.Clvp,
]


def class_of(saved: dict[str, Any]) -> type[Processor]:
    kinds = {kind.name: kind for kind in TABLE}
    if (name := saved["feature_extractor_type"]) not in kinds:
        raise Refused(f"melmill does not compute what {name} does. It covers {', '.join(kinds)}.")
    return kinds[name]


def from_saved(saved: dict[str, Any]) -> Processor:
    from melmill.common.validation import flatten, updated

    kind = class_of(saved)
    return updated(kind(), kind.without_ignored(dict(flatten(saved))))
