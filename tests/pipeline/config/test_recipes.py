"""Each shipped recipe, on a miniature of its corpus, against the same steps in Lhotse."""

from dataclasses import replace
from itertools import cycle

import lhotse
import pytest
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

import melmill.lhotse  # noqa: F401
from tests.material import ROOT
from tests.pipeline.support import assert_like_lhotse, contents, run


def speeds(cuts):
    return cuts + cuts.perturb_speed(0.9) + cuts.perturb_speed(1.1)


def trimmed(cuts):
    return cuts.trim_to_supervisions(keep_overlapping=False).to_eager()


def usable(cuts):
    return cuts.filter(lambda cut: 1 <= cut.duration <= 20).to_eager()


# For each recipe, its supervisions' texts in turn, and what icefall's script makes of them.
TEXTS = {
    "gigaspeech": {
        "A <COMMA> B <PERIOD>": "A B ",
        "<MUSIC>": None,
        "SO <QUESTIONMARK> <COMMA> C": "SO C",
        "D": "D",
    },
    "commonvoice": {"A well-known “café”, isn’t it?": "A WELL KNOWN CAF ISNT IT"},
}
CLEANED = {text: cleaned for texts in TEXTS.values() for text, cleaned in texts.items()}


def retexted(cuts):
    for cut in cuts:
        (supervision,) = cut.supervisions
        custom = {"original_text": supervision.text}
        yield replace(cut, supervisions=[replace(supervision, text=CLEANED[supervision.text], custom=custom)])


# Each file's name, seconds, rate and supervised spans; the steps in Lhotse; how many cuts they filter out.
RECIPES = {
    "librispeech": ([("a.flac", 2.3, 16000, [(0, 2.3)]), ("b.flac", 1.1, 16000, [(0, 1.1)])], speeds, 0),
    "gigaspeech": (
        [("a.ogg", 40, 16000, [(30.5, 2.25), (1.01, 3), (3.5, 0.5), (5, 21)]), ("b.ogg", 3, 16000, [])],
        lambda cuts: retexted(trimmed(cuts).filter(lambda cut: "MUSIC" not in cut.supervisions[0].text)),
        2,
    ),
    "musan": (
        [("a.wav", 26, 16000, []), ("b.wav", 13, 16000, []), ("c.wav", 5, 16000, [])],
        lambda cuts: cuts.cut_into_windows(10.0).filter(lambda cut: cut.duration > 5),
        2,
    ),
    "commonvoice": (
        [
            ("a.mp3", 2.4, 48000, [(0, 2.4)]),
            ("b.mp3", 1.5, 32000, [(0, 1.5)]),
            ("c.mp3", 0.6, 48000, [(0, 0.6)]),
        ],
        lambda cuts: retexted(usable(trimmed(cuts.resample(16000)))),
        1,
    ),
}


def prepare(corpus, files, texts=("T",)):
    texts = cycle(texts)
    recordings, supervisions = [], []
    for name, seconds, rate, spans in files:
        path = corpus.write(name, seconds, rate, **({"subtype": "OPUS"} if name.endswith("ogg") else {}))
        recordings.append(recording := Recording.from_file(path.rename(str(path).replace(".ogg", ".opus"))))
        for n, span in enumerate(sorted(spans)):
            supervisions.append(
                SupervisionSegment(
                    f"{recording.id}_S{n}", recording.id, *span, text=next(texts), language="en"
                )
            )
    manifests = RecordingSet(recordings), SupervisionSet(supervisions)
    paths = [corpus.folder / f"{kind}.jsonl.gz" for kind in ("recordings", "supervisions")]
    for manifest, path in zip(manifests, paths):
        manifest.to_file(path)
    return paths, CutSet.from_manifests(*manifests)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(corpus, inline, name):
    files, steps, filtered = RECIPES[name]
    paths, cuts = prepare(corpus, files, TEXTS.get(name, ["T"]))
    summary = run(paths, corpus.out, config=ROOT / "conf" / "recipes" / f"{name}.yaml")
    expected, ours = {cut.id: cut for cut in steps(cuts)}, lhotse.load_manifest(corpus.out / "cuts.jsonl.gz")
    assert (summary.filtered, summary.rejected) == (filtered, 0)
    assert sorted(ours.ids) == sorted(expected)
    for cut in ours:
        assert cut.drop_features().to_dict() == expected[cut.id].to_dict()
        assert_like_lhotse(cut.load_features(), expected[cut.id], 1 / 32)


def test_flags_give_what_the_config_gives(corpus, inline, cli):
    paths, _ = prepare(corpus, RECIPES["gigaspeech"][0])
    steps = "[trim_to_supervisions, filter_duration: {min: 1, max: 20}, perturb_speed: [0.9, 1.1]]"
    (config := corpus.folder / "job.yaml").write_text(f"steps: {steps}")
    run(paths, corpus.out, config=config)
    flags = "--trim-to-supervisions --min-duration 1 --max-duration 20 --perturb-speed 0.9,1.1".split()  # noqa: SIM905
    status, out, _ = cli("run", *paths, "-o", corpus.folder / "flags", *flags)
    assert (status, "3 more filtered out" in out) == (0, True)
    assert contents(corpus.folder / "flags") == contents(corpus.out)


def test_overlapping_supervisions_get_the_same_ids_each_time(corpus, inline):
    paths, _ = prepare(corpus, [("a.wav", 4, 16000, [(0, 2), (1, 2)])])
    run(paths, corpus.out, steps=[{"trim_to_supervisions": {"keep_overlapping": True}}])
    cuts = lhotse.load_manifest(corpus.out / "cuts.jsonl.gz")
    assert [(cut.id, len(cut.supervisions)) for cut in cuts] == [("a_S0", 2), ("a_S1", 2)]


@pytest.mark.slow
def test_a_large_manifest_is_scanned_by_ray_in_order(corpus, cluster, monkeypatch):
    monkeypatch.setattr("melmill.scan.first_pass.CHUNK_BYTES", 32 * 1000)
    monkeypatch.setattr("melmill.engine.choice.DRIVER_SECONDS", 0)
    corpus.fill(12).run(cut_into_windows=0.8)
    expected = CutSet.from_file(corpus.manifest).cut_into_windows(0.8)
    assert list(melmill.open(corpus.out)) == [cut.id for cut in expected]
    corpus.cuts[9]["start"] = None
    with pytest.raises(melmill.Refused, match="line 10: start must be"):
        corpus.run(cut_into_windows=0.8)
