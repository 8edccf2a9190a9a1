"""Compares stored rows with their audio, for `melmill verify`."""

from dataclasses import replace

import numpy as np

from melmill.dataset import rows
from melmill.dataset.rows import Address
from melmill.dataset.schema import ADDRESS_NUMBERS
from melmill.errors import REASONS, Damaged
from melmill.helper_process.pulse import Pulse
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


class Checker:
    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.layout = settings.header.layout
        self.extraction = Extraction(settings, pulse)

    def __call__(self, portion: Portion, precautions: Precautions) -> Receipt:
        receipt = portion.receipt
        stored = portion.unit.select(["cut", "id", "shard", *ADDRESS_NUMBERS]).to_pylist()
        wrong = []
        one_at_a_time = replace(precautions, one_at_a_time=True)
        for (piece,), features in self.extraction.compute(portion.pieces, 0, one_at_a_time, receipt):
            if features.rejects:
                continue
            row = stored[piece.row]
            receipt.cuts += piece.columns["first_frame"] == 0
            address = Address(row["shard"], *(row[name] for name in ADDRESS_NUMBERS))
            if self.differs(piece, features.values, address):
                wrong.append(row)
        # A row is wrong too if its audio now turns out to be damaged.
        damaged = {cut for cut, reject in receipt.rejects.items() if REASONS[reject.reason].lasting}
        wrong += [row for row in stored if row["cut"] in damaged]
        receipt.rejects = {cut: reject for cut, reject in receipt.rejects.items() if cut not in damaged}
        receipt.cuts += len(damaged)
        receipt.wrong_rows = [(row["shard"], row["offset"], row["id"]) for row in wrong]
        return receipt

    def differs(self, piece: Piece, fresh: np.ndarray, address: Address) -> bool:
        try:
            stored = rows.to_features(
                rows.read_stored(self.settings.dataset, self.layout, address), self.layout
            )
        except Damaged:
            return False  # its shard is reported already
        if fresh.shape != stored.shape:
            return True
        if self.layout.holds_integers:
            return bool((stored[:, 0] != fresh[:, 0]).sum() > 1 + FLIPPED_SHARE * len(fresh))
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
