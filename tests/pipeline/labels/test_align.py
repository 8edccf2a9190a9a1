"""`align`, against a plain Viterbi search over transformers' output, and against the words' known times."""

import numpy as np
import pytest
import torch

import melmill
from melmill.labels.ctc_paths import best_path, states_of
from tests import tiny_recognizers
from tests.long_recording import RATE, UTTERANCES, utterance
from tests.pipeline.labels.speech import CTC, add_speech
from tests.pipeline.support import published
from tests.tiny_recognizers import by_transformers, greedy_text

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


def words_of(cut):
    return cut["supervisions"][0]["alignment"]["word"]


@torch.no_grad()
def emissions_of(extractor, network, samples):
    logits = network(**extractor(samples, sampling_rate=RATE, return_tensors="pt")).logits[0]
    return logits.double().log_softmax(-1).tolist()


def plain_viterbi(emissions, symbols, blank=0):
    """Returns the best path's log probability, and its states."""
    states = [blank, *(one for symbol in symbols for one in (symbol, blank))]
    paths = {state: (emissions[0][states[state]], [state]) for state in (0, 1)}
    for frame in emissions[1:]:
        longer = {}
        for state, (score, path) in paths.items():
            for to in range(state, min(state + 3, len(states))):
                is_allowed = to < state + 2 or states[to] not in (blank, states[state])
                if is_allowed and score + frame[states[to]] > longer.get(to, (-np.inf,))[0]:
                    longer[to] = score + frame[states[to]], [*path, to]
        paths = longer
    return max((paths[end] for end in (len(states) - 1, len(states) - 2) if end in paths), default=None)


def test_the_best_path_is_a_plain_viterbi_s():
    rng = np.random.default_rng(0)
    for _ in range(200):
        emissions, symbols = (
            np.log(rng.random((rng.integers(1, 14), 4))),
            rng.integers(1, 4, rng.integers(1, 7)),
        )
        path, expected = (
            best_path(emissions, states_of(symbols, 0)),
            plain_viterbi(emissions, symbols.tolist()),
        )
        assert (None if path is None else path.tolist()) == (expected and expected[1])


def test_word_times_follow_the_ctc_model(corpus):
    samples = add_speech(
        corpus, "right", np.concatenate([np.zeros(RATE), utterance(UTTERANCES[0])[: 4 * RATE]])
    )[RATE:]
    words = greedy_text(CTC, samples).split()
    text = f"“{words[0].title()},” {words[1].replace('E', 'é').lower()} — {' '.join(words[2:])}!"
    span = {"start": 1.0, "duration": 4.0}
    corpus.cuts[0] |= span | {
        "supervisions": [{"id": "s", "recording_id": "right", **span, "start": 0, "text": text}]
    }
    add_speech(corpus, "wrong", samples, "something else entirely was said here")
    add_speech(corpus, "crowded", samples[:4000], "far too many words for a quarter of a second")
    add_speech(corpus, "wordless", samples[:4000])
    options = {"align": CTC, "fields": {"audio": "waveform"}}
    corpus.run(**options)
    right, wrong, crowded, wordless = melmill.open(corpus.out).cuts()

    extractor, tokenizer, network = by_transformers(CTC)
    symbols = tokenizer.convert_tokens_to_ids(list("|".join(words)))
    score, path = plain_viterbi(emissions_of(extractor, network, samples), symbols)
    firsts = np.cumsum([0, *(len(word) + 1 for word in words)])
    frames = [
        (path.index(2 * first + 1), len(path) - path[::-1].index(2 * after - 3))
        for first, after in zip(firsts, firsts[1:])
    ]
    items = right.supervisions[0].alignment["word"]
    assert [item.symbol for item in items] == text.split()
    assert [(round(item.start * 50), round(item.end * 50)) for item in items if item.duration] == frames
    assert right.align_score == pytest.approx(np.exp(score / len(path)), abs=1e-4)
    assert (
        right.align_score > 2 * wrong.align_score > crowded.align_score == 0
        and "align_score" not in wordless.custom
    )

    corpus.cuts[1]["supervisions"][0]["text"] = " ".join(words)
    summary = corpus.run(**options)
    assert (summary.labels["align"]["computed"], summary.computed) == (1, 0)


def test_a_number_gets_its_time_and_an_unspoken_word_lowers_the_scores(corpus):
    samples = np.concatenate([utterance("LJ002-0020.wav"), np.zeros(RATE // 2), utterance("LJ002-0035.wav")])
    spelled = "In eighteen thirteen. Eight. The press yard."
    add_speech(corpus, "spelled", samples, spelled)
    add_speech(corpus, "digits", samples, "In 1813. 8. The press yard.")
    add_speech(corpus, "more", samples, f"{spelled} это совсем другой текст и его здесь нет")
    add_speech(corpus, "one wrong", samples, spelled.replace("press", "milk"))
    corpus.run(align=CTC)
    spelled, digits, more, one_wrong = published(corpus.out)

    spans = np.array([(start, start + duration) for _, start, duration, _ in words_of(spelled)])
    expected = [spans[0], (spans[1, 0], spans[2, 1]), *spans[3:]]
    found = [(start, start + duration) for _, start, duration, _ in words_of(digits)]
    np.testing.assert_allclose(found, expected, atol=0.1)
    score = {cut["id"]: cut["custom"]["align_score"] for cut in (spelled, digits, more)}
    assert score["digits"] > 0.9 * score["spelled"] and score["more"] < 0.6 * score["spelled"]
    assert one_wrong["custom"]["align_worst"] < 0.3 < 0.6 < spelled["custom"]["align_worst"]


def test_mms_aligns_each_cut_in_its_language_and_each_han_character_has_a_time(corpus):
    model = tiny_recognizers.save("mms", corpus.folder / "mms")
    samples = add_speech(corpus, "russian", utterance(UTTERANCES[1]), "да нет", language="ru")
    add_speech(corpus, "chinese", samples, "今天天气，很好。", language="zh-CN")
    add_speech(corpus, "german", samples, "ja", language="de")
    assert corpus.run(align=model).filtered == 1
    russian, chinese = published(corpus.out)
    assert [word[0] for word in words_of(chinese)] == ["今", "天", "天", "气，", "很", "好。"]
    assert all(word[2] > 0 for word in words_of(chinese))
    for cut, language, letters in (
        (russian, "rus", "да|нет"),
        (chinese, "cmn-script_simplified", "今天天气很好"),
    ):
        extractor, tokenizer, network = by_transformers(model, target_lang=language)
        emissions = emissions_of(extractor, network, samples)
        score, path = plain_viterbi(emissions, tokenizer.convert_tokens_to_ids(list(letters)))
        assert cut["custom"]["align_score"] == pytest.approx(np.exp(score / len(path)), rel=1e-3)
    assert corpus.run(align=model, set={"align.language": "English"}).cuts == 3


def test_the_times_count_the_stride_of_wav2vec2_s_adapter(corpus):
    model = tiny_recognizers.save("ctc with an adapter", corpus.folder / "model")
    samples = add_speech(corpus, "a", utterance(UTTERANCES[0])[: 4 * RATE], "ABCDEFGHIJKLMNOPQRSTUVW " * 2)
    corpus.run(align=model)
    extractor, _, network = by_transformers(model)
    assert (
        len(emissions_of(extractor, network, samples)) == 50
    )  # The 47 symbols must fill nearly all of them.
    _, start, duration, _ = words_of(published(corpus.out)[0])[-1]
    assert 3.7 < start + duration <= 4
