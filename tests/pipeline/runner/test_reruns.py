"""What a rerun computes after each kind of change, and when it refuses or stops."""

import json
import os
import shutil
import sys

import lhotse
import pytest

import melmill
import melmill.lhotse
from melmill.common.storage import StoragePath
from melmill.dataset.lock import claim
from tests.pipeline.support import (
    Corpus,
    as_lhotse,
    call,
    contents,
    make_cut,
    piped,
    published,
    rejects,
    run,
    save,
    shards,
    snapshot,
    source_of,
)

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def done(corpus, inline):
    corpus.add("stereo", 2, "wav", channels=2)
    assert corpus.fill(5).run().computed == 6
    return corpus


def why(summary):
    return {cause: part["cuts"] for cause, part in summary.why.items()}


def test_no_change_computes_nothing_and_needs_no_ray_or_audio(done):
    done.add("bad")
    (done.audio / "bad.flac").write_text("not audio")
    assert done.run().rejected == 1
    before = {path: state for path, state in snapshot(done.out).items() if path.parent.name != "runs"}
    program = """import sys, melmill
sys.addaudithook(lambda event, a: event == "open" and str(a[0]).endswith((".flac", ".wav")) and print(a[0]))
summary = melmill.run(*sys.argv[1:])
print(summary.reused, summary.rejected, sys.modules.keys() & {"ray", "torch", "lhotse"})"""
    assert call(sys.executable, "-c", program, done.manifest, done.out).stdout == "6 1 set()\n"
    assert before.items() <= snapshot(done.out).items()


def test_edits_of_text_and_order_compute_nothing(done):
    done.cuts[1]["supervisions"][0] |= {"text": "CORRECTED", "speaker": "other"}
    done.cuts[2]["custom"] = {"score": 1}
    done.cuts[3]["id"] = "renamed"
    done.cuts[4]["start"] = 0
    done.cuts.reverse()
    parts = [save(done.folder / "a.jsonl", done.cuts[:2]), save(done.folder / "b.jsonl.gz", done.cuts[2:])]
    assert run(parts, done.out).computed == 0
    assert [{key: cut[key] for key in cut if key != "features"} for cut in published(done.out)] == done.cuts
    done.check()


@pytest.mark.parametrize(
    "option", [{"workers": 1}, {"backend": "torch"}, {"device": "cpu"}, {"shard_hours": 1e-3}]
)
def test_how_it_runs_computes_nothing(done, option):
    assert done.run(**option).reused == 6


def test_removed_cuts_come_back_for_free_until_compact(done, cli):
    everything = done.cuts
    for compacts in False, True:
        done.cuts = everything[:4]
        assert done.run().computed == 0
        done.check()
        if compacts:
            cli("compact", done.out)
        done.cuts = everything
        assert done.run().computed == 2 * compacts
        done.check()


def test_new_cuts_spans_channels_and_transforms_are_computed(done):
    done.cuts[0]["channel"] = 1
    done.cuts[1] |= {"start": 0.25, "duration": 0.5}
    done.cuts[2] = as_lhotse(done.cuts[2]).perturb_volume(0.5, affix_id=False).to_dict()
    done.add("added")
    assert why(done.run()) == {"new": 1, "span changed": 1, "channel changed": 1, "transforms changed": 1}
    done.check()


def test_a_replaced_file_is_computed(done):
    size = (done.audio / "stereo.wav").stat().st_size
    assert done.write("stereo.wav", 2, channels=2).stat().st_size == size
    assert why(done.run()) == {"audio changed": 1}
    done.check()


def test_a_replaced_impulse_response_track_or_command_input_is_computed(corpus):
    a, b, c = (as_lhotse(corpus.add(name)) for name in "abc")
    response = lhotse.Recording.from_file(corpus.write("room.wav", 0.1))
    command = piped(corpus.cuts[0], f"cat '{corpus.write('in put.wav')}'|cat")
    corpus.cuts = [a.reverb_rir(response).to_dict(), b.mix(c, snr=5).to_dict(), command]
    corpus.run(allow_commands=True)
    corpus.write("room.wav", 0.1), corpus.write("c.flac"), corpus.write("in put.wav")
    assert why(corpus.run(allow_commands=True)) == {"audio changed": 3}
    corpus.check()


def test_a_repaired_file_is_computed(done):
    done.add("broken"), done.add("absent")
    (done.audio / "broken.flac").write_bytes(b"fLaC" + bytes(99))
    (done.audio / "absent.flac").unlink()
    done.run()
    assert rejects(done.out) == {"broken": "undecodable", "absent": "missing"}
    done.write("broken.flac"), done.write("absent.flac")
    assert (done.run().computed, rejects(done.out)) == (2, {})
    done.check()


def test_a_moved_dataset_reads_and_is_pointed_at_its_new_place(done):
    done.out = done.out.rename(done.folder / "new place 新")
    done.check()
    assert done.run().computed == 0
    assert lhotse.load_manifest(done.out / "cuts.jsonl.gz")[1].load_features().shape[1] == 80


@pytest.mark.parametrize("manifest_updated", [True, False])
def test_moved_audio_is_trusted_once_and_watched_from_then_on(done, manifest_updated):
    done.write("stereo.wav", 2, channels=2)
    done.run()
    expected, old, done.audio = contents(done.out), done.audio, done.folder / "audio2"
    shutil.copytree(old, done.audio, copy_function=shutil.copyfile)
    shutil.rmtree(old)
    moved = json.loads(json.dumps(done.cuts).replace(str(old), str(done.audio)))
    done.cuts = moved if manifest_updated else done.cuts
    assert done.run(moved_audio=f"{old}/={done.audio}").computed == 0
    assert contents(done.out) == expected
    assert list(map(source_of, published(done.out))) == list(map(source_of, moved))
    done.cuts = moved
    assert done.run().computed == 0
    done.write("stereo.wav", 2, channels=2)
    assert done.run(moved_audio={old: done.audio}).computed == 1
    done.check()


