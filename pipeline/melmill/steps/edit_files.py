"""The files of corrections: those that people give, the one that the report writes, and a version's own."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from melmill.common.cuts import Cut, common_supervision
from melmill.common.documents import broken, lines_of
from melmill.common.spreadsheets import protected, unprotected
from melmill.common.storage import StoragePath
from melmill.common.transcripts import transcript
from melmill.common.words import valid_unicode

FIELDS = ("text", "speaker", "language", "drop")
COLUMNS = ("id", *FIELDS, "same_as")
STORED = pa.schema(dict.fromkeys(COLUMNS, pa.string()))
# This column of the report's file has a hash of each value as it was written. Its name has the whole file's.
SHOWN = "as_shown"
TRUTHS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}

Values = dict[str, str]  # The keys are some of the `FIELDS`.


class Corrections(NamedTuple):
    of_cuts: dict[str, Values]
    speakers: dict[str, str]  # Each of these speakers is the same as another, or has a new name.

    def to_table(self) -> pa.Table:
        rows = [{"id": cut_id} | values for cut_id, values in sorted(self.of_cuts.items())]
        rows += [{"speaker": old, "same_as": new} for old, new in sorted(self.speakers.items())]
        return pa.Table.from_pylist(rows, STORED)

    @staticmethod
    def from_table(table: pa.Table) -> "Corrections":
        rows = table.select(COLUMNS).cast(STORED).to_pylist()
        of_cuts = {row["id"]: {name: row[name] for name in FIELDS if row[name]} for row in rows if row["id"]}
        return Corrections(of_cuts, {row["speaker"]: row["same_as"] for row in rows if row["same_as"]})


def values_of(cut: Cut) -> Values:
    common = common_supervision(cut)
    own = {name: valid_unicode(str(common.get(name) or "")) for name in ("speaker", "language")}
    return {"text": transcript(cut), **own}


def is_same(first: str, second: str) -> bool:
    return first.split() == second.split()


def short_hash(text: str) -> str:
    return xxhash.xxh32_hexdigest(" ".join(text.split()).encode(errors="replace"))


def read_corrections(place: StoragePath) -> Corrections:
    found = Corrections({}, {})
    is_json = place.name.lower().endswith((".jsonl", ".json"))
    for line, row in (json_rows if is_json else csv_rows)(place, lines_of(place)):
        cut_id, same_as = row.get("id"), row.get("same_as")
        shown = dict(zip(FIELDS, row.get(SHOWN, "").split("_")[1:]))
        values = {
            name: row[name] for name in FIELDS if name in row and short_hash(row[name]) != shown.get(name)
        }
        if "drop" in values:
            if values["drop"].lower() not in TRUTHS:
                raise broken(place, line, f"drop takes yes or no, not {values['drop'][:40]!r}")
            values["drop"] = TRUTHS[values["drop"].lower()]
        if same_as and not cut_id and values.keys() == {"speaker"}:
            if found.speakers.setdefault(values["speaker"], same_as) != same_as:
                raise broken(place, line, "an earlier row gives this speaker another name")
        elif same_as or (values and not cut_id):
            raise broken(place, line, "a row has either an id, or only a speaker and same_as")
        elif values and cut_id:
            earlier = found.of_cuts.setdefault(cut_id, {})
            if any(earlier.setdefault(name, value) != value for name, value in values.items()):
                raise broken(place, line, f"an earlier row corrects {cut_id[:100]!r} in another way")
    return found


def filled_cells(row: Iterable[tuple[str, str]]) -> Values:
    cells = {column_name(name): valid_unicode(value).strip() for name, value in row}
    return {name: value for name, value in cells.items() if value}


def column_name(name: str) -> str:
    name = name.strip().lower().replace(" ", "_")
    return SHOWN if name.startswith(SHOWN) else name


def require_columns(place: StoragePath, line: int, names: list[str]) -> None:
    """A column of notes is welcome, if its name says so. Any other might be a misspelled correction."""
    for name in filter(None, map(column_name, names)):
        if name not in (*COLUMNS, SHOWN) and not name.startswith(("note", "comment")):
            raise broken(place, line, f"the columns are {', '.join(COLUMNS)} and note, and not {name[:40]!r}")


def json_rows(place: StoragePath, lines: list[str]) -> Iterator[tuple[int, Values]]:
    for number, line in enumerate(lines, 1):
        try:
            row: Any = json.loads(line.strip() or "{}")
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict) or any(isinstance(value, list | dict) for value in row.values()):
            raise broken(place, number, "expected a JSON object of texts")
        require_columns(place, number, list(row))
        yield number, filled_cells((name, str(value)) for name, value in row.items() if value is not None)


def csv_rows(place: StoragePath, lines: list[str]) -> Iterator[tuple[int, Values]]:
    skipped = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("sep=")), 0)
    reader = csv.reader(
        (f"{line}\n" for line in lines[skipped:]),
        delimiter=max(",;\t|", key=lines[skipped].count),
        strict=True,
    )
    try:
        names = next(reader, [])
        require_columns(place, skipped + 1, names)
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])):
                raise csv.Error("the row has more cells than the header; quote a text that has the separator")
            yield skipped + reader.line_num, filled_cells(zip(names, map(unprotected, cells)))
    except csv.Error as error:
        raise broken(place, skipped + reader.line_num, str(error)) from None


def blank_corrections(shown: Mapping[str, Values]) -> bytes:
    """Returns a CSV file with some cuts' present values.

    A cell that is left as it is never counts as an edit.
    """
    writer = csv.writer(body := io.StringIO())
    for cut_id, values in shown.items():
        cells = [values.get(name, "") for name in FIELDS]
        writer.writerow([*map(protected, [cut_id, *cells]), "", "_".join(["h", *map(short_hash, cells)])])
    return with_header(body.getvalue())


def with_header(body: str) -> bytes:
    header = ",".join([*COLUMNS, f"{SHOWN}_{xxhash.xxh3_64_hexdigest(body.encode(errors='replace'))}"])
    return f"{header}\r\n{body}".encode("utf-8-sig", "replace")


def is_unchanged(content: bytes) -> bool:
    """Returns whether a file is still as the report wrote it."""
    return content == with_header(content.partition(b"\r\n")[2].decode(errors="replace"))
