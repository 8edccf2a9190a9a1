"""Finds what would run code when Lhotse loads a stranger's cut: a shell command, or a pickle."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any

from melmill.common import arrays, cuts
from melmill.common.errors import Refused
from melmill.common.secret_urls import ESCAPED_ASCII
from melmill.common.sources import LINK, WITHHELD, refuse_withheld

HINTS = b"command pipe: memory_raw kaldiio withheld cut/ field/ .sph .wv \\/".split()
# Lhotse hands such a file's name to sph2pipe through a shell, without quoting it.
SPHERE_SUFFIXES = (".sph", ".wv1", ".wv2")
SHELL_MARKS = re.compile(r"[;&|$`<>\n]")

Holder = dict[str, Any]  # A holder is one of a recording's sources, or the manifest of an array.


def may_run_code(json_text: bytes) -> bool:
    """Makes a quick test, which JSON's escapes cannot evade."""
    lowered = json_text.lower()
    return any(map(lowered.__contains__, HINTS)) or ESCAPED_ASCII.search(json_text) is not None


def source_in(holder: Holder) -> str:
    return str(holder.get("source", "")) if "channels" in holder else ""


def source_runs_a_command(holder: Holder) -> bool:
    source = source_in(holder)
    return bool(source) and (holder.get("type") == "command" or source.startswith("pipe:"))


def has_unsafe_name(holder: Holder) -> bool:
    source = source_in(holder)
    return source.lower().endswith(SPHERE_SUFFIXES) and SHELL_MARKS.search(source) is not None


def storage_runs_a_command(holder: Holder) -> bool:
    places = [str(holder.get(key)) for key in ("storage_path", "storage_key")]
    if holder.get("storage_type") == "kaldiio":  # Any line of a script file may be a command.
        return any("|" in place or place.endswith(".scp") for place in places)
    return "storage_type" in holder and any(place.startswith("pipe:") for place in places)


def runs_a_command(holder: Holder) -> bool:
    return source_runs_a_command(holder) or storage_runs_a_command(holder)


def rewritten(value: Any, change: Callable[[Holder], Holder]) -> Any:
    """Returns a copy in which every mapping has gone through `change`, also those inside our links."""
    if isinstance(value, list):
        return [rewritten(member, change) for member in value]
    if not isinstance(value, dict):
        return value
    copy = {key: rewritten(member, change) for key, member in value.items()}
    for key, prefixes in ("source", (f"{LINK}cut/", f"{LINK}field/")), ("storage_key", ("field/",)):
        if isinstance(link := copy.get(key), str) and link.startswith(prefixes):
            copy[key] = rewritten_link(link, change)
    return change(copy)


def rewritten_link(link: str, change: Callable[[Holder], Holder]) -> str:
    """Applies `change` to the cut whose JSON ends a link."""
    text = link.removeprefix(LINK).split("/", 2)[-1]
    try:
        inner = json.loads(text)
    except ValueError:
        return link
    changed = rewritten(inner, change)
    return link if changed == inner else link.removesuffix(text) + cuts.dumps(changed).decode()


def checked(cut: cuts.Cut, allows_commands: bool) -> cuts.Cut:
    """Returns a cut that is safe to publish, or raises `Refused`."""

    def check(holder: Holder) -> Holder:
        if WITHHELD in (holder.get("source"), holder.get("storage_key")):
            refuse_withheld()
        if runs_a_command(holder) and not allows_commands:
            raise Refused("it loads something through a shell command: pass --allow-commands if you trust it")
        return without_pickle(holder)

    return rewritten(cut, check)


def without_pickle(holder: Holder) -> Holder:
    """Converts an array that Lhotse has pickled to NumPy's own format."""
    key = holder.get("storage_key")
    if holder.get("storage_type") != arrays.STORAGE_TYPE or not str(key).startswith(
        f"bytes/{arrays.PICKLED}/"
    ):
        return holder
    try:
        array = arrays.from_pickle(base64.b64decode(str(key).split("/", 2)[2]))
    except ValueError as error:
        raise Refused(f"one of its arrays is a pickle, and {error}") from None
    return holder | arrays.array_in_bytes(arrays.as_npy(array), "memory_npy")


def has_commands(cut: cuts.Cut) -> bool:
    return without_commands(cut) != cut


def without_commands(cut: cuts.Cut) -> cuts.Cut:
    """Returns a cut that loads all that it can without a shell command, and raises an error for the rest."""

    def withhold(holder: Holder) -> Holder:
        if source_runs_a_command(holder) or has_unsafe_name(holder):
            holder = holder | {"type": "url", "source": WITHHELD}
        return holder | arrays.stored_as(WITHHELD) if storage_runs_a_command(holder) else holder

    return rewritten(cut, withhold)
