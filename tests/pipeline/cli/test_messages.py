"""The command refuses flags that contradict each other, and its messages are safe to print."""

import os

import pytest

import melmill

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize(
    "twice", ["--features fbank --features mfcc", "--set use_energy=true --set use_energy=false", "-o other"]
)
def test_two_values_for_a_flag_that_changes_the_dataset(corpus, cli, twice):
    job = "run", corpus.fill(1).save(), "-o", corpus.out
    status, _, errors = cli(*job, *twice.split())
    assert (status, "give only one" in errors) == (2, True)
    assert cli(*job, "--workers", 1, "--workers", 2, "--features", "fbank", "--features", "fbank")[0] == 0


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


def test_a_relative_config_in_a_ray_job_gets_a_hint(tmp_path, monkeypatch):
    os.makedirs(job := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1")
    monkeypatch.chdir(job)
    with pytest.raises(melmill.Refused, match="copy of the folder that was sent"):
        melmill.run("cuts.jsonl", "/out", config="conf/job.yaml")
