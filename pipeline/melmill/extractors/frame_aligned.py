"""The options of the extractors whose frames line up with a run's main features."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from melmill.extractors.base import Extractor, require
from melmill.extractors.frame_format import Framing
from melmill.extractors.front_ends.base import require_rate, require_size
from melmill_kernels.spec import Spec

# Without main features, these are the settings of FastSpeech 2 and ESPnet for LJSpeech.
USUAL_RATE = 22050
USUAL_HOP = 256
MOST_PADDING = 10**8


@dataclass(frozen=True)
class FrameAligned(Extractor):
    """The options are those of `Framing`. Any that is None comes from the main features."""

    sampling_rate: int | None = None
    hop_length: int | None = None
    frame_bias: int | None = None
    min_samples: int | None = None
    samples_multiple: int | None = None
    silence_until: int | None = None

    def beside(self, features: Extractor | None) -> Self:
        main = features.framing if features else None
        rate = self.sampling_rate or (main.sampling_rate if main else USUAL_RATE)
        hop = self.hop_length or USUAL_HOP
        framing = self.centred(rate, hop)
        if main:
            scale = rate / main.sampling_rate
            is_whole = main.hop_length * rate % main.sampling_rate == 0
            rule = "given, as the main features' frame shift is no whole number of samples at this rate"
            require(is_whole or bool(self.hop_length), "hop_length", rule)
            if is_whole and self.hop_length in (None, round(main.hop_length * scale)):
                framing = Framing(*(round(value * scale) for value in main))
                if main.samples_multiple == 1:
                    framing = framing._replace(samples_multiple=1)
        unset = [one.name for one in fields(self) if getattr(self, one.name) is None]
        return replace(self, **{name: self.default_of(name, framing) for name in unset})

    def centred(self, rate: int, hop: int) -> Framing:
        """Returns the framing of `torch.stft` and of WORLD, in which frame `i` lies around sample
        `i * hop`.
        """
        framing = Framing.without_window(rate, hop, frame_bias=hop)
        return framing._replace(left=framing.win_length // 2)

    def default_of(self, name: str, framing: Framing) -> Any:
        return getattr(framing, name)

    def with_frame_count(self, spec: Spec) -> Spec:
        """Returns a spec that gives as many frames as these options say."""
        names = "frame_bias", "min_samples", "samples_multiple", "silence_until"
        rule = {name: getattr(self, name) for name in names}
        require_rate(spec.sampling_rate)
        require_size(spec.shift, "hop_length")
        require_size(rule["samples_multiple"], "samples_multiple")
        for name, value in rule.items():
            require(abs(value) <= MOST_PADDING, name, f"at most {MOST_PADDING:,}")
        return replace(spec, **rule)
