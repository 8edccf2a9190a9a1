"""Measures a dataset's speakers against the true turns of its recordings."""

from collections import Counter
from typing import NamedTuple

import soundfile
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from melmill.common.origins import origin_of
from tests.conversations import Turn, conversation, speakers
from tests.long_recording import RATE
from tests.material import shared

STRAY_SECONDS = 0.3


class Quality(NamedTuple):
    pure_clips: float  # In this share of the clips, others speak for at most 0.3 s.
    kept_speech: float  # Those clips hold this share of the speech.
    id_purity: float
    id_completeness: float


def write_conversations(folder, seed):
    """Six conversations of two or three people. Each person is in several, and never says a clip twice."""
    folder.mkdir(parents=True)
    names = speakers()[seed % 6 :] + speakers()[: seed % 6]
    groups = [(0, 1), (2, 3, 4), (5, 0), (1, 2, 5), (3, 0), (4, 1)]
    truth = {}
    for number, group in enumerate(groups):
        clips = [(seed + 3 * (number // 2) + at) % 10 for at in range(3)]
        samples, truth[f"talk{number}"] = conversation(
            [names[at] for at in group], clips, 100 * seed + number
        )
        soundfile.write(folder / f"talk{number}.flac", samples, RATE)
    return truth


def meeting_turns():
    truth = {}
    for _, name, _, start, duration, _, _, speaker, *_ in map(
        str.split, shared("meetings/speakers.rttm").read_text().splitlines()
    ):
        truth.setdefault(name, []).append(Turn(float(start), float(start) + float(duration), speaker))
    return truth


def annotation_of(turns):
    annotation = Annotation()
    for number, (start, end, speaker) in enumerate(turns):
        annotation[Segment(start, end), number] = speaker
    return annotation


def error_rate(cuts, truth):
    """Takes whole recordings. pyannote's collar is the sum of both sides."""
    metric = DiarizationErrorRate(collar=0.5)
    for cut in cuts:
        found = [
            (one["start"], one["start"] + one["duration"], one["speaker"]) for one in cut["supervisions"]
        ]
        metric(
            annotation_of(truth[cut["id"]]), annotation_of(found), uem=Timeline([Segment(0, cut["duration"])])
        )
    return abs(metric)


def quality_of(clips, truth):
    annotations = {name: annotation_of(turns) for name, turns in truth.items()}
    pure = []
    seconds = Counter()
    for clip in clips:
        name, start, _ = origin_of(clip)
        heard = annotations[name].crop(Segment(start, start + clip["duration"]))
        (_, own), *others = heard.chart()
        if sum(duration for _, duration in others) <= STRAY_SECONDS:
            pure.append(own)
        (supervision,) = clip["supervisions"]
        seconds.update({(supervision["speaker"], person): duration for person, duration in heard.chart()})

    def best_share(side):
        best = Counter()
        for pair, duration in seconds.items():
            best[pair[side]] = max(best[pair[side]], duration)
        return best.total() / seconds.total()

    speech = sum(one.get_timeline().support().duration() for one in annotations.values())
    return Quality(len(pure) / len(clips), sum(pure) / speech, best_share(0), best_share(1))
