"""Labels are stored, reused and published like outputs, and the steps between them run in order."""

import json
import shutil

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import melmill
from melmill.config.resolve import resolve
from melmill.steps.repetition import repetition
from tests.pipeline.own_scores import NAME
from tests.pipeline.support import as_lhotse, assert_like_lhotse, flip, kept_ids, published, shard_ids, shards

FACTS, LOUDEST = f"{NAME}:facts", f"{NAME}:loudest"


@pytest.fixture
def scored(tmp_path, monkeypatch):
    """Returns the ids that the functions have been called for since the last call."""
    monkeypatch.setenv("SCORED", str(path := tmp_path / "scored"))

    def take():
        ids = sorted(path.read_text().split()) if path.exists() else []
        path.unlink(missing_ok=True)
        return ids

    return take


@pytest.fixture
def six(corpus, inline):
    for number in range(1, 7):
        corpus.add(f"c{number}", number / 2)
    return corpus


def chain(least):
    return {"steps": [{"score": FACTS}, {"filter": f"seconds >= {least}"}, {"score": LOUDEST}]}


def computed(summary):
    return [*(label["computed"] for label in summary.labels.values()), summary.computed]


def test_a_threshold_computes_only_what_it_lets_in(six, scored, cli):
    summary = six.run(**chain(1.5))
    assert computed(summary) == [6, 4, 4] and "label loudest: 4 computed, 0 reused" in str(summary)
    assert scored() == ["c1", "c2", *np.repeat(["c3", "c4", "c5", "c6"], 2)]
    assert computed(six.run(**chain(2.5))) == [0, 0, 0] and list(melmill.open(six.out)) == ["c5", "c6"]
    assert cli("compact", six.out)[0] == cli("verify", six.out)[0] == 0
    assert kept_ids(six.out / "labels/loudest") == ["c3", "c4"]
    assert computed(six.run(**chain(1))) == [0, 1, 3] and scored() == ["c2"]
    del six.cuts[0]
    six.run(**chain(1))
    six.check()
    assert cli("compact", six.out)[0] == 0
    assert shard_ids(six.out / "labels/facts") + kept_ids(six.out / "labels/facts") == list(
        melmill.open(six.out)
    )
    assert computed(six.run(**chain(1))) == [0, 0, 0]


def test_a_label_is_a_field_for_every_reader(six):
    six.run(**chain(2), shuffle=1)
    dataset = melmill.open(six.out)
    for cut, item in zip(dataset.cuts(), dataset.to_torch(shuffle=False, fields=["seconds", "loudest"])):
        assert cut.seconds == item["seconds"] == cut.duration
        assert cut.loudest == item["loudest"] == np.abs(cut.load_audio()).max()
    query = f"SELECT id, seconds FROM '{six.out}/shards/*.parquet' JOIN '{six.out}/labels.parquet' USING (id)"
    assert sorted(duckdb.sql(query).fetchall()) == [("c4", 2), ("c5", 2.5), ("c6", 3)]
    stored = duckdb.sql(
        f"SELECT label.seconds, label.shout FROM '{six.out}/labels/facts/shards/*.parquet' ORDER BY 1"
    )
    assert stored.fetchall()[0] == (0.5, "=<b>words of c1</b>")
    dropped = duckdb.sql(f"SELECT label.seconds, label.loudest FROM '{six.out}/filtered.parquet' ORDER BY 1")
    assert dropped.fetchall() == [(0.5, None), (1, None), (1.5, None)]
    six.run(replace=True)
    assert not (six.out / "labels.parquet").exists()


def test_a_function_runs_again_when_its_cut_changes_and_not_when_the_audio_is_touched_or_gone(six, scored):
    six.run(score=FACTS)
    scored()
    six.cuts[0]["supervisions"][0]["text"] = "NEW"
    six.write("c2.flac", 1.0)
    (six.audio / "c3.flac").touch()
    (six.audio / "c4.flac").unlink()
    summary = six.run(score=FACTS)
    assert (scored(), summary.computed, summary.unreachable, summary.rejected) == (["c1", "c2"], 1, 1, 0)
    assert published(six.out)[0]["custom"]["shout"] == "=<b>new</b>"
    shutil.rmtree(six.audio)
    assert computed(six.run(score=FACTS, trust_stored=True)) == [0, 0]


