"""What the frames of an extractor are like, and where they lie in the audio."""

from typing import NamedTuple

from melmill.dataset.padding import Padding


class FrameFormat(NamedTuple):
    sampling_rate: int  # The extractor takes audio at this rate, or with 0 at each cut's own.
    frame_shift: float  # The shift is 0 if there is one vector for each cut.
    width: int
    step: float  # The compact encoding has this step. It is 0 if no fixed step suits the values.
    lhotse_type: str  # Lhotse mixes the features with the extractor of this name.
    encoding: str = "compact"  # The user may name another encoding.
    padding: Padding = Padding()
    labels: dict[str, str] | None = None  # A label has the type of each of its values here, by name.


class Framing(NamedTuple):
    """Where an extractor's frames lie, in samples. The last five are as in the kernel's `Spec`."""

    sampling_rate: int
    hop_length: int
    n_fft: int
    win_length: int
    left: int
    frame_bias: int
    min_samples: int = 0
    samples_multiple: int = 1
    silence_until: int = 0

    @staticmethod
    def without_window(rate: int, hop: int, frame_bias: int) -> "Framing":
        """Returns a framing with a usual window around the middle of each hop."""
        size = max(1024, 2 * hop)
        return Framing(rate, hop, size, size, (size - hop) // 2, frame_bias)
