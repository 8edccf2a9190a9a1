"""A dataset grows by `--append`."""

import json
import shutil

import pytest
from lhotse import CutSet

import melmill
from tests.pipeline import release_3
from tests.pipeline.support import FIXTURES, Corpus, as_lhotse, contents, published, run, save

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def weeks(tmp_path):
    """Three corpora, which differ in their ids and their audio."""
    made = [Corpus(tmp_path / f"week {number}") for number in range(3)]
    for number, week in enumerate(made):
        week.seed = 100 * number
        [week.add(f"w{number}-{at}", 1 + at / 8) for at in range(3)]
        week.save()
    return made


@pytest.fixture
def out(tmp_path):
    return tmp_path / "set"


def described(out):
    return [(cut["id"], cut["supervisions"]) for cut in published(out)], contents(out)


@pytest.mark.parametrize("kind", ["manifest", "audio"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"text_case": "lower", "cut_into_windows": 0.5, "perturb_speed": [0.9], "shuffle": 1},
        {"fields": {"audio": "waveform"}, "filter_audio": "level > -60", "drop_duplicates": True},
        {"score": "audio", "filter": "duration > 1.1", "features": "mfcc"},
    ],
    ids=lambda options: " ".join(options),
)
def test_appending_equals_one_run_even_if_the_earlier_inputs_are_gone(
    weeks, out, tmp_path, cli, kind, options
):
    inputs = [getattr(week, kind) for week in weeks]
    run(inputs, tmp_path / "fresh", **options)
    first = run(inputs[0], out, **options)
    assert run(inputs[1], out, append=True).reused == first.cuts
    shutil.rmtree(weeks[0].folder)
    shutil.rmtree(weeks[1].audio)
    for _ in range(2):
        status, printed, errors = cli("run", inputs[2], "-o", out, "--append", "--json")
        assert (status, json.loads(printed)["version"]) == (0, 3), errors
        assert described(out) == described(tmp_path / "fresh")
    assert json.loads(printed)["computed"] == 0
    assert cli("compact", out)[0] == cli("verify", out)[0] == 0
    assert (run((), out, append=True).version, described(out)) == (3, described(tmp_path / "fresh"))


def test_a_folder_that_is_emptied_and_filled_again(weeks, out, tmp_path):
    inbox = tmp_path / "inbox"
    for week in weeks:
        shutil.copytree(week.audio, inbox)
        assert run(inbox, out, append=True).computed == 3
        shutil.rmtree(inbox)
    assert list(melmill.open(out)) == [cut["id"] for week in weeks for cut in week.cuts]
    shutil.copytree(weeks[1].audio, inbox)
    (inbox / "w1-0.flac").replace(inbox / "w2-0.flac")
    with pytest.raises(melmill.Refused, match="already belong to other audio"):
        run(inbox, out, append=True)


def test_a_manifest_that_is_overwritten_each_week(weeks, out, tmp_path):
    for week in weeks:
        run(save(tmp_path / "new.jsonl", week.cuts), out, append=True)
    assert list(melmill.open(out)) == [cut["id"] for week in weeks for cut in week.cuts]
    assert run((), out).version == 3


def test_a_run_without_inputs_takes_corrections_and_new_steps_or_outputs(weeks, out):
    run(weeks[0].manifest, out, text_case="lower", set={"mel_opts.num_bins": 20})
    run(weeks[1].manifest, out, append=True)
    weeks[0].cuts[0]["supervisions"][0]["text"] = "CORRECTED"
    weeks[0].save()
    assert (run((), out).computed, published(out)[0]["supervisions"][0]["text"]) == (0, "corrected")
    assert (run((), out, min_duration=1.1).cuts, melmill.open(out).num_features) == (4, 20)
    assert published(out)[0]["supervisions"][0]["text"] == "WORDS OF w0-1"
    assert run((), out, features="mfcc", replace=True).computed == 4


def test_what_would_undo_the_growth_is_refused(weeks, out, tmp_path):
    inputs = [week.manifest for week in weeks]
    run(inputs[0], out, text_case="lower")
    with pytest.raises(melmill.Refused, match="--append.*--replace"):
        run(inputs[1], out, text_case="lower")
    with pytest.raises(melmill.Refused, match="--append takes the dataset's own steps"):
        run(inputs[1], out, append=True, text_case="upper")
    run(inputs[1], out, append=True, text_case="lower")
    with pytest.raises(melmill.Refused, match="leaves out its input .*week 1.*--append.*--replace"):
        run(inputs[0], out, text_case="lower")
    assert run(inputs, out, text_case="lower").cuts == 9
    assert run(inputs[0], out, text_case="lower", replace=True).cuts == 3
    with pytest.raises(melmill.Refused, match="no input"):
        run((), tmp_path / "absent", append=True)


