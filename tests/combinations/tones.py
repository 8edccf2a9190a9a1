"""Recordings whose sound says where it came from, and an ear for them.

Each word is a tone, whose pitch encodes its recording and its position. A faint hum tells the channel.
Sentences alternate between two speakers, who in a conversation each have a channel of their own.
"""

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

RATE = 16000
SECONDS = 8.0
RECORDINGS = 3
SENTENCES, WORDS_EACH = 4, 3
WORD_SECONDS = 0.3
LOWEST, STEP = 600, 60  # These are in Hz.
HUMS = (150, 250)


class Word(NamedTuple):
    recording: int
    position: int

    @property
    def text(self):
        return f"r{self.recording}w{self.position:02d}"

    @property
    def sentence(self):
        return self.position // WORDS_EACH

    @property
    def channel(self):
        return self.sentence % 2

    @property
    def speaker(self):
        return f"s{self.recording}{self.channel}"

    @property
    def start(self):
        return round(0.45 + 2 * self.sentence + 0.4 * (self.position % WORDS_EACH), 2)

    @property
    def pitch(self):
        return LOWEST + STEP * (self.recording * SENTENCES * WORDS_EACH + self.position)


WORDS = [Word(one, position) for one in range(RECORDINGS) for position in range(SENTENCES * WORDS_EACH)]


def sentences_of(recording):
    words = [word for word in WORDS if word.recording == recording]
    return [list(own) for _, own in groupby(words, lambda word: word.sentence)]


def samples_of(recording, is_conversation):
    """Returns `[samples, 2]`. Unless it is a conversation, both channels have every word."""
    time = np.arange(round(SECONDS * RATE)) / RATE
    noise = np.random.default_rng(recording).normal(0, 1e-3, (len(time), 2))
    samples = noise + 0.02 * np.sin(2 * np.pi * np.outer(time, HUMS))
    for word in sum(sentences_of(recording), []):
        fade = np.clip(np.minimum(time - word.start, word.start + WORD_SECONDS - time) / 0.01, 0, 1)
        tone = 0.2 * fade * np.sin(2 * np.pi * word.pitch * time)
        samples[:, [word.channel] if is_conversation else [0, 1]] += tone[:, None]
    return samples


class Heard(NamedTuple):
    word: Word
    start: float
    end: float
    share: float  # So much of the word is there.


def spectra(samples, rate, seconds):
    """Returns the frequencies, and the magnitudes of a window around every 10 ms."""
    return spectra_of(np.asarray(samples, np.float32).tobytes(), rate, seconds)


@lru_cache(8)
def spectra_of(content, rate, seconds):
    samples = np.frombuffer(content, np.float32)
    size = round(seconds * rate)
    padded = np.pad(np.ravel(samples), size // 2)
    starts = (np.arange(np.size(samples) * 100 // rate) + 0.5) * rate / 100
    frames = padded[starts.astype(int)[:, None] + np.arange(size - 1)] * np.hanning(size - 1)
    return np.fft.rfftfreq(4 * size, 1 / rate), np.abs(np.fft.rfft(frames, 4 * size))


def pitches(samples, rate, speed=1.0):
    """Returns the pitch of the word in every 10 ms, at the original speed, or 0 where none is spoken."""
    frequencies, magnitudes = spectra(samples, rate, 0.02)
    is_hum = frequencies < 400 * speed
    hum, words = magnitudes[:, is_hum], magnitudes[:, ~is_hum]
    return (words.max(axis=1) > 2 * hum.max(axis=1)) * frequencies[~is_hum][words.argmax(axis=1)] / speed


def hear(samples, rate, speed=1.0):
    heard = []
    frame = 0
    for is_word, run in groupby(pitches(samples, rate, speed), bool):
        run = list(run)
        if is_word and len(run) > 2:
            word = WORDS[round((np.median(run) - LOWEST) / STEP)]
            share = len(run) / 100 * speed / WORD_SECONDS
            heard.append(Heard(word, frame / 100, (frame + len(run)) / 100, share))
        frame += len(run)
    return heard


def channels_in(samples, rate, speed=1.0):
    size = round(0.08 * rate)
    frames = np.pad(np.ravel(samples), (0, -np.size(samples) % size)).reshape(-1, size) * np.hanning(size)
    levels = [
        np.abs(frames @ np.exp(2j * np.pi * hum * speed * np.arange(size) / rate)).mean() for hum in HUMS
    ]
    return [channel for channel, level in enumerate(levels) if level > 0.3 * max(levels)]
