"""`transcribe` with each family of recognizers, against transformers' greedy decoding of each cut alone."""

import json
import shutil

import jiwer
import lhotse
import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

import melmill
from melmill.extractors.computer import Placement
from melmill.labels.base import WholeCut
from melmill.labels.recognizers import whisper
from melmill.labels.transcribe import NO_SPEECH, Transcribe
from tests import tiny_recognizers
from tests.long_recording import RATE, UTTERANCES, long_recording, utterance
from tests.pipeline.labels.speech import (
    CTC,
    PARAKEET,
    WHISPER,
    add_speech,
    add_three_lengths,
    filtered_in,
    labels_in,
)
from tests.tiny_recognizers import by_transformers, greedy_text

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.mark.parametrize("model", [WHISPER, CTC])
def test_a_transcript_fills_a_missing_text_and_is_compared_with_a_given_one(corpus, model):
    signals = [add_speech(corpus, "bare", utterance(UTTERANCES[0])[: 5 * RATE])]
    signals.append(add_speech(corpus, "told", utterance(UTTERANCES[1]), "In eighteen THIRTY, one!"))
    add_speech(corpus, "foreign", signals[1], "nuqneH", language="Klingon")
    corpus.run(transcribe=model, text_case="upper")
    texts = [greedy_text(model, samples) for samples in signals]
    bare, told = melmill.open(corpus.out).cuts()
    assert [bare.asr_text, told.asr_text] == texts and len(texts[0].split()) > 8
    assert (bare.supervisions[0].text, bare.supervisions[0].text_model) == (texts[0].upper(), model)
    assert told.supervisions[0].text == "IN EIGHTEEN THIRTY, ONE!" and "text_model" not in told.custom
    given, heard = "in eighteen thirty one", texts[1].lower().rstrip(".")
    assert (told.wer, told.cer) == (jiwer.wer(given, heard), jiwer.cer(given, heard))
    assert "wer" not in bare.custom
    assert bare.custom.get("asr_language") == ("en" if model == WHISPER else None)
    assert "the model lacks the language Klingon" in filtered_in(corpus.out)["foreign"]
    lhotse.validate(bare)
    assert corpus.run(transcribe=model, set={"transcribe.language": "en"}).cuts == 3


@pytest.mark.parametrize("kind", ["tdt", "rnnt", "moonshine", PARAKEET])
def test_other_families_give_transformers_texts(corpus, kind):
    model = kind if kind == PARAKEET else tiny_recognizers.save(kind, corpus.folder / "model")
    signals = add_three_lengths(corpus)
    corpus.run(transcribe=model)
    texts = [greedy_text(model, samples) for samples in signals]
    by_transformers.cache_clear()
    assert labels_in(corpus.out) == texts and len(set(texts)) == 3


def test_whisper_is_told_each_cut_s_language_and_detects_the_others(corpus):
    tags = {"fil": "tl", "slk": "sk", "lav": "lv", "jpn": "ja", "cmn": "zh", "nb": "no", "pt-BR": "pt"}
    for tag in [*tags, None]:
        samples = add_speech(corpus, str(tag), utterance(UTTERANCES[3]), "text", language=tag)
    corpus.run(transcribe=WHISPER)
    assert labels_in(corpus.out, "asr_language") == [*tags.values(), "en"]
    assert labels_in(corpus.out)[:2] == [greedy_text(WHISPER, samples, language=one) for one in ("tl", "sk")]

    extractor, _, network = by_transformers(WHISPER)
    start = torch.tensor([[network.generation_config.decoder_start_token_id]])
    logits = network(
        **extractor(samples, sampling_rate=RATE, return_tensors="pt"), decoder_input_ids=start
    ).logits
    expected = logits[0, 0, list(network.generation_config.lang_to_id.values())].softmax(0).max().item()
    assert labels_in(corpus.out, "asr_language_score") == [None] * len(tags) + [
        pytest.approx(expected, abs=1e-3)
    ]


