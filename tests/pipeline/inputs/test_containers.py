"""Corpora in Parquet and in tar, as they are downloaded."""

import datetime
import io
import sys
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import melmill
from melmill.audio import cells
from tests.material import babble
from tests.pipeline.containers import (
    assert_is_cut,
    emilia_samples,
    encoded,
    hub_rows,
    pcm,
    write_lines,
    write_parquet,
    write_shard,
)
from tests.pipeline.support import call, rejects, run


@pytest.fixture
def out(tmp_path, inline):
    return tmp_path / "out"


def cuts_in(out):
    return {cut.id: cut for cut in melmill.open(out).cuts()}


def test_parquet_that_datasets_wrote(tmp_path, out):
    others = {"speaker_id": 7, "locale": "de", "score": 0.5, "tags": ["a"], "day": datetime.date(2020, 1, 2)}
    table = pa.Table.from_pylist(hub_rows(range(5), **others))
    features = datasets.Features.from_arrow_schema(table.schema) | {"audio": datasets.Audio(decode=False)}
    datasets.Dataset(table).cast(datasets.Features(features)).to_parquet(
        path := tmp_path / "données 1.parquet"
    )
    assert run(path, out).computed == 5
    for number, (name, cut) in enumerate(cuts_in(out).items()):
        (said,) = cut.supervisions
        assert (name, said.text, said.speaker, said.language) == (f"utt{number}", f"line {number}", "7", "de")
        assert cut.custom == {"score": 0.5, "tags": ["a"], "day": "2020-01-02"}
        assert_is_cut(cut, number)
    assert run(out / "cuts.jsonl.gz", tmp_path / "second", features="whisper").computed == 5


