"""Replaces the links in an exported cut, which only melmill can open, with plain files beside the export."""

import io
from typing import Any

import numpy as np
import soundfile

from melmill.audio.links import open_link, read_array
from melmill.audio.open_sources import OpenSources
from melmill.audio.published import read_samples
from melmill.common import arrays, untrusted
from melmill.common.cut_rates import linked_recording
from melmill.common.cuts import Cut
from melmill.common.errors import Failed, Refused, explain
from melmill.common.sources import LINK, WITHHELD, Source
from melmill.common.untrusted import Holder
from melmill.maintain.exports.base import ExportJob, Shard
from melmill.maintain.exports.sounds import exact_sound
from melmill.scan.published_form import (
    custom_fields,
    from_zero,
    is_recording,
    is_temporal_array,
    without_recording,
)


def has_link(value: Any) -> bool:
    """Returns whether a recording or an array lies where only melmill can open it."""
    if isinstance(value, list):
        return any(map(has_link, value))
    if not isinstance(value, dict):
        return False
    is_link = untrusted.source_in(value).startswith(LINK) or value.get("storage_type") == arrays.STORAGE_TYPE
    return is_link or any(map(has_link, value.values()))


def with_own_span_of_links(cut: Cut) -> Cut:
    """Narrows the linked custom fields to the cut, as the rest of them may belong to a filtered cut."""
    custom = cut.get("custom") or {}
    linked = [name for name, value in custom.items() if has_link(value)]
    if not linked:
        return cut
    others = {name: value for name, value in custom.items() if name not in linked and is_stored(value)}
    narrowed = custom_fields(cut | {"custom": {name: custom[name] for name in custom.keys() - others}})
    for name in linked if cut["start"] else ():
        if is_temporal_array(narrowed[name]):
            narrowed[name]["start"] = cut["start"]
        elif is_recording(narrowed[name]):
            narrowed[f"{name}_unaligned"] = True
    return cut | {"custom": others | narrowed}


def is_stored(value: Any) -> bool:
    return arrays.is_array(value) or is_recording(value)


class Unlinker:
    """Writes linked audio and arrays among a shard's files."""

    def __init__(self, job: ExportJob, shard: Shard, sources: OpenSources) -> None:
        name = f"cuts.linked-{shard.number:06d}"  # Shar would take any other name for a field's.
        self.folder = shard.folder / name
        self.final_folder = job.target / name
        self.sources = sources
        self.files: dict[str, str] = {}  # The keys are links, as many cuts may share one.

    def __call__(self, cut: Cut) -> Cut:
        """Returns the cut without links."""
        cut = with_own_span_of_links(cut)
        if has_link(cut.get("recording")):
            cut = self.with_own_audio(cut)
        try:
            return self.unlinked(cut)
        except (OSError, ValueError) as error:
            raise Refused(f"cut {cut['id']}: a custom field cannot be loaded: {explain(error)}") from None

    def with_own_audio(self, cut: Cut) -> Cut:
        """Gives a cut a file of just its own audio. If that cannot be read, its features must suffice."""
        if untrusted.has_commands(cut["recording"]):
            return without_recording(cut)
        try:
            samples = read_samples(cut, self.sources)
        except Failed:
            return without_recording(cut)
        rate = int(cut["recording"]["sampling_rate"])
        name = self.files[f"audio {len(self.files)}"] = self.write(
            "wav", exact_sound(samples, rate).encoded("wav")
        )
        source = Source("file", str(self.final_folder / name))
        return from_zero(cut) | {"recording": linked_recording(cut["id"], source, rate, len(samples) / rate)}

    def unlinked(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.unlinked, value))
        if not isinstance(value, dict):
            return value
        if untrusted.source_in(value).startswith(LINK):
            return value | {
                "type": "url" if self.final_folder.remote else "file",
                "source": self.audio_file(value),
            }
        if value.get("storage_type") == arrays.STORAGE_TYPE:
            return value | self.array_file(value)
        return {key: self.unlinked(member) for key, member in value.items()}

    def audio_file(self, source: Holder) -> str:
        link = source["source"]
        if link == WITHHELD or untrusted.has_commands(source):
            raise OSError("it comes from a shell command, which an export does not run")
        if link not in self.files:
            content = open_link(link).read()
            suffix = soundfile.info(io.BytesIO(content)).format.lower()
            self.files[link] = self.write(suffix, content)
        return str(self.final_folder / self.files[link])

    def array_file(self, array: Holder) -> Holder:
        if array["storage_key"] == WITHHELD or untrusted.has_commands(array):
            raise OSError("it comes from a shell command, which an export does not run")
        np.save(file := io.BytesIO(), read_array(array["storage_path"], array["storage_key"]))
        name = self.files[f"array {len(self.files)}"] = self.write("npy", file.getvalue())
        return {"storage_type": "numpy_files", "storage_path": str(self.final_folder), "storage_key": name}

    def write(self, suffix: str, content: bytes) -> str:
        self.folder.mkdir(exist_ok=True)
        name = f"{len(self.files):06d}.{suffix}"
        (self.folder / name).write_bytes(content)
        return name
