"""Which languages a recognizer has, and which of them it is to take for a cut."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from melmill.common.cuts import Cut, common_supervision, fields_of
from melmill.common.documents import parse_yaml
from melmill.common.errors import Refused
from melmill.common.languages import find_language, standard_code
from melmill.common.words import printable

MULTILINGUAL_VOCABULARY = 51865  # Whisper's English models have fewer tokens.
LISTED = 110


class LacksLanguage(Exception):
    """Its argument tells the user why the model cannot take a cut."""


@dataclass(frozen=True)
class Languages:
    tags: tuple[str, ...] = ()  # There are none if the model's files do not tell.
    saved: str | None = None  # The model takes this one unless it is told another.
    has_adapters: bool = False
    # Whisper's own config does not list its languages, although it has tokens for them.
    are_unlisted: bool = False

    def chosen_by_user(self, language: str | None, model: str, must_have_it: bool) -> str | None:
        """Returns the model's tag for a step's `language`. A model that is told none may be used for any."""
        if not language:
            return None
        if (found := find_language(language, self.tags)) or not must_have_it:
            return found or language
        close = (
            [tag for tag in self.tags if tag[:2] == language[:2].lower()]
            if len(self.tags) > LISTED
            else self.tags
        )
        raise Refused(
            f"{model} lacks the language {language}. It has "
            f"{', '.join(close[:LISTED] or self.tags[:LISTED])}."
        )

    def for_cut(self, language: Any) -> str | None:
        """Returns the model's tag for a cut's language, or raises `LacksLanguage`."""
        if language in self.tags:
            return language
        if not (self.tags and isinstance(language, str) and standard_code(language)):
            if self.has_adapters and not self.saved:
                raise LacksLanguage("the model must be told a language, and the cut has none")
            return self.saved
        if found := find_language(language, self.tags):
            return found
        raise LacksLanguage(printable(f"the model lacks the language {language:.40}"))


def language_of(cut: Cut) -> Any:
    """Returns the language that the corpus gives a cut, unless its supervisions differ in it."""
    return fields_of(cut, common_supervision(cut)).get("language")


def heard_language_of(cut: Cut) -> Any:
    """Returns the corpus's language, or else the one that `transcribe` has detected."""
    detected = (value for name, value in (cut.get("custom") or {}).items() if name.endswith("asr_language"))
    return language_of(cut) or next(detected, None)


def whisper_languages(config: dict[str, Any], read: Callable[[str], dict[str, Any]]) -> Languages:
    """`read` gives one of the tokenizer's files by its name."""
    generation = read("generation_config.json")
    numbers = generation.get("lang_to_id") or {}
    is_multilingual = generation.get(
        "is_multilingual", config.get("vocab_size", 0) >= MULTILINGUAL_VOCABULARY
    )
    are_unlisted = bool(is_multilingual and not numbers)
    if are_unlisted:
        added = {one["content"]: one["id"] for one in read("tokenizer.json").get("added_tokens", ())}
        tokens = read("vocab.json") | read("added_tokens.json") | added
        first, end = tokens.get("<|startoftranscript|>", 0), tokens.get("<|translate|>", 0)
        numbers = {token: number for token, number in tokens.items() if first < number < end}
    if not numbers:
        return Languages(("en",))
    tags = {number: token.strip("<|>") for token, number in numbers.items()}
    forced = dict(generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or ())
    saved = find_language((generation.get("language") or "").strip("<|>"), tags.values()) or tags.get(
        forced.get(1)
    )
    return Languages(tuple(tags.values()), saved, are_unlisted=are_unlisted)


def ctc_languages(vocabulary: dict[str, Any], on_card: tuple[str, ...]) -> Languages:
    """MMS has a vocabulary for each language. Another model counts as English if it has only the
    26 letters.
    """
    if vocabulary and all(isinstance(own, dict) for own in vocabulary.values()):
        only = next(iter(vocabulary)) if len(vocabulary) == 1 else None
        return Languages(tuple(vocabulary), only, has_adapters=not only)
    letters = [symbol for symbol in vocabulary if len(symbol) == 1 and symbol.isalpha()]
    return Languages(on_card or (("en",) if letters and all(map(str.isascii, letters)) else ()))


def languages_on_card(path: Path | None) -> tuple[str, ...]:
    """Returns the languages in the front matter of a model's README, if they all are languages."""
    parts = path.read_text("utf-8-sig", "replace").split("---", 2) if path else []
    try:
        listed = parse_yaml(parts[1], path)["language"]
    except (Refused, LookupError, TypeError):
        return ()
    tags = tuple(map(str, listed if isinstance(listed, list) else [listed]))
    return tags if all(map(standard_code, tags)) else ()
