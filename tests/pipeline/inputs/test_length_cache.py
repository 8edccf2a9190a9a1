"""probes.parquet acts as a dictionary, in any number of partitions and row groups."""

import random

import pyarrow.parquet as pq
import pytest

import melmill
from melmill.common.storage import StoragePath
from melmill.common.tables import from_records
from melmill.engine import partitions
from melmill.engine.local import LocalExecutor
from melmill.inputs import length_cache
from melmill.inputs.length_cache import SCHEMA, CachedLength
from melmill.scan.save_lengths import save_lengths

FOLDERS = [b"/a/", b"/a/b/", b"/\xc3\xa9/", b"/\xff/", b"/" + b"long" * 1200]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("melmill.scan.save_lengths.GROUP_ROWS", 4)
    monkeypatch.setattr(length_cache, "GROUPS_PER_READ", 3)
    monkeypatch.setattr(partitions, "LARGEST_PARTITION_ROWS", 20)


def save(dataset, *batches):
    save_lengths(LocalExecutor(), dataset, [from_records(batch, SCHEMA) for batch in batches])


@pytest.mark.parametrize("seed", range(4))
def test_the_newest_probe_of_each_key_is_recalled(seed, tmp_path):
    chance = random.Random(seed)
    dataset = StoragePath.of(tmp_path)
    keys = [b"%s%d\0file" % (folder, number) for folder in FOLDERS for number in range(40)]
    expected = {}
    for run in range(6):
        learned = [
            CachedLength(key, run, samples=len(key)) for key in chance.sample(keys, chance.choice([3, 90]))
        ]
        save(dataset, learned[:1], learned[1:], learned[:2])
        expected |= {cached.key: cached for cached in learned}
        assert pq.read_table(tmp_path / "probes.parquet")["key"].to_pylist() == sorted(expected)

        asked = chance.sample(keys, 30)
        found = length_cache.recall(dataset, str(run), asked)
        assert found == {key: expected[key] for key in asked if key in expected}
        for folder in b"", *FOLDERS:
            inside = [expected[key] for key in sorted(expected) if key.startswith(folder)]
            assert list(length_cache.remembered(dataset, str(run), folder)) == inside


def test_a_lookup_reads_one_row_group_for_each_key(tmp_path, monkeypatch):
    dataset = StoragePath.of(tmp_path)
    probes = [CachedLength(b"/%04d" % number, number) for number in range(400)]
    save(dataset, probes)
    read = []
    read_row_groups = pq.ParquetFile.read_row_groups

    def watched(file, groups, **options):
        read.extend(groups)
        return read_row_groups(file, groups, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", watched)
    assert list(length_cache.recall(dataset, "", [b"/0399", b"/0000", b"/0200"]).values()) == [
        probes[0],
        probes[200],
        probes[399],
    ]
    assert len(read) == 3


def test_lengths_in_a_damaged_file_are_measured_again(corpus, inline):
    corpus.fill(10)
    melmill.run(corpus.audio, corpus.out, quiet=True)
    path = corpus.out / "probes.parquet"
    sound = pq.read_table(path)
    for content in path.read_bytes()[:100], b"PAR1" + bytes(60) + path.read_bytes()[64:]:
        path.write_bytes(content)
        assert melmill.run(corpus.audio, corpus.out, quiet=True).reused == 10
        assert pq.read_table(path) == sound
