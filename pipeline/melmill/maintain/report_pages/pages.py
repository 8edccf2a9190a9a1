"""The page about a dataset, and the page about one cut."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np

from melmill.common.errors import Damaged, Refused
from melmill.common.storage import StoragePath
from melmill.common.words import amount, clock, counted, in_hours, remedy
from melmill.dataset import cmvn
from melmill.dataset.folder import Folder
from melmill.dataset.frames import read_frames
from melmill.dataset.index import Index, reading_published
from melmill.dataset.rows import Address, by_channel
from melmill.dataset.versions import Version
from melmill.inputs.published import all_cuts, published_cuts
from melmill.maintain.report_pages import pictures
from melmill.maintain.report_pages.labels import Labels, steps_section
from melmill.maintain.report_pages.markup import Html, clipped, page, section, table, tag
from melmill.maintain.report_pages.players import Players
from melmill.maintain.report_pages.speakers import Speakers
from melmill.maintain.report_pages.suspects import Measures
from melmill.maintain.report_pages.timeline import timeline, width_of
from melmill.maintain.status import LISTED_RUNS, rejects_by_reason

PICTURES_PER_KIND = 4
DRAWN_CHANNELS = 8
EXAMPLES = 3
THUMBNAIL_FRAMES = 3000
SAMPLES_PER_FRAME = 200  # A waveform's thumbnail covers about as much time as a spectrogram's.
LONGEST_PLAYED = 1800
STAGES = ("read", "decode", "kernel", "write")


class Cuts:
    """One output of the published cuts, by their numbers."""

    def __init__(self, version: Version, output: StoragePath) -> None:
        self.output = output
        self.folder = folder = Folder(version.files_of(output))
        self.index = Index.load(folder.place, "id", "id_hash", "text", "duration")
        self.header = self.index.header
        self.durations = self.index.table["duration"].to_numpy()[self.index.bounds[:-1]]
        self.measures = Measures(folder.place, self.header.sampling_rate)
        try:
            sums = cmvn.from_kaldi_form((folder.place / "cmvn.txt").read())
        except (FileNotFoundError, ValueError, IndexError) as error:
            raise Damaged(f"cannot read {folder.place / 'cmvn.txt'}. `melmill run` rebuilds it.") from error
        self.mean, self.deviation = cmvn.mean_and_deviation(*sums)

    def picture(self, cut: int, width: int, frames: int | None = None) -> Html:
        """Draws a cut, with its channels one below the other."""
        channels = by_channel(self.index.addresses(cut))[:DRAWN_CHANNELS]
        return Html("".join(self.channel_picture(own, width, frames) for own in channels))

    def channel_picture(self, addresses: Sequence[Address], width: int, frames: int | None) -> Html:
        """All pictures share one scale, so a quiet cut looks dark. A long cut is pooled row by row."""
        addresses = addresses[: 1 if frames else None]
        frames = frames and min(
            frames * (SAMPLES_PER_FRAME if self.header.hop == 1 else 1), addresses[0].frames
        )
        stride = max(1, (frames or sum(address.frames for address in addresses)) // width)
        rows = (read_frames(self.output, self.header.layout, [one], 0, frames) for one in addresses)
        pooled = np.concatenate([np.maximum.reduceat(row, np.arange(0, len(row), stride)) for row in rows])
        if self.header.num_features == 1:
            return pictures.curve(pooled[:, 0], width)
        low = (self.mean - 2 * self.deviation).min()
        high = (self.mean + 2.5 * self.deviation).max()
        return pictures.spectrogram(pooled, low, high, width)

    def in_words(self, is_named: bool) -> str:
        header = self.header
        often = f"every {1000 * header.frame_shift:.3g} ms" if header.frame_shift else "one for each cut"
        kind = f"{header.features['type']}, {header.num_features} wide, {often}"
        text = f"{kind}; {header.sampling_rate:,} Hz; {header.encoding} encoding"
        return f"{header.name}: {text}; {amount(self.folder.totals()['bytes'])}" if is_named else text

    def audio_stats(self, cut: int) -> str:
        return f"{self.durations[cut]:,.1f} s, {self.measures.in_words(cut)}"

    def figure(self, cut: int) -> Html:
        name = tag("b", clipped(self.index.value("id", cut), 80))
        text = clipped(self.index.value("text", cut), 80)
        caption = tag("figcaption", tag("p", name), tag("p", self.audio_stats(cut)), tag("p", text))
        return tag("figure", self.picture(cut, 300, THUMBNAIL_FRAMES), caption)


def dataset_page(
    version: Version, outputs: list[Cuts], labels: Labels, list_name: str, sound: list[Html]
) -> str:
    """Returns the HTML about a dataset. Its pictures show the first of the `outputs`.

    `list_name` names the file beside it that has all the suspicious cuts. The sections with `sound` stand in
    for those about the labels.
    """
    cuts = outputs[0]
    folder = Folder(version.find_files())
    totals = folder.totals()
    totals |= {
        key: sum(one.folder.totals()[key] for one in outputs)
        for key in ("shards", "bytes", "superseded_bytes")
    }
    tiles = {
        "of audio": in_hours(totals["audio_hours"]),
        f"cuts in version {version.number}": f"{totals['cuts']:,}",
        "rejected": f"{totals['rejected']:,}",
        f"in {counted(totals['shards'], 'shard')}": amount(totals["bytes"]),
        "superseded": amount(totals["superseded_bytes"]),
    }
    parts = [
        *(tag("p", one.in_words(len(outputs) > 1), class_="faint") for one in outputs),
        tag(
            "div",
            *(tag("div", tag("b", value), tag("span", name)) for name, value in tiles.items()),
            class_="tiles",
        ),
    ]
    parts += sound
    if len(cuts.index):
        durations = section("Cuts by duration", pictures.histogram(cuts.durations))
        bins = section("Mean and spread per bin", pictures.spread(cuts.mean, cuts.deviation))
        parts += [
            tag("div", durations, bins, class_="columns"),
            section("Suspicious cuts", *galleries(cuts, list_name)),
        ]
    parts += [
        *splits_section(version),
        *Speakers(all_cuts(version)).sections(),
        *steps_section(labels.info),
        *labels.authors(),
        *([] if sound else labels.sections()),
        section("Rejects", rejects(folder)),
        section("Where the time went", *timing(Folder(version.dataset).runs(LISTED_RUNS))),
    ]
    return page(version.dataset.name, *parts)


def splits_section(version: Version) -> Iterator[Html]:
    if rows := [(name, f"{own['cuts']:,}", in_hours(own["hours"])) for name, own in version.splits.items()]:
        yield section("Splits", table(["Split", "Cuts", "Audio"], rows))


def galleries(cuts: Cuts, list_name: str) -> Iterator[Html]:
    yield tag("p", "The worst of each kind. ", tag("a", "The full list", href=f"./{quote(list_name)}"), ".")
    for kind, rule, found in cuts.measures.suspects():
        yield tag("h3", f"{kind}: {rule} ({counted(len(found), 'cut')})")
        yield tag("div", *map(cuts.figure, found[:PICTURES_PER_KIND]), class_="gallery")


def rejects(folder: Folder) -> Html:
    counts = rejects_by_reason(folder)
    if not counts:
        return tag("p", "None.")
    examples: dict[str, list[Html]] = {reason: [] for reason in counts}
    with reading_published(folder.place / "rejects.parquet") as file:
        for batch in file.iter_batches(columns=["id", "reason", "message"]):
            reasons = batch["reason"].to_numpy(zero_copy_only=False)
            for reason, listed in examples.items():
                found = np.flatnonzero(reasons == reason)[: EXAMPLES - len(listed)]
                for row in batch.take(found).to_pylist():
                    name = tag("b", clipped(row["id"], 80))
                    listed.append(tag("p", name, ": ", clipped(row["message"]), class_="faint"))
    rows = [
        (reason, f"{count:,}", remedy(reason), tag("div", *examples[reason]))
        for reason, count in counts.items()
    ]
    return table(["Reason", "Cuts", "What to do", "For example"], rows)


def timing(runs: list[dict[str, Any]]) -> list[Html]:
    run = next((run for run in reversed(runs) if run.get("stage_seconds")), None)
    if run is None:
        return [tag("p", "No recent run computed anything.")]
    seconds = Counter(run["stage_seconds"])
    total = sum(seconds.values())
    about = f"Run {run['run']} computed {in_hours(run['computed_hours'])} in {clock(run['seconds'])}, on "
    rows = []
    for stage in STAGES:
        share = seconds[stage] / total
        rows.append((stage, f"{seconds[stage]:,.2f} s", f"{share:.0%}", tag("meter", value=f"{share:.3f}")))
    return [
        tag("p", about + ", ".join(run["backends"]) + "."),
        table(["Stage", "All workers", "Share", ""], rows),
    ]


def cut_page(version: Version, outputs: list[Cuts], cut_id: str, players: Players | None) -> str:
    cuts = outputs[0]
    if (number := cuts.index.find(cut_id)) is None:
        raise Refused(
            f"{version.dataset} has no cut {cut_id!r}; if it was rejected, rejects.parquet says why"
        )
    cut = next(published_cuts(version, np.array([number]))).cut
    caption = tag("figcaption", f"{cuts.audio_stats(number)}. Time runs to the right, and bins upwards.")
    picture = tag(
        "figure", timeline(cut, cuts.picture(number, max(2000, width_of(cut) // 2))), caption, class_="large"
    )
    others = [
        tag("figure", one.picture(number, 2000), tag("figcaption", one.header.name), class_="large")
        for one in outputs[1:]
    ]
    player = players.of(cut, LONGEST_PLAYED) if players else ""
    return page(
        cut_id, player, picture, *others, tag("p", clipped(cuts.index.value("text", number), 100_000))
    )