def test_the_step_s_language_overrides_the_cut_s(corpus, cli):
    samples = add_speech(corpus, "a", utterance(UTTERANCES[3]), "text", language="de")
    flags = ["run", corpus.save(), "-o", corpus.out, "--transcribe", WHISPER, "--set"]
    assert cli(*flags, "transcribe.language=no")[0] == 0
    assert labels_in(corpus.out) == [greedy_text(WHISPER, samples, language="no")]
    assert "lacks the language xx" in cli(*flags, "transcribe.language=xx")[2]


def copy_of_whisper(folder, change):
    shutil.copytree(try_to_load_from_cache(WHISPER, "config.json").removesuffix("config.json"), folder)
    config = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(change(config)))
    return folder


def test_a_fine_tuned_whisper_keeps_its_saved_language(corpus):
    model = copy_of_whisper(corpus.folder / "model", lambda config: config | {"language": "german"})
    samples = add_speech(corpus, "a", utterance(UTTERANCES[3]))
    corpus.run(transcribe=model)
    assert labels_in(corpus.out) == [greedy_text(model, samples)] != [greedy_text(WHISPER, samples)]
    assert labels_in(corpus.out, "asr_language") == ["de"]


def test_a_whisper_that_lists_no_languages_still_has_them(corpus):
    lost = {"lang_to_id", "task_to_id", "is_multilingual"}
    model = copy_of_whisper(corpus.folder / "model", lambda old: {key: old[key] for key in old.keys() - lost})
    samples = add_speech(corpus, "a", utterance(UTTERANCES[3]), "text", language="de")
    corpus.run(transcribe=model)
    assert labels_in(corpus.out) == [greedy_text(WHISPER, samples, language="de")]


def test_mms_loads_the_adapter_of_each_cut_s_language(corpus):
    model = tiny_recognizers.save("mms", corpus.folder / "mms")
    for tag in "ru", "en-US", "de", None:
        samples = add_speech(corpus, str(tag), utterance(UTTERANCES[1]), "text", language=tag)
    corpus.run(transcribe=model)
    assert labels_in(corpus.out) == [greedy_text(model, samples, target_lang=one) for one in ("rus", "eng")]
    reasons = filtered_in(corpus.out)
    assert "lacks the language de" in reasons["de"] and "must be told a language" in reasons["None"]


def test_a_cut_of_over_30_seconds_gets_long_form_decoding(corpus):
    samples = add_speech(corpus, "long", long_recording()[: 34 * RATE])
    corpus.run(transcribe=WHISPER)
    assert labels_in(corpus.out) == [greedy_text(WHISPER, samples, return_timestamps=True)]
    assert labels_in(corpus.out) != [greedy_text(WHISPER, samples[: 30 * RATE])]


def test_a_cut_without_speech_gets_no_transcript(corpus):
    time = np.arange(3 * RATE) / RATE
    add_speech(corpus, "silence", 0 * time)
    add_speech(corpus, "hiss", np.random.default_rng(0).normal(0, 0.003, len(time)))
    add_speech(corpus, "tune", 0.2 * np.sin(2 * np.pi * 440 * 2 ** (np.floor(4 * time) % 5 / 6) * time))
    samples = add_speech(corpus, "faint speech", utterance(UTTERANCES[3]) / 100)
    summary = corpus.run(transcribe=WHISPER)
    assert labels_in(corpus.out) == [None, None, None, greedy_text(WHISPER, samples)]
    assert (summary.with_text, summary.warnings) == (1, {NO_SPEECH: 3})


def test_a_near_tie_is_decoded_alone(monkeypatch):
    computer = Transcribe(WHISPER).resolved().extractor.load(Placement())
    cuts = [WholeCut(utterance(name)[: 2 * RATE], {"language": None}) for name in UTTERANCES[:3]]
    with torch.inference_mode():
        margins = sorted(one.margin for one in computer.decode(cuts))
    monkeypatch.setattr("melmill.labels.recognizers.computer.NEAR_TIE", (margins[0] + margins[1]) / 2)
    sizes, decode = [], whisper.WhisperTranscriber.decode
    monkeypatch.setattr(computer, "decode", lambda batch: sizes.append(len(batch)) or decode(computer, batch))
    labels = computer(cuts)().labels
    assert sizes == [3, 1]
    assert [labels[at]["text"] for at in range(3)] == [greedy_text(WHISPER, one.samples) for one in cuts]
