"""Several outputs in one dataset: each is computed and reused alone, and all are published together."""

import json
import os
import shutil
from itertools import count

import duckdb
import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import melmill
from melmill.audio import open_sources
from melmill.common.storage import StoragePath
from tests import tiny_models
from tests.material import babble
from tests.pipeline.own_extractors import PICKY
from tests.pipeline.plan.test_revisions import FBANK, lay_out
from tests.pipeline.support import (
    FIXTURES,
    RATE,
    as_lhotse,
    assert_like_lhotse,
    flip,
    kept_ids,
    published,
    run,
    shard_ids,
    shards,
    snapshot,
)

FIELDS = {"mels": "whisper", "audio": {"type": "waveform", "sampling_rate": 24000}, "f0": "pitch"}


@pytest.fixture
def done(corpus, inline):
    corpus.fill(4).add("resampled", 1.5, rate=44100, start=0.25, duration=1.0)
    corpus.run(fields=FIELDS)
    return corpus


def computed(summary):
    return {name: output["computed"] for name, output in summary.outputs.items()}


def everything(out):
    dataset = melmill.open(out)
    outputs = {name: dataset.field(name) for name in dataset.fields}
    outputs |= {"features": dataset} if (out / "index.parquet").exists() else {}
    return {name: {cut_id: output[cut_id].tobytes() for cut_id in output} for name, output in outputs.items()}


def test_each_output_is_what_a_run_of_its_own_gives(done):
    dataset = melmill.open(done.out)
    assert dataset.fields == ("mels", "audio", "f0")
    done.check()
    done.run(output=done.folder / "alone", features="whisper")
    for cut in done.cuts:
        assert np.array_equal(
            dataset.field("mels")[cut["id"]], melmill.open(done.folder / "alone")[cut["id"]]
        )
        expected = as_lhotse(cut).resample(24000).load_audio().T
        assert np.abs(dataset.field("audio")[cut["id"]] - expected).max() <= 2**-16 + 2e-6
        assert len(dataset.field("f0")[cut["id"]]) == len(dataset[cut["id"]])


def test_the_command_of_a_tts_user(corpus, cli, tmp_path):
    mimi = tiny_models.save("mimi", tmp_path / "mimi")
    corpus.fill(3).add("other", rate=48000)
    flags = ["--features", "bigvgan", "--field", f"codes={mimi}", "--set", "codes.codebooks=2"]
    flags += ["--field", "f0=pitch", "--field", "audio=waveform", "--set", "audio.sampling_rate=24000"]
    status, said, progress = cli(
        "run", corpus.save(), "-o", corpus.out, *flags, "--set", "f0.encoding=float16"
    )
    assert status == 0 and "codes: 4 computed, 0 reused, 0 rejected" in said
    assert "Computing features, f0, audio for 4 of 4 cuts" in progress and "Computing codes for 4" in progress
    alone = tiny_models.Alone(tmp_path / "mimi")
    for cut, original in zip(melmill.open(corpus.out).cuts(), corpus.cuts, strict=True):
        samples = as_lhotse(original).resample(24000).load_audio()
        assert (cut.load_codes() == alone(samples[0])[:, :2]).mean() > 0.95
        assert cut.load_f0().shape == (len(cut.load_features()), 1)
        assert np.abs(cut.load_audio() - samples).max() < 2e-5
    assert (
        pq.read_schema(shards(corpus.out / "fields/f0")[0]).field("features").type.value_type == "halffloat"
    )


def test_cheap_outputs_share_one_decoding(corpus, inline, monkeypatch):
    corpus.fill(3).add("long", 40, suffix="ogg", rate=48000)
    decoded = []
    advance = open_sources.SourceReader.advance

    def counting(reader, start, stop):
        before = reader.start + len(reader.buffer)
        advance(reader, start, stop)
        decoded.append(
            (reader.start + len(reader.buffer) - (before if start >= reader.start else 0))
            / reader.decoder.rate
        )

    opened = []
    open_decoder = open_sources.open_decoder
    monkeypatch.setattr(open_sources, "open_decoder", lambda *given: opened.append(1) or open_decoder(*given))
    monkeypatch.setattr(open_sources.SourceReader, "advance", counting)
    corpus.run(fields=FIELDS | {"energy": "energy"})
    assert len(opened) == 4 and 40 <= sum(decoded) < 44


