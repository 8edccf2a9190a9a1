"""Each front end on one thread, against its peer's code. It runs in the process that has those projects."""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import soundfile
import torch

from melmill.config.features import choose
from melmill.extractors.computer import Placement
from tests import peer_code
from tests.benchmarks.bench import cuts_of

PROCESSORS = ("Parakeet", "SeamlessM4T", "Speech2Text", "SpeechT5", "AST", "Whisper")


@cache
def gan_tables(rate, bins, highest):
    import librosa

    filters = librosa.filters.mel(sr=rate, n_fft=1024, n_mels=bins, fmax=highest)
    return torch.from_numpy(filters), torch.hann_window(1024)


def gan_in_torch(signal, rate, bins, highest, bias):
    """The steps that HiFi-GAN, VITS and BigVGAN take, which are no packages."""
    filters, window = gan_tables(rate, bins, highest)
    padded = torch.nn.functional.pad(torch.from_numpy(signal)[None], (384, 384), "reflect")[0]
    spectrum = torch.stft(padded, 1024, 256, window=window, center=False, return_complex=True)
    magnitudes = (torch.view_as_real(spectrum).square().sum(-1) + bias).sqrt()
    return (filters @ magnitudes).clamp(1e-5).log().T


@cache
def lhotse_extractor(kind):
    import lhotse

    return getattr(lhotse, kind)()


def pairs(folder):
    """What to call it, our definition, and the peer's function."""
    yield "hifigan", "hifigan", partial(gan_in_torch, rate=22050, bins=80, highest=8000, bias=1e-9)
    yield "vits", "vits", partial(gan_in_torch, rate=22050, bins=80, highest=None, bias=1e-6)
    yield "bigvgan", "bigvgan", partial(gan_in_torch, rate=24000, bins=100, highest=None, bias=1e-9)
    yield "vocos", "vocos", peer_code.vocos
    yield "f5-tts", "f5-tts", peer_code.f5_tts
    yield "nemo", "nemo", peer_code.nemo
    yield "librosa", "melspectrogram", peer_code.librosa_mel
    yield "torchaudio", "torchaudio-melspectrogram", peer_code.torchaudio_mel
    for kind in "LibrosaFbank", "TorchaudioFbank", "TorchaudioSpectrogram", "LogSpectrogram":
        extractor = lhotse_extractor(kind)
        rate = getattr(extractor.config, "sampling_rate", 16000)
        yield kind, extractor, partial(extractor.extract, sampling_rate=rate)
    for kind in PROCESSORS:
        peer_code.save_processor(saved := f"{folder}/{kind}", f"{kind}FeatureExtractor")
        yield kind, f"processor:{saved}", partial(peer_code.processor, folder=saved)


def with_melmill(extractor, computer, signal):
    signal_from = extractor.signals(lambda start, stop: signal[start:stop], len(signal), 0)
    return computer([signal_from(0)])().values


def seconds_for(compute, signals):
    began = time.perf_counter()
    for signal in signals:
        compute(signal)
    return time.perf_counter() - began


@torch.no_grad()
def ratios(paths, rounds):
    torch.set_num_threads(1)
    signals = [soundfile.read(path, 160_000, dtype="float32")[0] for path in paths]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for title, definition, theirs in pairs(folder):
            extractor = choose(definition, {}).extractor
            ours = partial(with_melmill, extractor, extractor.load(Placement()))
            actual = ours(signals[0])
            expected = np.asarray(theirs(signals[0]))[: len(actual)]
            assert np.abs(actual - expected).mean() < 1e-3 * np.abs(expected).mean(), title
            speeds = [seconds_for(theirs, signals) / seconds_for(ours, signals) for _ in range(rounds)]
            found[title] = statistics.median(speeds)
    return found


def front_ends(bench):
    paths = [cut["recording"]["sources"][0]["source"] for cut in cuts_of(bench.corpus(10))[:30]]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), peer_code.enter) as pool:
        for title, ratio in pool.submit(ratios, paths, 3 * bench.repeats).result().items():
            bench.note(f"{title}: against its peer", ratio)