@pytest.mark.parametrize(
    ("option", "difference"),
    [
        ({"set": ["mel_opts.num_bins=40"]}, "mel_opts.num_bins: 80, now 40"),
        ({"encoding": "float16"}, "encoding: compact, now float16"),
        ({"features": "mfcc"}, "type: fbank, now mfcc"),
    ],
)
def test_another_definition_is_refused_unless_it_replaces(done, option, difference):
    before, earlier = snapshot(done.out), lhotse.load_manifest(done.out / "cuts.jsonl.gz")[0]
    features = earlier.load_features()
    with pytest.raises(melmill.Refused, match=f"{difference}\n.*--replace"):
        done.run(**option)
    assert snapshot(done.out) == before
    assert why(done.run(replace=True, **option)) == {"definition changed": 6}
    assert (earlier.load_features() == features).all()
    assert done.run(**option).reused == 6


def test_a_dry_run_explains_and_writes_nothing(done, cli):
    done.write("cut1.flac", 2)
    done.add("added", 36)
    done.save()
    before = snapshot(done.folder)
    status, out, _ = cli("run", done.manifest, "-o", done.out, "--dry-run")
    assert status == 0
    assert "2 to compute, 5 reused" in out
    assert "new: 1 cut, 0.01 h" in out
    assert "audio changed: 1 cut" in out
    planned = run(done.manifest, done.folder / "fresh", dry_run=True)
    assert snapshot(done.folder) == before
    done.run(output=done.folder / "fresh")
    assert planned.expected_bytes == pytest.approx(
        sum(s.stat().st_size for s in shards(done.folder / "fresh")), 0.25
    )


def test_cuts_with_the_same_audio_each_get_a_row(done):
    done.cuts += [done.cuts[1] | {"id": f"twin{n}"} for n in range(3)]
    assert done.run().computed == 3
    done.cuts[-3:] = [done.cuts[1] | {"id": f"other{n}"} for n in range(4)]
    assert done.run().computed == 1
    done.check()


@pytest.mark.parametrize(
    "name", ["dataset.json", "index.parquet", "cuts.jsonl.gz", "catalog.parquet", "rejects.parquet"]
)
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 50)], ids=["lost", "torn"])
def test_all_but_the_shards_is_rebuilt(done, name, harm):
    expected = (done.out / "cuts.jsonl.gz").read_bytes()
    harm(done.out / name)
    with pytest.raises(melmill.Refused, match="holds other features"):
        done.run(features="mfcc")
    assert done.run().computed == 0
    assert (done.out / "cuts.jsonl.gz").read_bytes() == expected
    done.check()


def test_a_missing_mount_stops_the_run_and_leaves_the_publication(done, cli):
    before = snapshot(done.out)
    done.audio.rename(done.folder / "away")
    status, _, err = cli("run", done.manifest, "-o", done.out)
    assert (status, "nearly everything fails (6 of 6 cuts), mostly as missing" in err) == (1, True)
    assert snapshot(done.out) == before
    assert cli("run", done.manifest, "-o", done.out, "--max-rejects", "100%")[0] == 0
    assert len(melmill.open(done.out)) == 6


def test_a_run_in_which_nothing_decodes_stops_before_its_end(corpus):
    corpus.fill(1)
    for number in range(1500):
        (path := corpus.audio / f"{number}.wav").write_bytes((corpus.audio / "cut0.flac").read_bytes())
        corpus.cuts.append(make_cut(str(number), path, 1, rate=8000))
    with pytest.raises(melmill.Failed, match=r"of \d\d\d cuts\), mostly as wrong_rate"):
        corpus.run()
    assert not (corpus.out / "index.parquet").exists()


@pytest.mark.parametrize(("allowance", "status"), [("0", 3), ("1", 0), ("10%", 3), ("15%", 0)])
def test_exit_status_and_json(done, cli, allowance, status):
    done.add("short", 0.001)
    code, out, _ = cli("run", done.save(), "-o", done.out, "--json", "--max-rejects", allowance)
    summary = json.loads(out)
    assert (code, [summary[key] for key in ("cuts", "computed", "reused", "rejected")]) == (
        status,
        [7, 0, 6, 1],
    )
    assert summary["audio_hours"] == pytest.approx(sum(cut["duration"] for cut in done.cuts[:6]) / 3600)


def test_a_second_writer_is_refused(done, cli):
    with claim(StoragePath.of(done.out)):
        for command in ["run", done.manifest, "-o"], ["compact"], ["verify"]:
            status, _, err = cli(*command, done.out)
            assert (status, "another melmill command" in err) == (2, True)
        assert cli("status", done.out)[0] == 0
    assert done.run().reused == 6


def test_other_people_s_files_are_never_harmed(done, cli):
    other = Corpus(done.folder / "other").fill(1)
    (other.out / "shards").mkdir(parents=True)
    (other.out / "dataset.json").write_text('{"name": "theirs"}')
    other.save()
    before = snapshot(other.folder)
    for command in (
        ["run", other.manifest, "-o"],
        ["run", other.manifest, "--replace", "-o"],
        ["compact"],
        ["verify"],
    ):
        assert cli(*command, other.out)[0] == cli(*command, other.manifest)[0] == 2
    assert snapshot(other.folder) == before
    (mine := done.out / "shards" / "notes.parquet").write_text("mine")
    done.run()
    assert (cli("compact", done.out)[0], mine.read_text()) == (0, "mine")
    with pytest.raises(melmill.Refused, match="would overwrite its input"):
        run(done.out / "cuts.jsonl.gz", done.out)
