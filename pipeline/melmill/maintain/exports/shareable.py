"""Says what of a cut leaves in an export. Every format gets its cuts through `shareable`.

An export is for other people. So it has no text that a step has removed, and with its audio no path of the
machine that made it.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from melmill.common import cuts
from melmill.common.arrays import is_array
from melmill.common.channels import channel_values
from melmill.common.cuts import Cut
from melmill.common.origins import SOURCE, SOURCE_CUT, Origin, corpus_cut, origin_of
from melmill.common.secret_urls import is_transcript_field
from melmill.common.sources import IN_A_FILE, Source
from melmill.common.transcripts import Supervision, is_inside, part_inside
from melmill.common.words import folded
from melmill.dataset.schema import hash_id
from melmill.maintain.exports.base import ExportJob
from melmill.steps.replaced_words import (
    ORIGINAL_TEXT,
    has_lost_words,
    original_text,
    without_replaced_words,
)

ABSOLUTE_PATH = re.compile(r"(/|~/|file://|[A-Za-z]:[\\/])[^\n]*[\\/][^\n]*")


def shareable(job: ExportJob, cut: Cut, carries_audio: bool) -> Cut:
    if not job.keeps_original_text:
        cut = without_removed_text(job, cut)
    if carries_audio:
        cut = without_paths(with_origin(cut))
    custom = {name: value for name, value in (cut.get("custom") or {}).items() if name != SOURCE_CUT}
    return cut | {"custom": custom} if "custom" in cut else cut


def without_removed_text(job: ExportJob, cut: Cut) -> Cut:
    supervisions = cut.get("supervisions") or []
    # Some of the text of a supervision that reaches out of its cut may be that of a filtered cut.
    is_clipped = [job.has_filtered_cuts and not is_inside(cut, one) for one in supervisions]
    has_lost_text = any(is_clipped) or any(map(has_lost_words, supervisions))
    # A model's transcript is the same as the text that it gave the cut.
    edits = {original_text(one): one.get("text") for one, out in zip(supervisions, is_clipped) if not out}

    def cleaned(custom: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Other transcripts may spell a removed word in any way, so they go if the text has lost one."""
        for name, value in custom.items():
            if is_transcript_field(name) and name in channel_values(cut):
                yield name, [one and shared_text(str(one)) for one in value]
            elif not (is_transcript_field(name) and isinstance(value, str)):
                yield name, value
            elif (text := shared_text(value)) is not None:
                yield name, text

    def shared_text(text: str) -> str | None:
        return edits.get(text) or None if has_lost_text else with_replacements(job, text, cut["id"])

    def shared(supervision: Supervision, is_out: bool) -> Supervision:
        supervision = without_replaced_words(supervision)
        supervision = part_inside(cut, supervision) if is_out else dict(supervision)
        custom = {
            name: one
            for name, one in (supervision.pop("custom", None) or {}).items()
            if name != ORIGINAL_TEXT
        }
        return supervision | {"custom": dict(cleaned(custom))} if custom else supervision

    cut = cut | {"supervisions": list(map(shared, supervisions, is_clipped))}
    return cut | {"custom": dict(cleaned(cut["custom"]))} if cut.get("custom") else cut


def with_replacements(job: ExportJob, text: str, cut_id: str) -> str:
    """Applies the dataset's text steps to another transcript, if they replace anything in it."""
    changed = text
    for step in job.text_steps:
        changed = step.changed(changed, cut_id)
    return text if folded(changed) == folded(text) else changed


def with_origin(cut: Cut) -> Cut:
    """Adds the fields of `Origin`. A corpus's own fields of those names get the prefix `custom_`."""
    if not (origin := origin_of(cut)):
        return cut
    custom = {
        f"custom_{name}" if name in Origin._fields else name: value
        for name, value in (cut.get("custom") or {}).items()
    }
    return cut | {"custom": custom | origin._asdict()}


def without_paths(cut: Cut) -> Cut:
    """Shortens the ids that were made from absolute paths, and the fields that are such paths."""
    folders = folders_without_slash(cut)
    source = f"{cuts.custom_field(cut, SOURCE)}/"  # `--source` puts this before the ids.

    def shortened(value: Any, name: Any = None) -> Any:
        if isinstance(value, list):
            return [shortened(member, name) for member in value]
        if is_array(value) or name in ("sources", "transforms", "alignment", "storage_path", "storage_key"):
            return value  # The formats replace these, or need them to load the audio.
        if isinstance(value, dict):
            return {key: shortened(member, key) for key, member in value.items()}
        if not isinstance(value, str) or is_transcript_field(name):
            return value
        prefix = source if value.startswith(source) else ""
        rest = value.removeprefix(prefix)
        is_path = ABSOLUTE_PATH.fullmatch(rest) or rest.startswith(folders)
        return prefix + short_name(rest) if is_path else value

    return shortened(cut)


def folders_without_slash(cut: Cut) -> tuple[str, ...]:
    """Returns a cut's audio folders without the first slash, as a NeMo manifest's ids have them."""
    sources = (Source.parse(one) for found in cuts.recordings_in(corpus_cut(cut)) for one in found["sources"])
    folders = (posixpath.dirname(one.target) for one in sources if one.kind in IN_A_FILE)
    return tuple(f"{folder[1:]}/" for folder in folders if ABSOLUTE_PATH.fullmatch(folder))


def short_name(path: str) -> str:
    """Returns a path's last name behind a hash of its folder, which keeps the names in two folders apart."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return f"{hash_id(folder) >> 16:012x}-{name}"
