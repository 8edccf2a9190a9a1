"""`segment_text` on real speech. Its text is model-labelled, and has omissions and additions put into it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.conversations import clips_of, speakers
from tests.long_recording import RATE
from tests.pipeline.labels.sentences import SHORT
from tests.pipeline.labels.speech import CTC, filtered_in
from tests.pipeline.support import published, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]
TEXTS = json.loads(Path(__file__).with_name("voices.json").read_text())["texts"]
PAUSE = 1.0


def read_aloud(names, longest):
    """Returns some speakers' clips as one recording, and the text, the start and the end of each."""
    pairs = [
        (clip, text[0].upper() + text[1:].rstrip(".,") + "." * (text[-1] not in "?!"))
        for name in names
        for clip, text in zip(clips_of(name), (TEXTS[key] for key in sorted(TEXTS) if key.startswith(name)))
        if len(clip) < longest * RATE
    ]
    parts = [np.pad(clip, (0, round(PAUSE * RATE))) for clip, _ in pairs]
    ends = np.cumsum(list(map(len, parts))) / RATE
    return np.concatenate(parts), [
        (text, end - len(part) / RATE, end - PAUSE) for (_, text), part, end in zip(pairs, parts, ends)
    ]


def as_a_book(texts):
    """Spoils the text of three clips, adds a sentence, and hides it all among 48,000 other words."""
    written = list(texts)
    written[2] = ""
    written[5] += " The harbour was never mentioned again by anyone."
    written[7] = re.sub(r"^(\S+ \S+)", r"\1 rather unexpectedly", written[7])
    written[9] = re.sub(r"^(\S+ \S+) \S+ \S+", r"\1", written[9])
    words = re.findall("[a-z]+", " ".join(texts).lower())
    rng = np.random.default_rng(0)
    filler = [" ".join(rng.choice(words, 12)).capitalize() + "." for _ in range(4000)]
    return " ".join([*filler[:2000], *written, *filler[2000:]])


def test_real_speech_within_a_long_book_and_across_rows(corpus, monkeypatch):
    for module in "definition", "computer":
        monkeypatch.setattr(f"melmill.labels.texts.{module}.ROW_SECONDS", 48)
    samples, truth = read_aloud(speakers()[::2], 8)
    texts = [text for text, *_ in truth]
    corpus.write("read.flac", samples=samples)
    (corpus.audio / "read.txt").write_text(as_a_book(texts))
    corpus.write("other.flac", samples=clips_of(speakers()[1])[1])
    (corpus.audio / "other.txt").write_text("Nothing of this text is ever spoken in that recording.")
    run(
        corpus.audio,
        corpus.out,
        segment_text=CTC,
        set=SHORT | {"segment_text.min": 0.3, "segment_text.max_pause": 0},
    )

    kept = [""] * len(truth)
    for clip in published(corpus.out):
        start, end = clip["start"], clip["start"] + clip["duration"]
        heard = [at for at, (_, first, last) in enumerate(truth) if min(end, last) > max(start, first)]
        assert len(heard) == 1, (clip["id"], clip["supervisions"], [truth[at] for at in heard])
        (at,) = heard
        kept[at] = f"{kept[at]} {clip['supervisions'][0]['text']}".strip()
    assert all(
        sentence in text for own, text in zip(kept, texts) for sentence in re.split(r"(?<=[.?!]) ", own)
    )
    assert sum(map(str.__eq__, kept, texts)) >= 0.9 * (len(texts) - 3)
    assert filtered_in(corpus.out)["other"] == "its text is not found in its speech"
