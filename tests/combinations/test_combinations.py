"""Runs the tones through combinations that have every pair of choices, and judges them by their sound."""

import os
import random
import re
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest

import melmill
from melmill.config.steps import STEPS as ALL_STEPS
from melmill.inputs.formats import TABLE
from melmill.maintain.export import FORMATS
from tests.combinations import models, readers
from tests.combinations.corpora import CORPORA
from tests.combinations.tones import WORD_SECONDS, Word, channels_in, hear, pitches
from tests.pipeline.maintain.test_export_sharing import everything_in
from tests.pipeline.support import run, save

REPLACED, FILTERED = Word(0, 4), Word(1, 10)
SPEED = 1.25
# The recording `twin` has the audio of `first`, and another dataset has that of `tested`.
RECORDINGS = {"first": 0, "second": 1, "tested": 2, "twin": 0}
STEPS = {
    "diarize": {"diarize": True},
    "segment_text": {"segment_text": "tones", "set": {"segment_text.min": 0.5, "segment_text.max": 4}},
    "segment": {"segment": True, "set": {"segment.min": 0.5, "segment.max": 4, "segment.max_pause": 1}},
    "trim_to_supervisions": {"trim_to_supervisions": True},
    "trim_to_supervision_groups": {"trim_to_supervision_groups": 1.0, "max_group_duration": 4},
    "cut_into_windows": {"cut_into_windows": 0.8},
    "filter_duration": {"min_duration": 0.33},
    "text": {"text_replace": f"{REPLACED.text}=>[X]"},
    "filter": {"filter": f"text not contains {FILTERED.text}"},
    "score": {"score": "python:tests.combinations.models:count_words"},
    "transcribe": {"transcribe": "tones"},
    "align": {"align": "tones", "set": {"align.prefix": ""}},
    "speaker_hours": {"max_speaker_hours": 1},
    "holdout": {"holdout": "dev=1s", "holdout_by": "recording"},
    "resample": {"resample": 22050},
    "normalize_loudness": {"normalize_loudness": -25},
    "perturb_speed": {"perturb_speed": [SPEED]},
    "perturb_volume": {"perturb_volume": [0.5]},
    "filter_audio": {"filter_audio": "level > -28"},
    "drop_overlap": {},
    "drop_duplicates": {"drop_duplicates": True},
    "shuffle": {"shuffle": 3},
}
DIVIDING = [name for name, step in ALL_STEPS.items() if step.divides_cuts]
CHANNELS = {"mean": [[0, 1]], "mix": [[0, 1]], "split": [[0], [1]], "1": [[1]], "keep": [[0], [1]]}
OUTPUTS = {
    "features": {},
    "features and audio": {"fields": {"audio": "waveform"}},
    "unlike rates": {"fields": {"audio": {"type": "waveform", "sampling_rate": 24000}, "energy": "energy"}},
    "audio alone": {"features": "none", "fields": {"audio": "waveform"}},
}
HISTORIES = ("one run", "a corpus that grew", "an append", "a compaction", "touched audio", "an edit")
CHOICES = {"corpus": CORPORA, "channels": CHANNELS, "outputs": OUTPUTS, "history": HISTORIES}
CHOICES |= dict.fromkeys(STEPS, (False, True))


def pairs_in(case):
    return set(combinations(case.items(), 2))


def refusal_of(case):
    """Returns the message for a case whose steps do not suit its corpus."""
    corpus = CORPORA[case["corpus"]]
    has_speakers = corpus.has_speakers or case["diarize"]
    if case["channels"] == "keep" and (case["diarize"] or case["segment_text"] or case["normalize_loudness"]):
        return "does not work on channels that stay together"
    if case["segment"] and corpus.has_text and not (corpus.has_cues or case["segment_text"]):
        return "a text without times"
    if (case["segment_text"] and not corpus.has_text) or (case["speaker_hours"] and not has_speakers):
        return "no cut has the field"
    is_whole = corpus.has_cues and case["channels"] != "split" and not any(case[name] for name in DIVIDING)
    if (
        is_whole
        and case["filter"]
        and case["holdout"]
        and case["history"] in ("an append", "a corpus that grew")
    ):
        return "none is left for dev"  # The filter drops one of the first run's two recordings.
    trims = case["trim_to_supervisions"] or (case["trim_to_supervision_groups"] and not case["segment"])
    return "filter out every cut" if trims and not (corpus.has_text or has_speakers) else None