def test_a_new_field_is_all_that_is_computed(done):
    before = snapshot(done.out / "shards") | snapshot(done.out / "fields/f0/shards")
    fields = FIELDS | {"energy": "energy"}
    dry = done.run(fields=fields, dry_run=True)
    assert "energy: 5 to compute, 0 reused" in str(dry) and "f0: 0 to compute, 5 reused" in str(dry)
    summary = done.run(fields=fields)
    assert computed(summary) == computed(dry) == {"features": 0, "mels": 0, "audio": 0, "f0": 0, "energy": 5}
    assert before == snapshot(done.out / "shards") | snapshot(done.out / "fields/f0/shards")
    files = {path: state for path, state in snapshot(done.out).items() if "runs" not in path.parts}
    assert done.run(fields=fields).computed == 0
    assert files.items() <= snapshot(done.out).items()


@pytest.mark.parametrize(
    ("fixture", "names"), [("format-1/for-reruns", "abc"), ("format-2-reruns/fbank", "abcd")]
)
def test_a_field_is_added_to_a_dataset_of_an_earlier_release(fixture, names, tmp_path, monkeypatch, inline):
    """Each release made its dataset of the files that `lay_out` writes."""
    monkeypatch.chdir(tmp_path)
    out = shutil.copytree(FIXTURES / fixture, tmp_path / "out")
    before = snapshot(out / "shards")
    summary = run(lay_out(names), out, fields={"f0": "pitch"}, **FBANK)
    assert computed(summary) == {"features": 0, "f0": len(names)}
    assert snapshot(out / "shards") == before and len(everything(out)["f0"]) == len(names)
    run(lay_out(names + "e"), out, fields={"f0": "pitch"}, **FBANK)
    assert len({tuple(pq.read_schema(shard).names) for shard in shards(out)}) == 1


def test_changing_or_leaving_out_an_output_needs_replace(done, cli):
    changed = {"fields": FIELDS, "set": {"f0.f0_ceil": 400}}
    with pytest.raises(melmill.Refused, match="another definition of f0:\n  f0_ceil: 800.0, now 400.0"):
        done.run(**changed)
    assert computed(done.run(**changed, replace=True)) == {"features": 0, "mels": 0, "audio": 0, "f0": 5}
    summary = done.run(fields=FIELDS, set={"mel_opts.num_bins": 40}, replace=True)
    assert computed(summary) == {"features": 5, "mels": 0, "audio": 0, "f0": 0}

    reader = melmill.open(done.out)
    before = everything(done.out)
    with pytest.raises(melmill.Refused, match="also holds features, mels, f0, which this run leaves out"):
        done.run(features="none", fields={"audio": FIELDS["audio"]})
    done.run(features="none", fields={"audio": FIELDS["audio"]}, replace=True)
    assert everything(done.out) == {"audio": before["audio"]}
    assert not shards(done.out) and not shards(done.out / "fields/mels")
    assert reader.field("mels")["cut0"].tobytes() == before["mels"]["cut0"]
    assert done.run(fields=FIELDS, set={"mel_opts.num_bins": 40}).computed == 0
    assert everything(done.out) == before

    done.run(set={"mel_opts.num_bins": 40}, replace=True)
    assert cli("compact", done.out)[0] == 0
    assert not list(done.out.glob("fields/*/*/*.parquet"))


def test_a_dataset_of_fields_alone(corpus, inline, cli):
    corpus.fill(2, seconds=2).add("wide", rate=22050)
    corpus.run(features="none", fields={"f0": "pitch", "audio": "waveform"})
    dataset = melmill.open(corpus.out)
    with pytest.raises(melmill.MelmillError, match="only the fields f0, audio"):
        dataset["cut0"]
    with pytest.raises(melmill.Refused, match="did you mean 'audio'"):
        dataset.field("audoi")
    assert list(dataset) == ["cut0", "cut1", "wide"] and dataset.field("audio").sampling_rate == 22050
    assert sorted(next(iter(dataset.to_torch(fields=["f0"])))) == ["f0", "id", "text"]
    for command in ["status"], ["verify", "--sources"], ["compact"], ["report"], ["report", "--cut", "wide"]:
        assert cli(command[0], corpus.out, *command[1:])[0] == 0
    summary = corpus.run(
        features="hifigan", fields={"f0": "pitch", "audio": "waveform"}, set={"f0.frame_bias": 256}
    )
    assert computed(summary) == {"features": 3, "f0": 0, "audio": 0}


