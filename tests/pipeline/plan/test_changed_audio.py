"""Changed audio is noticed, equal audio is not computed again, and absent audio costs no published cut."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile

import melmill
from melmill.extractors.front_ends import base
from tests.material import babble
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import contents, published, rejects, replace_in_place, run, shards, source_of

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def done(corpus, inline):
    for name in "abcd":
        corpus.add(name, suffix="wav")
    corpus.run()
    return corpus


@pytest.fixture
def decoded(monkeypatch):
    """A list that fills with the ids of the cuts whose audio is opened."""
    from melmill.audio import loader

    opened, open_cut = [], loader.open_cut
    monkeypatch.setattr(
        loader, "open_cut", lambda cut, *more: opened.append(cut["id"]) or open_cut(cut, *more)
    )
    return opened


def test_a_file_with_the_same_size_and_time(done):
    replace_in_place(done.audio / "b.wav", lambda: done.write("b.wav"))
    assert done.run(dry_run=True).why.keys() == done.run().why.keys() == {"audio changed"}
    done.check()


def test_a_repaired_file_with_the_same_size_and_time(done):
    sound = (path := done.audio / "b.wav").read_bytes()
    replace_in_place(path, lambda: path.write_bytes(bytes(len(sound))))
    assert (done.run().rejected, done.run().rejected) == (1, 1)
    replace_in_place(path, lambda: path.write_bytes(sound))
    assert done.run().reused == 4


def test_a_folder_s_lengths_and_a_tar_s_texts_follow_too(corpus):
    path = corpus.write("a.wav", 1)
    write_tar(tar := corpus.folder / "x.tar", {"b.wav": path.read_bytes(), "b.txt": b"old"})
    run([corpus.audio, tar], corpus.out)
    replace_in_place(tar, lambda: write_tar(tar, {"b.wav": path.read_bytes(), "b.txt": b"new"}))
    replace_in_place(path, lambda: corpus.write("a.wav", 2, rate=8000))
    assert run([corpus.audio, tar], corpus.out).computed == 1
    first, second = published(corpus.out)
    assert (first["duration"], second["supervisions"][0]["text"]) == (2, "new")


def test_a_change_below_16_bits(corpus):
    corpus.add("a", suffix="wav")
    for seed in 1, 2:
        soundfile.write(corpus.audio / "a.wav", babble(16000, seed) * 1e-5, 16000, "FLOAT")
        assert corpus.run().computed == 1


@pytest.mark.parametrize("how", ["touched", "copied", "encoded again", "touched and renamed"])
def test_equal_audio_is_decoded_once_and_not_computed(done, decoded, how):
    before, files = [values for _, values in contents(done.out)], shards(done.out)
    for cut in done.cuts:
        path = source_of(cut)["source"]
        if how == "copied":
            source_of(cut)["source"] = str(shutil.copyfile(path, done.folder / os.path.basename(path)))
        elif how == "encoded again":
            soundfile.write(path, *soundfile.read(path, dtype="int16"), format="FLAC")
        else:
            os.utime(path)
        cut["id"] += "2" * how.endswith("renamed")
    summary = done.run()
    assert (summary.reused, summary.why, len(decoded)) == (4, {}, 4)
    assert (done.run().reused, len(decoded)) == (4, 4)
    assert [values for _, values in contents(done.out)] == before
    assert shards(done.out) == files or how.endswith("renamed")


def test_equal_audio_does_not_lend_the_rows_of_another_definition(done):
    for path in done.audio.iterdir():
        os.utime(path)
    assert done.run(set={"frame_opts.preemph_coeff": 0.5}, replace=True).computed == 4


@pytest.mark.parametrize("features", ["fbank", "whisper"])
def test_a_change_in_one_row_of_a_long_cut(corpus, monkeypatch, features):
    """Whisper's floor depends on the loudest part of the whole cut, so there every row changes."""
    monkeypatch.setattr(base, "ROW_FRAMES", 100)
    samples = babble(64_000) * np.repeat([1e-3, 1e-3, 1e-3, 0.01], 16_000)
    samples[:8000] = 0
    corpus.add("long", suffix="wav", samples=samples)
    corpus.run(features=features)
    samples[-8000:] *= 300
    corpus.write("long.wav", samples=samples)
    seconds = corpus.run(features=features).computed_hours * 3600
    corpus.run(features=features, output=corpus.folder / "fresh")
    assert contents(corpus.out) == contents(corpus.folder / "fresh")
    assert seconds == pytest.approx({"fbank": 1, "whisper": 4}[features])


def two_disks(corpus, kind):
    """Returns an input of ten cuts, of which six lie in audio/far."""
    (corpus.audio / "far").mkdir()
    names = [f"{'far/' * (number >= 4)}{number}" for number in range(10)]
    for name in names:
        corpus.add(name, suffix="wav")
    if kind == "cuts":
        return corpus.save()
    if kind == "kaldi":
        lines = (f"u{number} {corpus.audio}/{name}.wav\n" for number, name in enumerate(names))
        (corpus.audio / "wav.scp").write_text("".join(lines))
        return corpus.audio
    (table := corpus.audio / "list.csv").write_text("path,text\n" + "".join(f"{n}.wav,hi\n" for n in names))
    return table


@pytest.mark.parametrize("kind", ["cuts", "kaldi", "table"])
def test_a_missing_disk_does_not_shrink_the_dataset(corpus, cli, decoded, kind):
    given = two_disks(corpus, kind)
    run(given, corpus.out)
    expected = contents(corpus.out)
    (corpus.audio / "far").rename(corpus.folder / "unmounted")
    for _ in range(2):
        status, output, errors = cli("run", given, "-o", corpus.out, "--json", "--shuffle", 1)
        assert (status, json.loads(output)["unreachable"], rejects(corpus.out)) == (3, 6, {})
        assert ".wav: there is no such file" in errors
        assert sorted(contents(corpus.out)) == sorted(expected)
        assert cli("compact", corpus.out)[0] == 0
    (corpus.folder / "unmounted").rename(corpus.audio / "far")
    decoded.clear()
    assert (cli("run", given, "-o", corpus.out)[0], contents(corpus.out), decoded) == (0, expected, [])


def test_a_command_whose_file_has_gone(done):
    source = source_of(done.cuts[0])
    source.update(type="command", source=f"cat {source['source']}")
    done.run(allow_commands=True)
    (done.audio / "a.wav").unlink()
    summary = done.run(allow_commands=True)
    assert (summary.unreachable, summary.unreachable_example[:10], len(melmill.open(done.out))) == (
        1,
        "unreadable",
        4,
    )


def test_cuts_of_which_nothing_is_known_but_the_id_stop_the_run(corpus):
    given = two_disks(corpus, "table")
    run(given, corpus.out)
    (corpus.out / "probes.parquet").unlink()
    shutil.rmtree(corpus.audio / "far")
    with pytest.raises(melmill.Failed, match="6 published cuts cannot be reached"):
        run(given, corpus.out)
    assert len(melmill.open(corpus.out)) == 10
