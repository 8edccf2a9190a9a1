"""Seeded appends, corrections, tags, compactions and kills, on a disk and on S3."""

import itertools
import random
import shutil
import uuid

import pytest

import melmill
from melmill.config.options import CompactOptions, TagOptions, VerifyOptions
from melmill.dataset import lock
from melmill.maintain.compact import compact
from melmill.maintain.tag import tag
from melmill.maintain.verify import verify
from tests import s3
from tests.pipeline.publish.test_random_histories import SMALL_SHARDS, killed_at
from tests.pipeline.support import Corpus, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("inline"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
OPTIONS = {"fields": {"energy": "energy"}, "text_case": "lower", **SMALL_SHARDS}


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return str(tmp_path / "set")
    for key, value in request.getfixturevalue("server").items():
        monkeypatch.setenv(key, value)
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex}"


def state_of(out, version=None):
    dataset = melmill.open(out, version=version, split="all")
    energies = dataset.field("energy")
    return [
        (cut.id, cut.supervisions[0].text, cut.load_features().tobytes(), energies[cut.id].tobytes())
        for cut in dataset.cuts()
    ]


def new_week(folder, number, count=3):
    week = Corpus(folder / f"week{number}")
    week.seed = 100 * number
    for at in range(count):
        week.add(f"w{number}-{at}")["supervisions"][0]["speaker"] = f"s{number + at}"
    return week


@pytest.mark.parametrize("seed", range(3))
def test_any_history_keeps_the_tagged_versions_and_ends_as_one_run(out, tmp_path, seed):
    chance = random.Random(seed)
    weeks = [new_week(tmp_path, 0, 4)]
    run(weeks[0].save(), out, **OPTIONS, holdout="dev=25%")
    present, tagged, held_out = list(weeks), {}, set()
    for turn in range(1, 5 if out.startswith("s3") else 9):
        before = state_of(out)
        if chance.random() < 0.4:
            tag(TagOptions(out, name=f"turn{turn}"))
            tagged[f"turn{turn}"] = before
        if present and chance.random() < 0.4:
            inputs, corrected = (), chance.choice(present)
            corrected.write(f"{chance.choice(corrected.cuts)['id']}.flac")
            chance.choice(corrected.cuts)["supervisions"][0]["text"] = f"CORRECTION {turn}"
            corrected.save()
        else:
            weeks.append(new_week(tmp_path, turn))
            present.append(weeks[-1])
            inputs = weeks[-1].save()

        def grow(inputs=inputs):
            return run(inputs, out, append=bool(inputs), **SMALL_SHARDS)

        # The weeks that are gone lie elsewhere for the fresh run.
        copies = [week.folder for week in weeks if week not in present]
        [folder.with_suffix(".gone").rename(folder) for folder in copies]
        run([week.manifest for week in weeks], tmp_path / f"fresh{turn}", **OPTIONS)
        [folder.rename(folder.with_suffix(".gone")) for folder in copies]
        after = state_of(tmp_path / f"fresh{turn}")

        for _ in range(chance.randint(0, 2)):
            killed_at(chance.randrange(120), chance.choice([grow, lambda: compact(CompactOptions(out))]))
            assert state_of(out) in (before, after)
        assert (grow().version, state_of(out)) == (turn + 1, after)
        if chance.random() < 0.5:
            compact(CompactOptions(out))
        if chance.random() < 0.4:
            gone = present.pop(chance.randrange(len(present))).folder
            gone.rename(gone.with_suffix(".gone"))
        assert {name: state_of(out, name) for name in tagged} == tagged
        assert held_out <= (held_out := set(melmill.open(out, split="dev")))
    assert all(verify(VerifyOptions(out, version=name))["ok"] for name in (None, *tagged))


@pytest.mark.parametrize("action", ["append", "compact"])
def test_a_kill_at_every_point_leaves_the_earlier_version_or_the_new_one(tmp_path, action):
    first, second = (new_week(tmp_path, number, 2) for number in range(2))
    run(first.save(), start := tmp_path / "start", **OPTIONS)
    tag(TagOptions(str(start), name="paper"))
    paper = state_of(start)
    first.write("w0-0.flac")
    run([first.manifest, second.save()], tmp_path / "fresh", **OPTIONS)
    run(second.manifest if action == "compact" else (), start, append=action == "compact")
    before, after = state_of(start), state_of(tmp_path / "fresh")
    shutil.rmtree(first.folder)
    for point in itertools.count():
        out = str(shutil.copytree(start, tmp_path / f"killed{point}"))
        actions = {
            "append": lambda out=out: run(second.manifest, out, append=True),
            "compact": lambda out=out: compact(CompactOptions(out)),
        }
        is_killed = killed_at(point, actions[action])
        assert state_of(out) in (before, after)
        assert state_of(out, "paper") == paper
        actions[action]()
        assert (state_of(out), state_of(out, "paper")) == (after, paper)
        assert verify(VerifyOptions(out))["ok"]
        if not is_killed:
            break
    assert point > 30
