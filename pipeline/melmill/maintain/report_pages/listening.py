"""The parts of the report that have sound: thresholds, speakers, and the texts in doubt."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import chain

import numpy as np

from melmill.common import cuts
from melmill.common.channels import each_channel
from melmill.common.cuts import Cut
from melmill.common.scripts import written_words
from melmill.common.transcripts import TEXT_MODEL, transcript, word_tier
from melmill.common.words import in_hours
from melmill.labels.transcribe import normalized
from melmill.maintain.report_pages import choices, pictures
from melmill.maintain.report_pages.markup import Html, clipped, section, table, tag
from melmill.maintain.report_pages.players import Players
from melmill.maintain.report_pages.survey import Survey

DOUBTFUL_SCORE = 0.5
MOST_WORDS = 120
MOST_LABELS = 24


class Listening:
    def __init__(self, survey: Survey, players: Players) -> None:
        self.survey = survey
        self.players = players
        self.by_label = {name: choices.around_thresholds(survey, name) for name in survey.names[:MOST_LABELS]}
        self.seconds = choices.largest_speakers(survey)
        self.largest = list(self.seconds)[: choices.SPEAKERS]
        self.pairs = choices.alike_speakers(survey, list(self.seconds))
        paired = (name for pair in self.pairs for name in pair[:2])
        self.by_speaker = {name: choices.of_speaker(survey, name) for name in (*self.largest, *paired)}
        self.doubtful = choices.doubtful_texts(survey)
        # A dataset without labels or speakers still has something to hear.
        self.any = (
            np.unique(np.linspace(0, survey.published - 1, 6).astype(int)).tolist()
            if survey.published
            else []
        )
        self.cuts = survey.fetch(
            chain(self.any, self.doubtful, *self.by_label.values(), *self.by_speaker.values())
        )

    def sections(self) -> Iterator[Html]:
        """The most useful parts come first, as the room for audio may run out."""
        names = [name for name, numbers in self.by_label.items() if numbers]
        yield from (self.label(name) for name in names if name in self.survey.thresholds)
        if self.doubtful:
            about = "The marked words fit the audio badly, or a recognizer has heard others."
            yield section("Texts in doubt", faint(about), gallery(map(self.card, self.doubtful)))
        if self.largest:
            yield section("The largest speakers", *map(self.speaker, self.largest))
        if self.pairs:
            about = "If two are one person, join them with a row that fills the columns speaker and same_as."
            yield section("Speakers who sound alike", faint(about), *map(self.pair, self.pairs))
        yield from (self.label(name) for name in names if name not in self.survey.thresholds)
        if not self.players.shown:
            yield section("Some cuts", gallery(map(self.card, self.any)))

    def label(self, name: str) -> Html:
        values = self.survey.values[name]
        conditions = self.survey.thresholds.get(name, [])
        limits = [float(one.values[0]) for one in conditions]
        chart = pictures.distribution(name, values[np.isfinite(values)], limits)
        about = (
            f"The cuts lie on both sides of {' and '.join(map(str, conditions))}."
            if conditions
            else "The cuts span the range."
        )
        cards = (self.card(number, f"{values[number]:.4g}") for number in self.by_label[name])
        return section(
            f"Listen: {name}",
            tag("div", chart, self.hours(name, limits), class_="columns"),
            faint(about),
            gallery(cards),
        )

    def hours(self, name: str, limits: list[float]) -> Html:
        """Tells what each of some thresholds would keep, of the cuts that have reached this value."""
        values, seconds = self.survey.values[name], self.survey.values["duration"]
        quantiles = np.quantile(values[np.isfinite(values)], [0.05, 0.25, 0.5, 0.75, 0.95])
        rows = []
        for limit in sorted({*limits, *(float(f"{one:.3g}") for one in quantiles)}):
            kept = (in_hours(seconds[is_kept].sum() / 3600) for is_kept in (values >= limit, values <= limit))
            rows.append((tag("b", f"{limit:g} (now)") if limit in limits else f"{limit:g}", *kept))
        return tag("div", table(["Threshold", "Hours above", "Hours below"], rows))

    def speaker(self, name: str) -> Html:
        title = tag(
            "h3", clipped(name, 80), tag("span", f" {in_hours(self.seconds[name] / 3600)}", class_="faint")
        )
        return tag("div", title, gallery(map(self.card, self.by_speaker[name])))

    def pair(self, pair: choices.Pair) -> Html:
        cards = (self.card(self.by_speaker[name][0], name) for name in (pair.first, pair.second))
        return tag("div", tag("h3", f"At a distance of {pair.distance:.2f}"), gallery(cards))

    def card(self, number: int, title: str = "") -> Html:
        step, cut = self.cuts[number]
        outcome = tag("span", "dropped" if step else "published", class_="badge dropped" if step else "badge")
        model = next(filter(None, (cuts.custom_field(one, TEXT_MODEL) for one in each_channel(cut))), None)
        details = f"{cuts.duration_of(cut):.1f} s" + (f", text by {model}" if model else "")
        return tag(
            "figure",
            tag("p", tag("b", clipped(title, 80)), outcome, class_="head") if title else "",
            self.players.of(cut),
            tag("p", tag("bdi", *marked_words(cut))),
            tag("figcaption", clipped(str(cut["id"]), 80), ", ", clipped(details, 100)),
            class_="card",
        )


def faint(text: str) -> Html:
    return tag("p", text, class_="faint")


def gallery(cards: Iterable[Html]) -> Html:
    return tag("div", *cards, class_="gallery cards")


def marked_words(cut: Cut) -> Iterator[Html | str]:
    """Yields a cut's text, with a mark on each word that its alignment or a recognizer puts in doubt."""
    text = transcript(cut)
    words = written_words(text)
    items = [item for one in cuts.supervisions_of(cut) for item in word_tier(one)]
    scores = [item[3] if isinstance(item, list) and item[3:] else None for item in items]
    is_doubtful = (
        [isinstance(one, float) and one < DOUBTFUL_SCORE for one in scores]
        if len(items) == len(words)
        else [False] * len(words)
    )
    if isinstance(heard := cuts.custom_field(cut, "asr_text"), str):
        own, others = (
            [normalized(word) for word in some[: 2 * MOST_WORDS]] for some in (words, written_words(heard))
        )
        for kind, first, end, *_ in SequenceMatcher(None, own, others, autojunk=False).get_opcodes():
            is_doubtful[first:end] = [one or kind != "equal" for one in is_doubtful[first:end]]
    end = 0
    for word, is_marked in zip(words[:MOST_WORDS], is_doubtful):
        start = text.index(word, end)
        yield " " * (start > end)
        yield tag("mark", word[:100]) if is_marked and normalized(word) else word[:100]
        end = start + len(word)
    yield " \u2026" * (len(words) > MOST_WORDS)
