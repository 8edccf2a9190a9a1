"""Compares stored rows with their audio. A unit for these sinks has each row's stored `ADDRESS`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from melmill.dataset import rows
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.rows import Address
from melmill.dataset.schema import ADDRESS_NUMBERS
from melmill.errors import REASONS, Damaged
from melmill.extractors.probe_signal import SPREAD_FACTOR, distance
from melmill.helper_process.pulse import Pulse
from melmill.planning.lookalikes import MEASURES
from melmill.planning.stored import ADDRESS
from melmill.workers.extraction import Extraction
from melmill.workers.receipts import Receipt
from melmill.workers.settings import Precautions, StoreSettings
from melmill.workers.unit_decoder import Piece, Portion
from melmill_kernels.spec import as_float

FLOAT16_ERROR = 1e-3  # relative
# Another backend or processor rounds differently, by about as much as noise of this share of the peak does.
ROUNDING_NOISE = 1e-6
# It also flips a token where two are nearly as close, and with that, those of the later codebooks.
FLIPPED_SHARE = 0.1


RMS_ROUNDING = 1e-5  # relative

StoredRow = dict[str, Any]


def has_same_samples(piece: Piece, stored: StoredRow) -> bool:
    if stored["samples_hash"]:
        return piece.columns["samples_hash"] == stored["samples_hash"]
    # Melmill 0.2 hashed the samples only as 16 bits. Their level shows what that misses.
    has_same_level = math.isclose(piece.columns["rms"], stored["rms"], rel_tol=RMS_ROUNDING)
    return has_same_level and piece.columns["audio_hash"] == stored["audio_hash"]


def damaged_cuts(receipt: Receipt) -> set[int]:
    return {cut for cut, reject in receipt.rejects.items() if REASONS[reject.reason].lasting}


class Comparer:
    """Computes rows again, and compares their features with the stored ones."""

    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.pulse = pulse
        self.layout = settings.header.layout

    @cached_property
    def extraction(self) -> Extraction:
        return Extraction(self.settings, self.pulse)

    def compare(
        self, pieces: Iterable[Piece], stored: list[StoredRow], precautions: Precautions, receipt: Receipt
    ) -> Iterator[tuple[Piece, bool]]:
        """Yields each piece, and whether its stored features differ from the fresh ones."""
        one_at_a_time = replace(precautions, one_at_a_time=True)
        for (piece,), features in self.extraction.compute(pieces, 0, one_at_a_time, receipt):
            if not features.rejects:
                yield piece, self.differs(piece, features.values, stored[piece.row])

    def differs(self, piece: Piece, fresh: np.ndarray, row: StoredRow) -> bool:
        address = Address(row["shard"], *(row[name] for name in ADDRESS_NUMBERS))
        try:
            values = rows.read_stored(
                self.settings.dataset, self.layout, address, KEPT if row["in_kept"] else SHARDS
            )
        except Damaged:
            return False  # That is a fault of its shard, which `verify` reports.
        stored = rows.to_features(values, self.layout)
        if fresh.shape != stored.shape:
            return True
        return self.exceeds_rounding(piece, fresh, stored) and self.exceeds_chance(piece, fresh, stored)

    def exceeds_chance(self, piece: Piece, fresh: np.ndarray, stored: np.ndarray) -> bool:
        """An extractor that is random on purpose differs from itself too."""
        extractor = self.settings.extractor
        if not extractor.may_be_random:
            return True
        again = self.extraction.start([extractor.reseeded(piece.signal, 1)], 0, piece.cut)().values
        if again.shape != fresh.shape:
            return False
        return distance(extractor, fresh, stored) > SPREAD_FACTOR * distance(extractor, fresh, again)

    def exceeds_rounding(self, piece: Piece, fresh: np.ndarray, stored: np.ndarray) -> bool:
        if self.layout.holds_integers:
            flipped_frames = (stored != fresh).sum(axis=0)
            return bool(max(flipped_frames[0], flipped_frames.mean()) > 1 + FLIPPED_SHARE * len(fresh))
        allowed = self.settings.extractor.tolerance(fresh)
        if self.layout.encoding == "compact":
            allowed = allowed + self.layout.step / 2
        elif self.layout.encoding == "float16":
            allowed = allowed + FLOAT16_ERROR * np.abs(fresh)
        excess = (np.abs(stored - fresh) - allowed).mean(axis=1)
        if (excess <= 0).all():
            return False
        # In bins with almost no energy, rounding alone moves the values far. Find out how far.
        samples = as_float(piece.signal.samples)
        noise = np.random.default_rng(0).normal(0, ROUNDING_NOISE * np.abs(samples).max(), len(samples))
        noisy = piece.signal._replace(samples=samples + noise.astype(np.float32))
        shaken = self.extraction.start([noisy], 0, piece.cut)().values
        return not (excess <= np.abs(shaken - fresh).mean(axis=1)).all()


class Verifier(Comparer):
    """Finds the rows that differ from their audio, for `melmill verify`."""

    def __call__(self, portion: Portion, precautions: Precautions) -> Receipt:
        receipt = portion.receipt
        stored = portion.unit.select(["cut", "id", *ADDRESS]).to_pylist()
        wrong = []
        for piece, differs in self.compare(portion.pieces, stored, precautions, receipt):
            receipt.cuts += piece.columns["first_frame"] == 0
            if differs:
                wrong.append(stored[piece.row])
        # A row is wrong too if its audio now turns out to be damaged.
        damaged = damaged_cuts(receipt)
        wrong += [row for row in stored if row["cut"] in damaged]
        receipt.rejects = {cut: reject for cut, reject in receipt.rejects.items() if cut not in damaged}
        receipt.cuts += len(damaged)
        receipt.wrong_rows = [(row["shard"], row["offset"], row["id"]) for row in wrong]
        return receipt


class DefinitionChecker(Comparer):
    """Finds the rows that differ although their samples do not. The extractor must then have changed."""

    def __call__(self, portion: Portion, precautions: Precautions) -> Receipt:
        receipt = portion.receipt
        stored = portion.unit.select(["id", *ADDRESS]).to_pylist()
        unchanged = (piece for piece in portion.pieces if has_same_samples(piece, stored[piece.row]))
        for piece, differs in self.compare(unchanged, stored, precautions, receipt):
            row = stored[piece.row]
            receipt.cuts += 1
            if differs:
                receipt.wrong_rows.append((row["shard"], row["offset"], row["id"]))
        return receipt


class LookalikeChecker(Comparer):
    """Finds the stored rows whose samples are unchanged. Only rows of melmill 0.1 need the extractor."""

    def __call__(self, portion: Portion, precautions: Precautions) -> Receipt:
        receipt = portion.receipt
        stored = portion.unit.select(["cut", "position", *ADDRESS]).to_pylist()
        for piece in portion.pieces:
            row = stored[piece.row]
            if not row["audio_hash"]:
                self.check_and_measure(piece, stored, precautions, receipt)
            elif has_same_samples(piece, row):
                receipt.same_rows.append(row["position"])
        damaged = damaged_cuts(receipt)
        receipt.measured_rows |= {
            row["position"]: None for row in stored if row["cut"] in damaged and not row["audio_hash"]
        }
        return receipt

    def check_and_measure(
        self, piece: Piece, stored: list[StoredRow], precautions: Precautions, receipt: Receipt
    ) -> None:
        """Melmill 0.1 stored no hash of the samples, and decoded some files wrongly. So the features tell."""
        row = stored[piece.row]
        for _, differs in self.compare([piece], stored, precautions, receipt):
            if differs:
                receipt.measured_rows[row["position"]] = None
            else:
                receipt.same_rows.append(row["position"])
                receipt.measured_rows[row["position"]] = {
                    name: (row | piece.columns)[name] for name in MEASURES
                }