def test_a_dry_run_says_what_it_cannot_know(six):
    first = six.run(**chain(2), dry_run=True)
    assert (first.unknown, computed(first), six.out.exists()) == (6, [6, 0, 0], False)
    six.run(**chain(2))
    summary = six.run(**chain(1), dry_run=True)
    assert (summary.unknown, computed(summary), summary.filtered, summary.reused) == (2, [0, 2, 0], 1, 3)
    assert "not known yet: what the later steps keep of 2 cuts" in str(summary)


def test_a_label_never_overwrites_a_field(six, scored, cli):
    six.cuts[3]["custom"] = {"seconds": "theirs"}
    status, _, said = cli("run", six.save(), "-o", six.out, "--score", FACTS)
    assert status == 2 and "'seconds' already" in said and "--set score.prefix=" in said and not scored()
    assert cli("run", six.manifest, "-o", six.out, "--score", FACTS, "--set", "score.prefix=my_")[0] == 0
    assert published(six.out)[3]["custom"].items() >= {"seconds": "theirs", "my_seconds": 2}.items()


def test_a_function_s_faults_cost_only_their_cuts(corpus):
    for name in "fine", "raises", "crashes", "nan", "array":
        corpus.add(name)
    summary = corpus.run(score=f"{NAME}:fragile")
    rejects = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
    assert [(one["id"], one["reason"], one["output"]) for one in rejects] == [
        (name, "crashed" if name == "crashes" else "extractor_failed", "fragile")
        for name in ("raises", "crashes", "nan", "array")
    ]
    assert list(melmill.open(corpus.out)) == ["fine"] and summary.labels["fragile"]["rejected"] == 4


def test_labels_survive_a_failure_and_damage(six, scored, monkeypatch, cli):
    with monkeypatch.context() as patch, pytest.raises(melmill.Failed):
        patch.setattr("melmill.runner.stages.publish", None)
        six.run(score=FACTS, shard_hours=1e-3)
    assert len(scored()) == 6 and computed(six.run(score=FACTS)) == [0, 0]
    flip(shard := shards(six.out / "labels/facts")[0], 60)
    assert cli("verify", six.out)[1].startswith(f"labels/facts/shards/{shard.name}")
    (six.out / "labels/facts/damaged.json").unlink()
    assert 0 < computed(six.run(score=FACTS))[0] < 6
    assert [cut["custom"]["seconds"] for cut in published(six.out)] == [cut["duration"] for cut in six.cuts]


def test_damaged_audio_is_not_opened_again_for_a_label(six, monkeypatch):
    (six.audio / "c1.flac").write_bytes(b"fLaC" + bytes(999))
    assert six.run(**chain(0)).rejects == {"undecodable": 1}
    monkeypatch.setattr("melmill.audio.loader.open_cut", lambda *_: pytest.fail("the audio was opened again"))
    assert six.run(**chain(0)).rejects == {"undecodable": 1}


def test_mixes_channels_and_speed_copies_are_labelled(corpus, inline):
    first, second = (as_lhotse(corpus.add(name, rate=22050)) for name in "ab")
    corpus.cuts = [first.mix(second, snr=5, preserve_id="left").to_dict()]
    corpus.add("stereo", channels=2, channel=[0, 1])
    corpus.run(score=LOUDEST, channels="mean", perturb_speed="0.9")
    dataset = melmill.open(corpus.out)
    assert list(dataset) == ["a", "a_sp0.9", "stereo", "stereo_sp0.9"]
    assert_like_lhotse(dataset["a"], as_lhotse(corpus.cuts[0]), 1 / 32)
    assert published(corpus.out)[2]["custom"]["loudest"] == pytest.approx(
        np.abs(as_lhotse(corpus.cuts[1]).load_audio().mean(0)).max()
    )


