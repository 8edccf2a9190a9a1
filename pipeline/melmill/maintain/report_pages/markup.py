"""Builds HTML in which all text is escaped unless it came from here."""

import html
from collections.abc import Iterable, Sequence
from importlib.resources import files

from melmill.common.words import printable

POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


class Html(str):
    pass


def tag(name: str, *children: object, **attributes: object) -> Html:
    """Builds an element. In an attribute's name, `_` becomes `-`, and a trailing one is dropped."""
    opening = "".join(f' {key.rstrip("_").replace("_", "-")}="{escaped(v)}"' for key, v in attributes.items())
    content = "".join(map(escaped, children))
    return Html(f"<{name}{opening}>" + (f"{content}</{name}>" if name not in ("img", "meta") else ""))


def escaped(value: object) -> str:
    if isinstance(value, Html):
        return value
    return html.escape(f"{value:.1f}" if isinstance(value, float) else printable(value))


def clipped(text: str, length: int = 300) -> Html:
    """Shortens a user's text, and isolates it, so that a right-to-left script cannot reorder what is around
    it.
    """
    return tag("bdi", text if len(text) <= length else text[:length] + "…")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", head) for head in heads)), *body)


def section(title: str, *children: object) -> Html:
    return tag("section", tag("h2", title), *children)


def page(title: str, *children: object) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name_="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("title", title),
        tag("style", Html(files(__package__).joinpath("style.css").read_text())),
    ]
    body = tag("body", tag("h1", clipped(title)), *children)
    return "<!doctype html>\n" + tag("html", tag("head", *head), body, lang="en") + "\n"
