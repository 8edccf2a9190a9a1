"""Models that read the tones, in the place of the networks. The steps around them are the real ones."""

import numpy as np

from melmill.labels import align, silero, transcribe
from melmill.labels.base import LabelComputer
from melmill.labels.recognizers.definition import Recognizer
from melmill.labels.recognizers.transcribers import label_of
from melmill.labels.speakers.definition import Diarizer
from melmill.labels.texts.definition import TextFinder
from melmill_kernels.spec import as_float
from tests.combinations.tones import RATE, hear, pitches


def whole_words(samples):
    return [heard for heard in hear(as_float(samples), RATE) if heard.share > 0.5]


def count_words(samples, cut):
    return {"words_heard": len(whole_words(samples))}


def speech_probabilities(tracker, samples):
    is_speech = np.convolve(pitches(as_float(samples), RATE) > 0, np.ones(5), "same") > 0
    windows = np.arange(0, len(samples), silero.WINDOW) * 100 // RATE
    return is_speech[np.minimum(windows, len(is_speech) - 1)].astype(np.float32)


class Transcribing(LabelComputer):
    def label(self, signal):
        return label_of(" ".join(heard.word.text for heard in whole_words(signal.samples)))


class Aligning(LabelComputer):
    def label(self, signal):
        heard = {one.word.text: one for one in hear(as_float(signal.samples), RATE)}
        spans = []
        for start, _, words in signal.context["spoken"]:
            for word in words:
                found = heard.get(word)
                start, end = (found.start, found.end) if found else (start, start)
                spans.append({"start": start, "end": end, "score": 1.0})
        return {"score": 1.0, "words": spans}


class Diarizing(LabelComputer):
    """Each recording is one window, and each speaker has an axis of the vectors."""

    def label(self, signal):
        phrases = []
        for word, start, end, _ in hear(as_float(signal.samples), RATE) if signal.is_wanted else ():
            vector = np.eye(8, dtype="<f2")[2 * word.recording + word.channel].tobytes()
            phrases.append(
                {
                    "start": start,
                    "end": end,
                    "window": 0,
                    "voice": word.channel,
                    "seconds": 2,
                    "vector": vector,
                }
            )
        return {"phrases": phrases}


class Finding(LabelComputer):
    def label(self, signal):
        numbers = {word: number for number, word in enumerate(signal.context["text"].split())}
        sure = {"letters": 0, "score": 1.0, "loss": 0.0}
        heard = whole_words(signal.samples)
        return {
            "found": [
                {"start": start, "end": end, "word": numbers[word.text], **sure}
                for word, start, end, _ in heard
                if word.text in numbers
            ]
        }


def install(setattr):
    setattr(silero.Tracker, "probabilities", speech_probabilities)
    setattr(Recognizer, "found", lambda self, revision: self)
    setattr(align.Aligner, "found", lambda self, revision: self)
    setattr(Diarizer, "found", lambda self: self)
    setattr(Diarizer, "load", lambda self, placement: Diarizing(self, "tones"))
    setattr(TextFinder, "load", lambda self, placement: Finding(self, "tones"))
    setattr(transcribe.Transcriber, "load", lambda self, placement: Transcribing(self, "tones"))
    setattr(align.Aligner, "load", lambda self, placement: Aligning(self, "tones"))
