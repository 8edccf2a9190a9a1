"""`model:` through the whole pipeline, against transformers on each cut alone."""

import json
import shutil
import sys

import duckdb
import kaldiio
import lhotse
import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.numpy import save_file

import melmill
import melmill.lhotse
from tests import tiny_models
from tests.material import babble, shared
from tests.pipeline.support import (
    FIXTURES,
    MELMILL,
    as_lhotse,
    call,
    contents,
    published,
    rejects,
    run,
    shards,
)
from tests.tiny_models import Alone, assert_same

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("offline")]


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def tiny(tmp_path, inline):
    return lambda kind, **options: tiny_models.save(kind, tmp_path / "model", **options)


def audio_of(cut, rate=16000):
    return as_lhotse(cut).resample(rate).load_audio()[0]


def spoken(corpus, name, cut_id, samples):
    signal, rate = soundfile.read(shared(f"speech/{name}"), frames=samples)
    return corpus.add(cut_id, samples=signal, rate=rate)


def test_mimi_s_tokens_beside_fbank(corpus, inline):
    """Its input is the original 22,050 Hz, which the first run resampled to 16,000."""
    cuts = [spoken(corpus, "LJ002-0020.wav", "a", 32_193), spoken(corpus, "LJ002-0035.wav", "b", 21_700)]
    corpus.run()
    run(
        corpus.out / "cuts.jsonl.gz",
        tokens := corpus.folder / "tokens",
        features="model:kyutai/mimi",
        field="codes",
    )
    mimi = Alone("kyutai/mimi")
    for cut, original in zip(melmill.open(tokens).cuts(), cuts):
        expected = mimi(audio_of(original, 24000))
        assert len(expected) > round(cut.duration * 12.5)
        assert_same(cut.load_codes(), expected)
        assert_same(cut.truncate(offset=0.4, duration=0.4).load_codes(), expected[5:10])
        assert (cut.load_features() == melmill.open(corpus.out)[cut.id]).all()
    with torch.no_grad():
        ours, own = (
            mimi.model.decode(torch.tensor(codes).T[None])[0] for codes in (cut.load_codes(), expected)
        )
    assert expected.shape[1] == 32 and torch.equal(ours, own)


@pytest.mark.parametrize(("name", "layer"), [("facebook/wav2vec2-base-960h", 7), ("openai/whisper-tiny", 4)])
def test_hidden_states_from_the_cache_with_no_network(corpus, inline, name, layer):
    cut = spoken(corpus, "librispeech-1088-134315-0000.wav", "a", 30_011)
    corpus.run(features=f"model:{name}", set={"layer": layer})
    assert_same(melmill.open(corpus.out)["a"], Alone(name)(audio_of(cut), layer))
    assert json.loads((corpus.out / "dataset.json").read_text())["encoding"] == "float16"


@pytest.mark.parametrize("kind", ["wav2vec2-large", "wavlm", "w2v-bert", "whisper"])
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_each_layer(corpus, tiny, kind, layer):
    corpus.fill(2).run(features=tiny(kind), set={"layer": layer}, encoding="float32")
    for cut, actual in zip(corpus.cuts, melmill.open(corpus.out).values()):
        assert_same(actual, Alone(corpus.folder / "model")(audio_of(cut), layer))


def test_the_layers_after_it_do_not_run(corpus, tiny, monkeypatch):
    from transformers.models.hubert.modeling_hubert import HubertEncoderLayer

    calls = []
    forward = HubertEncoderLayer.forward
    monkeypatch.setattr(HubertEncoderLayer, "forward", lambda *a, **k: calls.append(a[0]) or forward(*a, **k))
    corpus.fill(1).run(features=tiny("hubert"), set={"layer": 1})
    assert len(calls) == len(set(calls)) == 2  # The probe signal, and the cut.


@pytest.mark.parametrize("kind", ["mimi", "encodec", "dac"])
def test_the_first_codebooks(corpus, tiny, kind):
    corpus.fill(2).run(features=tiny(kind), set={"codebooks": 2})
    alone = Alone(corpus.folder / "model")
    for cut, actual in zip(corpus.cuts, melmill.open(corpus.out).values()):
        assert_same(actual, alone(audio_of(cut, alone.rate))[:, :2])


