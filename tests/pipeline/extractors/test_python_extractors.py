"""`python:MODULE:CLASS`, and instances, against `cut.compute_features`."""

import importlib
import json
import re
import sys

import lhotse
import pyarrow.parquet as pq
import pytest

import melmill
from tests.material import ROOT, assert_close
from tests.pipeline.support import MELMILL, as_lhotse, call, rejects

NAME = "python:my_module:Loudness"
OTHERS = """

class Picky(Loudness):
    def extract(self, samples, sampling_rate):
        if samples.shape[1] == 17000:
            raise ValueError("not this one")
        return (samples[0, ::160] > 0).astype(int) * BIG

class Peak(Loudness):
    def extract(self, samples, sampling_rate):
        return np.array([samples.min(), samples.max()])

BIG = 100_000
"""


def documented():
    section = (ROOT / "docs/models.md").read_text().partition("## Your own extractor")[2]
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]


@pytest.fixture
def write_module(corpus, monkeypatch):
    monkeypatch.chdir(corpus.folder)
    monkeypatch.setattr(sys, "path", [*sys.path, str(corpus.folder)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=""):
        (corpus.folder / "my_module.py").write_text(text or documented() + OTHERS)
        sys.modules.pop("my_module", None)
        importlib.invalidate_caches()
        return importlib.import_module("my_module")

    yield write
    sys.modules.pop("my_module", None)


@pytest.mark.parametrize("executor", ["local", "ray"])
@pytest.mark.slow
def test_the_documented_extractor_from_the_command(corpus, write_module, executor):
    module = write_module()
    flags = "--features", NAME, "--set", "frame_shift=0.02", "--executor", executor
    result = call(sys.executable, "-P", *MELMILL[1:], "run", corpus.fill(3).save(), "-o", corpus.out, *flags)
    assert result.returncode == 0, result.stderr
    for cut, actual in zip(corpus.cuts, melmill.open(corpus.out).values(), strict=True):
        assert (actual == as_lhotse(cut).compute_features(module.Loudness(module.Config(0.02)))).all()


@pytest.mark.slow
def test_an_instance_of_a_class_that_was_typed_at_a_prompt(corpus):
    script = f"{documented()}\nimport melmill, sys\n"
    script += "print(*(melmill.run(*sys.argv[1:], features=Loudness(), quiet=True).computed for _ in 'ab'))"
    arguments = corpus.fill(2).save(), corpus.out
    assert [call(sys.executable, "-c", script, *arguments).stdout for _ in "ab"] == ["2 0\n", "0 0\n"]
    assert (
        "holds other features"
        in call(sys.executable, "-c", script.replace("1e-8", "1e-7"), *arguments).stderr
    )


def test_the_fingerprint_follows_the_code_that_the_class_uses(corpus, write_module, inline):
    write_module()
    options = {"features": "python:my_module:Picky", "replace": True}
    assert corpus.fill(1).run(**options).computed == 1
    write_module(f"# A comment.\n{documented()}{OTHERS.replace('min()', 'mean()')}")
    assert corpus.run(**options).computed == 0
    write_module(documented() + OTHERS.replace("100_000", "7"))
    assert corpus.run(**options).computed == 1
    assert corpus.run(**options, set={"frame_shift": 0.0101}).computed == 1


def test_integers_vectors_and_a_cut_that_it_fails_on(corpus, write_module, inline):
    module = write_module()
    corpus.fill(3).run(features=module.Picky())
    assert rejects(corpus.out) == {"cut1": "extractor_failed"}
    cut = as_lhotse(corpus.cuts[2])
    assert melmill.open(corpus.out)["cut2"][:, 0].tolist() == cut.compute_features(module.Picky()).tolist()
    corpus.run(features=module.Peak(), replace=True)
    assert (
        list(melmill.open(corpus.out).cuts())[2].load_embedding() == cut.compute_features(module.Peak())
    ).all()


def test_a_subclass_of_lhotse_s_own_is_not_taken_for_it(corpus, inline):
    class Negated(lhotse.Fbank):
        def extract(self, samples, sampling_rate):
            return -super().extract(samples, sampling_rate)

    corpus.fill(1).run(features=Negated())
    assert (
        melmill.open(corpus.out)["cut0"] == -as_lhotse(corpus.cuts[0]).compute_features(lhotse.Fbank())
    ).all()


def test_a_class_with_our_interface(corpus, write_module, inline):
    write_module("from melmill.extractors.front_ends.kaldi import Fbank\n\nclass Own(Fbank):\n    pass\n")
    corpus.fill(1).run(features="python:my_module:Own", set={"mel_opts.num_bins": 40})
    expected = as_lhotse(corpus.cuts[0]).compute_features(lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=40)))
    assert_close(melmill.open(corpus.out)["cut0"], expected, "fbank", 1 / 32)