def covering_cases(seed):
    """Draws cases, each the best of some, until every pair of choices has occurred."""
    chance = random.Random(seed)
    lacking = {
        ((first, one), (second, other))
        for first, second in combinations(CHOICES, 2)
        for one, other in product(CHOICES[first], CHOICES[second])
    }
    while lacking:
        needed = dict(min(lacking, key=str))
        # Steps are chosen less often than not, as many of them hide the effects of the earlier ones.
        drawn = (
            {
                name: chance.random() < 0.35 if name in STEPS else chance.choice(list(own))
                for name, own in CHOICES.items()
            }
            | needed
            for _ in range(40)
        )
        yield (case := max(drawn, key=lambda case: (not refusal_of(case), len(pairs_in(case) & lacking))))
        lacking -= pairs_in(needed if refusal_of(case) else case)


def name_of(case):
    return ", ".join(name if value is True else value for name, value in case.items() if value)


def test_the_tables_here_are_complete():
    assert STEPS.keys() == ALL_STEPS.keys()
    assert CORPORA.keys() == {kind.name for kind in TABLE}
    assert readers.EXPORTS.keys() == FORMATS.keys()


def options_of(case):
    options = {"channels": case["channels"], **OUTPUTS[case["outputs"]], "set": {}}
    for own in (STEPS[name] for name in STEPS if case[name]):
        options |= own | {"set": options["set"] | own.get("set", {})}
    if case["filter_audio"] and case["normalize_loudness"]:
        options["filter_audio"] = "level > -36"
    if case["align"] and (CORPORA[case["corpus"]].has_word_times or case["segment_text"]):
        options["set"]["align.prefix"] = "new_"
    return options


def make_dataset(case, folder, cli):
    write, options, dataset = CORPORA[case["corpus"]].write, options_of(case), folder / "dataset"
    if case["drop_overlap"]:
        whole_test_set = {
            key: value
            for key, value in options.items()
            if not key.startswith(("filter", "perturb", "holdout"))
        }
        run(write(folder / "test", {"tested": 2}), folder / "test-set", **whole_test_set)
        options["drop_overlap"] = folder / "test-set"
    corpus = folder / "private-corpus"
    if case["history"] == "a corpus that grew":
        run(write(corpus, {"twin": 0, "second": 1}), dataset, **options)
    if case["history"] == "an append":
        run(write(corpus / "old", {"first": 0, "second": 1}), dataset, **options)
        inputs = write(corpus / "new", {"tested": 2, "twin": 0})
        assert not run(
            inputs, dataset, append=True, source="new", source_speakers="same", allow_code=True
        ).rejects
        return dataset
    inputs = write(corpus, RECORDINGS)
    if case["history"] == "a compaction":
        run(inputs, dataset, **options | {"text_case": "upper", "max_duration": 30, "shuffle": 1})
    elif case["history"] == "touched audio":
        run(inputs, dataset, **options)
        [os.utime(path, (5, 5)) for path in corpus.rglob("*")]
    # The new recording `first` takes the place of its twin, which may be most of the dataset.
    replaces = case["history"] == "a corpus that grew" and case["drop_duplicates"]
    summary = run(inputs, dataset, **options, replace=replaces)
    assert not summary.rejects
    if case["history"] == "an edit":
        cut_id = max(melmill.open(dataset, split="all"))
        edits = save(folder / "edits.jsonl", [{"id": cut_id, "language": "la"}])
        assert not run(inputs, dataset, **options, edits=edits).computed
        assert not run(inputs, dataset, **options).computed
        assert cut_id in melmill.open(dataset, split="all").select("language == la")
    if case["history"] == "touched audio":
        assert not summary.computed
    if case["history"] == "a compaction":
        assert cli("compact", dataset)[0] == 0
        assert not run(inputs, dataset, **options).computed
    return dataset