def test_units_and_what_a_rerun_computes(corpus, tiny):
    features = tiny("hubert")
    states = Alone(corpus.folder / "model")(audio_of(corpus.fill(1).cuts[0]), 2)
    np.save(path := corpus.folder / "centroids.npy", states[::5])
    corpus.run(features=features, set={"layer": 2, "centroids": path})
    expected = np.linalg.norm(states[:, None] - states[::5], axis=2).argmin(axis=1)
    assert_same(melmill.open(corpus.out)["cut0"], expected[:, None])

    moved = shutil.copytree(corpus.folder / "model", corpus.folder / "moved")
    save_file({"centroids": states[::5].copy()}, other := corpus.folder / "centroids.safetensors")
    assert (
        corpus.run(features=f"model:{moved}", set={"layer": -2, "centroids": other}, field="units").reused
        == 1
    )
    np.save(path, states[::4])
    with pytest.raises(melmill.Refused, match="digest"):
        corpus.run(features=features, set={"layer": 2, "centroids": path})
    with pytest.raises(melmill.Refused, match="digest"):
        corpus.run(features=tiny("hubert", seed=1), set={"layer": 2, "centroids": other})


def test_a_long_cut_is_rejected_or_windowed(corpus, tiny):
    cut = corpus.fill(1).add("long", 5.03)
    features = tiny("wav2vec2")
    corpus.run(features=features, set={"max_seconds": 2})
    assert rejects(corpus.out) == {"long": "too_long"}
    corpus.run(features=features, set={"window": 2, "overlap": 0.4}, encoding="float32", replace=True)
    alone = Alone(corpus.folder / "model")
    signal = audio_of(cut)
    # Windows of 100 frames give 80 each. The last one is moved back to end with the cut.
    parts = [(0, 0), (70, 10), (150, 10), (152, 88)]
    expected = [alone(signal[320 * start :][:32000])[skip:][:80] for start, skip in parts]
    assert_same(melmill.open(corpus.out)["long"], np.concatenate(expected))
    assert len(np.concatenate(expected)) == len(alone(signal))
    assert_same(melmill.open(corpus.out)["cut0"], alone(audio_of(corpus.cuts[0])))


def test_a_shard_is_a_minute_s_work_at_most(corpus, tiny, monkeypatch):
    monkeypatch.setattr("melmill.extractors.models.Model.cost", 20.0)
    corpus.fill(6).run(features=tiny("wav2vec2"), executor="local")
    assert len(shards(corpus.out)) == 3


@pytest.mark.parametrize(
    ("kind", "options", "field"),
    [("mimi", {}, "codes"), ("speaker", {}, None), ("wavlm", {"mean": True}, "mean")],
)
def test_every_command_on_tokens_and_vectors(corpus, tiny, cli, kind, options, field):
    corpus.fill(4, seconds=1.01).run(features=tiny(kind), set=options, field=field, shard_hours=2 / 3600)
    field = field or "embedding"
    alone = Alone(corpus.folder / "model")
    expected = {cut["id"]: alone(audio_of(cut, alone.rate)) for cut in corpus.cuts}
    if kind != "mimi":
        expected = {name: values.mean(axis=0) for name, values in expected.items()}
    for command in ["status"], ["report"], ["report", "--cut", "cut1"], ["compact"], ["verify", "--sources"]:
        assert cli(command[0], corpus.out, *command[1:])[0] == 0
    assert json.loads(cli("verify", corpus.out, "--recompute", 2, "--json")[1])["recomputed"] == 2
    for to in "lilcom", "shar", "kaldi":
        assert cli("export", corpus.out, "--to", to, "-o", corpus.folder / to)[0] == 0
    lhotse.validate(melmill.open(corpus.out).cuts())
    for cuts in (
        lhotse.load_manifest_lazy(corpus.out / "cuts.jsonl.gz"),
        lhotse.load_manifest_lazy(corpus.folder / "lilcom/cuts.jsonl.gz"),
        lhotse.CutSet.from_shar(in_dir=corpus.folder / "shar"),
    ):
        assert [assert_same(cut.custom[field].load(), expected[cut.id]) for cut in cuts] == [None] * 4
    query = f"SELECT features FROM '{corpus.out}/shards/*.parquet' WHERE id = 'cut1'"
    for values in (
        duckdb.execute(query).fetchall()[0][0],
        kaldiio.load_scp(str(corpus.folder / "kaldi/feats.scp"))["cut1"],
    ):
        np.testing.assert_allclose(np.ravel(values), expected["cut1"].ravel(), atol=1e-4)


