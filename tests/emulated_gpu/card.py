"""The emulated card, with a limited memory and the faults that a real one can have."""

import json
import math
import os
import signal
import time
from pathlib import Path

import torch

from tests.emulated_gpu import SETTINGS
from tests.kernels import emulator

ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
# Cuts are told apart by their samples. Corpora for tests start a bad cut with this run of them.
BAD_MARK = (12345, -12345, 12345, -12345)


class Card(emulator.Card):
    samples = math.inf  # The whole card has room for a batch of this many samples.
    fault = None  # "crash", "hang" or "poison": what happens when a batch holds a bad cut.
    fails_from_samples = math.inf  # Any batch this large counts as bad.
    wrong_for = None  # The type of output that comes out wrong: "int16" or "float32".
    skips_kernels = False  # A launch then leaves its output as it was.
    is_poisoned = False  # Like a CUDA context, this belongs to the process.
    share = 1.0

    def __init__(self, device="cuda"):
        super().__init__(device)
        vars(self).update(json.loads(Path(os.environ[SETTINGS]).read_text()))
        self.staged = []

    def limit_memory(self, share):
        Card.share = share

    def synchronize(self):
        if Card.is_poisoned:
            raise torch.AcceleratorError(ILLEGAL_ACCESS)

    def launch(self, *arguments):
        if not self.skips_kernels:
            super().launch(*arguments)

    def draft(self, count, dtype):
        self.synchronize()
        if count > self.samples * Card.share:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.staged = [*self.staged[-1:], super().draft(count, dtype)]
        return self.staged[-1]

    def fetch(self, values):
        """As on a real card, a fault in a kernel shows only when the result is awaited."""
        samples = self.staged[0].numpy()
        is_bad = torch.tensor(BAD_MARK, dtype=torch.int16).numpy().tobytes() in samples.tobytes()

        def wait():
            if is_bad or len(samples) >= self.fails_from_samples:
                self.fail()
            return (values + (str(values.dtype) == f"torch.{self.wrong_for}") * 2).numpy()

        return wait

    def fail(self):
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "hang":
            time.sleep(3600)
        Card.is_poisoned = self.fault == "poison"
        self.synchronize()
