"""Filters, flags and ids that once gave a wrong dataset with exit status 0."""

import json
import os
import sys

import lhotse
import numpy as np
import pytest

import melmill
from melmill.lhotse import PaddedFeatures
from tests.pipeline.support import as_lhotse, assert_like_lhotse, call, contents, run, save, shards

pytestmark = pytest.mark.usefixtures("inline")


def test_a_filter_on_a_field_that_no_cut_has(corpus):
    corpus.fill(2).cuts[1]["custom"] = {"DNSMOS": "3,25", "scores": {"snr": 9}}
    for is_dry in True, False:
        with pytest.raises(melmill.Refused, match="'dnsmos'. Did you mean 'DNSMOS'.*speaker.*scores.snr"):
            corpus.run(filter="dnsmos >= 3", dry_run=is_dry)
    with pytest.raises(melmill.Refused, match="no cut has the field 'original_text'"):
        corpus.run(steps=[{"filter": "original_text contains W"}, {"text": {"case": "lower"}}])
    with pytest.raises(melmill.Refused, match="filter out every cut.*cut cut0: not speaker == nobody"):
        corpus.run(filter="speaker == nobody")
    assert not corpus.out.exists()
    assert (
        corpus.run(
            filter="DNSMOS > 3.2 and scores.snr > 1 and original_text contains W", text_case="lower"
        ).cuts
        == 1
    )


def test_filters_on_the_audio_that_leave_nothing(corpus):
    with pytest.raises(melmill.Refused, match="filter out every cut"):
        corpus.fill(2).run(filter_audio="level > 0")
    assert corpus.run().reused == 2


@pytest.mark.parametrize(
    "twice", ["--features fbank --features mfcc", "--set use_energy=true --set use_energy=false", "-o other"]
)
def test_two_values_for_a_flag_that_changes_the_dataset(corpus, cli, twice):
    job = "run", corpus.fill(1).save(), "-o", corpus.out
    status, _, errors = cli(*job, *twice.split())
    assert (status, "give only one" in errors) == (2, True)
    assert cli(*job, "--workers", 1, "--workers", 2, "--features", "fbank", "--features", "fbank")[0] == 0


def test_a_pattern_that_would_take_for_ever(corpus, monkeypatch):
    monkeypatch.setattr("melmill.steps.patterns.MOST_SECONDS", 0.2)
    corpus.add("a")["supervisions"][0]["text"] = "word " * 3000 + "."
    corpus.add("b")
    try:
        assert corpus.run(filter=r'text matches "^(\w+\s?)+$"').cuts == 1
    except melmill.Refused as error:
        assert r"^(\w+\s?)+$ took over 0.2 s on cut a" in str(error)
    with pytest.raises(melmill.Refused, match="took over 0.2 s on cut a"):
        corpus.run(text_replace=r"^(\w|\w\w|\w\w\w| )+$=>")


@pytest.mark.parametrize(
    "options", [{}, {"set": {"frame_opts.dither": 0.01}}, {"id_column": "recording_id"}], ids=str
)
def test_dropping_a_recording_costs_the_later_ones_nothing(corpus, cli, options):
    recordings = [cut["recording"] for cut in corpus.fill(4).cuts]
    run(save(corpus.manifest, recordings), corpus.out, shard_hours=1 / 3600, **options)
    before, files = contents(corpus.out), set(shards(corpus.out))
    summary = run(save(corpus.manifest, recordings[1:]), corpus.out, **options)
    is_numbered = "id_column" not in options
    assert (summary.computed, summary.removed, summary.renamed) == (0, 1, 3 * is_numbered)
    assert [values for _, values in contents(corpus.out)] == [values for _, values in before[1:]]
    assert list(melmill.open(corpus.out))[0] == ("cut1-0" if is_numbered else "cut1")
    assert is_numbered or set(shards(corpus.out)) < files
    result = json.loads(cli("verify", corpus.out, "--sources", "--json")[1])
    assert (result["ok"], result["recomputed"]) == (True, 3)


@pytest.mark.parametrize("choice", ["mix", 0, "split"])
def test_channels_after_trimming(corpus, choice):
    cut = corpus.add("call", 3, channels=2, channel=[0, 1])
    (first,) = cut["supervisions"]
    cut["supervisions"] = [first | {"id": f"s{n}", "start": n, "duration": 1, "channel": n} for n in (0, 1)]
    summary = corpus.run(trim_to_supervisions=True, channels=choice, encoding="float32")
    assert summary.filters == ({"channels": 1} if choice == 0 else {})
    for number, ours in enumerate(melmill.open(corpus.out).cuts()):
        both = as_lhotse(cut).load_audio()[:, 16000 * number : 16000 * (number + 1)]
        expected = both.sum(axis=0) if choice == "mix" else both[number]
        np.testing.assert_allclose(ours.load_audio()[0], expected, atol=1e-6)
        assert_like_lhotse(ours.load_features(), ours)
        assert [supervision.id for supervision in ours.supervisions] == [f"s{number}"]


def test_no_message_holds_a_terminal_escape(corpus, cli):
    corpus.fill(1).run()
    corpus.cuts[0]["id"] = "\x1b[2Jcut"
    corpus.cuts[0]["recording"]["sources"][0]["source"] = "/\x1b]0;x\x07\x9b.wav"
    status, output, errors = cli("run", corpus.save(), "-o", corpus.out)
    assert (status, r"cut \x1b[2Jcut" in errors, (output + errors).replace("\n", "").isprintable()) == (
        1,
        True,
        True,
    )


def test_a_field_of_a_cut_that_starts_between_two_samples(corpus):
    corpus.add("a", 8, start=5.003, duration=2.5)
    corpus.run(features="hifigan")
    run(corpus.out / "cuts.jsonl.gz", second := corpus.folder / "second", features="whisper", field="mel")
    (cut,) = melmill.open(second).cuts()
    assert (cut.truncate(duration=2).load_mel() == cut.load_mel()[:200]).all()
    batch, _ = PaddedFeatures(second, pad_to=300)(lhotse.CutSet([cut]))
    assert batch[0, -1].tolist() == pytest.approx([np.log(1e-5)] * 80)


def test_a_run_that_starts_ray_leaves_the_process_as_it_found_it(corpus):
    script = """
import faulthandler, multiprocessing, os, signal, sys, threading, melmill
def state():
    signals = {number: signal.getsignal(number) for number in signal.valid_signals()}
    caught = int(open("/proc/self/status").read().partition("SigCgt:")[2].split()[0], 16) & 0x7FFFFFFF
    return signals, caught, sys.excepthook, threading.excepthook, faulthandler.is_enabled()
before = state()
melmill.run(*sys.argv[1:], executor="ray", quiet=True)
assert state() == before, (state()[1:], before[1:])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(abs, [-1]))
"""
    result = call(sys.executable, "-c", script, corpus.fill(1).save(), corpus.out)
    assert result.stdout == "[1]\n", result.stderr


def test_a_relative_config_in_a_ray_job_gets_a_hint(tmp_path, monkeypatch):
    os.makedirs(job := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1")
    monkeypatch.chdir(job)
    with pytest.raises(melmill.Refused, match="copy of the folder that was sent"):
        melmill.run("cuts.jsonl", "/out", config="conf/job.yaml")
