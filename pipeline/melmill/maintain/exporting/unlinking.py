"""Replaces the links in an exported cut, which only melmill can open, with plain files beside the export."""

import io
from typing import Any

import numpy as np
import soundfile

from melmill.audio.links import open_link, read_array
from melmill.common import arrays, untrusted
from melmill.common.cuts import Cut
from melmill.common.errors import Refused, explain
from melmill.common.sources import LINK, WITHHELD
from melmill.common.untrusted import Holder
from melmill.maintain.exporting.base import ExportJob, Shard


class Unlinker:
    """Writes linked audio and arrays among a shard's files."""

    def __init__(self, job: ExportJob, shard: Shard) -> None:
        name = f"cuts.linked-{shard.number:06d}"  # Shar would take any other name for a field's.
        self.folder = shard.folder / name
        self.final_folder = job.target / name
        self.files: dict[str, str] = {}  # The keys are links, as many cuts may share one recording.

    def __call__(self, cut: Cut) -> Cut:
        """Returns the cut without links.

        If its audio cannot be reached, it loses its recording, as its features suffice.
        """
        others = {key: value for key, value in cut.items() if key != "recording"}
        try:
            others = self.unlinked(others)
        except (OSError, ValueError) as error:
            raise Refused(f"cut {cut['id']}: a custom field cannot be loaded: {explain(error)}") from None
        try:
            return others | {"recording": self.unlinked(cut["recording"])} if "recording" in cut else others
        except OSError:
            return others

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