FORMS = {
    "no path": lambda n, _: {"audio": {"bytes": encoded(n, "WAV"), "path": None}},
    "no bytes": lambda n, path: {"audio": {"bytes": None, "path": path}},
    "either": lambda n, path: {
        "audio": {"bytes": encoded(n) if n % 2 else None, "path": None if n % 2 else path}
    },
    "bare bytes": lambda n, _: {"wav": encoded(n), "embedding": [0.5, 1.0]},
    "a path": lambda n, path: {"file_name": path},
    "samples": lambda n, _: {"audio": {"array": (pcm(n) / 32768).tolist(), "sampling_rate": 16000}},
    "samples and a rate": lambda n, _: {"waveform": (pcm(n) / 32768).tolist(), "sample_rate": 16000},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_column_of_audio(tmp_path, out, form):
    for number in range(4):
        (tmp_path / f"{number}.flac").write_bytes(encoded(number))
    rows = [FORMS[form](number, f"{number}.flac") for number in range(4)]
    run(write_parquet(tmp_path / "data/no suffix", rows), out)
    assert len(cuts := cuts_in(out)) == 4
    for number, cut in enumerate(cuts.values()):
        assert_is_cut(cut, number)


@pytest.mark.parametrize(
    ("columns", "words", "choice"),
    [
        ({"text": "other"}, "'sentence', 'text'. Choose with --text-column", {"text_column": "Sentence"}),
        ({"noisy": {"bytes": b"x", "path": "n"}}, "'audio', 'noisy'. Choose", {"audio_column": "audio"}),
        ({"utt_id": "a", "audio_id": "b"}, "Choose with --id-column", {"id_column": "none"}),
        ({"id": 1}, "comes twice.*--id-column none", {"id_column": "none"}),
    ],
)
def test_a_column_in_doubt(tmp_path, out, columns, words, choice):
    path = write_parquet(tmp_path / "a.parquet", hub_rows(range(2), **columns))
    with pytest.raises(melmill.Refused, match=words):
        run(path, out)
    assert run(path, out, **choice).computed == 2
    assert [cut.supervisions[0].text for cut in cuts_in(out).values()] == ["line 0", "line 1"]


def test_splits_are_never_merged(tmp_path, out):
    root = tmp_path / "test-corpus"
    for name, numbers in (
        ("train-00000-of-00002", [0]),
        ("train-00001-of-00002", [1]),
        ("test-00000-of-00001", [2]),
    ):
        write_parquet(root / f"data/{name}.parquet", hub_rows(numbers))
    with pytest.raises(melmill.Refused, match="has the splits test, train: choose one with --split"):
        run(root, out)
    with pytest.raises(melmill.Refused, match="did you mean 'train'"):
        run(root, out, split="trian")
    run(root, out, split="Train")
    assert list(melmill.open(out)) == ["utt0", "utt1"]


def unnamed(path, numbers):
    return write_parquet(path, [{"audio": {"bytes": encoded(n), "path": "audio.flac"}} for n in numbers])


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_a_new_shard_costs_only_itself_and_a_rerun_opens_no_audio(tmp_path, out, monkeypatch, kind):
    write = unnamed if kind == "parquet" else lambda path, numbers: write_shard(path, emilia_samples(numbers))
    first = write(tmp_path / f"b.{kind}", range(4))
    run(first, out)
    before = list(melmill.open(out))
    summary = run([write(tmp_path / f"a.{kind}", range(4, 7)), first], out)
    assert (summary.computed, summary.reused, list(melmill.open(out))[3:]) == (3, 4, before)
    monkeypatch.setattr(cells, "Cursor", None)
    monkeypatch.setattr(tarfile, "open", None)
    assert run(f"{tmp_path}/{{a,b}}.{kind}", out).reused == 7


def test_cells_are_read_once_for_their_lengths_and_once_for_their_samples(tmp_path, out, monkeypatch):
    groups = []
    read = cells.batches_of
    monkeypatch.setattr(
        cells, "batches_of", lambda file, group, names: groups.append(group) or read(file, group, names)
    )
    run(write_parquet(tmp_path / "a.parquet", hub_rows(range(9))), out, shuffle=1)
    assert groups == [0, 1, 2, 0, 1, 2]


def test_memory_does_not_grow_with_a_row_group(tmp_path):
    rows = [{"audio": np.random.default_rng(n).bytes(100_000)} for n in range(600)]
    path = write_parquet(
        tmp_path / "a.parquet", rows, row_group_size=600, write_batch_size=8, use_dictionary=False
    )
    script = f"""if True:
        import pyarrow
        from melmill.audio.cells import Source, read_cell
        assert all(len(read_cell(Source("cell", "{path}", ("0", str(n), "audio")))) for n in range(600))
        print(pyarrow.default_memory_pool().max_memory())"""
    assert int(call(sys.executable, "-c", script).stdout) < 20_000_000


def test_damage_in_parquet_costs_only_what_it_has_lost(tmp_path, out):
    rows = hub_rows(range(8))
    rows[1]["audio"]["bytes"] = b"not audio"
    rows[2]["audio"] = None
    altered = write_parquet(
        tmp_path / "a.parquet", [row | {"id": n} for n, row in enumerate(rows)], write_page_checksum=True
    )
    content = bytearray(altered.read_bytes())
    content[pq.read_metadata(altered).row_group(1).column(0).dictionary_page_offset + 999] ^= 1
    altered.write_bytes(content)
    (tmp_path / "b.parquet").write_bytes(content[:9999])
    run(tmp_path / "*.parquet", out)
    assert list(melmill.open(out)) == ["0", "6", "7"]
    assert rejects(out) == dict.fromkeys("1345", "undecodable") | {"2": "no_audio", "b.parquet": "unreadable"}


def test_a_folder_that_fsspec_serves(tmp_path, out):
    write_parquet(tmp_path / "set/train/0000.parquet", hub_rows(range(2)))
    write_shard(tmp_path / "more/0.tar", emilia_samples([2]))
    assert run([f"local://{tmp_path}/set", f"local://{tmp_path}/more/{{0..0}}.tar"], out).computed == 3
    for number, cut in enumerate(cuts_in(out).values()):
        assert_is_cut(cut, number)


def test_webdataset_with_a_brace_pattern(tmp_path, out):
    write_shard(tmp_path / "EN-008.tar", emilia_samples(range(2)))
    write_shard(
        tmp_path / "EN-009.tar", [{"__key__": "a/b", "wav": encoded(2, "WAV"), "txt": "Grüße\n", "cls": 3}]
    )
    run(tmp_path / "EN-{008..009}.tar", out)
    cuts = cuts_in(out)
    assert list(cuts) == ["EN_B0_W0", "EN_B0_W1", "a/b"]
    assert [cut.supervisions[0].text for cut in cuts.values()] == [" line 0", " line 1", "Grüße"]
    assert (cuts["EN_B0_W1"].dnsmos, cuts["EN_B0_W1"].supervisions[0].speaker) == (2.75, "S1")
    for number, cut in enumerate(cuts.values()):
        assert_is_cut(cut, number)
    with pytest.raises(melmill.Refused, match="EN-010.tar: no such file"):
        run(tmp_path / "EN-{008..010}.tar", out)
    with pytest.raises(melmill.Refused, match="more than 1,000,000 names"):
        run(tmp_path / "EN-{0..99999999999}.tar", out)


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def test_members_in_any_order_and_samples_that_lack_something(tmp_path, out):
    members = {
        "./b.TXT": b"\xef\xbb\xbfsecond\r\n",
        "./a.flac": encoded(0),
        "./._a.flac": b"macOS",
        "./b.FLAC": encoded(1),
    }
    members |= {"a.json": b'{"text": "first"}', "c.txt": b"no audio", "d.flac": encoded(3), "d.json": b"{"}
    run(write_tar(tmp_path / "a.tar", members), out)
    assert {name: cut.supervisions[0].text for name, cut in cuts_in(out).items()} == {
        "b": "second",
        "a": "first",
    }
    assert rejects(out) == {"c": "no_audio", "d": "invalid_cut"}


@pytest.mark.parametrize("was_whole", [False, True])
@pytest.mark.parametrize("at", ["the audio", "the JSON", "a header"])
def test_a_cut_off_shard(tmp_path, out, at, was_whole):
    path = write_shard(tmp_path / "a.tar", emilia_samples(range(4)))
    if was_whole:
        run(path, out)
    with tarfile.open(path) as archive:
        audio, text = (archive.getmember(f"EN_B0_W2.{suffix}") for suffix in ("flac", "json"))
    end = {
        "the audio": audio.offset_data + 99,
        "the JSON": text.offset_data + 9,
        "a header": text.offset + 9,
    }[at]
    path.write_bytes(path.read_bytes()[:end])
    for _ in range(2):
        run(path, out)
        assert list(melmill.open(out)) == ["EN_B0_W0", "EN_B0_W1"]
        assert set(rejects(out)) == {"EN_B0_W2", "EN_B0_W3" if was_whole else "a.tar"}


def test_a_nemo_manifest(tmp_path, out):
    (tmp_path / "set/wavs").mkdir(parents=True)
    for number in range(2):
        (tmp_path / f"set/wavs/{number}.flac").write_bytes(encoded(number))
    lines = [
        {"audio_filepath": "wavs/0.flac", "duration": 0.52, "text": "all", "lang": "fr", "pnc": "yes"},
        {
            "audio_filepath": str(tmp_path / "set/wavs/1.flac"),
            "offset": 0.1,
            "duration": 0.25,
            "text": "part",
        },
        {"audio_filepath": "wavs\\1.flac", "offset": 0.3, "duration": 2},
        {"audio_filepath": "wavs/1.flac", "_skipme": "noisy"},
    ]
    summary = run(write_lines(tmp_path / "set/train.json", lines), out)
    whole, part = cuts_in(out).values()
    assert_is_cut(whole, 0)
    assert (whole.id, whole.supervisions[0].language, whole.custom) == ("wavs/0", "fr", {"pnc": "yes"})
    assert (part.id, part.start, part.duration, part.num_frames) == ("wavs/1-000010-000025", 0.1, 0.25, 25)
    assert (summary.filters, rejects(out)) == ({"_skipme": 1}, {"wavs/1-000030-000200": "past_end"})
    with pytest.raises(melmill.Refused, match="bad.json, line 2: offset must be a number"):
        run(write_lines(tmp_path / "set/bad.json", [lines[0], lines[1] | {"offset": "soon"}]), out)


@pytest.mark.parametrize(
    "given", [["tarred_audio_manifest.json"], ["."], ["sharded_manifests/m.json", "audio__OP_0..1_CL_.tar"]]
)
def test_a_tarred_nemo_set(tmp_path, out, given):
    (root := tmp_path / "set").mkdir()
    for shard in range(2):
        write_tar(
            root / f"audio_{shard}.tar", {f"_data_{n}.flac": encoded(n) for n in (2 * shard, 2 * shard + 1)}
        )
    lines = [{"audio_filepath": f"_data_{n}.flac", "text": f"line {n}", "shard_id": n // 2} for n in range(5)]
    lines.append({"audio_filepath": "_data_3-sub1.flac", "offset": 0.2, "duration": 0.1, "shard_id": 1})
    write_lines(root / "tarred_audio_manifest.json", lines)
    write_lines(root / "sharded_manifests/m.json", lines)
    run([root / name for name in given], out)
    *wholes, part = cuts_in(out).values()
    assert [cut.supervisions[0].text for cut in wholes] == [f"line {n}" for n in range(4)]
    assert_is_cut(wholes[3], 3)
    assert ((part.load_audio()[0] * 32768 == pcm(3)[3200:4800]).all(), rejects(out)) == (
        True,
        {"_data_4": "missing"},
    )


def test_the_driver_reads_no_audio(tmp_path):
    write_parquet(tmp_path / "in/a.parquet", hub_rows(range(3)))
    write_shard(tmp_path / "in/b.tar", emilia_samples(range(3)))
    script = "import melmill.audio.content, sys; melmill.audio.content.Content.__init__ = None"
    script += "; print(melmill.run(*sys.argv[1:], quiet=True).computed)"
    assert call(sys.executable, "-c", script, tmp_path / "in", tmp_path / "out").stdout == "6\n"


@pytest.mark.parametrize("kind", ["flac", "wav"])
def test_a_span_of_a_long_member_loads_without_the_rest(tmp_path, out, monkeypatch, kind):
    soundfile.write(path := tmp_path / f"long.{kind}", babble(60 * 16000, 0), 16000)
    run(write_tar(tmp_path / "a.tar", {path.name: path.read_bytes()}), out)
    (cut,) = melmill.open(out).cuts()
    whole = soundfile.read(path, dtype="float32")[0]
    np.testing.assert_array_equal(cut.load_audio()[0], whole)
    monkeypatch.delattr("melmill.audio.links.bytes_of")
    span = cut.truncate(offset=41.25, duration=5).load_audio()[0]
    np.testing.assert_array_equal(span, whole[660_000:740_000])
