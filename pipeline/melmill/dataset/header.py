"""The header, which says which numbers a dataset holds. dataset.json, the index and each shard have
a copy.
"""

from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.dataset import old_formats
from melmill.dataset.padding import Padding
from melmill.dataset.schema import PCM, Layout

FORMAT_VERSION = 4
FORMAT = {"format": "melmill", "format_version": FORMAT_VERSION}
FEATURES = "features"  # The output that is no field has this name.


@dataclass(frozen=True)
class Header:
    features: dict[str, Any]  # The mapping has the extractor's type and options.
    encoding: str
    step: float
    num_features: int
    sampling_rate: int
    frame_shift: float
    lhotse_type: str  # Lhotse mixes the features with the extractor of this name.
    padding: Padding
    # If this is set, the rows are attached as a custom field and not as the features.
    field: str | None = None
    labels: dict[str, str] | None = None  # A label has the type of each of its values here, by name.
    revision: str = ""  # A definition gets a revision once it has come to give other numbers.

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.step, self.num_features)

    @property
    def hop(self) -> int:
        return round(self.frame_shift * self.sampling_rate)

    @property
    def is_label(self) -> bool:
        return self.labels is not None

    @property
    def is_waveform(self) -> bool:
        return self.encoding.startswith(PCM)

    @property
    def name(self) -> str:
        return self.field or FEATURES

    def to_mapping(self) -> dict[str, Any]:
        return FORMAT | vars(self) | {"padding": self.padding._asdict()}

    @staticmethod
    def from_mapping(mapping: dict[str, Any]) -> "Header":
        require_known_version(mapping)
        given = old_formats.present_header(mapping)
        given["padding"] = Padding(**given["padding"])
        return Header(**{name: given[name] for name in Header.__dataclass_fields__ if name in given})


def require_known_version(mapping: dict[str, Any]) -> None:
    if mapping["format_version"] > FORMAT_VERSION:
        raise Refused(f"this dataset has format version {mapping['format_version']}: upgrade melmill")
