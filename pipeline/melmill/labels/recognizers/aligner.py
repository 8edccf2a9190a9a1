"""The computer of `align`. Another thread searches for the paths, while a GPU runs the next batch."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from melmill.common.errors import Failed, Reject
from melmill.common.scripts import written_words
from melmill.labels.base import Label, WholeCut
from melmill.labels.ctc_paths import Alphabet, aligned
from melmill.labels.recognizers.ctc import CtcComputer


class AligningComputer(CtcComputer):
    def alphabet(self) -> Alphabet:
        """Returns the symbols of the model's present language."""
        vocabulary = self.tokenizer.get_vocab()
        space = vocabulary.get(getattr(self.tokenizer, "word_delimiter_token", None))
        blank = self.tokenizer.pad_token_id if self.language else self.network.config.pad_token_id
        alphabet = Alphabet.of(vocabulary, blank, space)
        if sum(len(one) == 1 for one in alphabet.symbols) < len(alphabet.symbols) / 2:
            raise Failed(
                f"{self.model.source} writes parts of words, and {self.model.name} needs a model that writes "
                "characters"
            )
        return alphabet

    def emissions(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        return [logits.float().log_softmax(-1).cpu().numpy() for logits in self.logits(batch)]


class AlignComputer(AligningComputer):
    def labels(self, signals: Sequence[WholeCut]) -> Iterator[Label | Reject]:
        searches = {}
        with ThreadPoolExecutor(1) as searcher:
            for batch in self.batches({at: one for at, one in enumerate(signals) if one.context["spoken"]}):
                alphabet = self.alphabet()
                for (at, signal), own in zip(
                    batch.items(), self.emissions([one.samples for one in batch.values()])
                ):
                    searches[at] = searcher.submit(self.search, alphabet, signal, own)
                    if not self.is_on_gpu:  # Both threads would share one core.
                        searches[at].result()
        return (
            searches[at].result() if at in searches else {"score": None, "words": []}
            for at in range(len(signals))
        )

    def search(self, alphabet: Alphabet, signal: WholeCut, emissions: np.ndarray) -> Label | Reject:
        if not np.isfinite(emissions).all():
            return self.not_finite()
        seconds = len(signal.samples) / self.model.rate
        shift = self.frame_samples / self.model.rate if self.frame_samples else seconds / len(emissions)
        words = []
        path_scores = []
        for start, duration, texts in signal.context["spoken"]:
            first = max(0, round(start / shift))
            own = emissions[first : max(first, math.ceil((start + duration) / shift))].astype(np.float64)
            parts = [(word, not at) for text in texts for at, word in enumerate(written_words(text))]
            if not (path := aligned(alphabet, own, *zip(*parts))):
                return {"score": 0.0, "words": []}
            path_scores.append(path.scores)
            for begin, end, score in path.words:
                begin_time, end_time = (min(seconds, (first + frame) * shift) for frame in (begin, end))
                words.append({"start": begin_time, "end": end_time, "score": score})
        return {"score": float(np.exp(np.concatenate(path_scores).mean())), "words": words}
