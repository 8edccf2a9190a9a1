"""Language tags, as corpora and models write them: `en`, `en-US`, `eng`, `en_US` or `English`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

LONGEST_NAME = 60
NO_LANGUAGE = ("mis", "mul", "zxx", "unk")
NORWEGIAN = {"nb": "no"}  # Models that have `no` were trained on Bokmål.


@lru_cache(4096)
def standard_code(tag: str) -> str | None:
    """Returns the shortest code of a language in BCP 47, or None for a tag that names none."""
    import langcodes

    tag = tag.strip()
    with suppress(ValueError):
        if (language := langcodes.Language.get(tag)).is_valid():
            return None if language.language in NO_LANGUAGE else language.language
    with suppress(LookupError):
        if len(tag) <= LONGEST_NAME:
            return langcodes.Language.get(str(langcodes.find(tag, "en"))).language
    return None


def broader_code(code: str) -> str | None:
    """Returns the code that usually stands for a language, such as `zh` for Mandarin's `cmn`."""
    import langcodes

    return NORWEGIAN.get(code) or langcodes.Language.get(code).prefer_macrolanguage().language


def find_language(tag: Any, known: Iterable[str]) -> str | None:
    """Returns the one of a model's `known` tags that names the same language as `tag`."""
    return matching_tag(tag, tuple(known)) if isinstance(tag, str) else None


@lru_cache(4096)
def matching_tag(tag: str, known: tuple[str, ...]) -> str | None:
    if tag in known:
        return tag
    if not (code := standard_code(tag)):
        return None
    # MMS tells a language's scripts and dialects apart, as in `srp-script_latin`.
    codes = {one: own for one in known if (own := standard_code(re.sub(r"-(script|dialect)_.*", "", one)))}
    same = [one for one, own in codes.items() if own == code]
    related = [one for one, own in codes.items() if broader_code(own) == broader_code(code)]
    choices = same or related
    return choices[0] if choices and not any("_" in one for one in choices[1:]) else None
