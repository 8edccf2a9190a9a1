import codecs

import pytest

import melmill
from melmill.config.features import choose
from melmill.config.options import KEYS, resolve
from melmill.extractors import EXTRACTORS
from melmill.extractors.whisper import Whisper
from melmill.flags import RUN_FLAGS
from melmill.run_options import RunOptions
from melmill.steps import CutIntoWindows, FilterDuration, PerturbSpeed, TrimToSupervisions
from tests.material import ROOT

JOB = {"inputs": "cuts.jsonl", "output": "out"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whisper-128", Whisper(128)),
        *((name, kind()) for name, kind in EXTRACTORS.items() if kind.about),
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
    ids=range(11),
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
    options = resolve({**JOB, "config": tmp_path / "run.yaml", "set": ["mel_opts.num_bins=40"]})
    assert (options.encoding, options.shard_hours, options.workers) == ("float16", 0.1, "2:8")
    found = options.extractor
    assert (found.use_energy, found.energy_floor) == (True, 1e-5)
    assert (found.frame_opts.frame_shift, found.mel_opts.num_bins) == (0.02, 40)


def test_flags_override_a_config_and_their_steps_follow_its_own(tmp_path):
    (config := tmp_path / "run.yaml").write_text(
        "output: a\nencoding: float16\nsteps: [trim_to_supervisions]"
    )
    options = resolve(
        {"config": config, "inputs": ["x"], "output": "b", "perturb_speed": "0.8", "min_duration": 1}
    )
    assert (options.output, options.encoding) == ("b", "float16")
    assert options.steps == (TrimToSupervisions(), FilterDuration(1.0), PerturbSpeed((0.8,)))


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("filter_duration: {max: 20}", {"min_duration": 1}, [FilterDuration(1, 20)]),
        ("filter_duration: {min: 3, max: 20}", {"max_duration": 9}, [FilterDuration(3, 9)]),
        ("max_duration: 20", {"filter_duration": {"min": 1}}, [FilterDuration(1, 20)]),
        ("max_duration: 20\nfilter_duration: {min: 2}", {}, [FilterDuration(2, 20)]),
        ("cut_into_windows: {duration: 9, hop: 5}", {"cut_into_windows": "20"}, [CutIntoWindows(20, 5)]),
        (
            "trim_to_supervisions: {keep_overlapping: yes}",
            {"trim_to_supervisions": True},
            [TrimToSupervisions(True)],
        ),
        ("trim_to_supervisions: true", {"trim_to_supervisions": False}, []),
    ],
)
def test_a_flag_changes_only_its_own_option_of_a_config_s_step(tmp_path, text, flags, expected):
    (config := tmp_path / "run.yaml").write_text(text)
    assert list(resolve({**JOB, "config": config, **flags}).steps) == expected


def test_every_flag_is_a_typed_option_of_run():
    flags = {flag.name.removeprefix("--").replace("-", "_") for group in RUN_FLAGS.values() for flag in group}
    assert flags <= RunOptions.__annotations__.keys() == {*KEYS, "config"} - {"inputs", "output"}
