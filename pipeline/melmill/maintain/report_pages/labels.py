"""The parts of the report about steps and labels, by which people choose thresholds."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from melmill.common.spreadsheets import as_text
from melmill.common.tables import beside, column, is_set
from melmill.common.words import counted, in_hours, left_out_lines
from melmill.dataset.folder import Folder
from melmill.dataset.index import reading_published
from melmill.dataset.schema import LABEL
from melmill.maintain.report_pages import pictures
from melmill.maintain.report_pages.markup import Html, clipped, section, table, tag
from melmill.maintain.report_pages.survey import thresholds_in

EXAMPLES = 4  # This many are shown on each side of a threshold.


def steps_section(info: dict[str, Any]) -> Iterator[Html]:
    if not (steps := info.get("steps")):
        return
    rows = [("the inputs", in_hours(info["input_hours"]), "")] if info.get("input_hours") else []
    for step in steps:
        options = [f"{key}: {value}" for key, value in step["options"].items() if value not in (None, "", [])]
        rows.append((step["name"], in_hours(step["kept_hours"]), clipped(", ".join(options))))
    losses = (tag("p", f"The steps {line}.") for line in left_out_lines(info.get("left_out") or {}))
    yield section("What each step kept", table(["Step", "Kept", "Options"], rows), *losses)


class Labels:
    """The labels of the published cuts, and of those that a step has dropped."""

    def __init__(self, folder: Folder) -> None:
        self.info = folder.info() or {}
        self.types = self.info.get("label_types") or {}
        if not self.types:
            return
        with reading_published(folder.place / "labels.parquet") as file:
            self.published = file.read()
        with reading_published(folder.place / "filtered.parquet") as file:
            filtered = file.read(["id", "text", "step", LABEL])
        dropped = beside(
            pa.Table.from_struct_array(filtered[LABEL].combine_chunks()), filtered.select(["id", "text"])
        )
        tables = [
            self.published.drop_columns("duration"),
            dropped.append_column("dropped by", filtered["step"]),
        ]
        self.cuts = pa.concat_tables(tables, promote_options="default")

    def thresholds(self, name: str) -> list[float]:
        return sorted({float(one.values[0]) for one in thresholds_in(self.info).get(name, ())})

    def numbers(self) -> Iterator[tuple[str, pa.Table]]:
        """Yields each numeric label, with the cuts that have it in the order of its values."""
        for name in (name for name, kind in self.types.items() if kind == "number"):
            if len(cuts := self.cuts.filter(is_set(self.cuts, name)).sort_by(name)):
                yield name, cuts

    def examples(self, name: str, cuts: pa.Table) -> list[dict[str, Any]]:
        """Returns the cuts next to each threshold, or without one the lowest and the highest."""
        places = column(cuts, name).searchsorted(self.thresholds(name)).tolist() or [0, len(cuts)]
        rows = {row for at in places for row in range(max(0, at - EXAMPLES), min(len(cuts), at + EXAMPLES))}
        return cuts.take(sorted(rows)).to_pylist()

    def authors(self) -> Iterator[Html]:
        for name in (name for name in self.types if name.endswith("text_model")):
            models = Counter(self.published[name].drop_null().to_pylist())
            total = counted(len(self.published), "transcript")
            lines = [f"The model {model} wrote {count:,} of the {total}." for model, count in models.items()]
            yield section(
                "Who wrote the transcripts", *(tag("p", line) for line in lines or ["No model wrote any."])
            )

    def sections(self) -> Iterator[Html]:
        for name, cuts in self.numbers():
            thresholds = self.thresholds(name)
            rows = [
                (
                    f"{cut[name]:.3g}",
                    cut["dropped by"] or "published",
                    clipped(cut["id"], 80),
                    self.text_of(cut),
                )
                for cut in self.examples(name, cuts)
            ]
            chart = pictures.distribution(name, column(cuts, name), thresholds)
            note = f"The threshold is {' and '.join(f'{one:g}' for one in thresholds)}." if thresholds else ""
            about = tag(
                "p",
                f"{counted(len(cuts), 'cut')} have this label, dropped ones included. {note}",
                class_="faint",
            )
            examples = table([name, "Outcome", "Cut", "Text"], rows)
            yield section(f"Label: {name}", about, tag("div", chart, examples, class_="columns"))

    def text_of(self, cut: dict[str, Any]) -> Html:
        model = next((cut[name] for name in self.types if name.endswith("text_model") and cut[name]), None)
        return tag(
            "span",
            clipped(cut["text"] or "", 160),
            tag("span", f" (by {model})" if model else "", class_="faint"),
        )

    def as_csv(self) -> bytes:
        """Returns the labels of every cut, published or dropped."""
        writer = csv.writer(text := io.StringIO())
        channel = {"channel"} & set(self.cuts.column_names)
        writer.writerow(names := ["id", *channel, "dropped by", "text", *self.types])
        for batch in self.cuts.select(names).to_batches(10_000):
            writer.writerows(map(as_text, cut.values()) for cut in batch.to_pylist())
        return text.getvalue().encode("utf-8-sig")
