"""The published cuts with the measures of their audio, and those among them that look wrong."""

import csv
import io
from typing import NamedTuple

import numpy as np

from melmill.common.spreadsheets import as_text
from melmill.common.storage import StoragePath
from melmill.common.tables import column
from melmill.dataset import measures
from melmill.dataset.index import read_index
from melmill.dataset.measures import MEASURES
from melmill.dataset.schema import begins_cut

QUIET_DECIBELS = -60
SILENT_SHARE = 0.8
CLIPPED_SHARE = 0.001
NARROW_SHARE = 0.6


class Suspects(NamedTuple):
    kind: str
    rule: str
    cuts: np.ndarray  # The worst cut comes first.


class Measures:
    """The measures of the published cuts, by the cuts' numbers."""

    def __init__(self, dataset: StoragePath, rate: int) -> None:
        rows = read_index(dataset, ["id", *measures.ROW_COLUMNS])[1]
        self.ids = rows["id"].filter(begins_cut(rows))
        of_cuts = measures.of_loudest_channels(rows)
        self.values = {name: column(of_cuts, name) for name in MEASURES}
        self.rate = rate

    def in_words(self, cut: int) -> str:
        level, peak, clipping, silence, bandwidth = (self.values[name][cut] for name in MEASURES)
        text = f"{level:.0f} dB, peak {peak:.2f}, {clipping:.1%} clipped, {silence:.0%} silent"
        return text if np.isnan(bandwidth) else f"{text}, up to {bandwidth / 1000:.1f} kHz"

    def suspects(self) -> list[Suspects]:
        level, _, clipping, silence, bandwidth = self.values.values()
        is_silent = (level < QUIET_DECIBELS) | (silence > SILENT_SHARE)
        found = [
            worst("Silent", f"below {QUIET_DECIBELS} dB, or mostly silence", is_silent, level),
            worst("Clipped", f"over {CLIPPED_SHARE:.1%} of the samples", clipping > CLIPPED_SHARE, -clipping),
        ]
        if not np.isnan(bandwidth).all():
            narrow = NARROW_SHARE * max(np.nanmax(bandwidth), min(8000, self.rate / 2))
            is_narrow = ~is_silent & (bandwidth < narrow)
            found.append(worst("Band-limited", f"little above {narrow / 1000:.1f} kHz", is_narrow, bandwidth))
        return found

    def as_csv(self) -> bytes:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["id", "kind", *MEASURES])
        for kind, _, cuts in self.suspects():
            for cut, cut_id in zip(cuts, self.ids.take(cuts).to_pylist()):
                numbers = [f"{values[cut]:.4g}" for values in self.values.values()]
                writer.writerow([as_text(cut_id), kind.lower(), *numbers])
        return text.getvalue().encode("utf-8-sig")


def worst(kind: str, rule: str, is_found: np.ndarray, rank: np.ndarray) -> Suspects:
    return Suspects(kind, rule, np.flatnonzero(is_found)[np.argsort(rank[is_found], kind="stable")])
