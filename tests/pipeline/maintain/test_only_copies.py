"""`compact` keeps a stored waveform that is the only copy of its audio."""

import json
import shutil

import numpy as np
import pytest

import melmill
from tests.pipeline.containers import hub_rows, write_parquet
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import kept_ids, make_cut, run

pytestmark = pytest.mark.usefixtures("inline")


WAVEFORM = {"fields": {"audio": "waveform"}}


@pytest.fixture
def compact(cli):
    def call(dataset, *flags):
        status, output, errors = cli("compact", dataset, "--json", *flags)
        assert status == 0, errors
        return json.loads(output)

    return call


def kept_waveforms(corpus):
    return kept_ids(corpus.out / "fields/audio")


@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.parametrize("how", ["filtered", "left the manifest", "output removed", "other file"])
def test_a_waveform_stays_while_its_source_is_gone(corpus, compact, how, is_gone):
    corpus.fill(2).add("long", 3)
    corpus.run(**WAVEFORM)
    samples = melmill.open(corpus.out).field("audio")["long"]
    whole = list(corpus.cuts)
    if how in ("left the manifest", "other file"):
        corpus.cuts.pop()
    if how == "other file":
        corpus.cuts.append(make_cut("long", corpus.write("other.wav", 3), 3))
    options = {"filtered": WAVEFORM | {"max_duration": 2}, "output removed": {"replace": True}}
    corpus.run(**options.get(how, WAVEFORM))
    if is_gone:
        (corpus.audio / "long.flac").unlink()
    for _ in range(2):
        compact(corpus.out)
        assert ("long" in kept_waveforms(corpus)) == is_gone
    if is_gone:
        shutil.copytree(corpus.out, copy := corpus.folder / "copy")
        corpus.cuts = whole
        assert corpus.run(output=copy, **WAVEFORM, trust_stored=True).reused == 3
        np.testing.assert_array_equal(melmill.open(copy).field("audio")["long"], samples)
        compact(corpus.out, "--drop-missing")
        assert not kept_waveforms(corpus)


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "rewritten without it"])
@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_waveform_from_a_container_that_no_longer_has_it(corpus, compact, kind, is_deleted):
    (folder := corpus.folder / "shards").mkdir()

    def write(name, numbers):
        if kind == "tar":
            write_tar(
                folder / f"{name}.tar", {f"{n}.wav": corpus.write("x.wav").read_bytes() for n in numbers}
            )
        else:
            write_parquet(folder / f"{name}.parquet", hub_rows(numbers))

    write("a", [0]), write("b", [1, 2])
    run(folder, corpus.out, **WAVEFORM)
    lost = next(iter(melmill.open(corpus.out)))
    (folder / f"a.{kind}").unlink() if is_deleted else write("a", [3])
    run(folder, corpus.out, **WAVEFORM)
    compact(corpus.out)
    assert kept_waveforms(corpus) == [lost]


def test_a_waveform_whose_file_was_repaired_goes_and_the_totals_count_kept(corpus, compact):
    corpus.fill(3).run(**WAVEFORM)
    corpus.write("cut0.flac")
    corpus.run(**WAVEFORM)

    def sizes():
        files = [path for path in corpus.out.rglob("*.parquet") if path.parent.name in ("shards", "kept")]
        return [len(files), sum(path.stat().st_size for path in files)]

    before = sizes()
    assert kept_waveforms(corpus) == ["cut0"]
    result = compact(corpus.out)
    assert [result[key] for key in ("shards_before", "bytes_before", "shards", "bytes")] == before + sizes()
    assert not kept_waveforms(corpus)
