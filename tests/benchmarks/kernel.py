"""The CPU kernel alone, on one thread, against the other extractors."""

import statistics
import time

import kaldi_native_fbank as knf
import lhotse
import numpy as np
import soundfile
import torch
import transformers

from melmill.extractors.front_ends.kaldi import Fbank
from melmill.extractors.front_ends.whisper import Whisper
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cpu.library import built, instruction_set, load, usable_targets
from tests.benchmarks.bench import cuts_of
from tests.material import assert_close


def ours(definition):
    """Every build that this processor runs, the widest first."""
    spec = definition.spec
    kernels = {target: CpuKernel(spec, load(built(target))) for target in reversed(usable_targets())}
    return {f"melmill, {target}": lambda x, k=k: k([spec.whole(x)]) for target, k in kernels.items()}


def native_fbank(signal):
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400
    computer = knf.OnlineFbank(options)
    computer.accept_waveform(16000, signal.tolist())
    computer.input_finished()
    return np.array([computer.get_frame(frame) for frame in range(computer.num_frames_ready)])


def kernel(bench):
    torch.set_num_threads(1)
    paths = [cut["recording"]["sources"][0]["source"] for cut in cuts_of(bench.corpus(10))[:50]]
    signals = [soundfile.read(path, dtype="float32")[0] for path in paths]
    fbank, kaldifeat, whisper = lhotse.Fbank(), lhotse.KaldifeatFbank(), lhotse.WhisperFbank()
    stock = transformers.WhisperFeatureExtractor()
    groups = {
        "fbank": {
            **ours(Fbank()),
            "Lhotse Fbank": lambda x: fbank.extract(x, 16000),
            "kaldifeat": lambda x: kaldifeat.extract(x, 16000),
            "kaldi-native-fbank": native_fbank,
        },
        "whisper": {
            **ours(Whisper()),
            "transformers, unpadded": lambda x: (
                stock(x, sampling_rate=16000, padding="longest").input_features[0].T
            ),
            "Lhotse WhisperFbank": lambda x: whisper.extract(x, 16000)[: len(x) // 160],
        },
    }
    best = f"melmill, {usable_targets()[-1]}"
    bench.note("instruction set", instruction_set())
    for name, group in groups.items():
        rounds = {who: [] for who in group}
        for compute in group.values():
            assert_close(group[best](signals[0]), compute(signals[0]), name)
        for _ in range(5 * bench.repeats):
            for who, compute in group.items():
                began = time.perf_counter()
                for signal in signals:
                    compute(signal)
                rounds[who].append(sum(map(len, signals)) / 16000 / (time.perf_counter() - began))
        speeds = {who: statistics.median(found) for who, found in rounds.items()}
        for who, speed in speeds.items():
            bench.note(f"{name} kernel, times real time: {who}", speed)
        bench.note(
            f"{name} kernel against the fastest peer",
            speeds[best] / max(speed for who, speed in speeds.items() if not who.startswith("melmill")),
        )
