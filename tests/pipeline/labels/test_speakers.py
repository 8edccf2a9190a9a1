"""The steps that respect speakers, and the clustering and linking of their vectors. No model runs here."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import melmill
from melmill.labels.segment import Segment
from melmill.labels.speakers import linking
from melmill.labels.speakers.clustering import Bounds, Clusters, centres_of, merged, unit
from melmill.steps.base import LeftOut
from tests.pipeline.support import make_cut, published

ANY = Bounds(1, np.inf)


def people(count, seed, width=64):
    return unit(np.random.default_rng(seed).normal(size=(count, width)))


def near(vectors, noise, seed):
    return unit(vectors + noise * people(len(vectors), seed, vectors.shape[1]))


@pytest.mark.parametrize("seed", range(5))
def test_merging_is_scipy_s_average_linkage(seed):
    vectors = near(people(6, seed, 8)[np.arange(60) % 6], 0.8, seed + 9)
    numbers = fcluster(linkage(vectors, "average", "cosine"), 0.4, "distance")
    expected = [vectors[numbers == one].mean(0).round(6).tolist() for one in set(numbers)]
    found = merged(Clusters(vectors, np.ones(60)), 0.4, ANY)
    assert sorted(found.means.round(6).tolist()) == sorted(expected)


def test_ten_hours_of_phrases_need_little_more_memory_than_their_vectors():
    voices = people(30, 0, 256)
    vectors = near(voices[np.random.default_rng(1).integers(30, size=20_000)], 0.45, 2).astype(np.float16)
    tracemalloc.start()
    centres = centres_of(vectors, np.full(len(vectors), 2.0), 0.26, ANY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted((centres @ voices.T).argmax(1)) == list(range(30)) and peak < 4 * vectors.nbytes


def linked(recordings, memory=None):
    """Each recording is a list of keys with their vectors."""
    lists = [
        [(key, 10.0 + key % 7, vector.astype("<f2").tobytes()) for key, vector in one] for one in recordings
    ]
    values, memory = linking.link(pa.table([lists], linking.DESCRIBED), memory, 0.12, basis=1)
    return sum(values["founders"].to_pylist(), []), memory


def test_linking_finds_each_person_and_new_recordings_change_no_id():
    rng = np.random.default_rng(0)
    owners = np.array([rng.choice(200, 2, replace=False) for _ in range(500)]).ravel()
    speakers = list(enumerate(near(people(200, 1)[owners], 0.25, 2), 1))
    recordings = list(zip(speakers[::2], speakers[1::2]))
    first, memory = linked(recordings[:300])
    again, _ = linked(recordings[::-1], memory)
    again = np.reshape(again, (-1, 2))[::-1].ravel().tolist()
    assert again[:600] == first and len(set(again)) == len(set(owners)) == len(set(zip(again, owners)))


def test_two_speakers_of_one_recording_never_share_an_id():
    (voice,) = people(1, 0)
    ids, _ = linked([[(1, voice), (2, voice)], [(3, voice)], []])
    assert ids[0] != ids[1] and ids[2] in ids[:2]


def supervision(start, end, speaker=None, text=None):
    fields = {"id": f"s{start}", "recording_id": "a", "start": start, "duration": end - start, "channel": 0}
    return fields | {name: value for name, value in (("speaker", speaker), ("text", text)) if value}


def random_turns(rng, has_text):
    turns, now = [], 1.0
    for number in range(40):
        start = max(0, now + rng.choice([-0.8, 0.0, rng.uniform(0.1, 3)], p=[0.15, 0.1, 0.75]))
        now = start + rng.uniform(1, 12)
        turns.append(
            supervision(round(start, 2), round(now, 2), rng.choice(list("abc")), has_text and f"w{number}")
        )
    return turns, now + 1


@pytest.mark.parametrize("has_text", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_a_clip_has_one_speaker_and_exactly_its_cues(seed, has_text):
    turns, duration = random_turns(np.random.default_rng(seed), has_text)
    cut = make_cut("a", "a.wav", duration) | {"supervisions": turns}
    label = {
        "speech": [{"start": one["start"], "end": one["start"] + one["duration"]} for one in turns],
        "dips": [],
    }
    results = list(Segment(min=1).attach(cut, label))
    clips = [one for one in results if isinstance(one, dict)]
    for clip in clips:
        end = clip["start"] + clip["duration"]
        heard = [
            one
            for one in turns
            if min(end, one["start"] + one["duration"]) - max(clip["start"], one["start"]) > 0.06
        ]
        own = clip["supervisions"]
        assert {one["speaker"] for one in heard} == {one["speaker"] for one in own} and len(
            {one["speaker"] for one in own}
        ) == 1
        assert [one["text"] for one in own] == [one["text"] for one in heard] if has_text else len(own) == 1
    assert sum(clip["duration"] for clip in clips) > 0.45 * duration
    assert sum(one.amount for one in results if isinstance(one, LeftOut)) > 0

    dialogue = [one for one in Segment(speakers="any").attach(cut, label) if isinstance(one, dict)]
    assert max(len({one["speaker"] for one in clip["supervisions"]}) for clip in dialogue) > 1


def test_conditions_and_groups_know_the_speakers(corpus, inline):
    turns = [(0, 1, "x"), (1.1, 2, "x"), (2.1, 3, "y"), (3.1, 4.5, "x"), (4, 5, "y")]
    corpus.add("a", 5)["supervisions"] = [supervision(*one) for one in turns]
    corpus.add("b")
    for condition, ids in {
        "speakers == 2": ["a"],
        "overlap < 0.09": ["b"],
        "overlap < 0.11": ["a", "b"],
    }.items():
        corpus.run(filter=condition, replace=True)
        assert list(melmill.open(corpus.out)) == ids
    summary = corpus.run(trim_to_supervision_groups=1, set={"trim_to_supervision_groups.same_speaker": True})
    assert [[one["speaker"] for one in cut["supervisions"]] for cut in published(corpus.out)] == [
        ["x", "x"],
        ["y"],
        ["s1"],
    ]
    assert summary.filtered == 1


def test_rare_speakers_go_and_new_audio_displaces_nothing_under_a_cap(corpus, inline):
    def add(speaker, count):
        for _ in range(count):
            corpus.add(f"{speaker}{len(corpus.cuts)}")["supervisions"][0]["speaker"] = speaker

    add("a", 6), add("b", 2), add("c", 1)
    options = {"min_speaker_hours": 2 / 3600, "max_speaker_hours": 3.5 / 3600}
    assert corpus.run(**options).filters == {"speaker_hours": 4}
    before = list(melmill.open(corpus.out))
    assert [name[0] for name in before] == list("aaabb")
    add("a", 12), add("c", 1)
    corpus.run(**options)
    assert list(melmill.open(corpus.out)) == [*before, "c8", "c21"]
