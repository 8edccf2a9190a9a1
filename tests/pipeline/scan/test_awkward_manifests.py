"""The awkward manifests of ../shared/tools/make_cases.py, against Lhotse."""

import json
import sys

import lhotse
import pytest
from lhotse import CutSet
from lhotse.audio.backend import audio_backend

import melmill
import melmill.lhotse
from tests.material import shared
from tests.pipeline.support import assert_like_lhotse, call, published, rejects, run

NAMES = """plain subcuts channel-1 multi file-per-channel mixed padded other-rates resample speed volume
reverb chain mp3 opus m4a sph command memory custom has-features duplicate-ids short silence overrun
broken-files wrong-rate json jsonl yaml empty legacy pair shar""".split()  # noqa: SIM905
REASONS = {
    "both": "multi_channel",
    "no-audio": "no_audio",
    "n0": "too_short",
    "n40": "too_short",
    "over-3s": "past_end",
    "past-end": "past_end",
    "missing": "missing",
    "truncated": "undecodable",
    "empty": "undecodable",
    "liar": "wrong_rate",
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    call(sys.executable, shared("tools/make_cases.py"), folder, check=True)
    listed = json.loads((folder / "cases.json").read_text())
    return {
        case["name"]: ([folder / name for name in case["manifests"]], case["expectation"]) for case in listed
    }


def load(name, paths):
    if name == "pair":
        return CutSet.from_manifests(*map(lhotse.load_manifest, paths))
    return (
        CutSet.from_shar(in_dir=paths[0]) if name == "shar" else lhotse.load_manifest(paths[0], CutSet) or []
    )


def compare(cuts, out, step=0.0):
    dataset, reloaded = melmill.open(out), lhotse.load_manifest_lazy(out / "cuts.jsonl.gz") or []
    assert list(dataset) == [cut.id for cut in cuts] == [cut.id for cut in reloaded]
    for cut, ours in zip(cuts, reloaded):
        assert [s.text for s in ours.supervisions] == [s.text for s in cut.supervisions]
        assert ours.sampling_rate == 16000
        sphere = cut.id == "sph"
        with audio_backend("LibsndfileBackend" if sphere else "default"):
            assert_like_lhotse(dataset[cut.id], cut, step)
            if not ours.has_custom("ivector"):  # Lhotse fails on any array that came from JSON
                lhotse.validate(ours, read_data=True)
        assert (ours.load_features() == dataset[cut.id]).all()


def test_every_case_is_listed(cases):
    assert sorted(cases) == sorted(NAMES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_case(cases, name, tmp_path, inline):
    paths, expectation = cases[name]
    options = {"encoding": "float32", "allow_commands": True}
    if expectation == "refused":
        with pytest.raises(melmill.Refused, match=r"duplicate cut id: 'wav'.*line 1 .* and .*line 2"):
            run(paths, tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()
        return
    if name == "empty":
        with pytest.raises(melmill.Refused, match="the inputs hold no cuts"):
            run(paths, tmp_path / "out", **options)
        return
    bad = json.loads(expectation.partition(": ")[2] or "[]")
    summary = run(paths, tmp_path, **options)
    assert rejects(tmp_path) == {cut_id: REASONS[cut_id] for cut_id in bad}
    cuts = list(load(name, paths))
    assert summary.cuts == len(cuts)
    compare([cut for cut in cuts if cut.id not in bad], tmp_path)
    again = run(paths, tmp_path, **options)
    assert (again.computed, again.rejected) == (0, len(bad))


def test_custom_fields_stay_as_they_were(cases, tmp_path, inline):
    run(paths := cases["custom"][0], tmp_path)
    originals = list(lhotse.serialization.load_jsonl(paths[0]))
    assert [{key: cut[key] for key in cut if key != "features"} for cut in published(tmp_path)] == originals


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_kinds_together_on_ray(cases, tmp_path, cluster):
    names = (
        "plain",
        "subcuts",
        "mixed",
        "padded",
        "speed",
        "reverb",
        "chain",
        "opus",
        "m4a",
        "command",
        "memory",
    )
    paths = [cases[name][0][0] for name in names]
    assert run(paths, tmp_path, allow_commands=True).rejected == 0
    compare([cut for path in paths for cut in load("", [path])], tmp_path, step=1 / 32)
