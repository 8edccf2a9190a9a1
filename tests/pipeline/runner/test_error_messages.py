"""A failure names who is at fault: the file, the machine, or melmill."""

import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import melmill
from tests.pipeline.formats import HARMS, encode
from tests.pipeline.support import MELMILL, as_lhotse, call, rejects, run

# In each stage, and under each of the handlers that turn a library's exceptions into rejects.
OUR_CODE = [
    "melmill.audio.decoders.flac.decode_whole",
    "melmill.audio.reader.SourceReader.read",
    "melmill.audio.open_sources.OpenSources.read",
    "melmill.compute.worker.featurizer.moments",
    "melmill.dataset.pages.encode_values",
]


def slip(*_, **__):
    raise KeyError("a slip")


@pytest.mark.parametrize("kind", ["plain", "resampled", "padded"])
@pytest.mark.parametrize("target", OUR_CODE)
def test_a_bug_of_ours_fails_the_run(corpus, inline, cli, monkeypatch, target, kind):
    cut = corpus.add("a", rate=8000 if kind == "resampled" else 16000)
    if kind == "padded":
        corpus.cuts = [as_lhotse(cut).pad(2).to_dict()]
    monkeypatch.setattr(target, slip)
    status, _, err = cli("run", corpus.save(), "-o", corpus.out, "--quiet")
    assert (status, "a bug in melmill" in err, err.count("\n")) == (1, True, 1)
    assert not (corpus.out / "rejects.parquet").exists()


@pytest.mark.parametrize("executor", ["local", "ray"])
@pytest.mark.slow
def test_debug_and_the_log_show_a_worker_s_traceback(corpus, monkeypatch, executor):
    hook = """
import sys
if "engine.helper" in str(sys.orig_argv):
    from melmill.dataset import pages
    def broken_in_a_worker(*_): raise KeyError("a slip")
    pages.encode_values = broken_in_a_worker
"""
    (corpus.folder / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(corpus.folder), prepend=":")
    result = call(*MELMILL, "run", corpus.fill(1).save(), "-o", corpus.out, "--executor", executor, "--debug")
    assert (result.returncode, "in broken_in_a_worker" in result.stderr) == (1, True)
    assert "a bug in melmill" in result.stderr.splitlines()[-1]
    assert "in broken_in_a_worker" in (corpus.out / "runs/000001.log").read_text()


def test_each_run_leaves_a_log(corpus, inline):
    corpus.fill(1).add("short", 0.001)
    corpus.run()
    corpus.run()
    first, second = (path.read_text() for path in sorted(corpus.out.glob("runs/*.log")))
    assert ("1 computed" in first, "1 reused" in second) == (True, True)


def test_a_missing_library_is_named_and_tried_again(corpus, inline, monkeypatch):
    corpus.fill(1).add("quiet")["recording"]["transforms"] = [
        {"name": "LoudnessNormalization", "kwargs": {"target": -23}}
    ]
    monkeypatch.setitem(sys.modules, "pyloudnorm", None)
    for _ in range(2):
        corpus.run()
        (reject,) = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
        assert (reject["reason"], "pyloudnorm" in reject["message"]) == ("no_library", True)


def test_a_transform_that_needs_torchaudio(corpus, inline, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    corpus.fill(1).add("slow")["recording"]["transforms"] = [
        {
            "name": "Narrowband",
            "kwargs": {"codec": "mulaw", "source_sampling_rate": 16000, "restore_orig_sr": True},
        }
    ]
    corpus.run()
    (reject,) = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
    assert (reject["reason"], "torchaudio" in reject["message"]) == ("no_library", True)


def test_a_file_that_gives_no_samples_is_not_called_short(tmp_path, inline):
    (folder := tmp_path / "audio").mkdir()
    for name in "aac.m4a", "vorbis.ogg", "mono.flac":
        content = (path := encode(folder, name, 3)).read_bytes()
        start = len(content) // 2 if name == "vorbis.ogg" else 1500
        path.write_bytes(content[:start] + bytes(len(content) - start))
    run(folder, tmp_path / "out")
    assert "too_short" not in rejects(tmp_path / "out").values()
    assert rejects(tmp_path / "out")["aac"] == rejects(tmp_path / "out")["mono"] == "undecodable"


def test_two_files_with_one_stem_are_both_named(corpus, inline):
    corpus.write("a.wav")
    corpus.write("a.flac")
    with pytest.raises(melmill.Refused, match=r"a\.flac.*a\.wav"):
        run(corpus.audio, corpus.out)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.slow
def test_no_library_writes_to_stderr(tmp_path, harm):
    (folder := tmp_path / "audio").mkdir()
    for name in "constant.mp3", "bare.mp3", "aac.m4a", "mp3.wav":
        content = (path := encode(folder, name, 3)).read_bytes()
        path.write_bytes(HARMS[harm](content, len(content) // 2, 150, np.random.default_rng(0)))
    (folder / "joined.mp3").write_bytes(encode(tmp_path, "variable.mp3", 3).read_bytes() * 2)
    result = call(*MELMILL, "run", folder, "-o", tmp_path / "out", "--quiet")
    assert (result.returncode in (0, 3), result.stderr) == (True, "")


def test_pad_to_30s_warns_of_a_longer_cut(corpus, inline):
    corpus.fill(1).add("long", 31)
    summary = corpus.run(features="whisper", set=["pad_to_30s=true"])
    ((warning, count),) = summary.warnings.items()
    assert (count, "30 s" in warning, warning in str(summary)) == (1, True, True)