def test_a_field_of_a_front_end_on_mixes_and_spans(corpus, inline):
    whole = as_lhotse(corpus.add("whole", 3))
    cuts = [whole.truncate(offset=1, duration=1.5).with_id("span"), whole.mix(whole, snr=10).with_id("mix")]
    run(cuts, corpus.folder / "first", features="mfcc")
    run(melmill.open(corpus.folder / "first").cuts(), corpus.out, field="mel", encoding="float32")
    for cut, original in zip(melmill.open(corpus.out).cuts(), cuts, strict=True):
        expected = original.compute_features(lhotse.Fbank())
        assert_same(cut.load_mel(), expected)
        assert_same(cut.truncate(offset=0.5, duration=0.2).load_mel(), expected[50:70])
        assert (cut.load_features().shape[1], cut.load_audio().shape[1]) == (13, original.num_samples)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("mimi", {"set": {"layer": 1}}, "for encoders"),
        ("mimi", {"encoding": "float16"}, "stored exactly"),
        ("mimi", {"set": {"codebooks": 9}}, "1 to 4"),
        ("mimi", {"field": "duration"}, "another name"),
        ("hubert", {"set": {"layer": 4}}, "from 0 to 3"),
        ("hubert", {"set": {"window": 10}}, "overlap must be given"),
        ("hubert", {"set": {"centroids": "km.bin"}}, "convert a joblib file"),
        ("hubert", {"backend": "torch"}, "--backend"),
    ],
)
def test_what_is_refused(corpus, tiny, kind, options, words):
    with pytest.raises(melmill.Refused, match=words):
        corpus.fill(1).run(features=tiny(kind), **options)


def test_no_code_comes_with_a_model(corpus, tiny):
    class Trap:
        def __reduce__(self):
            return open, (str(corpus.folder / "ran"), "w")

    features = tiny("hubert")
    (folder := corpus.folder / "model").joinpath("model.safetensors").unlink()
    torch.save({"weight": Trap()}, folder / "pytorch_model.bin")
    with pytest.raises(melmill.Failed, match="cannot load"):
        corpus.fill(1).run(features=features)
    (folder / "own.py").write_text(f"open({str(corpus.folder / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    with pytest.raises(melmill.Refused, match="without remote code"):
        corpus.run(features=features)
    assert not (corpus.folder / "ran").exists()


def test_on_ray_and_then_without_the_model(corpus):
    features = tiny_models.save("mimi", folder := corpus.folder / "model")
    result = call(
        *MELMILL, "run", corpus.fill(3).save(), "-o", corpus.out, "--features", features, "--executor", "ray"
    )
    assert result.returncode == 0, result.stderr
    assert_same(melmill.open(corpus.out)["cut2"], Alone(folder)(audio_of(corpus.cuts[2], 24000)))
    shutil.rmtree(folder)
    script = "import sys; from melmill.cli import main"
    script += "; statuses = [main([name, sys.argv[1]]) for name in sys.argv[2:]]"
    script += "; print(statuses, 'torch' in sys.modules)"
    assert call(sys.executable, "-c", script, corpus.out, "verify", "compact").stdout.endswith(
        "[0, 0] False\n"
    )


def test_format_version_2_opens(cli, tmp_path, request):
    """It holds the signs of `babble` at every 100th sample. It must never be written anew."""
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "copy")
    expected = np.sign(babble(4000)[::100, None]).astype(int)
    (cut,) = melmill.open(folder).cuts()
    assert_same(cut.load_signs(), expected)
    before = contents(folder)
    assert [cli(command, folder)[0] for command in ("status", "verify", "report", "compact")] == [0] * 4
    assert (contents(folder), len(published(folder))) == (before, 1)


def test_mimi_s_tokens_as_the_features_keep_their_last_frame(corpus, tiny):
    corpus.add("a", 2.01, rate=24000)
    corpus.run(features=tiny("mimi"))
    (cut,) = melmill.open(corpus.out).cuts()
    expected = Alone(corpus.folder / "model")(audio_of(corpus.cuts[0], 24000))
    assert cut.num_frames == len(expected) > round(cut.duration / cut.frame_shift)
    assert_same(cut.load_features(), expected)


def test_a_library_that_changes_late_tokens_refuses_the_run(corpus, inline, monkeypatch):
    """transformers once changed Mimi's sliding window, which shows only after the first 10 s."""
    corpus.fill(1).run(features="model:kyutai/mimi")
    construct = transformers.MimiModel.__init__

    def without_the_window(model, config):
        config.sliding_window = 10_000
        construct(model, config)

    monkeypatch.setattr(transformers.MimiModel, "__init__", without_the_window)
    with pytest.raises(melmill.Refused, match="(?s)of the tokens differ.*--replace"):
        corpus.run(features="model:kyutai/mimi")
