"""The page about a dataset, and the page about one cut."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from melmill.commands.report_pages import pictures
from melmill.commands.report_pages.markup import Html, clipped, page, section, table, tag
from melmill.commands.status import RUNS_SHOWN, rejects_by_reason
from melmill.commands.summary import remedy
from melmill.dataset import cmvn
from melmill.dataset.folder import Folder
from melmill.dataset.index import Index, read_frames
from melmill.dataset.schema import AUDIO_STATS
from melmill.errors import Damaged, Refused
from melmill.words import amount, clock, counted, in_hours

SHOWN, EXAMPLES = 4, 3
THUMBNAIL_FRAMES = 3000
STAGES = ("read", "decode", "kernel", "write")
QUIET_DECIBELS, SILENT_SHARE, CLIPPED_SHARE, NARROW_SHARE = -60, 0.5, 0.001, 0.6


class Cuts:
    """The published cuts, with their audio_stats."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.index = (
            folder,
            Index.load(folder.place, "id", "id_hash", "text", "duration", *AUDIO_STATS),
        )
        self.header, starts, columns = self.index.header, self.index.bounds[:-1], self.index.table
        self.durations = columns["duration"].to_numpy()[starts]
        frames, own = (
            self.index.numbers["num_frames"].astype(float),
            {name: columns[name].to_numpy() for name in AUDIO_STATS},
        )

        def mean(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values * frames, starts) / np.add.reduceat(frames, starts)

        self.peak, self.bandwidth = (np.maximum.reduceat(own[name], starts) for name in ("peak", "bandwidth"))
        self.clipped, self.silence = mean(own["clipped"]), mean(own["silence"])
        self.decibels = 10 * np.log10(np.maximum(1e-12, mean(own["rms"].astype(float) ** 2)))
        try:
            sums = cmvn.from_kaldi_form((folder.place / "cmvn.txt").read())
        except (FileNotFoundError, ValueError, IndexError) as error:
            raise Damaged(f"cannot read {folder.place / 'cmvn.txt'}. `melmill run` rebuilds it.") from error
        self.mean, self.deviation = cmvn.mean_and_deviation(*sums)

    def picture(self, cut: int, width: int, frames: int | None = None) -> Html:
        """All pictures share one scale, so a quiet cut looks dark. Long cuts are pooled row by row."""
        layout, addresses = self.header.layout, self.index.addresses(cut)[: 1 if frames else None]
        frames = frames and min(frames, addresses[0].frames)
        stride = max(1, (frames or sum(address.frames for address in addresses)) // width)
        rows = (read_frames(self.folder.place, layout, [address], 0, frames) for address in addresses)
        pooled = np.concatenate([np.maximum.reduceat(row, np.arange(0, len(row), stride)) for row in rows])
        low, high = (self.mean - 2 * self.deviation).min(), (self.mean + 2.5 * self.deviation).max()
        return pictures.spectrogram(pooled, low, high, width)

    def audio_stats(self, cut: int) -> str:
        text = f"{self.durations[cut]:,.1f} s, {self.decibels[cut]:.0f} dB, peak {self.peak[cut]:.2f}, "
        text += f"{self.clipped[cut]:.1%} clipped, {self.silence[cut]:.0%} zeros"
        return text + (
            "" if np.isnan(self.bandwidth[cut]) else f", up to {self.bandwidth[cut] / 1000:.1f} kHz"
        )

    def suspects(self) -> Iterator[tuple[str, np.ndarray]]:
        """For each kind, its cuts, worst first."""
        silent = (self.decibels < QUIET_DECIBELS) | (self.silence > SILENT_SHARE)
        known = self.bandwidth[~np.isnan(self.bandwidth)]
        narrow = NARROW_SHARE * max(known.max(initial=0), min(8000, self.header.sampling_rate / 2))
        kinds = {
            f"Silent: below {QUIET_DECIBELS} dB, or mostly zeros": (silent, self.decibels),
            f"Clipped: over {CLIPPED_SHARE:.1%} of the samples": (
                self.clipped > CLIPPED_SHARE,
                -self.clipped,
            ),
            f"Band-limited: little above {narrow / 1000:.1f} kHz": (
                ~silent & (self.bandwidth < narrow),
                self.bandwidth,
            ),
        }
        for title, (found, rank) in list(kinds.items())[: 3 if len(known) else 2]:
            yield title, np.flatnonzero(found)[np.argsort(rank[found], kind="stable")]

    def figure(self, cut: int) -> Html:
        name, text = (
            tag("b", clipped(self.index.value("id", cut), 80)),
            clipped(self.index.value("text", cut), 80),
        )
        caption = tag("figcaption", tag("p", name), tag("p", self.audio_stats(cut)), tag("p", text))
        return tag("figure", self.picture(cut, 300, THUMBNAIL_FRAMES), caption)


def dataset_page(folder: Folder) -> str:
    cuts, info = Cuts(folder), folder.info() or {}
    totals, header = info["totals"], cuts.header
    tiles = {
        "of audio": in_hours(totals["audio_hours"]),
        "cuts": f"{totals['cuts']:,}",
        "rejected": f"{totals['rejected']:,}",
        f"in {counted(totals['shards'], 'shard')}": amount(totals["bytes"]),
        "superseded": amount(totals["superseded_bytes"]),
    }
    often = f"every {1000 * header.frame_shift:g} ms" if header.frame_shift else "one for each cut"
    kind = f"{header.features['type']}, {header.num_features} wide, {often}"
    parts = [
        tag("p", f"{kind}; {header.sampling_rate:,} Hz; {header.encoding} encoding", class_="faint"),
        tag(
            "div",
            *(tag("div", tag("b", value), tag("span", name)) for name, value in tiles.items()),
            class_="tiles",
        ),
    ]
    if len(cuts.index):
        durations = section("Cuts by duration", pictures.histogram(cuts.durations))
        bins = section("Mean and spread per bin", pictures.spread(cuts.mean, cuts.deviation))
        parts += [tag("div", durations, bins, class_="columns"), section("Suspicious cuts", *galleries(cuts))]
    parts += [
        section("Rejects", rejects(folder)),
        section("Where the time went", *timing(folder.runs(RUNS_SHOWN))),
    ]
    return page(folder.place.name, *parts)


def galleries(cuts: Cuts) -> Iterator[Html]:
    for title, found in cuts.suspects():
        yield tag("h3", f"{title} ({counted(len(found), 'cut')})")
        yield tag("div", *map(cuts.figure, found[:SHOWN]), class_="gallery")


def rejects(folder: Folder) -> Html:
    counts = rejects_by_reason(folder)
    if not counts:
        return tag("p", "None.")
    examples: dict[str, list[Html]] = {reason: [] for reason in counts}
    with (folder.place / "rejects.parquet").random_access() as source:
        for batch in pq.ParquetFile(source).iter_batches(columns=["id", "reason", "message"]):
            reasons = batch["reason"].to_numpy(zero_copy_only=False)
            for reason, shown in examples.items():
                for row in batch.take(np.flatnonzero(reasons == reason)[: EXAMPLES - len(shown)]).to_pylist():
                    shown.append(
                        tag(
                            "p",
                            tag("b", clipped(row["id"], 80)),
                            ": ",
                            clipped(row["message"]),
                            class_="faint",
                        )
                    )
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
    rows = [
        (
            stage,
            f"{seconds[stage]:,.2f} s",
            f"{seconds[stage] / total:.0%}",
            tag("meter", value=f"{seconds[stage] / total:.3f}"),
        )
        for stage in STAGES
    ]
    return [
        tag("p", about + ", ".join(run["backends"]) + "."),
        table(["Stage", "All workers", "Share", ""], rows),
    ]


def cut_page(folder: Folder, cut_id: str) -> str:
    cuts = Cuts(folder)
    if (cut := cuts.index.find(cut_id)) is None:
        raise Refused(f"{folder.place} has no cut {cut_id!r}; if it was rejected, rejects.parquet says why")
    caption = tag("figcaption", f"{cuts.audio_stats(cut)}. Time runs to the right, and bins upwards.")
    picture = tag("figure", cuts.picture(cut, 2000), caption, class_="large")
    return page(cut_id, picture, tag("p", clipped(cuts.index.value("text", cut), 100_000)))