@pytest.mark.parametrize("crashes", ["", "1"])
def test_a_cut_that_one_output_rejects_is_not_published(corpus, monkeypatch, cli, crashes):
    corpus.fill(3)
    fields = {"own": PICKY, "audio": "waveform"}
    monkeypatch.setenv("PICKY_SAMPLES", "17000")
    monkeypatch.setenv("PICKY_CRASHES", crashes)
    summary = corpus.run(fields=fields)
    (reject,) = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
    assert (reject["id"], reject["output"], reject["message"][:5]) == ("cut1", "own", "own: ")
    assert {name: one["rejected"] for name, one in summary.outputs.items()} == {
        "features": 0,
        "own": 1,
        "audio": 0,
    }
    assert cli("compact", corpus.out)[0] == 0
    for folder in corpus.out, corpus.out / "fields/audio":
        assert (shard_ids(folder), kept_ids(folder)) == (["cut0", "cut2"], ["cut1"])
    monkeypatch.delenv("PICKY_SAMPLES")
    assert computed(corpus.run(fields=fields)) == {"features": 0, "own": 1, "audio": 0}
    corpus.check()


def test_damaged_audio_blames_no_output_and_is_not_opened_again(done, monkeypatch):
    done.add("bad")
    (done.audio / "bad.flac").write_bytes(b"fLaC" + bytes(999))
    assert done.run(fields=FIELDS).rejects == {"undecodable": 1}
    assert pq.read_table(done.out / "rejects.parquet")["output"].to_pylist() == [None]
    monkeypatch.setattr("melmill.audio.loader.open_cut", lambda *_: pytest.fail("the audio was opened again"))
    assert done.run(fields=FIELDS).rejects == {"undecodable": 1}


@pytest.mark.parametrize("trusts", [False, True])
def test_a_new_field_does_not_cost_the_cuts_whose_audio_is_gone(done, trusts):
    (done.audio / "cut1.flac").unlink()
    with pytest.raises(melmill.Failed, match="the audio of 1 published cut cannot be reached"):
        done.run(fields=FIELDS | {"energy": "energy"}, trust_stored=trusts)
    assert "cut1" in melmill.open(done.out)


def test_a_stop_at_any_file_leaves_one_whole_publication(done, monkeypatch):
    shutil.copytree(done.out, saved := done.folder / "saved")
    old = everything(done.out)
    del done.cuts[1]
    done.add("new")
    options = {"fields": {"audio": FIELDS["audio"], "f0": "pitch", "energy": "energy"}, "replace": True}
    done.run(**options)
    new = everything(done.out)
    take = StoragePath.take
    seen = []
    for stop in count():
        shutil.rmtree(done.out)
        shutil.copytree(saved, done.out)
        files = count()

        def stopping(place, scratch, files=files, stop=stop):
            if "/runs/" not in place.url and next(files) >= 2 * stop:
                raise KeyboardInterrupt
            take(place, scratch)

        with monkeypatch.context() as patch:
            patch.setattr(StoragePath, "take", stopping)
            try:
                done.run(**options)
                break
            except KeyboardInterrupt:
                pass
        seen.append([old, new].index(everything(done.out)))
        assert [cut.load_f0().size > 0 for cut in melmill.open(done.out).cuts()] == [True] * 5
        done.run(**options)
        assert everything(done.out) == new and not list(done.out.rglob("index-*"))
        assert all(shard_ids(folder) == sorted(new["f0"]) for folder in (done.out, done.out / "fields/audio"))
    assert len(seen) > 15


def test_the_folder_is_all_that_training_needs(done, cli):
    before = everything(done.out)
    moved = done.out.rename(done.folder / "a new plâce")
    shutil.rmtree(done.audio)
    assert cli("compact", moved)[0] == cli("verify", moved)[0] == 0
    moved = moved.rename(done.folder / "elsewhere")
    dataset = melmill.open(moved)
    assert everything(moved) == before
    for cut, item in zip(dataset.cuts(), dataset.to_torch(shuffle=False, fields=["audio", "f0", "speaker"])):
        lhotse.validate(cut)
        assert cut.load_audio().tobytes() == item["audio"].tobytes() == before["audio"][cut.id]
        assert cut.load_f0().tobytes() == item["f0"].tobytes() == before["f0"][cut.id]
        assert cut.load_features().tobytes() == before["features"][cut.id]
        part = cut.truncate(offset=0.25, duration=0.5)
        assert np.array_equal(part.load_audio(), cut.load_audio()[:, 6000:18000])
        assert np.array_equal(part.load_f0(), cut.load_f0()[25:75])

    query = f"""SELECT id, audio.features, audio.step FROM '{moved}/shards/*.parquet'
        JOIN '{moved}/fields/audio/shards/*.parquet' audio USING (id)
        JOIN '{moved}/fields/f0/shards/*.parquet' USING (id)"""
    joined = {
        cut_id: (np.float32(values) * step).tobytes() for cut_id, values, step in duckdb.sql(query).fetchall()
    }
    assert joined == before["audio"]


