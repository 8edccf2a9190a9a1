"""Compares stored rows with their audio. A unit for these sinks has each row's stored `ADDRESS`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from melmill.common.errors import REASONS, Damaged
from melmill.compute.worker.extraction import Extraction
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import Precautions, StoreSettings
from melmill.compute.worker.unit_decoder import DecodedRow, ShardAudio
from melmill.dataset import rows
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.rows import Address
from melmill.engine.helper.pulse import Pulse
from melmill.extractors.probe_signal import SPREAD_FACTOR, distance
from melmill.plan.reuse_candidates import MEASURED
from melmill.plan.rows import ADDRESS
from melmill_kernels.spec import as_float

RMS_ROUNDING = 1e-5
FLOAT16_ERROR = 1e-3  # The error is relative to the value.
# Another backend or processor rounds differently, by about as much as noise of this share of the peak does.
ROUNDING_NOISE = 1e-6
# Rounding also flips a token where two are nearly as close, and then those of the later codebooks too.
FLIPPED_SHARE = 0.1
StoredRow = dict[str, Any]


def has_same_samples(decoded: DecodedRow, stored: StoredRow) -> bool:
    if stored["samples_hash"]:
        return decoded.columns["samples_hash"] == stored["samples_hash"]
    # The `audio_hash` is of 16 bits, and the level shows the changes that it misses.
    has_same_level = math.isclose(decoded.columns["rms"], stored["rms"], rel_tol=RMS_ROUNDING)
    return has_same_level and decoded.columns["audio_hash"] == stored["audio_hash"]


def damaged_cuts(receipt: Receipt) -> set[int]:
    return {cut for cut, reject in receipt.rejects.items() if REASONS[reject.reason].lasting}


class Comparer:
    """Computes rows again, and compares their features with the stored ones."""

    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.pulse = pulse
        self.layout = settings.output.header.layout

    @cached_property
    def extraction(self) -> Extraction:
        return Extraction(self.settings, self.pulse)

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        raise NotImplementedError

    def compare(
        self,
        decoded_rows: Iterable[DecodedRow],
        stored: list[StoredRow],
        precautions: Precautions,
        receipt: Receipt,
    ) -> Iterator[tuple[DecodedRow, bool]]:
        """Yields each decoded row, and whether its stored features differ from the fresh ones."""
        one_at_a_time = replace(precautions, one_at_a_time=True)
        for (decoded,), features in self.extraction.compute(decoded_rows, 0, one_at_a_time, receipt):
            if not features.rejects:
                yield decoded, self.differs(decoded, features.values, stored[decoded.row])

    def differs(self, decoded: DecodedRow, fresh: np.ndarray, row: StoredRow) -> bool:
        folder = KEPT if row["in_kept"] else SHARDS
        try:
            values = rows.read_stored(self.settings.output.place, self.layout, Address.of(row), folder)
        except Damaged:
            return False  # That is a fault of its shard, which `verify` reports.
        stored = rows.to_features(values, self.layout)
        if fresh.shape != stored.shape:
            return True
        return self.exceeds_rounding(decoded, fresh, stored) and self.exceeds_chance(decoded, fresh, stored)

    def exceeds_chance(self, decoded: DecodedRow, fresh: np.ndarray, stored: np.ndarray) -> bool:
        """Returns whether the stored values differ by more than a random extractor differs from itself."""
        extractor = self.settings.output.extractor
        if not extractor.may_be_random:
            return True
        again = self.extraction.start([extractor.reseeded(decoded.signal, 1)], 0, decoded.cut)().values
        if again.shape != fresh.shape:
            return False
        return distance(extractor, fresh, stored) > SPREAD_FACTOR * distance(extractor, fresh, again)

    def exceeds_rounding(self, decoded: DecodedRow, fresh: np.ndarray, stored: np.ndarray) -> bool:
        if self.layout.holds_integers:
            flipped_frames = (stored != fresh).sum(axis=0)
            return bool(max(flipped_frames[0], flipped_frames.mean()) > 1 + FLIPPED_SHARE * len(fresh))
        allowed = self.settings.output.extractor.tolerance(fresh)
        if self.layout.holds_steps:
            allowed = allowed + self.layout.step / 2
        elif self.layout.dtype == np.float16:
            allowed = allowed + FLOAT16_ERROR * np.abs(fresh)
        excess = (np.abs(stored - fresh) - allowed).mean(axis=1)
        if (excess <= 0).all():
            return False
        # In bins with almost no energy, rounding alone moves the values far. Find out how far.
        samples = as_float(decoded.signal.samples)
        noise = np.random.default_rng(0).normal(0, ROUNDING_NOISE * np.abs(samples).max(), len(samples))
        noisy = decoded.signal._replace(samples=samples + noise.astype(np.float32))
        shaken = self.extraction.start([noisy], 0, decoded.cut)().values
        return not (excess <= np.abs(shaken - fresh).mean(axis=1)).all()


class Verifier(Comparer):
    """Finds the rows that differ from their audio, for `melmill verify`."""

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        receipt = audio.receipt
        stored = audio.unit.select(["cut", "id", *ADDRESS]).to_pylist()
        wrong = []
        for decoded, differs in self.compare(audio.rows, stored, precautions, receipt):
            receipt.cuts += not (decoded.columns["first_frame"] or decoded.columns["channel_index"])
            if differs:
                wrong.append(stored[decoded.row])
        # A row is wrong too if its audio now turns out to be damaged.
        damaged = damaged_cuts(receipt)
        wrong += [row for row in stored if row["cut"] in damaged]
        receipt.rejects = {cut: reject for cut, reject in receipt.rejects.items() if cut not in damaged}
        receipt.cuts += len(damaged)
        receipt.wrong_rows = [(row["shard"], row["offset"], row["id"]) for row in wrong]
        return receipt


class DefinitionChecker(Comparer):
    """Finds the rows that differ although their samples do not. The extractor must then have changed."""

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        receipt = audio.receipt
        stored = audio.unit.select(["id", *ADDRESS]).to_pylist()
        unchanged = (decoded for decoded in audio.rows if has_same_samples(decoded, stored[decoded.row]))
        for decoded, differs in self.compare(unchanged, stored, precautions, receipt):
            row = stored[decoded.row]
            receipt.cuts += 1
            if differs:
                receipt.wrong_rows.append((row["shard"], row["offset"], row["id"]))
        return receipt


class CandidateChecker(Comparer):
    """Finds the stored rows whose samples are unchanged."""

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        receipt = audio.receipt
        stored = audio.unit.select(["cut", "position", *ADDRESS]).to_pylist()
        for decoded in audio.rows:
            row = stored[decoded.row]
            if not row["audio_hash"]:
                self.check_and_measure(decoded, stored, precautions, receipt)
            elif has_same_samples(decoded, row):
                receipt.same_rows.append(row["position"])
        damaged = damaged_cuts(receipt)
        receipt.measured_rows |= {
            row["position"]: None for row in stored if row["cut"] in damaged and not row["audio_hash"]
        }
        return receipt

    def check_and_measure(
        self, decoded: DecodedRow, stored: list[StoredRow], precautions: Precautions, receipt: Receipt
    ) -> None:
        """Compares the features of a row that has no hash of its samples, and notes its measures."""
        row = stored[decoded.row]
        for _, differs in self.compare([decoded], stored, precautions, receipt):
            if differs:
                receipt.measured_rows[row["position"]] = None
            else:
                receipt.same_rows.append(row["position"])
                receipt.measured_rows[row["position"]] = {
                    name: (row | decoded.columns)[name] for name in MEASURED
                }
