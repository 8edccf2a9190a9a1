"""Fits a run's steps to cuts whose channels stay together."""

from collections.abc import Sequence
from dataclasses import replace

from melmill.common.errors import Refused
from melmill.labels.channel_speech import ChannelSpeech
from melmill.labels.diarize import Diarize
from melmill.labels.segment import Segment
from melmill.labels.segment_text import SegmentText
from melmill.labels.transcribe import Transcribe
from melmill.steps.base import LabelStep, Step
from melmill.steps.filter_audio import FilterAudio
from melmill.steps.normalize_loudness import NormalizeLoudness

UNSUITED: dict[type[Step], str] = {
    Diarize: "it hears one channel",
    SegmentText: "it hears one channel",
    NormalizeLoudness: "each channel's gain would depend on the others",
}


def for_kept_channels(steps: Sequence[Step]) -> list[Step]:
    for step in (step for step in steps if type(step) in UNSUITED):
        raise Refused(
            f"{step.name} does not work on channels that stay together, as {UNSUITED[type(step)]}. "
            "Pass --channels mean or --channels split, or leave the step out."
        )
    fitted: list[Step] = []
    checks = 0
    is_checked = False
    for step in steps:
        is_checked &= not step.divides_cuts
        if isinstance(step, LabelStep | FilterAudio) and not step.divides_cuts and not is_checked:
            check = ChannelSpeech().resolved()
            fitted.append(replace(check, label=f"divided_{checks}_{check.label}") if checks else check)
            checks += 1
            is_checked = True
        if isinstance(step, Transcribe):
            step = replace(step, speech_check=None)
        fitted.append(replace(step, speakers="any") if isinstance(step, Segment) else step)
    return fitted