def test_another_dataset_is_made_from_the_stored_audio(done):
    shutil.rmtree(done.audio)
    assert run(done.out / "cuts.jsonl.gz", done.folder / "next", features="fbank").computed == 5
    for cut in melmill.open(done.out).cuts():
        assert_like_lhotse(melmill.open(done.folder / "next")[cut.id], cut.drop_features(), 1 / 32)


def test_the_upkeep_commands_cover_every_output(done, cli):
    state = json.loads(cli("status", done.out, "--json")[1])
    assert state["bytes"] == sum(path.stat().st_size for path in done.out.rglob("shards/*"))
    assert state["outputs"]["audio"]["encoding"] == "pcm" and "f0: pitch" in cli("status", done.out)[1]
    result = json.loads(cli("verify", done.out, "--sources", "--json")[1])
    assert (result["ok"], result["rows"], result["recomputed"], result["not_compared"]) == (True, 20, 5, {})
    cli("report", done.out)
    assert all(f"{name}: " in (done.out / "report.html").read_text() for name in FIELDS)
    assert "is one field of a dataset" in cli("compact", done.out / "fields/f0")[2]

    flip(shards(done.out / "fields/audio")[0], 900)
    status, said, _ = cli("verify", done.out)
    assert status == 1 and "fields/audio/shards/" in said
    assert computed(done.run(fields=FIELDS)) == {"features": 0, "mels": 0, "audio": 5, "f0": 0}
    assert cli("verify", done.out)[0] == 0


def test_verify_recomputes_fields_from_the_original_audio(corpus, inline, cli):
    corpus.add("wide", rate=48000)
    corpus.run(fields={"mels": "bigvgan"})
    result = json.loads(cli("verify", corpus.out, "--sources", "--json")[1])
    assert (result["ok"], result["recomputed"], result["not_compared"]) == (True, 1, {})


@pytest.mark.parametrize("to", ["lilcom", "shar", "kaldi"])
def test_exports_have_every_output(done, cli, to):
    import kaldiio

    shutil.rmtree(done.audio)
    dataset = melmill.open(moved := done.out.rename(done.folder / "moved"))
    assert cli("export", moved, "--to", to, "-o", copy := done.folder / "copy")[0] == 0
    if to == "kaldi":
        paths = dict(line.split(" ", 1) for line in (copy / "wav.scp").read_text().splitlines())
        audio = {cut_id: soundfile.read(path, dtype="float32")[0] for cut_id, path in paths.items()}
        pitch = kaldiio.load_scp(str(copy / "feats-f0.scp"))
    else:
        cuts = list(
            lhotse.CutSet.from_shar(in_dir=copy)
            if to == "shar"
            else lhotse.load_manifest(copy / "cuts.jsonl.gz")
        )
        assert {cut.recording.sources[0].type for cut in cuts} == {"memory" if to == "shar" else "file"}
        audio = {cut.id: cut.load_audio()[0] for cut in cuts}
        pitch = {cut.id: cut.f0.load() for cut in cuts}
    for cut_id in dataset:
        assert np.array_equal(audio[cut_id], dataset.field("audio")[cut_id][:, 0])
        assert np.array_equal(pitch[cut_id], dataset.field("f0")[cut_id])