def test_a_file_or_a_dataset_runs_code_only_with_the_flag(corpus, write_module, inline, cli):
    write_module(f"open('ran', 'w')\n{documented()}")
    (corpus.folder / "job.yaml").write_text(f"features: {NAME}\nallow_code: true\nallow_commands: true\n")
    (corpus.folder / "own.yaml").write_text(f"type: {NAME}\n")

    def attempt(*arguments):
        sys.modules.pop("my_module", None)
        (corpus.folder / "ran").unlink(missing_ok=True)
        status, output, errors = cli(*arguments)
        return status, (corpus.folder / "ran").exists(), "--allow-code" in errors

    job = "run", corpus.fill(2).save(), "-o", corpus.out
    for flags in ("--config", "job.yaml"), ("--features", "own.yaml"), ("--config", "own.yaml"):
        assert attempt(*job, *flags) == (2, False, True)
        assert attempt(*job, *flags, "--allow-code") == (0, True, False)
    for command in "status", "verify", "compact", "report":
        assert attempt(command, corpus.out) == (0, False, False)
    assert attempt("verify", corpus.out, "--recompute", 2) == (2, False, True)
    assert (
        json.loads(cli("verify", corpus.out, "--recompute", 2, "--allow-code", "--json")[1])["recomputed"]
        == 2
    )


@pytest.mark.parametrize(
    ("features", "options", "words"),
    [
        ("python:nowhere:Loudness", {}, "No module named 'nowhere'"),
        ("python:my_module", {}, "MODULE:CLASS"),
        ("python:my_module:Config", {}, "no class with an `extract`"),
        (NAME, {"frame_shif": 1}, "did you mean 'frame_shift'"),
    ],
)
def test_what_is_refused(corpus, write_module, features, options, words):
    write_module()
    with pytest.raises(melmill.Refused, match=words):
        corpus.run(features=features, set=options)
    assert not corpus.out.exists()


UNRULY = """
import os, sys, time, ctypes
print("importing")

class Unruly(Loudness):
    def extract(self, samples, sampling_rate):
        print("extracting"), ctypes.CDLL(None).puts(b"in C")
        values = super().extract(samples, sampling_rate)
        faults = {
            17000: lambda: ctypes.string_at(0),
            17001: lambda: sys.exit(0),
            17002: lambda: time.sleep(999),
            17003: lambda: values[::2],
            17004: lambda: values.repeat(2, 0),
            17005: lambda: values * 1j,
            17006: lambda: values * np.nan,
            17007: lambda: values[:-3],
        }
        return faults.get(samples.shape[1], lambda: values)()

class Batched(Loudness):
    def extract_batch(self, samples, sampling_rate, lengths=None):
        BATCHES.append(len(samples))
        return [self.extract(one.numpy()[None], sampling_rate) for one in samples]

BATCHES = []
"""


@pytest.mark.slow
def test_a_crash_a_hang_or_a_wrong_result_costs_only_that_cut(corpus, write_module):
    write_module(documented() + UNRULY)
    for samples in range(16999, 17009):
        corpus.add(str(samples), samples / 16000)
    flags = "--features", "python:my_module:Unruly", "--decode-timeout", 2, "--json"
    result = call(*MELMILL, "run", corpus.save(), "-o", corpus.out, *flags)
    assert (result.returncode, json.loads(result.stdout)["computed"]) == (3, 3), result.stderr
    found = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
    expected = [
        ("crashed", "the extractor died"),
        ("extractor_failed", "SystemExit"),
        ("timeout", "the extractor made no progress"),
        *(("extractor_failed", words) for words in ("54 frames", "214 frames", "complex", "NaN")),
    ]
    for row, (reason, words) in zip(found, expected, strict=True):
        assert (row["reason"], words in row["message"]) == (reason, True), row


def test_an_extractor_s_own_batches_are_used(corpus, write_module, inline):
    module = write_module(documented() + UNRULY)
    corpus.fill(5).run(features="python:my_module:Batched")
    assert 5 in module.BATCHES
    for cut, actual in zip(corpus.cuts, melmill.open(corpus.out).values(), strict=True):
        assert (actual == as_lhotse(cut).compute_features(module.Loudness())).all()
