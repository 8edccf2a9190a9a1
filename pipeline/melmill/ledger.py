"""Keeps count during a run, so that every cut ends up stored or rejected."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from melmill.dataset.catalog import Catalog
from melmill.errors import REASONS, Failed
from melmill.job import Job
from melmill.planning import plan
from melmill.planning.cuts import loads
from melmill.planning.manifest import CODES, Manifest
from melmill.summary import Summary
from melmill.workers.timing import Seconds

if TYPE_CHECKING:
    from melmill.workers.featurizer import Receipt

NEARLY_ALL = 0.9
FEW_REJECTS = 20  # fewer are published anyway, unless that would shrink a publication
# Bytes for each value, measured on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0}


class Ledger:
    def __init__(
        self, job: Job, manifest: Manifest, catalog: Catalog, placed: np.ndarray, earlier: int
    ) -> None:
        """`earlier` is the number of cuts in the publication that this run replaces."""
        self.job, self.manifest, self.catalog, self.placed, self.earlier = (
            job,
            manifest,
            catalog,
            placed,
            earlier,
        )
        self.rows = rows = manifest.rows
        self.firsts = rows["first_frame"] == 0
        self.cuts = int(self.firsts.sum())
        self.missing = np.flatnonzero((placed < 0) & (rows["reason"] == 0))
        self.why = plan.causes(rows, self.missing, catalog.entries)
        self.failures = int((self.firsts & (rows["reason"] > 0)).sum())
        self.successes = int((self.firsts & (rows["reason"] == 0) & (placed >= 0)).sum())
        self.stage_seconds = Seconds()
        self.backends: set[str] = set()

    def seconds(self, numbers: np.ndarray | list[int]) -> float:
        return float(self.rows["seconds"][numbers].sum(dtype=float))

    def enter(self, receipt: "Receipt") -> float:
        """Returns the seconds of audio that it settles."""
        if receipt.shard:
            self.placed[receipt.numbers] = self.catalog.add(receipt.shard) + np.arange(len(receipt.numbers))
            self.successes += int(self.firsts[receipt.numbers].sum())
        for number, reject in receipt.rejected:
            self.failures += not self.rows["reason"][number]
            self.manifest.reject(number, reject)
        self.stage_seconds.add(receipt.seconds)
        self.backends.add(receipt.backend)
        # A bad stretch at the start of a good corpus must not end the run.
        if self.failures >= max(100, self.cuts / 10):
            self.stop_if_hopeless(self.failures + self.successes)
        return self.seconds(receipt.numbers + [number for number, _ in receipt.rejected])

    def stop_if_hopeless(self, tried: int) -> None:
        failures = self.failures
        if failures <= self.job.options.allowed_rejects(self.cuts) or failures < NEARLY_ALL * tried:
            return
        if failures < FEW_REJECTS and self.earlier <= tried - failures:
            return
        reason = next(iter(self.rejects()))
        one = loads(self.manifest.text(self.rows[np.argmax(self.rows["reason"] == CODES[reason])]))
        raise Failed(
            f"stopped early: nearly everything fails ({failures:,} of {tried:,} cuts), mostly as {reason}.\n"
            f"  cut {one['id']}: {': '.join(filter(None, [one['source'], one['message']]))}\n"
            f"{REASONS[reason].remedy} Any earlier publication is left in place. "
            "To publish despite the rejects, pass --max-rejects 100%."
        )

    def close(self) -> None:
        rejected = self.rows["reason"] > 0
        self.placed[rejected] = -1
        if lost := int(((self.placed < 0) & ~rejected).sum()):
            raise Failed(
                f"the workers did not account for {lost:,} rows, so nothing was published: run again"
            )
        self.stop_if_hopeless(self.cuts)

    def rejects(self) -> dict[str, int]:
        counts = np.bincount(self.rows["reason"][self.firsts], minlength=len(REASONS) + 1)[1:]
        return dict(Counter({reason: int(n) for reason, n in zip(REASONS, counts) if n}).most_common())

    def summary(self) -> Summary:
        job, kept, rejects = self.job, self.rows["reason"] == 0, self.rejects()
        computed = self.missing[kept[self.missing]]
        cuts = int((np.diff(plan.cut_numbers(self.rows)[computed], prepend=-1) > 0).sum())
        values = self.seconds(computed) / job.header.frame_shift * job.header.num_features
        return Summary(
            job.output.url,
            cuts=self.cuts,
            computed=cuts,
            reused=self.cuts - cuts - sum(rejects.values()),
            rejected=sum(rejects.values()),
            filtered=self.manifest.filtered,
            audio_hours=self.seconds(kept) / 3600,
            computed_hours=self.seconds(computed) / 3600,
            expected_bytes=round(values * VALUE_BYTES[job.options.encoding]),
            dry_run=job.options.dry_run,
            why=self.why,
            rejects=rejects,
            stage_seconds=dict(self.stage_seconds),
            backends=sorted(self.backends),
        )
