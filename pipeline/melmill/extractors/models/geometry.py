"""What planning must know of a model. All of it follows from the model's config."""

from dataclasses import dataclass

LONGEST_SECONDS = 300.0


@dataclass(frozen=True)
class Geometry:
    """A signal of n samples gives (n - first_samples) // hop + 1 frames."""

    model_type: str = ""
    is_speaker_model: bool = False
    sampling_rate: int = 16000
    hop: int = 320
    first_samples: int = 1
    least_frames: int = 1
    width: int = 1
    layers: int = 0
    vocabulary: int = 0  # Only a codec has a vocabulary.
    longest_seconds: float = LONGEST_SECONDS

    def count_frames(self, samples: int) -> int:
        return max(0, (samples - self.first_samples) // self.hop + 1)
