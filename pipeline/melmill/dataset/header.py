"""The header, which says which numbers a dataset holds. dataset.json, the index and each shard have
a copy.
"""

from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.dataset import old_releases
from melmill.dataset.padding import Padding
from melmill.dataset.schema import Layout

FORMAT_VERSION = 3
FORMAT = {"format": "melmill", "format_version": FORMAT_VERSION}
FEATURES = "features"  # This is the name of the output that is no field.


@dataclass(frozen=True)
class Header:
    features: dict[str, Any]  # These are the type and the options of the extractor.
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
    revision: str = ""  # This is set once the same definition has come to give other numbers.

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.step, self.num_features)

    @property
    def hop(self) -> int:
        return round(self.frame_shift * self.sampling_rate)

    @property
    def name(self) -> str:
        return self.field or FEATURES

    def to_mapping(self) -> dict[str, Any]:
        return FORMAT | vars(self) | {"padding": self.padding._asdict()}

    @staticmethod
    def from_mapping(mapping: dict[str, Any]) -> "Header":
        require_known_version(mapping)
        given = old_releases.header_defaults(mapping["features"]) | mapping
        given["padding"] = Padding(**given["padding"])
        return Header(**{name: given[name] for name in Header.__dataclass_fields__ if name in given})


def require_known_version(mapping: dict[str, Any]) -> None:
    if mapping["format_version"] > FORMAT_VERSION:
        raise Refused(f"this dataset has format version {mapping['format_version']}: upgrade melmill")
