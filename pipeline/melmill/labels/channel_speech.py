"""Tells which channels of a cut have speech, as conditions hold only for those.

A run whose channels stay together adds this step by itself, before it first judges a channel's audio.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from melmill.common.channels import HAS_SPEECH
from melmill.common.cuts import Cut
from melmill.labels.base import Label, with_custom
from melmill.labels.silero import Silero
from melmill.labels.speech_check import SPEECH_CHECK, SpeechCheck
from melmill.steps.base import LabelStep


@dataclass(frozen=True)
class ChannelSpeech(LabelStep):
    name = "channel_speech"

    def resolved(self) -> "ChannelSpeech":
        check = SpeechCheck(Silero().checked("judging each channel"))
        return replace(self, extractor=check, label=SPEECH_CHECK)

    @property
    def label_types(self) -> dict[str, str]:
        return {HAS_SPEECH: "number"}

    @property
    def claims(self) -> set[str]:
        """Only an earlier dataset of ours has this field, and its cuts may since have been divided."""
        return set()

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        yield with_custom(cut, "", {HAS_SPEECH: label["has_speech"]})
