import codecs
import inspect
import os
import re
import sys

import pytest

import melmill
from melmill.config.features import choose
from melmill.config.resolve import resolve
from melmill.extractors import EXTRACTORS
from melmill.extractors.front_ends.whisper import Whisper
from melmill.steps.cut_into_windows import CutIntoWindows
from melmill.steps.filter_duration import FilterDuration
from melmill.steps.perturb_speed import PerturbSpeed
from melmill.steps.shuffle import Shuffle
from melmill.steps.trim_to_supervisions import TrimToSupervisions
from tests.material import ROOT
from tests.pipeline.support import call

JOB = {"inputs": "cuts.jsonl", "output": "out"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whisper-128", Whisper(128)),
        *((name, kind().beside(None)) for name, kind in EXTRACTORS.items() if kind.about),
    ],
)
def test_shipped_definitions(name, expected):
    assert choose(str(ROOT / "conf" / f"{name}.yaml"), {}).extractor == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "mel_opts.num_bin=40"], "did you mean 'mel_opts.num_bins'"),
        (["--set", "num_bins=40"], "did you mean 'mel_opts.num_bins'"),
        (["--set", "mel_opts.num_bins=many"], "mel_opts.num_bins must be a whole number"),
        (["--set", "mel_opts.num_bins=40.5"], "mel_opts.num_bins must be a whole number"),
        (["--set", "mel_opts.num_bins"], "KEY=VALUE"),
        (["--set", "frame_opts.frame_length=25"], "frame_opts.frame_length must be"),
        (["--set", "frame_opts.dither=.nan"], "frame_opts.dither must be a number"),
        (["--set", "use_log_fbank=false", "--encoding", "compact"], "--encoding float32"),
        (["--features", "wisper"], "did you mean 'whisper'"),
        (["--features", "nowhere.yaml"], "nowhere.yaml: No such file"),
        (["--features", "whisper", "--backend", "kaldifeat"], "kaldifeat computes fbank and mfcc"),
        (["--encoding", "float61"], "did you mean 'float16'"),
        (["--dryrun"], "did you mean '--dry-run'"),
        (["--executor", "local", "--address", "auto"], "takes no --address"),
        (["--config", "librispech"], "did you mean 'librispeech'"),
        (["--workers", "0"], "workers must be"),
        (["--workers", "4:2"], "smaller first"),
        (["--shard-hours", "0"], "shard_hours must be above 0"),
        (["--channels", "left"], "channels must be"),
        (["--perturb-speed", "0.9,0.9"], "factors must differ"),
        (["--min-duration", "5", "--max-duration", "2"], "longest duration"),
        (["--moved-audio", "/new"], "OLD_PREFIX=NEW_PREFIX"),
        (["--audio-root", "/no/such/folder"], "is not a folder"),
        (["-o", "s3://key:secret@bucket/out"], "keep keys out of URLs"),
    ],
)
def test_bad_options_are_refused_before_any_work(corpus, cli, arguments, words):
    output = [] if "-o" in arguments else ["-o", corpus.out]
    status, out, err = cli("run", corpus.fill(1).save(), *output, *arguments)
    assert (status, out) == (2, "")
    assert words in err
    assert "secret" not in err
    assert not corpus.out.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("filter_duration: {min: 1}", "unknown option 'filter_duration'"),
        ("encodng: float32", "unknown option 'encodng': did you mean 'encoding'"),
        ("steps:\n  - trim_to_supervision", "did you mean 'trim_to_supervisions'"),
        ("steps:\n  - cut_into_windows: {durration: 3}", "did you mean 'cut_into_windows.duration'"),
        ("steps:\n  - cut_into_windows:\n    duration: 3", "options indented under it"),
        ("features:\n  mel_opts: {num_bins: 40}", "`type` is missing"),
        ("encoding: float32\nencoding: float16", "'encoding' is given twice"),
        ("workers: 2\n\tdevice: cpu", "line 2: not valid YAML"),
        ("- fbank", "key: value"),
        ("a: " + "[" * 101 + "]" * 101, "nest"),
        ("a: &a [*a]", "names nothing complete"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases make"),
    ],
    ids=range(12),
)
def test_a_bad_config_names_the_file_and_the_fault(tmp_path, text, words):
    (config := tmp_path / "run.yaml").write_text(text)
    with pytest.raises(melmill.Refused, match="run.yaml") as caught:
        resolve({**JOB, "config": config})
    assert words in str(caught.value)


