"""The private parts of Lhotse and Ray that we use. When one of these fails, a new version has changed it."""

import inspect
import io
import re
from importlib.metadata import version
from pathlib import Path

import lhotse
import numpy as np
import pytest
import ray
from lhotse.augmentation import Resample, Speed
from lhotse.features.io import MemoryRawWriter
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray.experimental import internal_kv

import melmill
from melmill.audio.scipy_resample import ScipyResample
from melmill.common import lhotse_internals
from melmill.engine.ray import internals
from tests.material import ROOT, babble
from tests.pipeline.support import as_lhotse, wait_until


def test_a_missing_part_of_ray_costs_only_the_embedded_cluster(corpus, monkeypatch):
    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(melmill.Refused, match=f"a cluster of its own .* with ray {version('ray')}"):
        corpus.fill(1).run(executor="ray")
    assert corpus.run(executor="local").computed == 1


def test_a_missing_part_of_lhotse_costs_only_the_steps_that_need_it(corpus, inline, monkeypatch):
    monkeypatch.delattr("lhotse.cut.set.deserialize_cut")
    with pytest.raises(melmill.Refused, match=f"with lhotse {version('lhotse')}"):
        corpus.fill(1).run(trim_to_supervisions=True)
    assert corpus.run().computed == 1


def test_no_other_module_names_a_private_part_of_ray():
    users = [
        path.name
        for path in ROOT.glob("pipeline/**/*.py")
        if re.search(r"\bray(\.\w+)*\._|_temp_dir", path.read_text())
    ]
    assert users == ["internals.py"]


def test_lhotse_resamples_with_the_library_that_we_name(corpus):
    from scipy.signal import resample_poly

    cut = as_lhotse(corpus.add("a", rate=8000))
    by_scipy = np.allclose(
        cut.resample(16000).load_audio()[0], resample_poly(cut.load_audio()[0], 2, 1), atol=1e-6
    )
    assert by_scipy == (lhotse_internals.resampler_in_use() == "scipy")


@pytest.mark.parametrize("rates", [(48000, 16000), (44100, 16000), (8000, 22050), (16000, 16000)])
def test_our_call_of_scipy_is_lhotse_s(monkeypatch, rates):
    monkeypatch.setattr("lhotse.augmentation.torchaudio.is_torchaudio_available", lambda: False)
    ours, theirs = ScipyResample(*rates), Resample(*rates)
    np.testing.assert_array_equal(ours(babble(4001)[None], rates[0]), theirs(babble(4001)[None]))
    spans = np.random.default_rng(0).integers(0, 10**7, (500, 2)) / rates[1]
    for offset, duration in [(0.0, None), (0.5 / rates[0], 0.0), *spans.tolist()]:
        span = offset, duration, rates[1]
        assert ours.reverse_timestamps(*span) == theirs.reverse_timestamps(*span)


def test_cuts_and_transforms_from_their_json(corpus):
    cut = as_lhotse(corpus.add("a")).pad(2)
    assert lhotse_internals.cut_from_dict(cut.to_dict()) == cut
    transform = lhotse_internals.transform_from_dict(Speed(2.0).to_dict())
    assert lhotse_internals.span_before(transform, 1.0, 0.5, 16000) == (2.0, 1.0)


def test_every_source_of_a_cut_can_be_rerouted(corpus):
    speech, noise, room = (as_lhotse(corpus.add(name)) for name in ("speech", "noise", "room"))
    cut = speech.reverb_rir(room.recording).mix(noise, snr=5)
    expected = cut.load_audio()
    for recording in lhotse_internals.recordings_of(cut):
        samples = recording.sources[0].load_audio()
        lhotse_internals.reroute_source(recording.sources[0], lambda *_, samples=samples: samples)
    for path in corpus.audio.iterdir():
        path.unlink()
    np.testing.assert_array_equal(cut.load_audio(), expected)


def test_lhotse_opens_a_new_kind_of_url(corpus):
    content = corpus.write("a.wav", samples=babble(800), subtype="FLOAT").read_bytes()
    lhotse_internals.open_urls_with("made-up://", lambda _: io.BytesIO(content))
    samples = lhotse.AudioSource("url", [0], "made-up://a").load_audio()
    np.testing.assert_array_equal(samples.ravel(), babble(800))


def test_an_array_from_memory():
    data = MemoryRawWriter().write("", np.arange(9.0))
    assert lhotse_internals.read_from_memory("memory_raw", data, 2, 4).tolist() == [2, 3]


def test_ray_still_heeds_the_settings_that_keep_it_on_this_machine():
    """By its source, as running without them would contact the outside."""
    assert "ENABLE_RAY_CLUSTER" in inspect.getsource(ray._private.services.get_node_ip_address)
    usage = Path(ray.__file__).with_name("dashboard") / "modules/usage_stats/usage_stats_head.py"
    assert f"~/{internals.BOOTSTRAP_FILE}" in usage.read_text()


def test_ray_prints_news_of_workers_where_we_silence_it():
    assert "print_to_stdstream" in inspect.getsource(ray._private.worker.connect)


def test_ray_reads_its_token_again(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    seen = []
    for token in "a" * 64, "b" * 64:
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        internals.forget_token()
        seen.append(AuthenticationTokenLoader.instance().get_raw_token())
    monkeypatch.undo()
    internals.forget_token()
    assert seen == ["a" * 64, "b" * 64]


@pytest.mark.slow
def test_the_embedded_cluster_has_a_folder_of_its_own_and_no_autoscaler(cluster):
    assert re.search(r"/mm\w+/session_", ray._private.worker.global_worker.node.get_session_dir_path())
    key = ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS
    wait_until(lambda: b"autoscaler_report" in (internal_kv._internal_kv_get(key) or b""))
    assert not internals.has_autoscaler()