@pytest.mark.parametrize(("choice", "speaker"), [("same", "s1"), ("separate", "b/s1")])
def test_a_source_keeps_ids_and_speakers_apart(tmp_path, out, choice, speaker):
    first, second = (Corpus(tmp_path / name) for name in "ab")
    second.seed = 50
    run(first.fill(2).save(), out)
    with pytest.raises(melmill.Refused, match="'cut0' already belongs to other audio.*--source NAME"):
        run(second.fill(2).save(), out, append=True)
    with pytest.raises(melmill.Refused, match="speaker 's1'.*--source-speakers same.*separate"):
        run(second.manifest, out, append=True, source="b")
    for _ in range(2):
        assert run(second.manifest, out, append=True, source="b", source_speakers=choice).version == 2
    cuts = list(melmill.open(out).cuts())
    assert [(cut.id, cut.supervisions[0].speaker) for cut in cuts[1:3]] == [
        ("cut1", "s1"),
        ("b/cut0", speaker),
    ]
    assert (cuts[2].source, cuts[2].recording_id, cuts[2].supervisions[0].recording_id) == (
        "b",
        "b/cut0",
        "b/cut0",
    )
    assert (cuts[2].load_audio() == as_lhotse(second.cuts[0]).load_audio()).all()
    assert list(melmill.open(out).select("source == b")) == ["b/cut0", "b/cut1"]

    inputs = [str(first.manifest), {"path": str(second.manifest), "source": "b", "source_speakers": choice}]
    (config := tmp_path / "both.json").write_text(json.dumps({"inputs": inputs}))
    run((), tmp_path / "fresh", config=config)
    assert described(out) == described(tmp_path / "fresh")


def test_an_input_that_repeats_earlier_cuts_adds_only_the_others(weeks, out, tmp_path):
    run(weeks[0].manifest, out)
    both = save(tmp_path / "both.jsonl", weeks[0].cuts + weeks[1].cuts)
    assert (run(both, out, append=True).computed, len(melmill.open(out))) == (3, 6)


def test_cuts_from_python(weeks, out):
    for week in *weeks, weeks[0]:
        run(CutSet.from_cuts(map(as_lhotse, week.cuts)), out, append=True)
    assert sorted(melmill.open(out)) == [cut["id"] for week in weeks for cut in week.cuts]


def test_relative_paths_keep_the_folder_of_their_own_run(weeks, out, tmp_path, monkeypatch):
    for week in weeks:
        week.manifest.write_text(week.manifest.read_text().replace(f"{week.folder}/", ""))
        monkeypatch.chdir(week.folder)
        assert run("cuts.jsonl", out, append=True).computed == 3
    monkeypatch.chdir(tmp_path)
    summary = run((), out)
    assert (summary.reused, summary.unreachable) == (9, 0)
    assert len(list(melmill.open(out).to_torch(fields=["audio"]))) == 9


def test_a_reject_goes_with_its_input(weeks, out):
    (weeks[0].audio / "w0-0.flac").write_bytes(b"junk")
    run(weeks[0].manifest, out)
    shutil.rmtree(weeks[0].folder)
    summary = run(weeks[1].manifest, out, append=True)
    assert (summary.cuts, summary.rejected) == (5, 0)


def test_lost_copies_of_the_inputs_are_never_passed_over(weeks, out, cli):
    run(weeks[0].manifest, out)
    shutil.rmtree(out / "inputs")
    assert cli("verify", out)[0] == 1
    shutil.rmtree(weeks[0].folder)
    with pytest.raises(melmill.MelmillError, match="which has the cuts of earlier inputs"):
        run(weeks[1].manifest, out, append=True)
    assert len(melmill.open(out)) == 3


def test_a_dataset_of_an_earlier_release(weeks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(out := release_3.copy_of("judged"))
    with pytest.raises(melmill.Refused, match="Run the command that made it once more"):
        run(weeks[0].manifest, out, append=True)
    run(release_3.lay_out("judged"), out, **release_3.OPTIONS["judged"])
    assert run(weeks[0].manifest, out, append=True).computed == 3
    assert set(before) < set(contents(out))


@pytest.mark.parametrize("fixture", ["format-1/float16", "format-1/compact"])
def test_a_dataset_of_an_earlier_release_without_steps_needs_no_inputs(weeks, out, fixture, monkeypatch):
    monkeypatch.setattr("melmill.extractors.front_ends.base.ROW_FRAMES", 20)  # The fixtures were made so.
    shutil.copytree(FIXTURES / fixture, out)
    before = contents(out)
    for _ in range(2):
        summary = run(weeks[0].manifest, out, append=True)
        assert (summary.version, summary.rejected, contents(out)[:-3]) == (2, 0, before)
