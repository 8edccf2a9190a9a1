"""The search for a text in a CTC model's output, which is drawn here from the words that are spoken."""

import string

import numpy as np
import pytest

from melmill.labels.ctc_paths import Alphabet
from melmill.labels.texts.anchors import SpelledText
from melmill.labels.texts.computer import search
from melmill.labels.texts.pieces import pieces_of
from melmill.labels.texts.sentences import words_of

ALPHABET = Alphabet({letter: number for number, letter in enumerate(string.ascii_lowercase, 2)}, 0, 1)


def sentences_of(text):
    words = words_of(text)
    ends = (np.flatnonzero(words.ends_sentence) + 1).tolist()
    return [words.written(first, end) for first, end in zip([0, *ends], ends)]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Hale paid $3.50 to J. R. Smith.", "So did I.", "Why?"],
        ['"Stop!" she said — twice.', '"No."', "It was 5 p.m. by then."],
        ["no capitals here.", "none at all."],
        ["今天天气很好。", "我们走吧！"],
        ["वह घर गया।", "फिर सो गया।"],
    ],
)
def test_sentences(sentences):
    assert sentences_of(" ".join(sentences)) == sentences


def test_a_blank_line_ends_a_heading_and_a_line_break_ends_nothing():
    assert sentences_of("CHAPTER IV\n\nIt was\nlate.") == ["CHAPTER IV", "It was late."]


def random_sentences(rng, count):
    def word():
        return "".join(rng.choice(list("abdefghjklnoquwxyz"), rng.integers(2, 9)))

    return [" ".join(word() for _ in range(rng.integers(4, 14))).capitalize() + "." for _ in range(count)]


def emissions_of(rng, sentences):
    """Each letter has one frame and a blank after it. One in fifty is misheard."""
    symbols = []
    for character in "".join(sentences).lower():
        letter = ALPHABET.symbols.get(character)
        symbols += [rng.integers(2, 28) if rng.random() < 0.02 else letter, 0] if letter else [1, 0]
        symbols += [0] * 20 * (character == ".")
    return np.where(np.arange(28) == np.array(symbols)[:, None], -1e-4, -12.0)


def faithful_texts(rng, written, spoken, longest=30):
    words = words_of(" ".join(written))
    found = search(SpelledText(words, ALPHABET), emissions_of(rng, spoken), ALPHABET)
    pieces = pieces_of(
        [one | {"start": one["start"] / 50, "end": one["end"] / 50} for one in found], words, longest
    )
    return [
        words.written(one.found[0]["word"], one.found[-1]["word"] + 1) for one in pieces if one.is_faithful
    ]


@pytest.mark.parametrize("seed", range(8))
def test_only_the_sentences_that_are_spoken_as_written_are_faithful(seed):
    rng = np.random.default_rng(seed)
    book, others = random_sentences(rng, 900), random_sentences(rng, 3)
    # The reader skips one sentence and then 300, goes back, and reads one twice.
    read = [*book[200:210], *book[211:220], *book[520:530], *book[40:45], *book[44:50]]
    first, second = (one.split() for one in (read[3], read[22]))
    spoken = [others[0], *read[:3], " ".join([*first[:2], "indeed", *first[2:]]), *read[4:15], others[1]]
    spoken += [*read[15:22], " ".join([*second[:1], *second[3:]]), *read[23:], others[2]]
    expected = [one for one in spoken if one in read]
    found = faithful_texts(rng, book, spoken)
    assert set(found) <= set(expected) and len(found) >= 0.9 * len(expected)


def test_a_long_sentence_is_divided_at_a_clause():
    rng = np.random.default_rng(0)
    first, second = (" ".join(random_sentences(rng, 3)).replace(".", "").lower() for _ in range(2))
    longest = len(max(first, second, key=len)) / 25 + 1
    assert faithful_texts(rng, [f"{first}, {second}."], [f"{first} {second}."], longest) == [
        f"{first},",
        f"{second}.",
    ]