@pytest.mark.parametrize(
    "outputs",
    [
        {},
        {"fields": {"wide": {"type": "waveform", "sampling_rate": 48000}}},
        {"features": "none", "field": "f0=pitch"},
    ],
)
def test_filter_audio_judges_the_cut_s_own_audio(corpus, inline, outputs):
    from scipy.signal import resample_poly

    noise = np.random.default_rng(0).normal(0, 0.1, 48000)
    corpus.add("full", samples=noise, rate=48000)
    corpus.add("upsampled", samples=resample_poly(noise[:16000], 3, 1, window=("kaiser", 9)), rate=48000)
    corpus.add("clipped", samples=np.clip(6 * noise, -1, 1), rate=48000)
    corpus.add("narrow", samples=babble(RATE, 0))
    corpus.run(**outputs)
    conditions = {"filter_audio": ["bandwidth > 15000", "clipping < 0.01"], **outputs}
    assert (corpus.run(**conditions).computed, list(melmill.open(corpus.out))) == (0, ["full"])
    shutil.rmtree(corpus.audio)
    corpus.run(**conditions | {"filter_audio": "bandwidth > 15000", "trust_stored": True})
    assert list(melmill.open(corpus.out)) == ["full", "clipped"]


def test_filter_audio_refuses_to_judge_by_resampled_audio(corpus, inline):
    corpus.add("wide", rate=48000)
    corpus.run()
    shutil.rmtree(corpus.audio)
    with pytest.raises(melmill.Failed, match="wide.flac: there is no such file"):
        corpus.run(filter_audio="clipping < 0.1", trust_stored=True)


def test_a_field_in_the_dataset_s_own_folder_is_reused_under_either_form(corpus, inline):
    corpus.fill(2).run(features="whisper", field="mels")
    assert computed(corpus.run(features="none", field=["mels=whisper", "f0=pitch"])) == {"mels": 0, "f0": 2}
    assert all(cut["custom"].keys() == {"mels", "f0"} for cut in published(corpus.out))
    with pytest.raises(melmill.Refused, match="To keep mels as it is, pass --features none"):
        corpus.run(field=["mels=whisper", "f0=pitch"])


@pytest.mark.slow
def test_one_run_uses_a_gpu_for_a_model_and_cpus_for_the_rest(corpus, card, tmp_path):
    summary = corpus.fill(2).run(
        fields={"codes": tiny_models.save("mimi", tmp_path / "mimi"), "audio": "waveform"}
    )
    assert {name: one["device"] for name, one in summary.outputs.items()} == {
        "features": "cpu",
        "codes": "cuda",
        "audio": "cpu",
    }
    corpus.check()


@pytest.mark.slow
def test_ray_gives_the_same_outputs(done, cluster, monkeypatch):
    monkeypatch.undo()
    assert done.run(output=done.folder / "on-ray", fields=FIELDS, executor="ray").executor == "ray"
    assert everything(done.folder / "on-ray") == everything(done.out)
    (row,) = melmill.open(done.out).to_ray(fields=["f0"]).take(1)
    assert row["f0"].tobytes() == everything(done.out)["f0"][row["id"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--features", "none"], "needs at least one field"),
        (["--features", "none", "--field", "f0=pitch", "--set", "f0_ceil=400"], "NAME is one of f0"),
        (["--field", "audio=fbank"], "only a waveform"),
        (["--field", "../x=fbank"], "field must be a name"),
        (["--field", "f0=pitch", "--field", "f0=energy"], "gives f0 twice"),
        (["--field", "f0=pitch", "--field", "F0=energy"], "two outputs are named"),
        (["--field", "f0=ptich"], "field f0: unknown features 'ptich': did you mean 'pitch'"),
        (["--field", "f0=pitch", "--set", "f0.f0_cel=400"], "did you mean 'f0_ceil'"),
        (["--field", "f0=pitch", "--set", "f0.encoding=compact"], "no fixed step"),
        (["--field", "f0=pitch", "--set", "f0.sampling_rate=22050"], "hop_length must be given"),
    ],
)
def test_wrong_options_are_refused(corpus, cli, flags, words):
    status, _, said = cli("run", corpus.fill(1).save(), "-o", corpus.out, *flags)
    assert status == 2 and words in said and not corpus.out.exists()


def test_typed_code_does_not_allow_a_config_s_code(corpus, cli):
    (config := corpus.folder / "job.yaml").write_text(f"fields: {{own: '{PICKY}'}}")
    status, _, said = cli(
        "run", corpus.fill(1).save(), "-o", corpus.out, "--config", config, "--features", PICKY
    )
    assert status == 2 and "--allow-code" in said


def test_a_field_s_folder_that_is_a_link_is_not_written_through(done):
    os.rename(done.out / "fields/f0", done.folder / "outside")
    os.symlink(done.folder / "outside", done.out / "fields/f0")
    with pytest.raises(melmill.Refused, match="is a link"):
        done.run(fields=FIELDS)