def speed_of(clip):
    return SPEED if f"_sp{SPEED}" in clip.id else 1.0


def each_channel(clips):
    return [channel for clip in clips for channel in clip.each_channel()]


class Judge:
    """Says what a clip must be like in one case."""

    def __init__(self, case):
        self.case = case
        self.corpus = corpus = CORPORA[case["corpus"]]
        may_divide_a_text = case["cut_into_windows"] and not (corpus.has_word_times or case["segment_text"])
        self.people = {}  # Each id of `diarize` must always stand for the same person.
        self.has_all_words = case["transcribe"] or (corpus.has_text and not may_divide_a_text)

    def check(self, clip):
        speed = speed_of(clip)
        heard = hear(clip.samples, clip.rate, speed)
        assert channels_in(clip.samples, clip.rate, speed) in CHANNELS[self.case["channels"]]
        self.check_features(clip)
        if clip.text is not None:
            self.check_text(clip, heard)
        self.check_origin(clip, heard, speed)
        for text, start, end, _ in clip.words or ():
            if text != "[X]":
                (found,) = (one for one in heard if one.word.text == text)
                assert (max(0, start), min(end, len(clip.samples) / clip.rate)) == pytest.approx(
                    found[1:3], abs=0.04
                )
        if clip.speaker:
            for person in {one.word.speaker for one in heard if one.share > 0.3}:
                assert person == (
                    clip.speaker if self.corpus.has_speakers else self.people.setdefault(clip.speaker, person)
                )
        if "words_heard" in clip.fields:
            assert sum(one.share > 0.65 for one in heard) <= clip.fields["words_heard"] <= len(heard)
        return heard

    def check_text(self, clip, heard):
        def written(least_share):
            words = [one.word for one in heard if one.share > least_share]
            return ["[X]" if word == REPLACED and self.case["text"] else word.text for word in words]

        said = clip.text.split()
        assert said == [word for word in written(0) if word in said]
        if self.has_all_words:
            assert set(written(0.65)) - {"[X]"} <= set(said)

    def check_features(self, clip):
        """The loudest of fbank's filters is the one around the word's pitch."""
        if clip.features is None or clip.features.shape[-1] != 80:
            return
        heard = pitches(clip.samples, clip.rate, speed_of(clip)) * speed_of(clip)
        assert abs(len(clip.features) - len(heard)) <= 1
        mels = np.linspace(*np.log1p(np.array([20, 7600]) / 700), 82)[1:-1]
        is_steady = np.convolve(heard > 0, np.ones(5), "same")[: len(heard)] == 5
        for frame in np.flatnonzero(is_steady[: len(clip.features)]):
            assert (
                abs(clip.features[frame].argmax() - np.abs(mels - np.log1p(heard[frame] / 700)).argmin()) <= 1
            )

    def check_origin(self, clip, heard, speed):
        if "source_offset" not in clip.fields:
            return
        channels = channels_in(clip.samples, clip.rate, speed)
        assert re.findall(r"\d", str(clip.fields["source_channel"])) == list(map(str, channels))
        for one in (one for one in heard if one.share > 0.9):
            (name,) = (name for name in RECORDINGS if name in clip.fields["source_recording"])
            assert RECORDINGS[name] == one.word.recording
            start = one.word.start - (0 if self.corpus.has_whole_recordings else 0.4 + 2 * one.word.sentence)
            middle = clip.fields["source_offset"] + speed * (one.start + one.end) / 2
            assert middle == pytest.approx(start + WORD_SECONDS / 2, abs=0.04)

    def check_all(self, clips):
        case = self.case
        counts = Counter()
        mostly_heard = set()
        for whole in (clip for clip in clips if clip.samples.ndim > 1):
            # Where each channel has a transcript of the same words, the cut's text has them twice.
            once = " ".join(sorted(set(whole.text.split()) - {"[X]"}))
            heard = hear(whole.samples.mean(axis=1), whole.rate, speed_of(whole))
            self.check_text(whole._replace(text=once), heard)
        for clip in each_channel(clips):
            heard = self.check(clip)
            mostly_heard |= {one.word for one in heard if one.share > 0.4}
            words = [one.word for one in heard if one.share > 0.65]
            copy = tuple(re.findall("_[sv]p[01]", clip.id))
            channels = tuple(channels_in(clip.samples, clip.rate, speed_of(clip)))
            counts.update((word, channels, copy) for word in words)
        words = {word for word, *_ in counts}
        assert not (case["filter"] and self.has_all_words and FILTERED in words)
        assert not (case["drop_overlap"] and any(word.recording == 2 for word in words))
        assert max(counts.values()) == (1 if case["drop_duplicates"] else 2) or case["holdout"]
        # No step has a reason to drop these words, unless it judges by the level.
        assert case["filter_audio"] or {Word(0, 3), Word(0, 9)} <= mostly_heard


