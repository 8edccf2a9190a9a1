"""Encodes a cut's audio as a file."""

import io
from typing import NamedTuple

import numpy as np
import soundfile

from melmill.audio import published
from melmill.audio.open_sources import OpenSources
from melmill.common.cuts import Cut, channels_of
from melmill.common.errors import Failed, Refused
from melmill.scan.preparer import without_our_resampling

GAIN = "audio_gain"  # This field has the factor by which audio that passed full scale was made to fit.
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
PCM_WAV = "pcm-wav"  # This codec always has 16 bits, as Kaldi reads no other WAV files.
MOST_CHANNELS = {"flac": 8, "opus": 2}  # Opus takes more for surround sound, and keeps only the bass of one.
FULL_SCALE = 32768
LARGEST_SAMPLE = 1 - 2**-15


class Sound(NamedTuple):
    samples: np.ndarray  # The samples are int16 if that changes none of them.
    rate: int
    gain: float

    def encoded(self, codec: str) -> bytes:
        is_exact = self.samples.dtype == np.int16
        container, subtype = {
            "flac": ("FLAC", "PCM_16" if is_exact else "PCM_24"),
            "wav": ("WAV", "PCM_16" if is_exact else "FLOAT"),
            "opus": ("OGG", "OPUS"),
            PCM_WAV: ("WAV", "PCM_16"),
        }[codec]
        soundfile.write(file := io.BytesIO(), self.samples, self.rate, subtype, format=container)
        return file.getvalue()


def exported_rate(cut: Cut, codec: str) -> int:
    rate = int(without_our_resampling(cut).get("recording", {}).get("sampling_rate", 0))
    return next((one for one in OPUS_RATES if one >= rate), OPUS_RATES[-1]) if codec == "opus" else rate


def sound_of(cut: Cut, sources: OpenSources, codec: str) -> Sound:
    """Returns the stored waveform, or else the corpus's audio at its own rate, as the codec can hold it."""
    if (count := len(channels_of(cut))) > MOST_CHANNELS.get(codec, count):
        raise Refused(
            f"cut {cut['id']!r} has {count} channels, and {codec} holds {MOST_CHANNELS[codec]} that are "
            "independent: export with --audio wav"
        )
    original = without_our_resampling(cut)
    try:
        samples = published.read_channels(original, sources)
    except Failed as error:
        raise Refused(f"{error}. Export with --audio none to leave all audio out.") from None
    rate = exported_rate(cut, codec)
    if rate != (own_rate := int(original["recording"]["sampling_rate"])):
        from scipy.signal import resample_poly

        samples = resample_poly(samples, rate, own_rate).astype(np.float32)
    sound = exact_sound(samples, rate)
    peak = float(np.abs(samples).max())
    if sound.samples.dtype == np.int16 or codec == "wav" or peak <= LARGEST_SAMPLE:
        return sound
    return Sound(samples * np.float32(LARGEST_SAMPLE / peak), rate, LARGEST_SAMPLE / peak)


def exact_sound(samples: np.ndarray, rate: int) -> Sound:
    whole_numbers = np.clip(samples * FULL_SCALE, -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    return Sound(whole_numbers if np.array_equal(whole_numbers, samples * FULL_SCALE) else samples, rate, 1.0)