def test_a_config_as_people_save_it(tmp_path):
    text = "Encoding: Float16\n\nShard-Hours: 1e-1\nworkers: 2:8\n"
    text += "features: my bank.yaml\nset:\n  use_energy: Yes"
    (tmp_path / "run.yaml").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    (tmp_path / "my bank.yaml").write_text(
        "type: FBANK\nenergy_floor: 1e-5\nframe_opts: {frame_shift_ms: 20}"
    )
    job = resolve({**JOB, "config": tmp_path / "run.yaml", "set": ["mel_opts.num_bins=40"]})
    options = job.options
    assert (options.encoding, options.shard_hours, options.workers) == ("float16", 0.1, "2:8")
    found = job.extractors[0]
    assert (found.use_energy, found.energy_floor) == (True, 1e-5)
    assert (found.frame_opts.frame_shift, found.mel_opts.num_bins) == (0.02, 40)


def test_flags_override_a_config_and_their_steps_follow_its_own(tmp_path):
    (config := tmp_path / "run.yaml").write_text(
        "output: a\nencoding: float16\nsteps: [trim_to_supervisions]"
    )
    job = resolve(
        {"config": config, "inputs": ["x"], "output": "b", "perturb_speed": "0.8", "min_duration": 1}
    )
    assert (job.options.output, job.options.encoding) == ("b", "float16")
    assert job.steps == (TrimToSupervisions(), FilterDuration(1.0), PerturbSpeed((0.8,)))


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("max_duration: 20", {"min_duration": 1}, [FilterDuration(1, 20)]),
        ("min_duration: 3\nmax_duration: 20", {"max_duration": 9}, [FilterDuration(3, 9)]),
        ("cut_into_windows: 9", {"cut_into_windows": "20"}, [CutIntoWindows(20)]),
        ("shuffle: true", {}, [Shuffle(0)]),
        ("shuffle: 7", {"shuffle": 0}, [Shuffle(0)]),
        ("trim_to_supervisions: true", {"trim_to_supervisions": False}, []),
    ],
)
def test_a_flag_changes_only_its_own_option_of_a_config_s_step(tmp_path, text, flags, expected):
    (config := tmp_path / "run.yaml").write_text(text)
    assert list(resolve({**JOB, "config": config, **flags}).steps) == expected


def test_one_declaration_gives_the_flag_the_config_key_and_the_keyword(tmp_path, cli, capsys):
    with pytest.raises(SystemExit):
        cli("run", "--help")
    flags = {
        flag.replace("-", "_")
        for flag in re.findall(r"^  (?:-o \w+, )?--([\w-]+)", capsys.readouterr().out, re.M)
    }
    keywords = inspect.signature(melmill.run).parameters.keys()
    assert flags - {"json", "debug"} == keywords - {"inputs", "steps", "fields"}
    assert list(keywords)[:2] == ["inputs", "output"]
    (config := tmp_path / "run.yaml").write_text("workers: 3")
    assert resolve({**JOB, "config": config}).options.workers == "3"


@pytest.mark.slow
def test_a_type_checker_knows_the_options_of_run(tmp_path):
    lines = ["import melmill", "melmill.run('a', 'b', workers=2, min_duration=1).computed"]
    lines += ["melmill.run('a', 'b', wrokers=2)", "melmill.run('a', 'b', device='tpu')"]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    result = call(
        sys.executable, "-m", "mypy", script, cwd=ROOT, env=os.environ | {"MYPYPATH": "pipeline:kernels"}
    )
    assert re.findall(r"script.py:(\d+): error", result.stdout) == ["3", "4"], result.stdout