CASES = [
    pytest.param(case, id=name_of(case), marks=[pytest.mark.slow] * (number >= 3))
    for number, case in enumerate(covering_cases(int(os.environ.get("COMBINATIONS_SEED", 0))))
]


@pytest.mark.parametrize("case", CASES)
def test_what_comes_out_fits_its_sound(case, tmp_path, tmp_path_factory, inline, cli, monkeypatch):
    models.install(monkeypatch.setattr)
    judge = Judge(case)
    if refusal := refusal_of(case):
        with pytest.raises(melmill.Refused, match=refusal):
            make_dataset(case, tmp_path, cli)
        return
    dataset = make_dataset(case, tmp_path, cli)

    for read in readers.READERS.values():
        judge.check_all(clips := list(read(dataset)))
    whole = {clip.id: clip for clip in clips}
    if case["holdout"]:
        held_out = melmill.open(dataset, split="dev")
        sides = [
            {
                (one.word, *channels_in(clip.samples, clip.rate, speed_of(clip)))
                for clip in each_channel(clips)
                if (clip.id in held_out) == side
                for one in judge.check(clip)
                if one.share > 0.65
            }
            for side in (False, True)
        ]
        assert not sides[0] & sides[1]
        assert not any(re.search("_[sv]p[01]", cut_id) for cut_id in held_out)
    for crop, start in readers.crops(dataset):
        for channel in crop.each_channel():
            judge.check_features(channel)
        expected = whole[crop.id].samples[round(start * crop.rate) :][: len(crop.samples)]
        np.testing.assert_allclose(crop.samples, expected, atol=1e-4)

    for to, (read, flags) in readers.EXPORTS.items():
        folder = tmp_path_factory.mktemp(to)
        status, _, errors = cli("export", dataset, "--to", to, "-o", folder, *flags)
        cannot_hold = to in ("kaldi", "lilcom") or (to == "shar" and case["outputs"] != "audio alone")
        if case["channels"] == "keep" and cannot_hold:
            assert status == 2 and "cannot hold channels that stay together" in errors
            continue
        assert status == 0, errors
        parts = [folder / "dev", folder / "train"] if case["holdout"] and to != "huggingface" else [folder]
        judge.check_all(clips := [clip for part in parts for clip in read(part)])
        assert len(clips) == len(whole)
        content = everything_in(folder)
        assert not (case["text"] and REPLACED.text in content)
        assert not (case["filter"] and judge.has_all_words and FILTERED.text in content)
        assert to == "lilcom" or "private-corpus" not in content
