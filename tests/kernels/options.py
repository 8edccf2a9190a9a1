"""Seeded random feature definitions."""

import random

from melmill.extractors.front_ends.kaldi import Fbank, FrameOptions, MelOptions, Mfcc
from melmill.extractors.front_ends.mel import Mel
from melmill_kernels.filterbanks import WINDOWS


def kaldi_definition(seed, dither=(0.0, 0.0, 0.01)):
    rng = random.Random(seed)

    def flip():
        return rng.random() < 0.5

    frame = FrameOptions(
        sampling_rate=rng.choice([8000, 16000, 16000, 22050, 44100, 48000]),
        frame_shift=rng.choice([0.01, 0.0125, 0.016]),
        frame_length=rng.choice([0.02, 0.025, 0.032]),
        dither=rng.choice(dither),
        preemph_coeff=rng.choice([0.0, 0.5, 0.97]),
        remove_dc_offset=flip(),
        window_type=WINDOWS[seed // 2 % len(WINDOWS)],
        round_to_power_of_two=flip(),
        blackman_coeff=rng.choice([0.42, 0.4]),
        snip_edges=flip(),
    )
    mel = MelOptions(
        num_bins=rng.choice([23, 30, 40]),
        low_freq=rng.choice([0.0, 20.0, 120.0]),
        high_freq=rng.choice([0.0, -400.0, 3700.0]),
        htk_mode=flip(),
    )
    common = {"frame_opts": frame, "mel_opts": mel, "use_energy": flip()}
    common |= {"energy_floor": rng.choice([0.0, 1e-10, 1.0]), "raw_energy": flip(), "htk_compat": flip()}
    if seed % 2:
        return Mfcc(**common, num_ceps=rng.choice([1, 13, 20]), cepstral_lifter=rng.choice([0.0, 22.0]))
    return Fbank(**common, use_power=flip())


# Powers of two, mixed radices, odd sizes, primes for registers, primes beyond them, and the extremes.
FFT_SIZES = [2, 3, 64, 400, 551, 1102, 1200, 514, 401, 4096]


def mel_definition(fft_size):
    return Mel(fft_size=fft_size, fft_step=max(1, fft_size * 2 // 5), num_bins=min(24, fft_size))
