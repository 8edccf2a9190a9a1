"""A dataset from melmill 0.3 opens, and a rerun reuses its rows."""

import os
from pathlib import Path

import pytest

import melmill
from tests.pipeline import release_3
from tests.pipeline.support import contents, published, run

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("name", release_3.OPTIONS)
@pytest.mark.slow
def test_a_dataset_from_0_3_opens_and_a_rerun_reuses_its_rows(install, name, cli):
    dataset = release_3.copy_of(name)
    before = contents(dataset)
    assert [cut.load_features().tobytes() for cut in melmill.open(dataset).cuts()] == [
        one for _, one in before
    ]
    assert cli("verify", dataset)[0] == 0
    summary = run(release_3.lay_out(name), dataset, **release_3.OPTIONS[name])
    computed = {
        label: own["computed"] for label, own in (summary.outputs | summary.labels).items() if own["computed"]
    }
    assert summary.changed_steps == [] and contents(dataset) == before
    if name == "texts":  # 0.3 has given the number no time, and has written a word for the silence.
        assert computed == {"asr_speech": 3, "align": 2}
        _, digits, silence = published(dataset)
        assert digits["supervisions"][0]["alignment"]["word"][1][2] > 0.6 and not silence["supervisions"]
    else:
        assert not computed
    assert cli("compact", dataset)[0] == cli("verify", dataset)[0] == 0
    again = run(release_3.lay_out(name), dataset, **release_3.OPTIONS[name])
    assert not any(own["computed"] for own in again.labels.values())


def test_a_dataset_from_0_3_outlives_its_audio_and_gets_its_keys(install):
    dataset = release_3.copy_of("fields")
    before = contents(dataset)
    manifest = release_3.lay_out("fields")
    [os.unlink(path) for path in Path().glob("*.wav")]
    options = release_3.OPTIONS["fields"] | {"trust_stored": True}
    assert run(manifest, dataset, **options).reused == len(before)
    manifest.write_text(manifest.read_text().replace('{"id": "phone"', '{"id": "renamed"', 1))
    run(manifest, dataset, **options | {"score": "audio", "filter": (), "replace": True, "max_rejects": 1})
    assert dict(contents(dataset))["renamed"] == dict(before)["phone"]