def test_the_measures_are_a_label_where_later_labels_would_pay_for_what_they_drop(corpus, inline, scored):
    corpus.add("speech", rate=48000)
    corpus.add("silent", samples=np.zeros(16000))
    steps = [{"filter_audio": "level > -60"}, {"score": LOUDEST}]
    summary = corpus.run(steps=steps, fields={"audio": "waveform"})
    assert list(summary.labels) == ["measures", "loudest"]
    assert (summary.filters, scored(), computed(summary)) == ({"filter_audio": 1}, ["speech"], [2, 1, 1])
    summary = corpus.run(steps=[{"score": "audio"}, *steps], fields={"audio": "waveform"})
    assert summary.labels["measures"]["computed"] == 0
    samples = as_lhotse(corpus.cuts[0]).load_audio()
    assert published(corpus.out)[0]["custom"]["level"] == pytest.approx(
        10 * np.log10(np.mean(samples**2)), abs=1e-3
    )


@pytest.mark.slow
def test_flags_put_each_condition_behind_its_label():
    conditions = ["repetition < 0.3 and dnsmos >= 3", "speaker in 'a b', c", "align_score > 0.5", "wer < 1"]
    models = {"transcribe": "openai/whisper-tiny", "align": "facebook/wav2vec2-base-960h", "score": "dnsmos"}
    others = {"text_case": "lower", "min_duration": 1, "perturb_speed": "0.9", "filter_audio": "level > -50"}
    job = resolve({"inputs": "x", "output": "y", "segment": True, "filter": conditions, **models, **others})
    assert [getattr(step, "keep", step.name) for step in job.steps] == [
        *(
            "segment",
            "filter_duration",
            ('speaker in "a b", c',),
            "score",
            ("dnsmos >= 3",),
            "transcribe",
            "text",
        ),
        *(
            ("repetition < 0.3", "wer < 1"),
            "align",
            ("align_score > 0.5",),
            "perturb_speed",
            ("level > -50",),
        ),
    ]


def test_a_config_s_function_needs_trust(six, cli):
    (config := six.folder / "job.yaml").write_text(f"steps: [score: '{FACTS}']")
    status, _, said = cli("run", six.save(), "-o", six.out, "--config", config)
    assert status == 2 and "--allow-code" in said
    config.write_text(f"set: {{score.kind: '{FACTS}'}}")
    status, _, said = cli("run", six.save(), "-o", six.out, "--config", config, "--score", "audio")
    assert status == 2 and "--allow-code" in said


def test_the_report_shows_the_hours_the_threshold_and_both_sides_of_it(six, cli):
    six.cuts[3]["supervisions"][0]["text"] = "=<script>x</script>"
    six.run(**chain(2), filter_audio="peak < 9")
    steps = json.loads((six.out / "dataset.json").read_text())["steps"]
    assert [round(step["kept_hours"] * 3600, 3) for step in steps] == [10.5, 7.5, 7.5, 7.5]
    cli("compact", six.out)
    assert cli("report", six.out)[0] == 0
    page, table = ((six.out / name).read_text() for name in ("report.html", "report-labels.csv"))
    section = page.partition("Label: seconds")[2].partition("</section>")[0]
    assert (
        'class="threshold"' in section
        and "<td>1.5</td><td>filter" in section
        and "<td>2</td><td>published" in section
    )
    assert "<script>" not in page and ",=" not in table and ",'=<script>" in table


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("", 0),
        ("It was very, very good, and it was very cheap.", 0),
        ("Thank you. " * 10, 0.9),
        ("So no no no no no", 4 / 6),
        ("we went to town we went to town and back", 0.4),
        ("谢谢观看" * 5, 0.8),
        ("அவர் மீண்டும் மீண்டும் கேட்டார்", 0),
        ("वह धीरे धीरे चला", 0),
        ("아" * 100, 0.99),
        ("So, h" + "m" * 150, 149 / 152),
        ("Hmmmmmmmmm, 1000000000.", 0),
    ],
)
def test_repetition(text, share):
    assert repetition(text) == pytest.approx(share)
