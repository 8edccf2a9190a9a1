"""Decides which unpublished rows `compact` keeps. This is the only place that says so.

    a row stays if                          because
    a version with a tag has it             that version must stay whole
    its audio is missing or unreadable      it may be all that is left of that audio (unless --drop-missing)
    it is a waveform, and its files are      it is the only copy of that audio (unless --drop-missing)
      not known to be there as they were
    its audio has such a waveform            the cut could not be published again without this row
    a step on the audio has filtered it     a looser condition would need it again
    it is a label of a cut that is left out the same
    another output has rejected its cut     the same
    an unfinished run has computed it       the next run publishes it
    its shard cannot be read                nobody knows what it holds (unless `verify` found it damaged)

Of equal rows only one stays, and none if a published row is equal to them.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.audio.stamps import stamp_all
from melmill.common.errors import UNREACHABLE_REASONS, Reject
from melmill.common.storage import StoragePath
from melmill.common.tables import column, combine_hashes, concatenated, key_of, look_up, with_columns
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import SHARDS, Folder
from melmill.dataset.index import reading_published
from melmill.dataset.schema import from_hex, hash_id
from melmill.dataset.versions import Version
from melmill.inputs.length_cache import remembered_files
from melmill.maintain import waveforms
from melmill.plan.fingerprints import path_hash
from melmill.plan.rows import unreachable_fingerprints
from melmill.plan.stored import group_by_shard, is_among
from melmill.steps.drop_duplicates import DropDuplicates
from melmill.steps.drop_overlap import DropOverlap
from melmill.steps.filter_audio import FilterAudio

ON_THE_AUDIO = [step.name for step in (FilterAudio, DropOverlap, DropDuplicates)]


@dataclass(frozen=True)
class Keeper:
    latest: Version
    output: StoragePath
    tagged: list[Version]  # The earlier versions that stay.
    drops_missing: bool
    scan_id: str
    lost_paths: frozenset[int] = frozenset()  # The `paths_hash` of each waveform that is an only copy.

    def unfinished_shards(self, partition: CatalogPartition, published: pa.Table) -> list[str]:
        """Returns the shards of an unfinished run, which stay whole."""
        used = set(published["shard"].unique().to_pylist())
        unused = (one.name for one, _ in partition.shards if one.name not in used and one.folder == SHARDS)
        return [name for name in unused if Folder.is_unpublished(name, self.latest.info)]

    def unreadable_shards(self, partition: CatalogPartition) -> list[str]:
        return sorted({listed.name for listed in partition.unusable} - Folder(self.output).damaged())

    def rows_to_keep(self, spare: pa.Table, published: pa.Table) -> pa.Table:
        """Chooses among the `spare` rows, which are stored and not published. It adds `is_only_copy`."""
        spare = with_columns(spare, is_only_copy=self.is_only_copy(spare))
        if not len(spare):
            return spare
        is_wanted_again = is_latest_of(self.cuts_that_others_leave_out(), spare)
        is_last_trace = column(spare, "is_only_copy") | np.isin(
            column(spare, "paths_hash"), [*self.lost_paths]
        )
        is_last_trace |= not self.drops_missing and self.is_unreachable(spare)
        is_tagged = self.is_in_a_tagged_version(spare) & ~np.isin(
            column(spare, "checksum"), published["checksum"]
        )
        spare = spare.filter(is_wanted_again | is_last_trace | is_tagged)
        same = ("fingerprint_high", "id_hash", "first_frame", "checksum")
        keys = key_of(spare, *same)
        is_last_copy = look_up(keys, keys) == np.arange(len(keys))
        return spare.filter(is_last_copy & (look_up(keys, key_of(published, *same)) < 0))

    def is_in_a_tagged_version(self, rows: pa.Table) -> np.ndarray:
        """A reader finds a row that has moved by its checksum."""
        is_needed = np.zeros(len(rows), bool)
        for version in self.tagged if len(rows) else ():
            if self.output in (*version.outputs.values(), *version.labels):
                with reading_published(version.files_of(self.output) / "index.parquet") as file:
                    for batch in file.iter_batches(1 << 20, columns=["checksum"], use_threads=False):
                        is_needed |= np.isin(column(rows, "checksum"), batch["checksum"].to_numpy())
        return is_needed

    def is_only_copy(self, rows: pa.Table) -> np.ndarray:
        if self.drops_missing or not len(rows):
            return np.zeros(len(rows), bool)
        only_copies = (
            waveforms.only_copies(self.output, own, self.scan_id) for own in group_by_shard(rows).values()
        )
        return is_among(rows, only_copies)

    def cuts_that_others_leave_out(self) -> pa.Table:
        """Returns the `id` of the cuts that would need their rows of this output, if they came back."""
        header = Folder(self.output).header()
        is_label = header and header.is_label
        found = [pa.table({"id": pa.array([], pa.string())})]
        if (self.latest.find_files() / "filtered.parquet").exists():
            filtered = self.read_list("filtered.parquet", ["id", "step"])
            found.append(
                filtered if is_label else filtered.filter(np.isin(column(filtered, "step"), ON_THE_AUDIO))
            )
        if is_label:
            found.append(self.read_list("rejects.parquet", ["id"]))
        elif header and len(self.latest.outputs) > 1:
            rejects = self.read_list("rejects.parquet", ["id", "output"]).drop_null()
            found.append(rejects.filter(column(rejects, "output") != header.name))
        return concatenated(cuts.select(["id"]) for cuts in found)

    def is_unreachable(self, rows: pa.Table) -> np.ndarray:
        rejects = self.read_list("rejects.parquet", ["id", "reason", "fingerprint"])
        rejects = rejects.filter(np.isin(column(rejects, "reason"), UNREACHABLE_REASONS))
        ids = np.array(list(map(hash_id, rejects["id"].to_pylist())), np.uint64)
        listed = combine_hashes(*from_hex(rejects["fingerprint"].to_pylist()).T)
        by_path = np.isin(combine_hashes(*unreachable_fingerprints(rows).T), listed)
        return np.isin(column(rows, "id_hash"), ids) | by_path | self.has_left_its_folder(rows)

    def has_left_its_folder(self, rows: pa.Table) -> np.ndarray:
        """Finds the deleted files of a folder of audio. They are not rejected, as no input lists them."""
        wanted = set(rows["paths_hash"].to_pylist())
        paths = [
            path for path in remembered_files(self.latest.dataset, self.scan_id) if path_hash(path) in wanted
        ]
        gone = [path for path, stamp in stamp_all(paths, self.scan_id).items() if isinstance(stamp, Reject)]
        return np.isin(column(rows, "paths_hash"), list(map(path_hash, gone)))

    def read_list(self, name: str, columns: list[str]) -> pa.Table:
        with reading_published(self.latest.find_files() / name) as file:
            return file.read(columns, use_threads=False)


def is_latest_of(cuts: pa.Table, rows: pa.Table) -> np.ndarray:
    """Returns whether each stored row is the latest version of a row of one of the cuts."""
    by_age = np.argsort(column(rows, "age"), kind="stable")
    keys = key_of(rows, "id_hash", "first_frame", "stored_recording_hash")
    is_latest = by_age[look_up(keys, keys[by_age])] == np.arange(len(rows))
    ids = np.array(list(map(hash_id, cuts["id"].to_pylist())), np.uint64)
    return is_latest & np.isin(column(rows, "id_hash"), ids)
