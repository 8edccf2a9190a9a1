"""Speaker encoders. Each turns the samples of some voices into vectors, as `[voices, width]`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from melmill.extractors import hub
from melmill.extractors.front_ends.batch_kernel import BatchKernel
from melmill.extractors.front_ends.kaldi import Fbank, FrameOptions, MelOptions
from melmill.extractors.front_ends.melspectrogram import Melspectrogram
from melmill.extractors.models import files
from melmill.labels.base import RATE
from melmill.labels.onnx_models import input_names, open_model
from melmill.labels.speakers.encoder_kinds import RESEMBLYZER, WESPEAKER, XVECTOR

if TYPE_CHECKING:
    from melmill.labels.speakers.definition import Diarizer

LEVEL = 10 ** (-26 / 20)  # Resemblyzer's mels are linear, so every voice is brought to this level.
PART_FRAMES = 160
PARTS_AT_A_TIME = 64
LEAST_SAMPLES = RATE  # A shorter voice is repeated, for the convolutions of an x-vector model.


class Resemblyzer:
    """Averages the vectors of parts of 1.6 s, which cover a voice with the least overlap."""

    def __init__(self, model: "Diarizer", device: torch.device) -> None:
        self.device = device
        mels = Melspectrogram(sampling_rate=RATE, n_fft=400, hop_length=160, n_mels=40)
        self.kernel = BatchKernel(mels.spec, device)
        layers = {"lstm": torch.nn.LSTM(40, 256, 3, batch_first=True), "linear": torch.nn.Linear(256, 256)}
        self.network = torch.nn.ModuleDict(layers)
        saved = torch.load(model.encoder_file, "cpu", weights_only=True)["model_state"]
        self.network.load_state_dict({name: saved[name] for name in self.network.state_dict()})
        self.network.to(device).eval()

    def __call__(self, voices: list[np.ndarray]) -> Tensor:
        levelled = [voice * np.float32(LEVEL / max(1e-6, np.sqrt(np.mean(voice**2)))) for voice in voices]
        parts = list(map(parts_of, self.kernel(levelled)))
        states = [self.network["lstm"](some)[1][0][-1] for some in torch.cat(parts).split(PARTS_AT_A_TIME)]
        vectors = normalize(self.network["linear"](torch.cat(states)).relu())
        return torch.stack([own.mean(0) for own in vectors.split(list(map(len, parts)))])


def parts_of(mels: Tensor) -> Tensor:
    mels = mels.tile(-(-PART_FRAMES // len(mels)), 1)[: max(PART_FRAMES, len(mels))]
    starts = np.linspace(0, len(mels) - PART_FRAMES, round(len(mels) / PART_FRAMES)).astype(int)
    return torch.stack([mels[start : start + PART_FRAMES] for start in starts])


class WeSpeaker:
    """Takes Kaldi's filterbank of 16-bit samples, less its mean. It runs on the CPU."""

    def __init__(self, model: "Diarizer", device: torch.device) -> None:
        fbank = Fbank(
            frame_opts=FrameOptions(window_type="hamming", snip_edges=True),
            mel_opts=MelOptions(high_freq=0.0),
            sample_scale=32768.0,
            subtract_mean=True,
        )
        self.kernel = BatchKernel(fbank.spec, "cpu")
        self.session = open_model(model.encoder_file)
        (self.input_name,) = input_names(self.session)

    def __call__(self, voices: list[np.ndarray]) -> Tensor:
        inputs = ({self.input_name: mels[None].numpy()} for mels in self.kernel(voices))
        return torch.tensor(np.concatenate([self.session.run(None, one)[-1] for one in inputs]))


class XVector:
    """Takes one voice at a time, as padding would enter its statistics."""

    def __init__(self, model: "Diarizer", device: torch.device) -> None:
        transformers = hub.import_transformers(model.name)
        folder = files.fetch(model.embedding).folder
        self.device = device
        self.processor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        unused = ("masked_spec_embed", "objective", "classifier")
        self.network = files.load_network(transformers.AutoModelForAudioXVector, folder, unused).to(device)

    def __call__(self, voices: list[np.ndarray]) -> Tensor:
        longer = (np.resize(voice, max(len(voice), LEAST_SAMPLES)) for voice in voices)
        inputs = (self.processor(voice, sampling_rate=RATE, return_tensors="pt") for voice in longer)
        return torch.cat([self.network(**one.to(self.device)).embeddings for one in inputs])


ENCODERS: dict[str, Any] = {RESEMBLYZER: Resemblyzer, WESPEAKER: WeSpeaker, XVECTOR: XVector}
